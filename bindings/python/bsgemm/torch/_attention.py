"""Block-sparse attention as a differentiable operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm._attention import UNLIMITED, Window, window_sides
from bsgemm._geometry import Pair, block_sides
from bsgemm.torch._attention_kernels import attend, differentiate, empty_gradients, empty_results
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._registry import define, is_plain

_SETTINGS = (
    "Tensor? mask, Tensor? indices, Tensor? counts, Tensor? lengths, int[2] block, float? scale, bool causal, "
    "SymInt before, SymInt after"
)
_TENSORS = ("q", "k", "v", "mask", "indices", "counts", "lengths")


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    indices: Tensor | None = None,
    counts: Tensor | None = None,
    block: int | Pair = 64,
    scale: float | None = None,
    causal: bool = False,
    window: Window | None = None,
    lengths: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """`bsgemm.attention`, differentiable in q, k and v through both the result and the log-sum-exp.

    The result is laid out like q, so that [B, L, H, D] storage needs no copy on the way in or out. The pattern is read
    on the device at every call, and at every replay of a CUDA graph.
    """
    tensors = q, k, v, mask, indices, counts, lengths
    _check(tensors, scale)
    refuse_tangents(q, k, v)
    q, k, v = autocast(q, k, v)
    sides = (block, block) if type(block) is int and 0 < block < 2**31 else block_sides(block)
    limits = (UNLIMITED, UNLIMITED) if window is None else window_sides(window)
    arguments = q, k, v, *tensors[3:], sides, None if scale is None else float(scale), bool(causal), *limits
    if not _are_plain(q, k, v, *tensors[3:]):
        results = _operator(*arguments)
    elif torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        results = _Function.apply(*arguments)
    else:
        results = attend(*arguments)
    return results if return_lse else results[0]


def _check(tensors: Sequence[Any], scale: object) -> None:
    """What the operator's schema or the results' shapes would trip over; the library checks the rest."""
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor) and (index < 3 or tensor is not None):
            raise TypeError(f"{_TENSORS[index]} is a {type(tensor).__name__}; expected a tensor on q's device")
        if index < 3 and tensor.dim() != 4:
            shape = list(tensor.shape)
            raise ValueError(f"{_TENSORS[index]}.shape is {shape}; expected [batch, heads, tokens, head size]")
    if isinstance(scale, Tensor):
        raise TypeError("scale is a tensor; expected a number. To learn a scale, multiply q by it")


def _are_plain(first: Tensor, *others: Tensor | None) -> bool:
    """Then the dispatcher, which takes longer than the rest of a call, can be skipped."""
    return is_plain(first, first) and all(
        each is None or (type(each) is Tensor and not each.is_neg()) for each in others
    )


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3:7])
    ctx.settings = inputs[7:]
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dout: Tensor | None, dlse: Tensor | None, run: Callable[..., Any]) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    gradients = run(torch.zeros_like(saved[3]) if dout is None else dout, dlse, *saved, *ctx.settings)
    return *gradients, *[None] * (4 + len(ctx.settings))


def _backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
    return _gradients(ctx, dout, dlse, _backward_operator)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        results = attend(*arguments)
        _save(ctx, arguments, results)
        return results

    @staticmethod
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
        # The operator is what refuses a second derivative.
        is_direct = dout is not None and not torch.is_grad_enabled() and _are_plain(dout, dlse)
        return _gradients(ctx, dout, dlse, differentiate if is_direct else _backward_operator)


_operator = define(
    f"attention(Tensor q, Tensor k, Tensor v, {_SETTINGS}) -> (Tensor, Tensor)", attend, empty_results, _save, _backward
)
_backward_operator = define(
    "attention_backward(Tensor dout, Tensor? dlse, Tensor q, Tensor k, Tensor v, Tensor out, Tensor lse, "
    f"{_SETTINGS}) -> (Tensor, Tensor, Tensor)",
    differentiate,
    empty_gradients,
)
