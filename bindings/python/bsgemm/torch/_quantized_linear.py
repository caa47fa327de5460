"""The block-sparse layer with 8-bit weights."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bsgemm._codes import dtype_name
from bsgemm.torch import _checkpoint, _hooks, _layouts, _private, _quantized_ops
from bsgemm.torch._activations import activation_module
from bsgemm.torch._checkpoint import ACTIVATION, HEADER, MASK, SCALE, Activation, CheckpointError
from bsgemm.torch._distributed import agreed
from bsgemm.torch._kernels import aligned, sum_dtype
from bsgemm.torch._mask_copy import MaskCopy
from bsgemm.torch._pattern import Pattern, constant
from bsgemm.torch._registry import is_plain
from bsgemm.torch._sparsity import Sparsity


class QuantizedLinear(nn.Linear):
    """y = activation(x @ W + bias), for a fixed block-sparse W in 8 bits. `quantize` makes these.

    It computes in its input's type, and passes gradients to the input and the bias. Casts change only the bias.

    Attributes:
        weight: A buffer with the bytes of the packed blocks. Its type is int8 for fp8 too, as models and tools cast
            their tensors to a weight's floating type, and cast floating weights to theirs.
        weight_dtype: What those bytes are.
        weight_scale: A buffer of float32 [out].
        input_dtype: The 8-bit type that each row of the input is quantised to, or None.
    """

    weight: Tensor
    weight_scale: Tensor
    was_conv1d = False
    bsgemm_header = bsgemm_activation = None  # Tools look up each key of a state dict as an attribute.

    def __init__(
        self,
        pattern: Pattern,
        values: Tensor,
        scales: Tensor,
        dtype: torch.dtype,
        input_dtype: torch.dtype | None,
        activation: str | None,
        slope: float | None,
    ) -> None:
        nn.Module.__init__(self)
        _hooks.install()
        self.in_features, self.out_features = pattern.shape
        self.block, self.pattern = pattern.block, pattern
        self.weight_dtype, self.input_dtype, self._dtype = values.dtype, input_dtype, dtype
        self.activation, self.slope = activation, slope
        self._sign(values.device)
        self.register_buffer("weight", values.view(torch.int8))
        self.register_buffer(SCALE, scales)
        self.register_parameter("bias", None)
        self._settle()

    @classmethod
    def in_place_of(cls, old: nn.Module, *arguments: Any) -> QuantizedLinear:
        """With the old layer's bias and mode. The arguments are the constructor's."""
        layer = cls(*arguments)
        layer.bias, layer.training = old.bias, old.training
        layer.was_conv1d = getattr(old, "was_conv1d", not isinstance(old, nn.Linear))
        return layer

    @classmethod
    def to_load_in_place_of(cls, old: nn.Module, pattern: Pattern, *activation: Any) -> QuantizedLinear:
        """A layer with no blocks yet."""
        empty = Pattern(np.zeros_like(pattern.present), pattern.shape, pattern.block, "packed")
        values = torch.zeros(empty.weight_shape, dtype=torch.int8, device=old.weight.device)
        scales = values.new_ones(pattern.shape[1], dtype=torch.float32)
        return cls.in_place_of(old, empty, values, scales, old.weight.dtype, None, *activation)

    def _sign(self, device: torch.device) -> None:
        """Tools that copy or swap buffers know nothing of the mask and the type that give these bytes their meaning.

        So the first buffer is empty, with a checksum of both as its width, and fits no layer that differs in them.
        """
        self._checksum = 2 + zlib.crc32(self.pattern.bytes + dtype_name(self.weight_dtype).encode()) // 4
        signature = torch.empty(0, self._checksum, dtype=torch.int8, device=device)
        self.register_buffer("mask_checksum", signature, persistent=False)

    def _settle(self) -> None:
        """Lays the blocks out as their device reads them fastest, and brings the mask there."""
        with torch.inference_mode(False):  # Or no gradient could pass.
            weight = self.weight.clone() if self.weight.is_inference() else self.weight
            self.weight = weight.mT.contiguous().mT if weight.is_cuda else weight.contiguous()
            if self.weight_scale.is_inference():
                self.weight_scale = self.weight_scale.clone()
        self._mask = self.pattern.mask_on(torch.device("cpu") if weight.is_meta else weight.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _hooks.install()
        super().__setstate__(state)
        self._settle()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def without_cast(tensor: Tensor) -> Tensor:
            if tensor is not self.weight and tensor is not self.weight_scale:
                return fn(tensor)
            probe = fn(tensor.new_empty(0))
            return fn(tensor) if probe.dtype is tensor.dtype else tensor.to(probe.device)

        dtype = fn(self.weight.new_empty(0, dtype=self._dtype)).dtype
        super()._apply(without_cast, recurse)
        self._dtype = dtype
        self._settle()
        return self

    def reset_parameters(self) -> None:
        raise NotImplementedError("8-bit weights cannot be drawn again; quantise a new layer")

    def forward(self, input: Tensor) -> Tensor:
        """From [..., in] to [..., out]."""
        weight, scales = self._buffers["weight"], self._buffers[SCALE]  # Module.__getattr__ is slow.
        if self._buffers["mask_checksum"].shape[1] != self._checksum:
            raise ValueError("these buffers are from a layer with another mask or 8-bit type; load its state dict")
        try:
            bias = self._parameters["bias"]
        except KeyError:  # It is parametrized.
            bias = self.bias
        settings = self.weight_dtype, self.input_dtype, self.activation, self.slope
        if is_plain(input, weight) and _quantized_ops.is_ready(input, bias):
            return _quantized_ops.run_forward(self.pattern, input, bias, weight, scales, *settings, False)[0]
        if _private.is_exporting_onnx():
            raise NotImplementedError("ONNX has no block-sparse product; call bsgemm.torch.densify(model) first")
        if not torch.compiler.is_compiling() and _private.is_transformed():
            return self._densely(input)
        sparsity = Sparsity(self._mask, (self.in_features, self.out_features), self.block, "packed")
        return _quantized_ops.linear(input, weight, scales, bias, sparsity, settings)

    def _densely(self, x: Tensor) -> Tensor:
        """For torch.func."""
        if self.input_dtype is not None:
            raise NotImplementedError("torch.func cannot transform a layer that quantises its inputs")
        y = nn.functional.linear(x, self.dense_weight(), self.bias)
        return activation_module(self.activation, self.slope)(y)

    @property
    def compute_dtype(self) -> torch.dtype:
        """The type that the model has given the layer. PEFT gives it to its adapters."""
        return self._dtype if self.bias is None else self.bias.dtype

    @property
    def mask(self) -> Tensor:
        """A copy of the mask: [in blocks, out blocks], true where a block is present."""
        with torch.inference_mode(False):
            return self._mask.clone().as_subclass(MaskCopy)

    @property
    def density(self) -> float:
        """The fraction of blocks that are present."""
        return self.pattern.count / max(self.pattern.present.size, 1)

    def dense_weight(self) -> Tensor:
        """The [out, in] matrix that the layer multiplies by, in `compute_dtype`."""
        values = self.weight.view(self.weight_dtype).to(sum_dtype(self.compute_dtype))
        return (_layouts.to_dense(self.pattern, values) * self.weight_scale[:, None]).to(self.compute_dtype)

    def extra_repr(self) -> str:
        settings = {
            "block": self.block,
            "density": round(self.density, 4),
            "activation": self.activation,
            "slope": self.slope,
            "weights": dtype_name(self.weight_dtype),
            "activations": self.input_dtype and dtype_name(self.input_dtype),
        }
        own = (f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return ", ".join((super().extra_repr(), *own))

    def follow_first_rank(self, group: Any) -> None:
        """For DDP. Takes that rank's mask, weights and scales."""
        self._become(
            agreed(self.pattern, self.pattern.present, [group], self.weight.device), self.weight_dtype, self.input_dtype
        )
        for own in (self.weight, self.weight_scale):
            torch.distributed.broadcast(shared := own.contiguous(), group=group, group_src=0)
            own.copy_(shared)
        self._settle()

    # ---- State dicts

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # To offload them, accelerate sets the entries as attributes. As in `Linear`, they then come alone.
        if keep_vars or _private.is_called_by("accelerate.big_modeling"):
            return
        pattern, device = self.pattern, self._mask.device
        header = _checkpoint.quantized_header_of(pattern, self.compute_dtype, self.input_dtype)
        destination[prefix + "weight"] = self.weight.contiguous().view(self.weight_dtype)
        destination[prefix + MASK] = constant(pattern.present, device)
        destination[prefix + HEADER] = constant(np.array(header, np.int64), device)
        destination[prefix + ACTIVATION] = Activation.of(self.activation, self.slope).entry(device)

    def check_entries(self, state: Mapping[str, Any], prefix: str) -> Pattern | None:
        """Returns the saved pattern if the layer can load its entries, or None if none of them depends on one."""
        name = _checkpoint.layer_name(prefix)
        if not any(prefix + role in state for role in ("weight", SCALE, MASK, HEADER)):
            return None
        saved = _checkpoint.read_pattern(state, prefix)
        if not _checkpoint.is_quantized(state, prefix):
            raise CheckpointError(f"in the model {name} has 8-bit weights; load this checkpoint before quantize()")
        _checkpoint.check_place(state, prefix, saved, self.pattern, Activation.of(self.activation, self.slope))
        _checkpoint.read_quantization(state, prefix, saved)
        if self.bias is None and prefix + "bias" in state:
            raise CheckpointError(f"the checkpoint has {prefix + 'bias'!r}, but {name} has no bias")
        if self.bias is not None and (found := _checkpoint.entry(state, prefix + "bias").shape) != self.bias.shape:
            raise CheckpointError(f"{prefix + 'bias'!r} has shape {list(found)}; expected {list(self.bias.shape)}")
        if not self.weight.is_meta and any(state[prefix + role].is_meta for role in ("weight", SCALE)):
            raise CheckpointError(f"the checkpoint has {name} on the meta device; expected values")
        return saved

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        saved, (_, strict, missing_keys, *_) = self.check_entries(state, prefix), arguments
        extra = prefix + MASK, prefix + HEADER, prefix + ACTIVATION
        entries = {key: aligned(value) for key, value in state.items() if key.startswith(prefix) and key not in extra}
        if saved is None:
            missing_keys += extra[:2] if strict else ()
        else:
            self._become(saved, *_checkpoint.read_quantization(state, prefix, saved))
            entries[prefix + "weight"] = entries[prefix + "weight"].view(torch.int8)
        super()._load_from_state_dict(entries, prefix, *arguments)
        self._settle()

    def _become(self, pattern: Pattern, weight_dtype: torch.dtype, input_dtype: torch.dtype | None) -> None:
        """If nothing changes, values are loaded in place, and a CUDA graph follows them."""
        if (pattern.bytes, weight_dtype, input_dtype) == (self.pattern.bytes, self.weight_dtype, self.input_dtype):
            return
        self.pattern.is_outdated = lambda: True
        self.pattern, self.weight_dtype, self.input_dtype = pattern, weight_dtype, input_dtype
        self.weight = self.weight.new_zeros(pattern.weight_shape)
        self._sign(self.weight.device)
