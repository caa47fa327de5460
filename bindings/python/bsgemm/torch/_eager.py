"""A layer's call where nothing traces it. It skips the dispatcher, and its backward pass survives a change of mask."""

from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _private
from bsgemm.torch._activations import needs_preactivation
from bsgemm.torch._kernels import multiply
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._sharded import Handover
from bsgemm.torch._sparse_ops import Gradients, Optional, forward_gradients, tensors_for_backward
from bsgemm.torch._sparsity import Sparsity


def call(
    x: Tensor,
    weight: Any,
    bias: Optional,
    gate: Any,
    activation: str | None,
    slope: float | None,
    holder: Any,
    handover: Handover | None,
) -> Tensor:
    """The weight and the gate are block-sparse, or under FSDP2 they are plain and come with the last two arguments."""
    refuse_tangents(x, weight, bias, gate)
    w, pattern = weight.blocks.current() if holder is None else (weight, holder.blocks.current()[1])
    pattern.check_recomputation()
    is_recorded = torch.is_grad_enabled() and _private.any_requires_grad(x, weight, bias, gate)
    factors = gate
    if holder is None:
        w = weight.values() if is_recorded else w
        if gate is not None:
            gate.blocks.move(pattern, fresh=1)
            factors = gate.values()
    if _private.is_any_autocast_enabled():
        x, w, bias = autocast(x, w, bias)
    if not is_recorded:
        return multiply("forward", pattern, x, w, bias, factors, activation, slope)[0]
    # Autograd watches the values that it saves, and an optimiser writes to the tensors around them.
    needed = () if holder is not None else (weight, gate) if gate is not None else (weight,) * x.requires_grad
    versions = [(each, _private.version_of(each)) for each in needed]
    return _Function.apply(x, w, bias, factors, (pattern, activation, slope, handover, versions))[0]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Optional, gate: Optional, settings: Any) -> Gradients:
        pattern, ctx.activation, ctx.slope, ctx.handover, ctx.versions = settings
        ctx.pattern, keep = pattern, needs_preactivation(ctx.activation)
        y, z = multiply("forward", pattern, x, weight, bias, gate, ctx.activation, ctx.slope, keep)
        ctx.save_for_backward(*tensors_for_backward(ctx, (x, weight, bias, gate), y, z))
        ctx.sparsity = Sparsity(pattern.mask_on(x.device), pattern.shape, pattern.block, pattern.storage)
        return y, z

    @staticmethod
    def backward(ctx: Any, dy: Optional, dz: Optional) -> Gradients:
        x, weight, gate, record = ctx.saved_tensors
        if any(_private.version_of(each) != version for each, version in ctx.versions):
            raise RuntimeError(
                "a sparse layer's weight or gate has been modified by an inplace operation since the forward pass"
            )
        handover = ctx.handover
        if handover is not None and not _private.keeps_graph():
            ctx.handover = None  # A loss that is kept would keep the old values.
        if handover is None or handover.next is None:
            return *forward_gradients(ctx, dy, dz, (x, weight, gate, record), ctx.sparsity), None
        weight = None if weight is None else handover.weight.to(weight.dtype)
        dx, dw, dbias, dgate = forward_gradients(ctx, dy, dz, (x, weight, handover.gate, record), ctx.sparsity)
        dw, dgate = handover.carry(dw, dgate)
        return dx, dw, dbias, dgate, None
