"""A layer's entries in a state dict. docs/checkpoints.md describes the format."""

import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsgemm._codes import (
    ACTIVATIONS,
    DTYPE_NAMES,
    QUANTIZED_DTYPES,
    STORAGES,
    dtype_code,
    dtype_name,
    name_of,
    quantized_code,
)
from bsgemm._geometry import grid_of
from bsgemm.torch._activations import DEFAULT_SLOPE
from bsgemm.torch._pattern import Pattern, constant, outline

HEADER, MASK, ACTIVATION, SCALE = "bsgemm_header", "mask", "bsgemm_activation", "weight_scale"
_VERSION, _QUANTIZED_VERSION = 1, 2
_HEADER_LENGTHS = {_VERSION: 7, _QUANTIZED_VERSION: 9}


class CheckpointError(RuntimeError):
    """A checkpoint is damaged, or is not of this model."""


class Activation(NamedTuple):
    """In a form that can be compared."""

    name: str | None
    slope: float | None

    @classmethod
    def of(cls, name: str | None, slope: float | None) -> "Activation":
        if name == "leaky_relu":
            return cls(name, DEFAULT_SLOPE if slope is None else slope)
        return cls(None if name == "none" else name, None)

    def __str__(self) -> str:
        if self.name is None:
            return "no activation"
        return f"the activation {self.name!r}" + ("" if self.slope is None else f" with slope {self.slope}")

    def entry(self, device: torch.device) -> Tensor:
        """Integers, which casting a checkpoint to another type leaves alone."""
        (bits,) = struct.unpack("q", struct.pack("d", self.slope or 0.0))
        return constant(np.array([ACTIVATIONS[self.name or "none"], bits], np.int64), device)


def header_of(pattern: Pattern) -> list[int]:
    return [_VERSION, *pattern.shape, *pattern.block, STORAGES[pattern.storage], zlib.crc32(pattern.bytes)]


def quantized_header_of(pattern: Pattern, dtype: torch.dtype, input_dtype: torch.dtype | None) -> list[int]:
    types = dtype_code(dtype), 0 if input_dtype is None else quantized_code(input_dtype)
    return [_QUANTIZED_VERSION, *header_of(pattern)[1:], *types]


def entry(state: Mapping[str, Any], key: str) -> Tensor:
    if key not in state:
        raise CheckpointError(f"the checkpoint lacks {key!r}; a sparse layer's entries load together or not at all")
    if not isinstance(state[key], Tensor):
        raise CheckpointError(f"{key!r} is a {type(state[key]).__name__}; expected a tensor")
    return state[key]


def _integers(state: Mapping[str, Any], key: str, dtype: torch.dtype, ndim: int) -> Tensor:
    values = entry(state, key)
    if values.dtype != dtype or values.dim() != ndim or values.is_meta:
        found = f"{values.dtype} of shape {list(values.shape)} on {values.device}"
        raise CheckpointError(f"{key!r} is {found}; expected values of {dtype} in {ndim} dimensions")
    return values


def read_pattern(state: Mapping[str, Any], prefix: str) -> Pattern:
    key = prefix + HEADER
    fields = _integers(state, key, torch.int64, 1).tolist()
    if not fields or fields[0] not in _HEADER_LENGTHS:
        raise CheckpointError(f"{key!r} has format version {fields[:1]}; this bsgemm reads versions 1 and 2")
    if len(fields) != _HEADER_LENGTHS[fields[0]] or min(fields[3:5]) < 1 or fields[5] not in STORAGES.values():
        raise CheckpointError(f"{key!r} is damaged: it holds {fields}")
    _, rows, cols, block_rows, block_cols, storage, checksum, *_ = fields
    mask, shape, block = _integers(state, prefix + MASK, torch.bool, 2), (rows, cols), (block_rows, block_cols)
    if mask.shape != grid_of(shape, block):
        raise CheckpointError(
            f"{prefix + MASK!r} has shape {list(mask.shape)}; {key!r} says {list(grid_of(shape, block))}"
        )
    try:
        pattern = Pattern(mask, shape, block, name_of(storage, STORAGES))
    except ValueError as error:
        raise CheckpointError(f"{key!r} is damaged: {error}") from None
    if zlib.crc32(pattern.bytes) != checksum:
        raise CheckpointError(f"{prefix + MASK!r} does not match the checksum in {key!r}; one of them is damaged")
    return pattern


def is_quantized(state: Mapping[str, Any], prefix: str) -> bool:
    """Whether the header is that of a layer with 8-bit weights."""
    key = prefix + HEADER
    return key in state and _integers(state, key, torch.int64, 1).tolist()[:1] == [_QUANTIZED_VERSION]


def read_quantization(
    state: Mapping[str, Any], prefix: str, pattern: Pattern
) -> tuple[torch.dtype, torch.dtype | None]:
    """Checks the 8-bit weight and its scales, and returns its type and any that the inputs are quantised to."""
    fields = state[prefix + HEADER].tolist()
    dtype, input_code = fields[-2:]
    if pattern.storage != "packed" or dtype not in DTYPE_NAMES or input_code not in (0, *QUANTIZED_DTYPES.values()):
        raise CheckpointError(f"{prefix + HEADER!r} is damaged: it holds {fields}")
    expected = ("weight", list(QUANTIZED_DTYPES), pattern.weight_shape), (SCALE, ["float32"], pattern.shape[1:])
    for role, kinds, shape in expected:
        found = entry(state, prefix + role)
        if dtype_name(found.dtype) not in kinds or found.shape != shape or found.layout is not torch.strided:
            raise CheckpointError(
                f"{prefix + role!r} is {found.dtype} of shape {list(found.shape)}; "
                f"expected {' or '.join(kinds)} of shape {list(shape)}"
            )
    if prefix + "gate" in state:
        raise CheckpointError(f"the checkpoint has {prefix + 'gate'!r}, but a layer with 8-bit weights has no gate")
    return state[prefix + "weight"].dtype, getattr(torch, name_of(input_code, QUANTIZED_DTYPES)) if input_code else None


def check_place(state: Mapping[str, Any], prefix: str, saved: Pattern, own: Pattern, activation: Activation) -> None:
    """Refuses a saved layer that differs from the model's in more than its mask and values."""
    name = layer_name(prefix)
    if (saved.shape, saved.block) != (own.shape, own.block):
        raise CheckpointError(f"the checkpoint has {name} as {outline(saved)}; in the model it is {outline(own)}")
    if (found := read_activation(state, prefix)) not in (None, activation):
        raise CheckpointError(f"the checkpoint has {name} with {found}; in the model it has {activation}")


def layer_name(prefix: str) -> str:
    return repr(prefix.removesuffix(".")) if prefix else "the layer"


def read_activation(state: Mapping[str, Any], prefix: str) -> Activation | None:
    """None if the checkpoint does not say."""
    key = prefix + ACTIVATION
    if key not in state:
        return None
    fields = _integers(state, key, torch.int64, 1).tolist()
    if len(fields) != 2 or fields[0] not in ACTIVATIONS.values():
        raise CheckpointError(f"{key!r} is damaged: it holds {fields}")
    return Activation.of(name_of(fields[0], ACTIVATIONS), *struct.unpack("d", struct.pack("q", fields[1])))
