"""Attention on plain tensors, with no autograd, and with PyTorch's streams, threads and allocator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm import _raw
from bsgemm._attention import AttentionCall
from bsgemm._block_lists import Rule
from bsgemm._errors import check
from bsgemm.torch._kernels import in_rows, sum_dtype


def _laid_out_like(model: Tensor, size: int) -> Tensor:
    """A dense [B, H, L, size] whose first three dimensions lie in the model's order."""
    (batch, heads, tokens, _), (batch_stride, head_stride, token_stride, _) = model.shape, model.stride()
    if batch > 1 and 0 < batch_stride < token_stride:
        strides = heads * size, size, batch * heads * size, 1
    elif 0 < head_stride < token_stride:
        strides = tokens * heads * size, size, heads * size, 1
    else:
        strides = heads * tokens * size, tokens * size, size, 1
    return model.new_empty_strided((batch, heads, tokens, size), strides)


def empty_results(q: Tensor, k: Tensor, v: Tensor, *options: object) -> tuple[Tensor, Tensor]:
    return _laid_out_like(q, v.shape[3]), q.new_empty(size=q.shape[:3], dtype=sum_dtype(q.dtype))


def empty_gradients(dout: Tensor, dlse: Tensor | None, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(_laid_out_like(operand, operand.shape[3]) for operand in inputs[:3])


def _start(q: Tensor, settings: Sequence[Any]) -> tuple[AttentionCall, object]:
    mask, indices, counts, lengths, page_table, block, scale, causal, before, after, *_ = settings
    call = AttentionCall("q", q, None, None if q.is_cuda else torch.get_num_threads())
    return call, call.attention_options(
        mask, indices, counts, lengths, page_table, block, scale, causal, (before, after)
    )


def _run(function: Callable[..., int], query: Callable[..., int], q: Tensor, *arguments: object) -> None:
    """The options come last."""
    if q.is_cuda:
        info = _raw.new_bsgemm_call_info()
        check(query(*arguments, info))
        if needed := _raw.bsgemm_call_info_workspace_bytes_get(info):
            workspace = q.new_empty(needed, dtype=torch.uint8)
            _raw.bsgemm_attention_options_workspace_set(arguments[-1], workspace.data_ptr())
            _raw.bsgemm_attention_options_workspace_bytes_set(arguments[-1], needed)
    check(function(*arguments))


def attend(q: Tensor, k: Tensor, v: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    out, lse = empty_results(q, k, v)
    call, options = _start(in_rows(q), settings)
    views = map(call.view, ("k", "v", "out", "lse"), (in_rows(k), in_rows(v), out, lse))
    _run(_raw.bsgemm_attention, _raw.bsgemm_query_attention, q, call.first, *views, options)
    return out, lse


def differentiate(
    dout: Tensor, dlse: Tensor | None, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, *settings: Any
) -> tuple[Tensor, ...]:
    gradients = empty_gradients(dout, dlse, q, k, v)
    call, options = _start(in_rows(q), settings)
    if settings[-1] and not torch.are_deterministic_algorithms_enabled():
        _raw.bsgemm_attention_options_atomics_set(options, 1)
    upstream = call.view("dout", in_rows(dout)), None if dlse is None else call.view("dlse", dlse)
    views = map(call.view, ("k", "v", "out", "lse", "dq", "dk", "dv"), (in_rows(k), in_rows(v), out, lse, *gradients))
    _run(
        _raw.bsgemm_attention_backward, _raw.bsgemm_query_attention_backward, q, *upstream, call.first, *views, options
    )
    return gradients


def empty_lists(
    q: Tensor, k: Tensor, heads: int, most: int, density: float, mass: float, nearby: int, *settings: Any
) -> tuple[Tensor, Tensor]:
    _, _, (side, _), *_ = settings
    rows = q.shape[0], heads, (q.shape[2] + side - 1) // side
    return q.new_empty((*rows, most), dtype=torch.int32), q.new_empty(rows, dtype=torch.int32)


def select(
    q: Tensor, k: Tensor, heads: int, most: int, density: float, mass: float, nearby: int, *settings: Any
) -> tuple[Tensor, Tensor]:
    """The settings are attention's, from the lengths on."""
    indices, counts = empty_lists(q, k, heads, most, density, mass, nearby, *settings)
    call, options = _start(in_rows(q), (None, None, None, *settings))
    lists = call.view("indices", indices, any_type=True), call.view("counts", counts, any_type=True)
    arguments = call.first, call.view("k", in_rows(k)), *lists, Rule(density, mass, nearby).struct(), options
    _run(_raw.bsgemm_select_blocks, _raw.bsgemm_query_select_blocks, q, *arguments)
    return indices, counts
