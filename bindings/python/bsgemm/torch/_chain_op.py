"""The operator of the fused chain. Its backward pass recomputes the middle matrix, and stores it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _graphs
from bsgemm.torch._activations import activation_gradient, activation_module
from bsgemm.torch._dense_ops import gemm
from bsgemm.torch._kernels import multiply, precision_for, run_planless
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._registry import define
from bsgemm.torch._shapes import batch_of, fitted
from bsgemm.torch._sparse_ops import Gradients, Optional
from bsgemm.torch._sparsity import Sparsity

_ARGUMENTS = (
    "Tensor a, Tensor b, Tensor c, Tensor? mask, SymInt[] block, float scale, str? activation, float? slope, "
    "str association"
)


def _result_of(a: Tensor, b: Tensor, c: Tensor, *options: object) -> Tensor:
    if min(a.dim(), b.dim(), c.dim()) < 2 or a.shape[-1] != b.shape[-1] or b.shape[-2] != c.shape[-2]:
        shapes = ", ".join(str(list(operand.shape)) for operand in (a, b, c))
        raise ValueError(f"a, b and c have shapes {shapes}; expected [..., M, K], [..., N, K] and [..., N, L]")
    return a.new_empty(*batch_of(a.shape[:-2], b.shape[:-2], c.shape[:-2]), a.shape[-2], c.shape[-1])


def _pattern_of(a: Tensor, b: Tensor, mask: Tensor, block: Sequence[int]) -> Pattern:
    return Sparsity(mask, (a.shape[-2], b.shape[-2]), block, "packed").pattern(a)


def _chain(a: Tensor, b: Tensor, c: Tensor, mask: Optional, block: Sequence[int], *rest: Any) -> Tensor:
    out = _result_of(a, b, c)
    options = dict(zip(("scale", "activation", "slope", "association"), rest, strict=True))
    if mask is not None:
        pattern = _pattern_of(a, b, mask, block)
        options["plan"] = pattern.plan(a.dtype, a.device, precision_for(a))
        if _graphs.is_captured(a):
            _graphs.note_capture(pattern)
    return run_planless("chain", a, b, c, out=out, **options)


def _middle_dtype(operand: Tensor) -> torch.dtype:
    """The forward pass applies the activation in fp32, so it survives a product that is beyond fp16."""
    return torch.float32 if operand.dtype is torch.float16 else operand.dtype


class _FullMiddle:
    """The products that make an M x N matrix, and that multiply by one or by its transpose."""

    def outer(self, left: Tensor, right: Tensor, scale: float) -> Tensor:
        return gemm(left, right.mT, _middle_dtype(left), alpha=scale)

    def times(self, middle: Tensor, right: Tensor, scale: float) -> Tensor:
        return gemm(middle, right, alpha=scale)

    def transposed_times(self, middle: Tensor, right: Tensor, scale: float) -> Tensor:
        return gemm(middle.mT, right, alpha=scale)


class _MaskedMiddle(_FullMiddle):
    """The same on packed blocks. They are the three products, with the features on the other axis."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern

    def outer(self, left: Tensor, right: Tensor, scale: float) -> Tensor:
        shape = (*batch_of(left.shape[:-2], right.shape[:-2]), *self._pattern.weight_shape)
        return self._run(
            "backward_weights", left.mT, right.mT, alpha=scale, weight_shape=shape, out_dtype=_middle_dtype(left)
        )

    def times(self, middle: Tensor, right: Tensor, scale: float) -> Tensor:
        return self._run("backward_input", right.mT, middle, alpha=scale).mT

    def transposed_times(self, middle: Tensor, right: Tensor, scale: float) -> Tensor:
        return self._run("forward", right.mT, middle, alpha=scale).mT

    def _run(self, product: str, a: Tensor, b: Tensor, **options: Any) -> Tensor:
        return multiply(product, self._pattern, a, b, **options)[0]


def _chain_backward(de: Tensor, wanted: Sequence[bool], a: Tensor, b: Tensor, c: Tensor, *rest: Any) -> Gradients:
    mask, block, scale, activation, slope, association = rest
    if association == "right":
        gradients = _reassociated_gradients(de, wanted, a, b, c, scale)
    else:
        middle = _FullMiddle() if mask is None else _MaskedMiddle(_pattern_of(a, b, mask, block))
        z, gradients = middle.outer(a, b, scale), [None] * 3
        if wanted[2]:
            gradients[2] = middle.transposed_times(activation_module(activation, slope)(z).to(a.dtype), de, 1.0)
        if wanted[0] or wanted[1]:
            dmiddle = middle.outer(de, c, 1.0)
            dz = activation_gradient(dmiddle, z.expand_as(dmiddle), activation, slope).to(a.dtype)
            gradients[0] = middle.times(dz, b, scale) if wanted[0] else None
            gradients[1] = middle.transposed_times(dz, a, scale) if wanted[1] else None
    return tuple(
        a.new_empty(0) if gradient is None else fitted(gradient, operand.shape).contiguous()
        for gradient, operand in zip(gradients, (a, b, c), strict=True)
    )


def _reassociated_gradients(
    de: Tensor, wanted: Sequence[bool], a: Tensor, b: Tensor, c: Tensor, scale: float
) -> list[Optional]:
    da = gemm(de, gemm(c.mT, b, alpha=scale)) if wanted[0] else None
    if not (wanted[1] or wanted[2]):
        return [da, None, None]
    dinner = gemm(a.mT, de, alpha=scale)
    return [da, gemm(c, dinner.mT) if wanted[1] else None, gemm(b, dinner) if wanted[2] else None]


def _fake_chain_backward(de: Tensor, wanted: Sequence[bool], *inputs: Any) -> Gradients:
    return tuple(de.new_empty(operand.shape if want else 0) for operand, want in zip(inputs[:3], wanted, strict=True))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, de: Tensor) -> Gradients:
    wanted = ctx.needs_input_grad
    gradients = chain_backward(de, wanted[:3], *ctx.saved_tensors, *ctx.options)
    return *(each if want else None for each, want in zip(gradients, wanted, strict=False)), *[None] * len(wanted[3:])


chain = define(f"chain({_ARGUMENTS}) -> Tensor", _chain, _result_of, _save, _backward)
# An operator of its own, since the packed middle matrix has a shape that torch.compile cannot know.
chain_backward = define(
    f"_chain_backward(Tensor de, bool[] wanted, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)",
    _chain_backward,
    _fake_chain_backward,
)
