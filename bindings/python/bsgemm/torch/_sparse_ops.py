"""The operators of the three products and of the gate's gradient. Each one's derivative is made of the others."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from bsgemm.torch import _kernels
from bsgemm.torch._activations import needs_preactivation, preactivation_gradient
from bsgemm.torch._layouts import spread
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._registry import define, is_plain
from bsgemm.torch._shapes import fitted, product_shape
from bsgemm.torch._sparsity import Sparsity

Optional: TypeAlias = Tensor | None
Gradients: TypeAlias = tuple[Optional, ...]

_SPARSITY = "Tensor mask, SymInt[] shape, SymInt[] block, str storage"
_NO_GRADIENTS = (None,) * len(Sparsity._fields)


def _skips_dispatcher(a: Tensor, b: Tensor) -> bool:
    """The dispatcher takes several times as long on the host as the call itself."""
    return not torch.is_grad_enabled() and is_plain(a, b)


def _weight_gradients(
    x: Tensor, dy: Tensor, w: Optional, gate: Optional, sparsity: Sparsity, shape: Sequence[int], wanted: Sequence[bool]
) -> Gradients:
    """Of w, whose shape is given, and of the gate."""
    product = _backward_weights if any(wanted) and _skips_dispatcher(x, dy) else backward_weights
    if not wanted[1]:
        return product(x, dy, gate, *sparsity, shape) if wanted[0] else None, None
    ungated = product(x, dy, None, *sparsity, shape)
    dw = ungated * spread(gate, *sparsity[1:]).to(ungated.dtype) if wanted[0] else None
    return dw, backward_gate(ungated, w, *sparsity)


# ---- forward


def _forward(x: Tensor, w: Tensor, bias: Optional, gate: Optional, *rest: Any) -> tuple[Tensor, Tensor]:
    pattern = Sparsity(*rest[:4]).pattern(x)
    pattern.check_recomputation()
    y, z = _kernels.multiply("forward", pattern, x, w, bias, gate, *rest[4:])
    return y, y.new_empty(0) if z is None else z


def _fake_forward(x: Tensor, w: Tensor, bias: Optional, gate: Optional, *rest: Any) -> tuple[Tensor, Tensor]:
    _, shape, _, storage, _, _, keeps_preactivation = rest
    y = x.new_empty(product_shape("forward", x, w, shape, storage))
    return y, y.new_empty(y.shape if keeps_preactivation else 0)


def tensors_for_backward(ctx: Any, inputs: Sequence[Optional], y: Tensor, z: Optional) -> Gradients:
    """Those of x, w, the gate and the activation's record that the wanted gradients need; `ctx` has the activation."""
    x, w, _, gate = inputs
    wants_x, wants_w, _, wants_gate = ctx.needs_input_grad[:4]
    ctx.set_materialize_grads(False)
    ctx.weight_shape = w.shape  # type: ignore[union-attr, unused-ignore]
    record = y if z is None and ctx.activation == "relu" else z
    return x if wants_w or wants_gate else None, w if wants_x or wants_gate else None, gate, record


def forward_gradients(
    ctx: Any, dy: Optional, dz: Optional, saved: Sequence[Any], sparsity: Sparsity, pattern: Pattern | None = None
) -> Gradients:
    """Of x, w, the bias and the gate. A caller that knows the pattern saves looking it up."""
    x, w, gate, record = saved
    wants_x, wants_w, wants_bias, wants_gate = ctx.needs_input_grad[:4]
    dz = preactivation_gradient(dy, dz, record, ctx.activation, ctx.slope)
    if dz is None:
        return None, None, None, None
    dbias = dz.sum_to_size(dz.shape[-1:]) if wants_bias else None
    if pattern is not None and not wants_gate and _skips_dispatcher(dz, dz):
        dx = _kernels.multiply("backward_input", pattern, dz, w, None, gate)[0] if wants_x else None
        if not wants_w:
            return dx, None, dbias, None
        dw = _kernels.multiply("backward_weights", pattern, x, dz, None, gate, weight_shape=pattern.weight_shape)[0]
        return dx, dw, dbias, None
    dx = None
    if wants_x:
        dx = (_backward_input if _skips_dispatcher(dz, w) else backward_input)(dz, w, gate, *sparsity)
    dw, dgate = _weight_gradients(x, dz, w, gate, sparsity, ctx.weight_shape, (wants_w, wants_gate))
    return dx, dw, dbias, dgate


def _save_forward(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    *operands, mask = inputs[:5]
    *ctx.geometry, ctx.activation, ctx.slope, ctx.kept = inputs[5:]
    y, z = output
    if not ctx.kept:
        ctx.mark_non_differentiable(z)
    to_recompute = operands if needs_preactivation(ctx.activation) and not ctx.kept else ()
    ctx.save_for_backward(mask, *tensors_for_backward(ctx, operands, y, z if ctx.kept else None), *to_recompute)


def _forward_backward(ctx: Any, dy: Optional, dz: Optional) -> Gradients:
    mask, x, w, gate, record, *to_recompute = ctx.saved_tensors
    sparsity = Sparsity(mask, *ctx.geometry)
    if to_recompute:
        record, _ = forward(*to_recompute, *sparsity, None, None, False)
    gradients = forward_gradients(ctx, dy, dz if ctx.kept else None, (x, w, gate, record), sparsity)
    return *gradients, *_NO_GRADIENTS, None, None, None


forward = define(
    f"forward(Tensor x, Tensor w, Tensor? bias, Tensor? gate, {_SPARSITY}, str? activation, float? slope, "
    "bool keep_preactivation) -> (Tensor y, Tensor preactivation)",
    _forward,
    _fake_forward,
    _save_forward,
    _forward_backward,
)

# ---- backward_input


def _backward_input(dy: Tensor, w: Tensor, gate: Optional, *sparsity: Any) -> Tensor:
    return _kernels.multiply("backward_input", Sparsity(*sparsity).pattern(dy), dy, w, None, gate)[0]


def _fake_backward_input(dy: Tensor, w: Tensor, gate: Optional, *sparsity: Any) -> Tensor:
    _, shape, _, storage = sparsity
    return dy.new_empty(product_shape("backward_input", dy, w, shape, storage))


def _save_product(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.geometry = inputs[4:7]


def _backward_input_backward(ctx: Any, upstream: Tensor) -> Gradients:
    dy, w, gate, mask = ctx.saved_tensors
    sparsity, wanted = Sparsity(mask, *ctx.geometry), ctx.needs_input_grad
    ddy = forward(upstream, w, None, gate, *sparsity, None, None, False)[0] if wanted[0] else None
    return ddy, *_weight_gradients(upstream, dy, w, gate, sparsity, w.shape, wanted[1:3]), *_NO_GRADIENTS


backward_input = define(
    f"backward_input(Tensor dy, Tensor w, Tensor? gate, {_SPARSITY}) -> Tensor",
    _backward_input,
    _fake_backward_input,
    _save_product,
    _backward_input_backward,
)

# ---- backward_weights


def _backward_weights(x: Tensor, dy: Tensor, gate: Optional, *rest: Any) -> Tensor:
    *sparsity, weight_shape = rest
    pattern = Sparsity(*sparsity).pattern(x)
    return _kernels.multiply("backward_weights", pattern, x, dy, None, gate, weight_shape=(*weight_shape,))[0]


def _fake_backward_weights(x: Tensor, dy: Tensor, gate: Optional, *rest: Any) -> Tensor:
    return x.new_empty(rest[-1])


def _backward_weights_backward(ctx: Any, upstream: Tensor) -> Gradients:
    x, dy, gate, mask = ctx.saved_tensors
    sparsity, wanted = Sparsity(mask, *ctx.geometry), ctx.needs_input_grad
    dx = ddy = None
    if wanted[0]:
        dx = fitted(backward_input(dy, upstream, gate, *sparsity), x.shape)
    if wanted[1]:
        ddy = fitted(forward(x, upstream, None, gate, *sparsity, None, None, False)[0], dy.shape)
    _, dgate = _weight_gradients(x, dy, upstream, gate, sparsity, upstream.shape, (False, wanted[2]))
    return dx, ddy, dgate, *_NO_GRADIENTS, None


backward_weights = define(
    f"backward_weights(Tensor x, Tensor dy, Tensor? gate, {_SPARSITY}, SymInt[] weight_shape) -> Tensor",
    _backward_weights,
    _fake_backward_weights,
    _save_product,
    _backward_weights_backward,
)

# ---- backward_gate, which is internal: its derivative is right only where dw is zero outside the pattern


def _backward_gate(dw: Tensor, w: Tensor, *sparsity: Any) -> Tensor:
    return _kernels.gate_gradient(Sparsity(*sparsity).pattern(dw), dw, w)


def _fake_backward_gate(dw: Tensor, w: Tensor, mask: Tensor, shape: object, block: object, storage: str) -> Tensor:
    return w.new_empty(w.shape[-3:-2] if storage == "packed" else mask.shape, dtype=_kernels.sum_dtype(w.dtype))


def _save_backward_gate(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.geometry = inputs[3:]


def _backward_gate_backward(ctx: Any, upstream: Tensor) -> Gradients:
    dw, w = ctx.saved_tensors
    factor = spread(upstream, *ctx.geometry)
    return factor * w, factor * dw, *_NO_GRADIENTS


backward_gate = define(
    f"_backward_gate(Tensor dw, Tensor w, {_SPARSITY}) -> Tensor",
    _backward_gate,
    _fake_backward_gate,
    _save_backward_gate,
    _backward_gate_backward,
)
