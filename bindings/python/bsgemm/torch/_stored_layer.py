"""A sparse layer as its checkpoint has it, for loaders that fill a model one plain tensor at a time."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bsgemm.torch import _functional, _layouts, _quantized_ops
from bsgemm.torch._checkpoint import (
    ACTIVATION,
    HEADER,
    MASK,
    SCALE,
    Activation,
    CheckpointError,
    entry,
    is_quantized,
    read_activation,
    read_pattern,
    read_quantization,
)
from bsgemm.torch._dense_layers import matrix_of
from bsgemm.torch._kernels import aligned
from bsgemm.torch._linear import Linear
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._sparsity import Sparsity
from bsgemm.torch._tensor import parameter

VALUES, _DESCRIPTION = ("weight", "bias", "gate", SCALE), (MASK, HEADER, ACTIVATION)
ENTRIES = (*VALUES, *_DESCRIPTION)


class StoredLayer(nn.Module):
    """Stands in for a dense layer, with room for a checkpoint's entries. It can run, but its mask is fixed."""

    def __init__(self, dense: nn.Module, entries: Mapping[str, Tensor], prefix: str) -> None:
        super().__init__()
        self.pattern = pattern = read_pattern(entries, prefix)
        self.activation, self.slope = read_activation(entries, prefix) or Activation(None, None)
        self.was_conv1d = not isinstance(dense, nn.Linear)
        self.out_features, self.in_features = matrix_of(dense).shape
        if pattern.shape != (shape := (self.in_features, self.out_features)):
            raise CheckpointError(f"the checkpoint has {prefix[:-1]!r} with features {pattern.shape}; expected {shape}")
        self.compute_dtype, self._types = dense.weight.dtype, None
        if is_quantized(entries, prefix):
            self._types = read_quantization(entries, prefix, pattern)
        elif prefix + SCALE in entries:
            raise CheckpointError(f"the checkpoint has {prefix + SCALE!r}, but its header is not that of 8-bit weights")

        needed = {"weight": True, "bias": dense.bias is not None, "gate": False}
        for name, size in zip(needed, (pattern.weight_shape, pattern.shape[1:], pattern.gate_shape), strict=True):
            is_saved = needed[name] or prefix + name in entries
            if is_saved and (found := entry(entries, prefix + name).shape) != size:
                raise CheckpointError(f"{prefix + name!r} has shape {list(found)}; expected {list(size)}")
            self.register_parameter(name, nn.Parameter(dense.weight.new_empty(size)) if is_saved else None)
        if self._types is not None:  # A loader keeps the types that it finds.
            del self.weight  # It goes last: a model may compute its tables in its first parameter's type.
            for name in (SCALE, "weight"):
                room = torch.empty_like(entries[prefix + name], device=dense.weight.device)
                self.register_parameter(name, nn.Parameter(room, requires_grad=False))
            self.weight._is_hf_initialized = True  # If it is offloaded, init_weights() would try to draw integers.
        self._description = {name: entries[prefix + name] for name in _DESCRIPTION if prefix + name in entries}
        for name, each in self._description.items():
            self.register_buffer(name, each)

    def restore_pattern(self) -> None:
        """A loader may have cast the integers along with the weights."""
        for name, each in self._description.items():
            device = self._buffers[name].device
            self._buffers[name] = each if device.type == "meta" else each.to(device)

    def forward(self, input: Tensor) -> Tensor:
        pattern = self.pattern
        if self._types is not None:
            sparsity = Sparsity(pattern.mask_on(input.device), pattern.shape, pattern.block, pattern.storage)
            settings = *self._types, self.activation, self.slope
            return _quantized_ops.linear(
                input, *self._quantized(self._types[0]), aligned(self.bias), sparsity, settings
            )
        return _functional.forward(
            input,
            aligned(self.weight),
            pattern.mask_on(input.device),
            pattern.block,
            shape=pattern.shape,
            storage=pattern.storage,
            bias=aligned(self.bias),
            gate=aligned(self.gate),
            activation=self.activation,
            slope=self.slope,
        )

    def _quantized(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """A model may ask for a layer to be loaded in fp32, which holds every 8-bit value."""
        return self.weight.detach().to(dtype), aligned(self.weight_scale.detach())

    @torch.no_grad()
    def to_layer(self) -> Linear | QuantizedLinear:
        """It takes over the values' memory."""
        layer: Linear | QuantizedLinear
        if self._types is None:
            layer = self._to_linear()
        else:
            values, scales = self._quantized(self._types[0])
            settings = self.compute_dtype, self._types[1], self.activation, self.slope
            layer = QuantizedLinear(self.pattern, values, scales, *settings)
        layer.bias = None if self.bias is None else nn.Parameter(aligned(self.bias.detach()))
        layer.was_conv1d, layer.training = self.was_conv1d, self.training
        for each in (layer, *layer.parameters(), *layer.buffers()):
            each._is_hf_initialized = True  # Or init_weights() would draw them again.
        return layer

    def _to_linear(self) -> Linear:
        pattern = self.pattern
        settings = {"activation": self.activation, "slope": self.slope, "storage": pattern.storage}
        layer = Linear(*pattern.shape, pattern.block, pattern.present, False, "meta", self.weight.dtype, **settings)  # type: ignore[arg-type]
        for name, is_gate in (("weight", False), ("gate", True)):
            if (stored := getattr(self, name)) is not None:
                values = _layouts.without_unused(pattern, aligned(stored.detach()), is_gate)
                setattr(layer, name, parameter(values, pattern, is_gate))
        return layer
