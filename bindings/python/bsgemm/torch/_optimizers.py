"""Keeps optimisers' state under its parameter's mask, and their parameters those of the model."""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import TypeAlias

import torch
from torch import Tensor
from torch.optim import Optimizer

from bsgemm.torch import _private
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._tensor import has_blocks, same_form, wrap

Optimizers: TypeAlias = Optimizer | Iterable[Optimizer] | None


_known: weakref.WeakSet[Optimizer] = weakref.WeakSet()
_loaded = threading.Event()


def all_optimizers() -> list[Optimizer]:
    """A parameter does not know its optimisers. Wrappers, which share another's state, are left out."""
    return [each for each in _private.instances_of(Optimizer) if {"state", "param_groups"} <= vars(each).keys()]


def note_loading() -> None:
    """An optimiser is usually loaded along with its model, and then has state before it has taken a step."""
    _loaded.set()


def with_state(named: Optimizers) -> list[Optimizer]:
    """Those named, those that have stepped a sparse layer, and after a load any other. It searches only then."""
    listed = [] if named is None else list(named) if isinstance(named, Iterable) else [named]
    found = all_optimizers() if _loaded.is_set() else []
    _loaded.clear()
    return list(dict.fromkeys([*listed, *_known, *found]))


@_private.never_compiled
def follow_masks(optimizer: Optimizer, *_: object) -> None:
    """Runs before every optimiser's step. State that was loaded from a file has no other tie to its parameter."""
    for parameter in (each for group in optimizer.param_groups for each in group["params"] if has_blocks(each)):
        _known.add(optimizer)
        own, state = parameter.blocks, optimizer.state.get(parameter, {})
        values, pattern = own.contents
        for key, each in state.items():
            if has_blocks(each):
                blocks = each.blocks
                if blocks.contents[1] is not pattern and blocks.role is not Role.PARAMETER and same_form(own, blocks):
                    blocks.move(own.pattern)
            elif type(each) is Tensor and each.shape == values.shape and _is_by_element(each, optimizer):
                state[key] = wrap(Blocks(each.contiguous(), pattern, own.is_gate, Role.STATE))


def _is_by_element(state: Tensor, optimizer: Optimizer) -> bool:
    """As FSDP2 and release 1.0 save it. Another optimiser's matrix of the weight's shape may be a preconditioner."""
    return bool(state.dim() == 3 or type(optimizer).__module__.startswith("torch.optim."))


def convert_state(
    optimizers: Iterable[Optimizer], parameter: Tensor, size: torch.Size, convert: Callable[[Tensor], Tensor]
) -> None:
    """Converts the state that has an element for each of the parameter's."""
    for optimizer in optimizers:
        state = optimizer.state.get(parameter, {})
        state.update(
            {key: convert(each) for key, each in state.items() if torch.is_tensor(each) and each.shape == size}
        )


def add_beside(optimizers: Iterable[Optimizer], known: Tensor, new: Tensor) -> None:
    """Puts a parameter in the groups that have `known`."""
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        index = next((index for index, each in enumerate(group["params"]) if each is known), None)
        if index is not None and not any(each is new for each in group["params"]):
            # Where `model.parameters()` has it, after any bias, as a saved optimiser's state goes by position.
            has_bias = index + 1 < len(group["params"]) and group["params"][index + 1].dim() == 1
            group["params"].insert(index + 1 + has_bias, new)
            if "param_names" in group:
                name = group["param_names"][index].removesuffix("weight") + "gate"
                group["param_names"].insert(index + 1 + has_bias, name)
