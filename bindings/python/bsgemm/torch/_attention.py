"""Block-sparse attention as a differentiable operator, and the choice of its blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm._attention import UNLIMITED, Window, window_sides
from bsgemm._block_lists import read_count, read_rule
from bsgemm._geometry import Pair, block_sides
from bsgemm.torch._attention_kernels import attend, differentiate, empty_gradients, empty_lists, empty_results, select
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._registry import are_plain, define

_SHARED = "Tensor? lengths, Tensor? page_table, int[2] block, float? scale, bool causal, SymInt before, SymInt after"
_SETTINGS = f"Tensor? mask, Tensor? indices, Tensor? counts, {_SHARED}, bool atomics"
_TENSORS = ("q", "k", "v", "mask", "indices", "counts", "lengths", "page_table")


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
    page_table: Tensor | None = None,
    return_lse: bool = False,
    atomics: bool = False,
) -> Any:
    """`bsgemm.attention`, differentiable in q, k and v through both the result and the log-sum-exp.

    The result is laid out like q, so that [B, L, H, D] storage needs no copy on the way in or out. The pattern is read
    on the device at every call, and at every replay of a CUDA graph. `atomics` is that of
    `bsgemm.attention_backward`; `torch.use_deterministic_algorithms` overrules it.
    """
    tensors = q, k, v, mask, indices, counts, lengths, page_table
    _check(tensors)
    refuse_tangents(q, k, v)
    q, k, v = autocast(q, k, v)
    arguments = q, k, v, *tensors[3:], *_settings(block, scale, causal, window), bool(atomics)
    if not are_plain(q, k, v, *tensors[3:]):
        results = _operator(*arguments)
    elif torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad):
        results = _Function.apply(*arguments)
    else:
        results = attend(*arguments)
    return results if return_lse else results[0]


def select_blocks(
    q: Tensor,
    k: Tensor,
    block: int | Pair = 64,
    density: float | None = None,
    causal: bool = False,
    *,
    mass: float | None = None,
    nearby: int = 0,
    most: int | None = None,
    per_group: bool = False,
    scale: float | None = None,
    window: Window | None = None,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
) -> Any:
    """`bsgemm.select_blocks`, which also works under autocast and the compiler. No gradient flows through a choice."""
    _check((q, k, k, None, None, None, lengths, page_table))
    q, k = autocast(q.detach(), k.detach())
    rule, settings = read_rule(density, mass, nearby), _settings(block, scale, causal, window)
    keys = k.shape[2] * (1 if page_table is None or page_table.dim() == 0 else page_table.shape[-1])
    width = rule.longest_list(q.shape[2], keys, settings[0], causal) if most is None else read_count(most, "most")
    run = select if are_plain(q, k, lengths, page_table) else _selection_operator
    return run(q, k, (k if per_group else q).shape[1], width, *rule, lengths, page_table, *settings)


def _settings(block: int | Pair, scale: float | None, causal: bool, window: Window | None) -> tuple[Any, ...]:
    if isinstance(scale, Tensor):
        raise TypeError("scale is a tensor; expected a number. To learn a scale, multiply q by it")
    sides: Any = tuple(block) if isinstance(block, (tuple, list)) else (block, block)
    # The full check is slow, and the compiler cannot follow it.
    if len(sides) != 2 or not all(isinstance(side, int) and 0 < side < 2**31 for side in sides):
        sides = block_sides(block)
    limits = (UNLIMITED, UNLIMITED) if window is None else window_sides(window)
    return sides, None if scale is None else float(scale), bool(causal), *limits


def _check(tensors: Sequence[Any]) -> None:
    """What the operator's schema or the results' shapes would trip over; the library checks the rest."""
    for index, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor) and (index < 3 or tensor is not None):
            raise TypeError(f"{_TENSORS[index]} is a {type(tensor).__name__}; expected a tensor on q's device")
        if index < 3 and tensor.dim() != 4:
            shape = list(tensor.shape)
            raise ValueError(f"{_TENSORS[index]}.shape is {shape}; expected [batch, heads, tokens, head size]")


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], *output, *inputs[3 : len(_TENSORS)])
    ctx.settings = inputs[len(_TENSORS) :]
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dout: Tensor | None, dlse: Tensor | None, run: Callable[..., Any]) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    gradients = run(torch.zeros_like(saved[3]) if dout is None else dout, dlse, *saved, *ctx.settings)
    return *gradients, *[None] * (len(_TENSORS) - 3 + len(ctx.settings))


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
        is_direct = dout is not None and not torch.is_grad_enabled() and are_plain(dout, dlse)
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
_selection_operator = define(
    "select_blocks(Tensor q, Tensor k, SymInt heads, SymInt most, float density, float mass, int nearby, "
    f"{_SHARED}) -> (Tensor, Tensor)",
    select,
    empty_lists,
)
