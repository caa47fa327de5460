"""What a product's operands go through before the operator sees them."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bsgemm.torch import _private

_CAST = (torch.float16, torch.bfloat16, torch.float32)


def autocast(first: Tensor, *others: Tensor | None) -> tuple[Any, ...]:
    """Casts as for PyTorch's own products."""
    kind = "cuda" if first.is_cuda else "cpu"
    if first.is_meta or not torch.is_autocast_enabled(kind):
        return first, *others
    dtype = torch.get_autocast_dtype(kind)
    return tuple(each.to(dtype) if each is not None and each.dtype in _CAST else each for each in (first, *others))


def refuse_tangents(*operands: Tensor | None) -> None:
    """PyTorch would take a custom operator's forward-mode derivative to be zero."""
    if _private.has_dual_level() and any(
        each is not None and forward_ad.unpack_dual(each).tangent is not None for each in operands
    ):
        raise NotImplementedError("bsgemm's products have no forward-mode derivative (jvp); use reverse mode")
