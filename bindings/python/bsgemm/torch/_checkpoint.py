"""A layer's entries in a state dict. docs/checkpoints.md describes the format."""

import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bsgemm._codes import ACTIVATIONS, STORAGES, name_of
from bsgemm._geometry import grid_of
from bsgemm.torch._activations import DEFAULT_SLOPE
from bsgemm.torch._pattern import Pattern, constant

HEADER, MASK, ACTIVATION = "bsgemm_header", "mask", "bsgemm_activation"
_VERSION, _HEADER_LENGTH = 1, 7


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
    if fields[:1] != [_VERSION]:
        raise CheckpointError(f"{key!r} has format version {fields[:1]}; this bsgemm reads version {_VERSION}")
    if len(fields) != _HEADER_LENGTH or min(fields[3:5]) < 1 or fields[5] not in STORAGES.values():
        raise CheckpointError(f"{key!r} is damaged: it holds {fields}")
    _, rows, cols, block_rows, block_cols, storage, _ = fields
    mask, shape, block = _integers(state, prefix + MASK, torch.bool, 2), (rows, cols), (block_rows, block_cols)
    if mask.shape != grid_of(shape, block):
        raise CheckpointError(
            f"{prefix + MASK!r} has shape {list(mask.shape)}; {key!r} says {list(grid_of(shape, block))}"
        )
    try:
        pattern = Pattern(mask, shape, block, name_of(storage, STORAGES))
    except ValueError as error:
        raise CheckpointError(f"{key!r} is damaged: {error}") from None
    if header_of(pattern) != fields:
        raise CheckpointError(f"{prefix + MASK!r} does not match the checksum in {key!r}; one of them is damaged")
    return pattern


def read_activation(state: Mapping[str, Any], prefix: str) -> Activation | None:
    """None if the checkpoint does not say."""
    key = prefix + ACTIVATION
    if key not in state:
        return None
    fields = _integers(state, key, torch.int64, 1).tolist()
    if len(fields) != 2 or fields[0] not in ACTIVATIONS.values():
        raise CheckpointError(f"{key!r} is damaged: it holds {fields}")
    return Activation.of(name_of(fields[0], ACTIVATIONS), *struct.unpack("d", struct.pack("q", fields[1])))
