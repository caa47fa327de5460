"""The operators of the dense products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch._activations import needs_preactivation, preactivation_gradient
from bsgemm.torch._kernels import run_planless
from bsgemm.torch._registry import define
from bsgemm.torch._shapes import batch_of
from bsgemm.torch._sparse_ops import Gradients, Optional


def gemm(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return run_planless("matmul", a, b, out=_result_of(a, b, out_dtype), **options)


def _result_of(a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if a.dim() < 2 or b.dim() < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"a.shape is {list(a.shape)} and b.shape {list(b.shape)}; expected [..., M, K] and [..., K, N]"
        )
    return a.new_empty(*batch_of(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1], dtype=dtype)


def _plain(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, None, None, None, False)[0]


def _factor_gradients(a: Tensor, b: Tensor, dc: Tensor, wanted: Sequence[bool]) -> Gradients:
    """Autograd sums them over the dimensions that were broadcast."""
    da = _plain(dc, b.mT) if wanted[0] else None
    if wanted[1] and b.dim() == 2:  # One product, in place of one for each entry of the batch and then their sum.
        a, dc = a.flatten(0, -2), dc.flatten(0, -2)
    return da, _plain(a.mT, dc) if wanted[1] else None


# ---- matmul


def _matmul(a: Tensor, b: Tensor, bias: Optional, activation: str, slope: float, keep: bool) -> tuple[Tensor, Tensor]:
    z = _result_of(a, b) if keep else None
    c = gemm(a, b, bias=bias, activation=activation, slope=slope, preactivation=z)
    return c, c.new_empty(0) if z is None else z


def _fake_matmul(a: Tensor, b: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _result_of(a, b), _result_of(a, b) if rest[-1] else a.new_empty(0)


def _save_matmul(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    a, b, bias, ctx.activation, ctx.slope, ctx.kept = inputs
    c, z = output
    if not ctx.kept:
        ctx.mark_non_differentiable(z)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(a, b, bias, z if ctx.kept else c if ctx.activation == "relu" else None)


def _matmul_backward(ctx: Any, dc: Optional, dz: Optional) -> Gradients:
    a, b, bias, record = ctx.saved_tensors
    if record is None and needs_preactivation(ctx.activation):
        record, _ = matmul(a, b, bias, None, None, False)
    dz = preactivation_gradient(dc, dz if ctx.kept else None, record, ctx.activation, ctx.slope)
    if dz is None:
        return (None,) * len(ctx.needs_input_grad)
    dbias = dz.sum_to_size(bias.shape) if ctx.needs_input_grad[2] else None
    return *_factor_gradients(a, b, dz, ctx.needs_input_grad), dbias, None, None, None


matmul = define(
    "matmul(Tensor a, Tensor b, Tensor? bias, str? activation, float? slope, bool keep_preactivation) "
    "-> (Tensor c, Tensor preactivation)",
    _matmul,
    _fake_matmul,
    _save_matmul,
    _matmul_backward,
)

# ---- addmm


def _addmm(x: Tensor, a: Tensor, b: Tensor, alpha: float, beta: float) -> Tensor:
    return gemm(a, b, addend=x, alpha=alpha, beta=beta)


def _fake_addmm(x: Tensor, a: Tensor, b: Tensor, alpha: float, beta: float) -> Tensor:
    return _result_of(a, b)


def _save_addmm(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    _, a, b, ctx.alpha, ctx.beta = inputs
    ctx.save_for_backward(a, b)


def _addmm_backward(ctx: Any, dc: Tensor) -> Gradients:
    def times(factor: float, gradient: Optional) -> Optional:
        return gradient if gradient is None or factor == 1 else factor * gradient

    a, b = ctx.saved_tensors
    da, db = _factor_gradients(a, b, dc, ctx.needs_input_grad[1:])
    return (
        times(ctx.beta, dc if ctx.needs_input_grad[0] else None),
        times(ctx.alpha, da),
        times(ctx.alpha, db),
        None,
        None,
    )


addmm = define(
    "addmm(Tensor x, Tensor a, Tensor b, float alpha, float beta) -> Tensor",
    _addmm,
    _fake_addmm,
    _save_addmm,
    _addmm_backward,
)
