"""The operators of a layer with 8-bit weights. They are differentiable in the input and the bias.

The weights come as any 8-bit tensor, whose bytes are read as `weight_dtype`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from bsgemm import _raw
from bsgemm._call import Call
from bsgemm.torch import _private
from bsgemm.torch._activations import needs_preactivation, preactivation_gradient
from bsgemm.torch._kernels import aligned, multiply
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._registry import define, is_plain
from bsgemm.torch._shapes import product_shape
from bsgemm.torch._sparse_ops import Gradients, Optional
from bsgemm.torch._sparsity import Sparsity

Settings: TypeAlias = tuple[torch.dtype, torch.dtype | None, str | None, float | None]
"""The weights' type, any type that the inputs are quantised to, the activation and its slope."""

_WEIGHTS = "Tensor w, Tensor w_scale, Tensor mask, SymInt[] shape, SymInt[] block, str storage, ScalarType weight_dtype"
_MOST_DIMENSIONS = 8
_INPUT_TYPES = torch.bfloat16, torch.float16, torch.float32


def is_ready(x: Tensor, bias: Optional) -> bool:
    """Whether `linear` would have nothing to do but `run_forward`, for plain tensors."""
    return (
        (dtype := x.dtype) in _INPUT_TYPES
        and (bias is None or bias.dtype is dtype)
        and x.ndim <= _MOST_DIMENSIONS
        and not (_private.is_any_autocast_enabled() or _private.has_dual_level())
        and not (torch.is_grad_enabled() and _private.any_requires_grad(x, bias))
    )


def linear(x: Tensor, w: Tensor, w_scale: Tensor, bias: Optional, sparsity: Sparsity, settings: Settings) -> Tensor:
    """The result has x's type, or autocast's."""
    refuse_tangents(x, bias)
    if x.dtype not in (*_INPUT_TYPES, torch.float64):
        raise TypeError(f"the input is {x.dtype}; expected float16, bfloat16, float32 or float64")
    if x.ndim > _MOST_DIMENSIONS:
        return linear(x.flatten(0, -2), w, w_scale, bias, sparsity, settings).unflatten(0, x.shape[:-1])
    if x.dtype is torch.float64:  # No autocast touches it, and 8 bits have no use for it.
        with torch.autocast(x.device.type, enabled=False):
            return linear(x.float(), w, w_scale, bias, sparsity, settings).double()
    if torch.compiler.is_compiling() or _private.is_any_autocast_enabled():
        (x,) = autocast(x)
    if bias is not None and bias.dtype is not x.dtype:
        bias = bias.float()
    is_recorded = torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
    if not is_recorded and is_plain(x, w):
        return run_forward(sparsity.pattern(x), x, bias, w, w_scale, *settings, False)[0]
    keep = is_recorded and needs_preactivation(settings[2])
    return forward(x, bias, w, w_scale, *sparsity, *settings, keep)[0]


def _typed(w: Tensor, dtype: torch.dtype) -> Tensor:
    return w if w.dtype is dtype else w.view(dtype)


def _quantized_rows(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """`bsgemm.quantize` takes twice as long on the host."""
    shape, call = x.shape, Call("x", x, None, torch.get_num_threads(), quantized=True)
    values, scales = x.new_empty(size=shape, dtype=dtype), x.new_empty(size=shape[:-1], dtype=torch.float32)
    call.finish(
        _raw.bsgemm_quantize(call.first, call.view("values", values), call.view("scales", scales), call.options)
    )
    return values, scales


# ---- forward


def run_forward(pattern: Pattern, x: Tensor, bias: Optional, w: Tensor, w_scale: Tensor, *settings: Any) -> Any:
    weight_dtype, input_dtype, activation, slope, keep = settings
    dtype, x_scale = x.dtype, None
    if input_dtype is not None:
        x, x_scale = _quantized_rows(aligned(x), input_dtype)
    w, scales = _typed(w, weight_dtype), (x_scale, w_scale)
    return multiply("forward", pattern, x, w, bias, None, activation, slope, keep, out_dtype=dtype, scales=scales)


def _forward(x: Tensor, bias: Optional, w: Tensor, w_scale: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    y, z = run_forward(Sparsity(*rest[:4]).pattern(x), x, bias, w, w_scale, *rest[4:])
    return y, y.new_empty(0) if z is None else z


def _fake_forward(x: Tensor, bias: Optional, w: Tensor, w_scale: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    _, shape, _, storage, *_, keeps_preactivation = rest
    y = x.new_empty(product_shape("forward", x, w, shape, storage))
    return y, y.new_empty(y.shape if keeps_preactivation else 0)


def _save_forward(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    x, bias, *weights = inputs[:5]
    *ctx.geometry, ctx.input_dtype, ctx.activation, ctx.slope, ctx.kept = inputs[5:]
    y, z = output
    ctx.set_materialize_grads(False)
    if not ctx.kept:
        ctx.mark_non_differentiable(z)
    to_recompute = (x, bias) if needs_preactivation(ctx.activation) and not ctx.kept else ()
    record = z if ctx.kept else y if ctx.activation == "relu" else None
    ctx.save_for_backward(*weights, record, *to_recompute)


def _forward_backward(ctx: Any, dy: Optional, dz: Optional) -> Gradients:
    """The rounding of the inputs counts as the identity."""
    w, w_scale, mask, record, *to_recompute = ctx.saved_tensors
    weights = w, w_scale, mask, *ctx.geometry
    if to_recompute:
        record, _ = forward(*to_recompute, *weights, ctx.input_dtype, None, None, False)
    dz = preactivation_gradient(dy, dz if ctx.kept else None, record, ctx.activation, ctx.slope)
    wants_x, wants_bias = ctx.needs_input_grad[:2]
    dx = backward_input(dz, *weights) if wants_x and dz is not None else None
    dbias = dz.sum_to_size(dz.shape[-1:]) if wants_bias and dz is not None else None
    return dx, dbias, *(None,) * (len(weights) + 4)


forward = define(
    f"quantized_forward(Tensor x, Tensor? bias, {_WEIGHTS}, ScalarType? input_dtype, str? activation, float? slope, "
    "bool keep_preactivation) -> (Tensor y, Tensor preactivation)",
    _forward,
    _fake_forward,
    _save_forward,
    _forward_backward,
)

# ---- backward_input


def _backward_input(dy: Tensor, w: Tensor, w_scale: Tensor, *rest: Any) -> Tensor:
    pattern = Sparsity(*rest[:4]).pattern(dy)
    return multiply("backward_input", pattern, dy, _typed(w, rest[4]), scales=(None, w_scale))[0]


def _fake_backward_input(dy: Tensor, w: Tensor, w_scale: Tensor, *rest: Any) -> Tensor:
    _, shape, _, storage, _ = rest
    return dy.new_empty(product_shape("backward_input", dy, w, shape, storage))


def _save_backward_input(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:4])
    ctx.geometry = inputs[4:]


def _backward_input_backward(ctx: Any, upstream: Tensor) -> Gradients:
    weights = *ctx.saved_tensors, *ctx.geometry
    return forward(upstream, None, *weights, None, None, None, False)[0], *(None,) * len(weights)


backward_input = define(
    f"quantized_backward_input(Tensor dy, {_WEIGHTS}) -> Tensor",
    _backward_input,
    _fake_backward_input,
    _save_backward_input,
    _backward_input_backward,
)
