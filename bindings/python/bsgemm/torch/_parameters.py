"""Changes a parameter's kind, type or device in place, since optimisers and hooks know it by its identity."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bsgemm.torch import _layouts, _private
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks, parameter

_OWN_ATTRIBUTES = ("blocks", "is_view", "is_parameter", "wrapper", "assigned_gradient")


def exchange(known: Tensor, new: Tensor) -> None:
    """`known` takes the other's contents, and keeps its hooks and attributes. `new` is left with the old contents."""
    if isinstance(known, BlockSparseTensor):
        known.release()
    hooks = _private.hooks_of(known)
    attributes = {name: value for name, value in vars(known).items() if name not in _OWN_ATTRIBUTES}
    _private.swap(known, new)
    vars(known).update(attributes)
    _private.set_hooks(known, *hooks)


@torch.no_grad()
def convert(known: BlockSparseTensor, function: Callable[[Tensor], Tensor]) -> None:
    """What `Module.to` does to a parameter. Its own way fails on a tensor subclass once a graph has seen it."""
    converted = function(known)
    if converted is known:
        return
    if not has_blocks(converted):
        raise TypeError(f"a sparse layer cannot be converted to {converted.dtype}; expected a floating type")
    gradient = known.grad
    exchange(known, nn.Parameter(converted, known.requires_grad))
    known.grad = None if gradient is None else function(gradient)


def make_sparse(dense: Tensor, pattern: Pattern, is_gate: bool, name: str) -> None:
    """For a plain parameter that has been assigned to a layer."""
    size = _layouts.size_of(pattern, is_gate)
    if dense.shape != size:
        raise ValueError(f"{name} has shape {list(dense.shape)}; expected {list(size)}, whatever the storage")
    plain = dense.detach().to_dense()
    values = _layouts.from_dense(pattern, plain, is_gate)
    if not plain.is_meta and values.count_nonzero() != plain.count_nonzero():
        raise ValueError(f"{name} is not zero outside the layer's blocks; to drop the rest, write it with copy_()")
    exchange(dense, parameter(values, pattern, is_gate, dense.requires_grad))
