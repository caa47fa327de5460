"""A layer under FSDP2, which makes plain tensors of its parameters. They are the blocks, so only those are sent."""

from __future__ import annotations

import contextlib
import signal
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bsgemm._geometry import Pair
from bsgemm.torch import _layouts, _private
from bsgemm.torch._distributed import assign, is_sharded, whole
from bsgemm.torch._pattern import Pattern, TracedPattern
from bsgemm.torch._tensor import BlockSparseTensor, parameter
from bsgemm.torch._traced import values_and_mask


def mask_holder(pattern: Pattern) -> BlockSparseTensor:
    """A small tensor that carries the pattern for parameters that cannot. It stays on the CPU."""
    holder: BlockSparseTensor = parameter(torch.zeros(pattern.gate_shape, device="cpu"), pattern, True, False).detach()
    return holder


def gathered_matrix(holder: Tensor, values: Tensor, shape: Pair, block: Pair) -> Tensor:
    """The weight as a parent module expects it, during the forward pass."""
    storage = "packed" if values.dim() == 3 else "dense"
    mask = values_and_mask(holder, holder)[1]
    return _layouts.to_dense(TracedPattern(mask, shape, block, storage, values.shape[0]), values)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back while shards are rewritten in place."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    held: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


class Handover:
    """Links the calls made under one mask to the next. It is blank until the mask changes, in place.

    The layer then lets go of it, so the old values last only while a backward pass may need them.
    """

    def __init__(self) -> None:
        self.next: Handover | None = None
        self._lent: list[weakref.ref[Tensor]] = []

    def note_lent(self, entries: Iterable[Tensor]) -> None:
        self._lent = [each for each in self._lent if each() is not None] + list(map(weakref.ref, entries))

    def recall_lent(self) -> None:
        """State dicts keep the old mask, and so they need the old values."""
        for entry in (each() for each in self._lent):
            if entry is not None:
                _private.swap(entry, entry.clone())
        self._lent = []

    def fill(self, old: Pattern, new: Pattern, weight: Tensor, gate: Tensor | None) -> Handover:
        """Takes copies of the values under the old mask, and returns the handover for the new one."""
        self.recall_lent()
        self.patterns, self.weight, self.gate = (old, new), weight, gate
        self.next = Handover()
        return self.next

    def carry(self, dw: Tensor | None, dgate: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        """Moves gradients from the old mask to the present one."""
        handover = self
        while handover.next is not None:
            dw = None if dw is None else _layouts.carry(dw, *handover.patterns)
            dgate = None if dgate is None else _layouts.carry(dgate, *handover.patterns, is_gate=True)
            handover = handover.next
        return dw, dgate


def check_at_rest(weight: Tensor, name: str) -> None:
    if not is_sharded(weight):
        raise RuntimeError(f"FSDP2 has {name} unsharded, so a change would be lost; call reshard() on its module first")


def check_state(parameters: Sequence[Tensor], pattern: Pattern, optimizer: Optimizer, name: str) -> None:
    for each in parameters if pattern.storage == "packed" else ():
        for key, value in optimizer.state.get(each, {}).items():
            is_shared = value is None or isinstance(value, int | float) or (torch.is_tensor(value) and value.dim() == 0)
            if not is_shared and not _follows_blocks(value, each, "packed"):
                raise ValueError(
                    f"{type(optimizer).__name__}'s state {key!r} for {name} is not laid out by blocks; "
                    "delete that optimiser, and make a new one after the change"
                )


def _follows_blocks(value: object, shard: Tensor, storage: str) -> bool:
    """In packed storage, a factored moment is by blocks too."""
    if not isinstance(value, Tensor) or value.dim() != shard.dim():
        return False
    return bool(value.shape[0] == shard.shape[0] if storage == "packed" else value.shape == shard.shape)


@torch.inference_mode(False)
@torch.no_grad()
def move(
    parameters: Sequence[nn.Parameter], old: Pattern, new: Pattern, handover: Handover, optimizers: Sequence[Optimizer]
) -> Handover:
    """Moves the weight, any gate, their gradients and their state, in place. Returns the next handover."""
    before = [whole(each.data).clone() for each in parameters]
    following = handover.fill(old, new, before[0], before[1] if before[1:] else None)
    for is_gate, (shard, values) in enumerate(zip(parameters, before, strict=True)):
        assign(shard, _layouts.carry(values, old, new, bool(is_gate), fresh=is_gate))
        state = (each for optimizer in optimizers for each in optimizer.state.get(shard, {}).values())
        for tensor in {id(each): each for each in (shard.grad, *state)}.values():
            if _follows_blocks(tensor, shard, old.storage):
                assign(tensor, _layouts.carry(whole(tensor), old, new, bool(is_gate)))
    # A compiled backward pass cannot be given the old weights, so autograd must refuse to run it.
    torch.autograd.graph.increment_version(old.mask_on(torch.device("cpu")))
    return following
