"""The half of the layer that knows where its pattern is, and changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bsgemm.torch import _hooks, _layouts, _optimizers, _parameters, _private, _sharded
from bsgemm.torch._blocks import Blocks
from bsgemm.torch._distributed import agreed, groups_of, wrapper_of
from bsgemm.torch._optimizers import Optimizers
from bsgemm.torch._pattern import Pattern, outline
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks, parameter

ROLES = {"weight": False, "gate": True}
"""The parameters that have an entry for each block, and whether each is a gate."""


class MaskedModule(nn.Linear):
    """The weight carries the pattern, and the gate follows it.

    FSDP2 makes plain tensors of both, and `_holder` then carries the pattern. A parametrization puts them elsewhere.
    """

    def __init__(self, pattern: Pattern) -> None:
        nn.Module.__init__(self)
        _hooks.install()
        self.in_features, self.out_features = pattern.shape
        self.block, self.storage = pattern.block, pattern.storage
        self._last_pattern = pattern
        self._have_blocks_moved = False  # To other places, with no change in their number.
        self._holder: BlockSparseTensor | None = None
        self._handover: _sharded.Handover | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        _hooks.install()
        _optimizers.note_loading()
        super().__setstate__(state)

    def _carrier(self) -> Blocks | None:
        weight = self._parameters.get("weight") if self._holder is None else self._holder
        if has_blocks(weight):
            return weight.blocks
        return next((each.blocks for each in self.parameters() if has_blocks(each) and not each.blocks.is_gate), None)

    @property
    def pattern(self) -> Pattern:
        """For this package's tools."""
        if (carrier := self._carrier()) is not None:
            self._last_pattern = carrier.pattern
        return self._last_pattern

    @property
    def is_sharded(self) -> bool:
        return self._holder is not None

    def _own_parameters(self) -> dict[str, Tensor]:
        return {name: each for name in ROLES if (each := self._parameters.get(name)) is not None}

    def _align_gate(self) -> None:
        """A new block's weights are zero, and behind a zero gate they would stay so."""
        if has_blocks(gate := self._parameters.get("gate")):
            gate.blocks.move(self.pattern, fresh=1)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name in ROLES and isinstance(param, nn.Parameter) and not self.is_sharded:
            own = self.pattern
            if not has_blocks(param):
                _parameters.make_sparse(param, own, ROLES[name], f"the new {name}")
            given = param.blocks.pattern
            if (given.shape, given.block, given.storage) != (own.shape, own.block, own.storage):
                raise ValueError(f"the new {name} is {outline(given)}; expected {outline(own)} and in the same storage")
        super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        sparse = {name: each for name, each in self._parameters.items() if has_blocks(each)}
        for each in sparse.values():
            _parameters.convert(each, fn)
        try:
            self._parameters.update(dict.fromkeys(sparse))
            return super()._apply(fn, recurse)
        finally:
            self._parameters.update(sparse)

    # ---- FSDP2

    def named_parameters(self, *arguments: Any, **keywords: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """FSDP2 asks each module for its parameters before it shards them, and gives no other notice."""
        if not torch.compiler.is_compiling() and not self.is_sharded:
            caller = next(_private.callers(), "")
            if caller.startswith("torch.distributed.fsdp._fully_shard."):
                self._open_for_sharding()
            elif caller.startswith("torch.distributed.fsdp."):
                raise NotImplementedError("FullyShardedDataParallel would lose a sparse layer's mask; use fully_shard")
        return super().named_parameters(*arguments, **keywords)  # type: ignore[no-any-return]

    def _open_for_sharding(self) -> None:
        own = self._own_parameters()
        if "weight" not in own or ("gate" not in own and self.gate is not None):
            raise NotImplementedError("FSDP2 would lose the mask of a sparse layer whose weight is parametrized")
        self._align_gate()
        weight = own["weight"]
        holder = _sharded.mask_holder(self.pattern) if has_blocks(weight) else weight.mask_holder
        for each in filter(has_blocks, own.values()):
            _parameters.exchange(each, nn.Parameter(each.blocks.values, each.requires_grad))
        weight.mask_holder = holder  # For another layer that shares the weight.
        self._holder, self._handover = holder, _sharded.Handover()

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if name == "weight" and self._holder is not None and type(value) is nn.Parameter:
            return _sharded.gathered_matrix(self._holder, value, (self.in_features, self.out_features), self.block)
        return value

    # ---- Changes of mask

    def check_resizable(self, count: int, name: str) -> None:
        carrier = self._carrier()
        held = self.is_sharded or any(wrapper_of(each) is not None for each in self.parameters())
        if held and carrier is not None and self.storage == "packed" and count != carrier.values.shape[0]:
            raise ValueError(
                f"the new mask of {name} has {count} blocks, and the old one {carrier.values.shape[0]}. Under DDP or "
                "FSDP2 a parameter cannot change shape, so a change in the number of blocks needs dense storage: "
                'storage="dense"'
            )

    def _release_from_ddp(self) -> None:
        """Once the wrapper is gone."""
        for each in self._own_parameters().values():
            if has_blocks(each) and wrapper_of(each) is None:
                each.release()

    def _checked_change(self, mask: object, optimizers: list[Optimizer], name: str) -> Pattern:
        own = self._own_parameters()
        if "weight" not in own or not (self.is_sharded or has_blocks(own["weight"])):
            raise ValueError(f"the weight of {name} is parametrized, so it cannot be moved to another mask")
        if self.is_sharded:
            _sharded.check_at_rest(own["weight"], name)
            for optimizer in optimizers:
                _sharded.check_state(list(own.values()), self.pattern, optimizer, name)
        new = agreed(self.pattern, mask, groups_of(own["weight"]), own["weight"].device)
        self.check_resizable(new.count, name)
        return new

    def _change(self, new: Pattern, optimizers: list[Optimizer]) -> None:
        """The weight's move is the whole change. The rest would follow by itself, and only frees memory sooner."""
        old, own = self.pattern, list(self._own_parameters().values())
        if self._holder is not None and self._handover is not None:
            if new is not old:
                with _sharded.uninterrupted():
                    self._handover = _sharded.move(own, old, new, self._handover, optimizers)
                    self._holder.blocks.move(new)
            return
        self._release_from_ddp()
        self._have_blocks_moved |= new is not old and new.count == old.count
        own[0].blocks.move(new)
        self._last_pattern = new
        self._align_gate()
        for each in own:
            each.grad = each.grad
        # torch.compile checks parameters' shapes again only after their dict has been written to.
        self._parameters[""] = None
        del self._parameters[""]


def change_masks(changes: Mapping[str, tuple[MaskedModule, object]], optimizer: Optimizers) -> None:
    """Gives each named layer its new mask, once all have been checked. Of those that share a weight, the first wins."""
    optimizers = _optimizers.with_state(optimizer)
    if any(layer.is_sharded for layer, _ in changes.values()):  # Their state cannot follow by itself.
        optimizers += _optimizers.all_optimizers()
    patterns: dict[object, Pattern] = {}
    for name, (layer, mask) in changes.items():
        patterns.setdefault(layer._carrier(), layer._checked_change(mask, optimizers, name))
    for each in optimizers:  # State that has just been loaded is still under the old masks.
        _optimizers.follow_masks(each)
    for layer, _ in changes.values():
        layer._change(patterns[layer._carrier()], optimizers)
    for each in optimizers:
        _optimizers.follow_masks(each)


def new_parameter(pattern: Pattern, is_gate: bool, like: Tensor) -> BlockSparseTensor:
    """Weights of zero or gates of one, of the tensor's type and on its device."""
    values = like.new_ones(pattern.gate_shape) if is_gate else like.new_zeros(pattern.weight_shape)
    if is_gate:
        _layouts.clear_unused(pattern, values, is_gate)
    return parameter(values, pattern, is_gate)
