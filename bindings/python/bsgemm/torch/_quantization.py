"""Turns a model's sparse layers into ones with 8-bit weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from bsgemm._codes import OPERAND_NAMES, dtype_name, quantized_code
from bsgemm._display import table
from bsgemm.torch import _layouts
from bsgemm.torch._conversion import check_replaceable
from bsgemm.torch._dense_layers import SPARSE_CLASSES, obstacle_to_replacing, replace
from bsgemm.torch._linear import Linear
from bsgemm.torch._loading import guard_loading
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._selection import Names, Selection, check_model
from bsgemm.torch._weight_readers import layers_with_read_weights


@dataclass(frozen=True)
class QuantizedLayerReport:
    """One layer that now has 8-bit weights."""

    error: float
    """The relative L2 error of its weights. That of its product is about the same, unless inputs are quantised too."""
    bytes_before: int
    """Of its weights and gates."""
    bytes_after: int
    """Of its weights and scales."""


@dataclass(frozen=True)
class QuantizationReport:
    """Prints as a table."""

    weights: str
    activations: str | None
    layers: Mapping[str, QuantizedLayerReport]
    """By the layers' names in the model."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why each other layer that matched was left alone."""

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [("layer", "bytes before", f"in {self.weights}", "weight error")]
        for name, layer in self.layers.items():
            rows.append((name, f"{layer.bytes_before:,}", f"{layer.bytes_after:,}", f"{layer.error:.2%}"))
        notes = [f"{name} was left alone: {reason}" for name, reason in self.skipped.items()]
        if self.activations is not None:
            notes.append(f"Their inputs are quantised to {self.activations}, which adds an error of its own.")
        return "\n".join([table(rows), *notes])


def quantize(
    model: nn.Module,
    weights: object = "int8",
    activations: object = None,
    *,
    include: Names = "*",
    exclude: Names = (),
) -> QuantizationReport:
    """Replaces sparse layers by `QuantizedLinear` ones, whose weights have 8 bits and a scale for each output.

    Their weights and masks are then fixed, with any gates multiplied in. Gradients still reach their inputs, so
    adapters train on top. Dense layers are left alone, and so, unless `include` names them, are those whose `weight`
    the model's own code reads. The model changes only once every layer has been converted.

    Args:
        weights: "int8", "float8_e4m3fn" or "float8_e5m2", or such a type of PyTorch. int8 is the most accurate.
        activations: Likewise, to quantise each row of a layer's input at each call. With fp8 for both, large batches
            run on Hopper's fp8 tensor cores.
        include, exclude: As in `sparsify`.
    """
    check_model(model)
    weight_dtype = _torch_type(weights, "weights")
    input_dtype = None if activations is None else _torch_type(activations, "activations")
    if not any(isinstance(module, SPARSE_CLASSES) for module in model.modules()):
        raise ValueError("the model has no sparse layer; call sparsify() first, with density=1 to keep every weight")
    done = [module for module in model.modules() if isinstance(module, QuantizedLinear)]
    selection = Selection(model, (Linear,), "sparse", include, exclude, done)
    check_replaceable(model, selection.layers, "quantize")
    skipped = dict.fromkeys(selection.others, "its weights already have 8 bits")
    replacements, reports, read = {}, {}, layers_with_read_weights(model)
    for name, layer in selection.layers.items():
        if layer in read and not selection.is_named(layer):
            skipped[name] = "the model's own code reads its weight; if that code never runs, name it in `include`"
        else:
            replacements[layer], reports[name] = _quantized(name, layer, weight_dtype, input_dtype)
    replace(model, replacements)
    guard_loading(model)
    return QuantizationReport(dtype_name(weight_dtype), input_dtype and dtype_name(input_dtype), reports, skipped)


def _torch_type(dtype: object, argument: str) -> torch.dtype:
    return getattr(torch, OPERAND_NAMES[quantized_code(dtype, argument)])


@torch.no_grad()
def _quantized(
    name: str, layer: Linear, weight_dtype: torch.dtype, input_dtype: torch.dtype | None
) -> tuple[nn.Module, QuantizedLayerReport]:
    reason = obstacle_to_replacing(layer)
    if type(layer) is not Linear:
        reason = reason or f"it is a {type(layer).__name__}, which may do more than its base class"
    if reason:
        raise ValueError(f"quantize cannot replace {name!r}: {reason}")
    if layer.weight.is_meta:
        raise ValueError(f"{name!r} is on the meta device; expected weights with values to quantise")
    pattern = Pattern(layer.pattern.present, layer.pattern.shape, layer.block, "packed")
    blocks = _gated_blocks(layer, pattern)
    if not blocks.isfinite().all():
        raise ValueError(f"{name!r} holds NaN or infinity; expected finite weights to quantise")
    plan = pattern.plan(torch.float32 if layer.weight.dtype is torch.float64 else layer.weight.dtype, blocks.device)
    values, scales = plan.quantize(blocks, weight_dtype, threads=torch.get_num_threads())
    settings = layer.weight.dtype, input_dtype, layer.activation, layer.slope
    new = QuantizedLinear.in_place_of(layer, pattern, values, scales, *settings)

    lost = values.float().mul_(_layouts.by_output(pattern, scales)).sub_(blocks)
    error, whole = (float(torch.linalg.vector_norm(each, dim=(1, 2)).double().norm()) for each in (lost, blocks))
    before = sum(each.values().nbytes for each in (layer.weight, layer.gate) if each is not None)
    return new, QuantizedLayerReport(error / whole if whole else 0.0, before, values.nbytes + scales.nbytes)


def _gated_blocks(layer: Linear, pattern: Pattern) -> Tensor:
    """Packed, in fp32, with zeros past the matrix's edges."""
    if layer.storage == "dense":
        return _layouts.from_dense(pattern, layer.dense_weight()).float()
    return _layouts.without_unused(pattern, layer._gated_values().detach(), False).float()
