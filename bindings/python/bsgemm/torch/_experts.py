"""Grouped products and the layer of experts, as differentiable operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _experts_kernels as kernels
from bsgemm.torch._kernels import sum_dtype
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._registry import are_plain, define


def grouped(x: Tensor, w: Tensor, ends: Tensor, *, bias: Tensor | None = None, w_scale: Tensor | None = None) -> Tensor:
    """Returns x @ w[g] + bias[g] in the rows of each group g, and zeros past the last.

    It is differentiable in x, w and the bias, to any order. `ends` is read on the device at every call, and at every
    replay of a CUDA graph.

    Args:
        x: [rows, K], sorted by group.
        w: [G, K, N]. For weights stored as `nn.Linear` stores them, pass `w.mT`, which needs no copy.
        ends: int32 or int64 [G]. A group starts where the one before it ends.
        bias: [G, N] or [N].
        w_scale: float32 [G, N], if w has 8 bits. Such weights and their scales get no gradient.
    """
    _check(x=(x, "rows, K"), w=(w, "G, K, N"), ends=(ends, "G"))
    _check_optional(bias=bias, w_scale=w_scale)
    refuse_tangents(x, w, bias, w_scale)
    x, w, bias = autocast(x, w, bias)
    _refuse_quantized_gradient("w", w, w_scale)
    arguments = x, w, ends, bias, w_scale
    run = kernels.multiply_groups if not _is_recorded(arguments) and are_plain(*arguments) else _grouped
    y: Tensor = run(*arguments)
    return y


def experts(
    x: Tensor,
    up: Tensor,
    down: Tensor,
    choice: Tensor,
    weights: Tensor,
    activation: str | None = "silu",
    gated: bool = True,
    *,
    slope: float | None = None,
    up_scale: Tensor | None = None,
    down_scale: Tensor | None = None,
) -> Tensor:
    """`bsgemm.experts`, differentiable in x, up, down and the router's weights.

    x may have any leading dimensions, which `choice` and `weights` then have too. The routing is read on the device at
    every call, and at every replay of a CUDA graph. Beside its inputs, it keeps only the pre-activation for the
    backward pass. 8-bit experts and their scales get no gradient, and are widened for the others'.
    """
    _check(up=(up, "E, 2f or f, d"), down=(down, "E, d, f"))
    _check_tokens(x, choice, weights)
    _check_activation(activation, slope)
    _check_optional(up_scale=up_scale, down_scale=down_scale)
    refuse_tangents(x, up, down, weights, up_scale, down_scale)
    x, up, down = autocast(x, up, down)
    _refuse_quantized_gradient("up", up, up_scale)
    _refuse_quantized_gradient("down", down, down_scale)
    if weights.dtype != x.dtype and weights.is_floating_point():
        weights = weights.to(sum_dtype(x.dtype))
    shape = x.shape
    if x.dim() != 2:
        x, choice, weights = (each.unsqueeze(0).flatten(0, -2) for each in (x, choice, weights))
    tensors = x, up, down, choice, weights, up_scale, down_scale
    is_recorded = _is_recorded(tensors)
    run = kernels.run_experts if not is_recorded and are_plain(*tensors) else _experts
    y: Tensor = run(*tensors, activation, bool(gated), slope, is_recorded)[0]
    return y if len(shape) == 2 else y.view(shape)


# What the operators' schemas or the results' shapes would trip over; the library checks the rest.


def _check(**tensors: tuple[Any, str]) -> None:
    for name, (tensor, form) in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; expected a tensor on x's device")
        if form and tensor.dim() != form.count(",") + 1:
            raise ValueError(f"{name}.shape is {list(tensor.shape)}; expected [{form}]")


def _check_optional(**tensors: Any) -> None:
    _check(**{name: (tensor, "") for name, tensor in tensors.items() if tensor is not None})


def _check_tokens(x: Tensor, choice: Tensor, weights: Tensor) -> None:
    _check(x=(x, ""), choice=(choice, ""), weights=(weights, ""))
    if x.dim() == 0 or choice.dim() != x.dim() or choice.shape[:-1] != x.shape[:-1] or weights.shape != choice.shape:
        raise ValueError(
            f"x.shape is {list(x.shape)}, choice.shape {list(choice.shape)} and weights.shape {list(weights.shape)}; "
            "expected [tokens, d], and [tokens, top] twice"
        )


def _check_activation(activation: object, slope: object) -> None:
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}; expected its name, such as 'silu'")
    if isinstance(slope, Tensor):
        raise TypeError("slope is a tensor; expected a number, as it gets no gradient")


def _refuse_quantized_gradient(name: str, values: Tensor, scales: Tensor | None) -> None:
    if scales is not None and _is_recorded((values, scales)):
        raise ValueError(f"{name} or its scales require a gradient; expected 8-bit weights to be frozen")


def _is_recorded(tensors: Sequence[Tensor | None]) -> bool:
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def _widened(values: Tensor, scales: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Of [G, N, K] weights."""
    return values if scales is None else values.to(dtype).mul_(scales.unsqueeze(-1))


# ---- grouped


def _save_grouped(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    x, w, ends, _, w_scale = inputs
    wants_dx, wants_dw = ctx.needs_input_grad[:2]
    ctx.is_transposed = w.stride(1) == 1 and w.stride(2) != 1
    ctx.save_for_backward(x if wants_dw else None, w if wants_dx else None, ends, w_scale)


def _grouped_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, w, ends, w_scale = ctx.saved_tensors
    dx = dw = dbias = None
    if ctx.needs_input_grad[0]:
        dx = _grouped(dy, _widened(w.mT, w_scale, dy.dtype), ends, None, None)
    if ctx.needs_input_grad[1]:  # Laid out like w, so that autograd need not copy it.
        dw = _group_sums(dy, x, ends).mT if ctx.is_transposed else _group_sums(x, dy, ends)
    if ctx.needs_input_grad[3]:  # Autograd sums it over the groups, if they share it.
        dbias = _group_sums(dy.new_ones((dy.shape[0], 1)), dy, ends)[:, 0]
    return dx, dw, None, dbias, None


def _save_sums(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _sums_backward(ctx: Any, ddw: Tensor) -> tuple[Tensor | None, ...]:
    x, dy, ends = ctx.saved_tensors
    dx = _grouped(dy, ddw.mT, ends, None, None) if ctx.needs_input_grad[0] else None
    return dx, _grouped(x, ddw, ends, None, None) if ctx.needs_input_grad[1] else None, None


_grouped = define(
    "grouped(Tensor x, Tensor w, Tensor ends, Tensor? bias, Tensor? w_scale) -> Tensor",
    kernels.multiply_groups,
    kernels.empty_product,
    _save_grouped,
    _grouped_backward,
)
_group_sums = define(
    "grouped_backward_weights(Tensor x, Tensor dy, Tensor ends) -> Tensor",
    kernels.sum_groups,
    kernels.empty_weight_gradient,
    _save_sums,
    _sums_backward,
)

# ---- experts

_LAYER = "Tensor x, Tensor up, Tensor down, Tensor choice, Tensor weights"
_SETTINGS = "str? activation, bool gated, float? slope"


def _save_experts(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    *tensors, ctx.activation, ctx.gated, ctx.slope, ctx.kept = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, output[1])


def _experts_backward(ctx: Any, dy: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if dy is None:
        return (None,) * len(ctx.needs_input_grad)
    *tensors, z = ctx.saved_tensors
    x, up, down, choice, weights, up_scale, down_scale = tensors
    settings = ctx.activation, ctx.gated, ctx.slope
    if not ctx.kept:  # The graph was traced for inference.
        z = _experts(*tensors, *settings, True)[1]
    wanted = [ctx.needs_input_grad[index] for index in (0, 1, 2, 4)]
    up, down = _widened(up, up_scale, x.dtype), _widened(down, down_scale, x.dtype)
    gradients = _differentiate(dy, x, up, down, choice, weights, z, *settings, wanted)
    dx, dup, ddown, dweights = (each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))
    return dx, dup, ddown, None, dweights, *[None] * (len(ctx.needs_input_grad) - 5)


_experts = define(
    f"experts({_LAYER}, Tensor? up_scale, Tensor? down_scale, {_SETTINGS}, bool keep_preactivation) "
    "-> (Tensor y, Tensor preactivation)",
    kernels.run_experts,
    kernels.empty_results,
    _save_experts,
    _experts_backward,
)
_differentiate = define(
    f"experts_backward(Tensor dy, {_LAYER}, Tensor preactivation, {_SETTINGS}, bool[4] wanted) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    kernels.differentiate_experts,
    kernels.empty_gradients,
)
