"""A layer's call where nothing traces it. It skips the dispatcher, and its backward pass survives a change of mask."""

from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _private
from bsgemm.torch._activations import needs_preactivation
from bsgemm.torch._kernels import multiply
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._sparse_ops import Gradients, Optional, forward_gradients, tensors_for_backward
from bsgemm.torch._sparsity import Sparsity
from bsgemm.torch._tensor import gradient_for, linked


def call(x: Tensor, weight: Any, bias: Optional, gate: Any, activation: str | None, slope: float | None) -> Tensor:
    """The weight and any gate are block-sparse."""
    if _private.has_dual_level():
        refuse_tangents(x, weight, bias, gate)
    blocks, factors = weight.blocks, None
    w, pattern = blocks.contents if blocks.loan is None else blocks.current()
    if pattern.first_node:
        pattern.check_recomputation()
    if gate is not None:
        gate.blocks.move(pattern, fresh=1)
        factors = gate.blocks.values
    if _private.is_any_autocast_enabled():
        x, w, bias = autocast(x, w, bias)
    if torch.is_grad_enabled() and _private.any_requires_grad(x, weight, bias, gate):
        return _Sparse.apply(x, weight, bias, gate, (w, factors, pattern, activation, slope))[0]
    return multiply("forward", pattern, x, w, bias, factors, activation, slope)[0]


def call_gathered(x: Tensor, w: Tensor, bias: Optional, gate: Optional, *settings: Any) -> Tensor:
    """For FSDP2's plain tensors. The settings are the pattern, the activation, the slope and the handover."""
    refuse_tangents(x, w, bias, gate)
    pattern, activation, slope, _ = settings
    pattern.check_recomputation()
    if _private.is_any_autocast_enabled():
        x, w, bias = autocast(x, w, bias)
    if torch.is_grad_enabled() and _private.any_requires_grad(x, w, bias, gate):
        return _Gathered.apply(x, w, bias, gate, settings)[0]
    return multiply("forward", pattern, x, w, bias, gate, activation, slope)[0]


def _record(ctx: Any, x: Tensor, w: Tensor, bias: Optional, gate: Optional, *settings: Any) -> Gradients:
    ctx.pattern, ctx.activation, ctx.slope = pattern, activation, slope = settings
    y, z = multiply("forward", pattern, x, w, bias, gate, activation, slope, needs_preactivation(activation))
    ctx.save_for_backward(*tensors_for_backward(ctx, (x, w, bias, gate), y, z))
    return y, z


def _gradients(ctx: Any, dy: Optional, dz: Optional, x: Optional, *saved: Optional) -> Gradients:
    pattern, given = ctx.pattern, dz if dy is None else dy
    if given is None:
        return None, None, None, None
    sparsity = Sparsity(pattern.mask_on(given.device), pattern.shape, pattern.block, pattern.storage)
    return forward_gradients(ctx, dy, dz, (x, *saved), sparsity, pattern)


class _Sparse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Any, bias: Optional, gate: Any, settings: Any) -> Gradients:
        # Autograd watches the values that it saves, and an optimiser writes to the tensors around them.
        ctx.parameters = weight, gate, _private.version_of(weight), gate is not None and _private.version_of(gate)
        return _record(ctx, x, settings[0], bias, *settings[1:])

    @staticmethod
    def backward(ctx: Any, dy: Optional, dz: Optional) -> Gradients:
        x, w, factors, record = ctx.saved_tensors
        (weight, gate, weight_version, gate_version), pattern = ctx.parameters, ctx.pattern
        if (w is not None and _private.version_of(weight) != weight_version) or (
            gate is not None and _private.version_of(gate) != gate_version
        ):
            raise RuntimeError("a sparse layer has been modified by an inplace operation since its forward pass")
        if torch.is_grad_enabled():
            w = None if w is None else linked(weight, w, pattern)
            factors = None if gate is None else linked(gate, factors, pattern)
        dx, dw, dbias, dgate = _gradients(ctx, dy, dz, x, w, factors, record)
        dw = None if dw is None else gradient_for(weight.blocks, dw, pattern)
        return dx, dw, dbias, None if dgate is None else gradient_for(gate.blocks, dgate, pattern), None


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Optional, gate: Optional, settings: Any) -> Gradients:
        ctx.handover = settings[-1]
        return _record(ctx, x, w, bias, gate, *settings[:-1])

    @staticmethod
    def backward(ctx: Any, dy: Optional, dz: Optional) -> Gradients:
        x, w, gate, record = ctx.saved_tensors
        handover = ctx.handover
        if not _private.keeps_graph():
            ctx.handover = None  # A loss that is kept would keep the old values.
        if handover is None or handover.next is None:
            return *_gradients(ctx, dy, dz, x, w, gate, record), None
        w = None if w is None else handover.weight.to(w.dtype)
        dx, dw, dbias, dgate = _gradients(ctx, dy, dz, x, w, handover.gate, record)
        dw, dgate = handover.carry(dw, dgate)
        return dx, dw, dbias, dgate, None
