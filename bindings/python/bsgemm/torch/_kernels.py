"""The products on plain tensors, with no autograd, and with PyTorch's streams, threads and allocator.

A layer repeats a few calls, so each is filled in once for its operands' layouts, and after that only given addresses.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from bsgemm import _dense, _raw
from bsgemm._call import Call
from bsgemm._call_info import describe
from bsgemm._codes import PRODUCTS, dtype_code
from bsgemm._errors import check
from bsgemm._streams import is_capturing
from bsgemm.torch import _graphs, _private
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._shapes import product_shape

Scales: TypeAlias = tuple[Tensor | None, Tensor]
"""Those of an 8-bit x, and those of 8-bit weights."""

_MOST_CALLS = 256  # For each pattern; lengths of prompts vary without end.
_ALIGNMENT_BITS = 63  # Alignment can decide the kernel, and so the size of the workspace.


def precision_for(operand: Tensor) -> str:
    """Allows TF32 wherever PyTorch's own products would use it."""
    allowed = operand.dtype is torch.float32 and operand.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if allowed else "exact"


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype is torch.float64 else torch.float32


def aligned(value: Any) -> Any:
    """Copies a tensor that is not aligned to its element's size, as those of a mapped safetensors file can be."""
    return value.clone() if _is_misaligned(value) else value


def in_rows(operand: Tensor) -> Tensor:
    """The fast kernels need contiguous rows, which the gradient of a sum, for one, lacks."""
    return aligned(operand if operand.stride(-1) == 1 else operand.contiguous())


def _is_misaligned(value: Any) -> bool:
    return type(value) in (Tensor, torch.nn.Parameter) and value.data_ptr() % value.element_size() != 0


class _FilledCall:
    __slots__ = ("ordinal", "out_shape", "plan", "run", "views", "workspace_bytes")

    def __init__(
        self,
        product: str,
        pattern: Pattern,
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        gate: Tensor | None,
        activation: str | None,
        slope: float | None,
        keeps_preactivation: bool,
        weight_shape: Sequence[int] | None,
        alpha: float,
        out_dtype: torch.dtype | None,
        scales: Scales | None,
    ) -> None:
        names = {"forward": ("x", "w"), "backward_input": ("dy", "w"), "backward_weights": ("x", "dy")}[product]
        call = Call(names[0], a, None, None, quantized=scales is not None)
        if a.device != b.device or (a.dtype != b.dtype and scales is None):
            raise ValueError(
                f"{names[0]} is {a.dtype} on {a.device}, and {names[1]} is {b.dtype} on {b.device}; expected the same"
            )
        x_scale, w_scale = scales or (None, None)
        dtype = out_dtype if x_scale is not None and out_dtype is not None else a.dtype
        self.plan = pattern.plan(dtype, a.device, precision_for(a))
        self.ordinal = a.get_device()
        if weight_shape is None:
            self.out_shape = product_shape(product, a, b, pattern.shape, pattern.storage)
        else:
            self.out_shape = tuple(weight_shape)
        out = a.new_empty(self.out_shape, dtype=out_dtype)
        if pattern.storage == "dense":  # The library's W is [in, out].
            b, out = (b.mT, out) if weight_shape is None else (b, out.mT)
        operands = call.first, call.view(names[1], b), call.view("out", out)

        extras = {"bias": bias, "gate": gate, "preactivation": torch.empty_like(out) if keeps_preactivation else None}
        extras |= {"x_scale": x_scale, "w_scale": w_scale}
        self.views = {name: call.view(name, tensor) for name, tensor in extras.items() if tensor is not None}
        for name, view in self.views.items():
            getattr(_raw, f"bsgemm_options_{name}_set")(call.options, view)
        call.activate(dtype_code(dtype), activation, slope)
        call.scale(dtype_code(dtype), alpha)

        structs = PRODUCTS[product], self.plan._handle, *operands, call.options
        needed = describe(_raw.bsgemm_query_product, *structs).workspace_bytes
        # PyTorch does not align the CPU's memory as a workspace must be.
        self.workspace_bytes = needed if a.is_cuda else 0
        _raw.bsgemm_options_workspace_bytes_set(call.options, self.workspace_bytes)
        self.run = functools.partial(_raw.rerun_product, *structs)


def multiply(
    product: str,
    pattern: Pattern,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    activation: str | None = None,
    slope: float | None = None,
    keeps_preactivation: bool = False,
    weight_shape: tuple[int, ...] | None = None,
    alpha: float = 1.0,
    out_dtype: torch.dtype | None = None,
    scales: Scales | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Returns the result and any pre-activation. Only backward_weights takes `weight_shape`.

    An 8-bit x has contiguous scales, and needs `out_dtype`.
    """
    a_data, b_data = a.data_ptr(), b.data_ptr()
    bias_data = gate_data = x_scale_data = w_scale_data = 0
    bias_key = gate_key = scale_key = None
    given_gate = gate
    if bias is not None:
        bias_data = bias.data_ptr()
        bias_key = bias.shape, bias.stride(), bias.dtype, bias.device, bias_data & _ALIGNMENT_BITS
    if gate is not None:
        gate = _gate_by_block(pattern, gate, a.dtype)
        gate_data = gate.data_ptr()
        gate_key = gate.stride(), gate.device, gate_data & _ALIGNMENT_BITS
    if scales is not None:
        x_scale, w_scale = scales
        x_scale_data, w_scale_data = 0 if x_scale is None else x_scale.data_ptr(), w_scale.data_ptr()
        scale_key = w_scale.shape, w_scale.stride(), w_scale.dtype, w_scale.device, w_scale_data & _ALIGNMENT_BITS
    options = activation, slope, keeps_preactivation, weight_shape, alpha, out_dtype
    key = (
        (a.shape, a.stride(), a.dtype, a.device, a_data & _ALIGNMENT_BITS, precision_for(a)),
        (b.shape, b.stride(), b.dtype, b.device, b_data & _ALIGNMENT_BITS),
        (product, bias_key, gate_key, scale_key, options),
    )
    call = pattern.calls.get(key)
    if call is None:
        if any(map(_is_misaligned, (a, b, bias))):
            return multiply(product, pattern, aligned(a), aligned(b), aligned(bias), given_gate, *options, scales)
        call = _FilledCall(product, pattern, a, b, bias, gate, *options, scales)
        if len(pattern.calls) >= _MOST_CALLS:
            pattern.calls.clear()
        pattern.calls[key] = call

    out = a.new_empty(size=call.out_shape, dtype=out_dtype)  # By keyword, it is parsed sooner.
    preactivation = out.new_empty(size=call.out_shape) if keeps_preactivation else None
    stream = threads = workspace_data = 0
    if call.ordinal < 0:
        threads = torch.get_num_threads()
    else:
        if (stream := _private.current_stream(call.ordinal)) and is_capturing(stream):
            _graphs.note_capture(pattern)
        if call.workspace_bytes:
            workspace = a.new_empty(call.workspace_bytes, dtype=torch.uint8)
            workspace_data = workspace.data_ptr()
    z_data = 0 if preactivation is None else preactivation.data_ptr()
    extras = bias_data, z_data, gate_data, x_scale_data, w_scale_data
    check(call.run(a_data, b_data, out.data_ptr(), *extras, workspace_data, stream, threads))
    return out, preactivation


def _gate_by_block(pattern: Pattern, gate: Tensor, dtype: torch.dtype) -> Tensor:
    if gate.shape != pattern.gate_shape:
        raise ValueError(f"gate.shape is {list(gate.shape)}; expected {list(pattern.gate_shape)}")
    if pattern.storage == "dense":
        gate = gate.take(pattern.positions(gate.device))
    return aligned(gate).to(sum_dtype(dtype))


def gate_gradient(pattern: Pattern, dw: Tensor, w: Tensor) -> Tensor:
    plan, threads = pattern.plan(w.dtype, w.device, precision_for(w)), torch.get_num_threads()
    w = aligned(w)
    if pattern.storage == "packed":
        return plan.backward_gate(dw, w, threads=threads)
    by_block = plan.backward_gate(dw.mT, w.mT, threads=threads)
    spread = by_block.new_zeros(pattern.gate_shape)
    spread.view(-1).index_copy_(0, pattern.positions(w.device), by_block)
    return spread


def run_planless(product: str, *operands: Tensor, **options: Any) -> Tensor:
    """Runs "matmul" or "chain"."""
    operands, options = tuple(map(aligned, operands)), {name: aligned(value) for name, value in options.items()}
    first = operands[0]
    options["precision"] = precision_for(first)
    if not first.is_cuda:
        options["threads"] = torch.get_num_threads()
    elif needed := _dense.query(product, *operands, **options).workspace_bytes:
        options["workspace"] = first.new_empty(needed, dtype=torch.uint8)
    return getattr(_dense, product)(*operands, **options)
