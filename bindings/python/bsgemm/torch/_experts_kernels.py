"""Grouped products and experts on plain tensors: no autograd, and PyTorch's streams, threads and allocator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm import _raw
from bsgemm._call import Call
from bsgemm._errors import check
from bsgemm._experts import GRADIENTS, Experts, query_of
from bsgemm.torch._kernels import aligned, in_rows, precision_for


class _OnDevice(Experts):
    """Takes a GPU's workspace from PyTorch's allocator."""

    def __init__(self, first: Tensor) -> None:
        self._first = first
        self.options = {
            "precision": precision_for(first),
            "threads": None if first.is_cuda else torch.get_num_threads(),
        }

    def _finish(self, function: str, call: Call, results: object, *arguments: object) -> Any:
        if self._first.is_cuda:
            (query, *leading), info = query_of(function), _raw.new_bsgemm_call_info()
            check(query(*leading, *arguments, call.options, info))
            if needed := _raw.bsgemm_call_info_workspace_bytes_get(info):
                workspace = self._first.new_empty(needed, dtype=torch.uint8)
                _raw.bsgemm_options_workspace_set(call.options, workspace.data_ptr())
                _raw.bsgemm_options_workspace_bytes_set(call.options, needed)
        return super()._finish(function, call, results, *arguments)


def _run(function: str, *arguments: Any, **keywords: Any) -> Any:
    functions = _OnDevice(arguments[0])
    return getattr(functions, function)(*arguments, **keywords, **functions.options)


def empty_product(x: Tensor, w: Tensor, *others: object) -> Tensor:
    return x.new_empty((x.shape[0], w.shape[2]))


def multiply_groups(x: Tensor, w: Tensor, ends: Tensor, bias: Tensor | None, w_scale: Tensor | None) -> Tensor:
    keywords = {"bias": aligned(bias), "w_scale": aligned(w_scale), "out": empty_product(x, w)}
    y: Tensor = _run("grouped", in_rows(x), aligned(w), ends, **keywords)
    return y


def empty_weight_gradient(x: Tensor, dy: Tensor, ends: Tensor) -> Tensor:
    return x.new_empty((ends.shape[0], x.shape[1], dy.shape[1]))


def sum_groups(x: Tensor, dy: Tensor, ends: Tensor) -> Tensor:
    out = empty_weight_gradient(x, dy, ends)
    dw: Tensor = _run("grouped_backward_weights", in_rows(x), in_rows(dy), ends, out=out)
    return dw


def empty_results(x: Tensor, up: Tensor, down: Tensor, choice: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    """The last argument is whether to keep the pre-activation."""
    return x.new_empty(x.shape), x.new_empty((choice.numel(), up.shape[1]) if others[-1] else (0,))


def run_experts(x: Tensor, up: Tensor, down: Tensor, choice: Tensor, weights: Tensor, *others: Any) -> tuple[Any, ...]:
    up_scale, down_scale, activation, gated, slope, keeps = others
    y, z = empty_results(x, up, down, choice, keeps)
    arguments = in_rows(x), aligned(up), aligned(down), choice, weights, activation, gated
    scales = {"up_scale": aligned(up_scale), "down_scale": aligned(down_scale)}
    _run("experts", *arguments, slope=slope, preactivation=z if keeps else None, out=y, **scales)
    return y, z


def _gradient_of(leaf: Tensor) -> Tensor:
    """Laid out like transposed weights, if they are, so that autograd need not copy it."""
    if leaf.dim() == 3 and leaf.stride(1) == 1 and leaf.stride(2) != 1:
        return leaf.new_empty(leaf.mT.shape).mT
    return leaf.new_empty(leaf.shape)


def empty_gradients(
    dy: Tensor, x: Tensor, up: Tensor, down: Tensor, choice: Tensor, weights: Tensor, *others: Any
) -> tuple[Tensor, ...]:
    """The last argument is which are wanted. The others have no elements."""
    wanted: Sequence[bool] = others[-1]
    leaves = zip((x, up, down, weights), wanted, strict=True)
    return tuple(_gradient_of(leaf) if is_wanted else leaf.new_empty(0) for leaf, is_wanted in leaves)


def differentiate_experts(dy: Tensor, x: Tensor, *others: Any) -> tuple[Tensor, ...]:
    *arguments, slope, wanted = others
    gradients = empty_gradients(dy, x, *others)
    outputs = {name: each for name, each, is_wanted in zip(GRADIENTS, gradients, wanted, strict=True) if is_wanted}
    _run("experts_backward", in_rows(dy), in_rows(x), *map(aligned, arguments), slope=slope, wanted=(), **outputs)
    return gradients
