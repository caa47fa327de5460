"""Two operators that open a block-sparse tensor and close its gradient, for the compiler. They leave no code."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _layouts
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._registry import define
from bsgemm.torch._tensor import has_blocks, pattern_of, wrap


def dispatch_values(operator: Any, args: Sequence[Any], kwargs: object) -> tuple[Tensor, Tensor]:
    """The values of a weight or a gate under a weight's mask, and that mask."""
    tensor, weight = args
    if not (has_blocks(tensor) and has_blocks(weight)):
        _refuse()
    pattern = weight.blocks.current()[1]
    stored = tensor.blocks.under(pattern, fresh=int(tensor.blocks.is_gate))
    return stored.detach(), pattern.mask_on(stored.device).detach()


def _blocks_of(gradient: Tensor, mask: Tensor, like: Any) -> Blocks:
    own = like.blocks.contents[1]
    pattern = pattern_of(gradient, mask, own.shape, own.block, own.storage)
    return Blocks(gradient.contiguous(), pattern, like.blocks.is_gate, Role.STATE, is_gradient=True)


def dispatch_wrap(operator: Any, args: Sequence[Any], kwargs: object) -> Tensor:
    return wrap(_blocks_of(*args))


def _refuse(*_: object) -> Any:
    raise TypeError("expected a sparse layer's own weight or gate, and not a view of one or a dense tensor")


def _save(ctx: Any, inputs: Sequence[Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.like = inputs[0]
    ctx.save_for_backward(output[1])


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[Tensor, None]:
    (mask,) = ctx.saved_tensors
    if not torch.is_grad_enabled():
        return _wrap(gradient, mask, ctx.like), None
    blocks = _blocks_of(gradient, mask, ctx.like)
    return _layouts.to_dense(blocks.contents[1], gradient, blocks.is_gate), None


values_and_mask = define(
    "_values(Tensor tensor, Tensor weight) -> (Tensor, Tensor)", _refuse, _refuse, _save, _backward
)
_wrap = define("_wrap(Tensor values, Tensor mask, Tensor like) -> Tensor", _refuse, _refuse)
