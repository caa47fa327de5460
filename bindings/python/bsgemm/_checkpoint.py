"""Reads a checkpoint's sparse layers through the C library, without PyTorch."""

import ctypes
import functools
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsgemm import _raw, raw
from bsgemm._codes import ACTIVATIONS, DTYPE_NAMES, OPERAND_NAMES, STORAGES, name_of
from bsgemm._errors import check
from bsgemm._geometry import grid_of
from bsgemm._plan import Plan


class _OpenFile:
    """Closes the C library's checkpoint once no layer or array needs it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        encoded = os.fsencode(path)
        if b"\0" in encoded:
            raise ValueError(f"path is {path!r}; expected no NUL in it")
        status, self.handle = raw.bsgemm_checkpoint_open(encoded)
        check(status)
        weakref.finalize(self, raw.bsgemm_checkpoint_close, self.handle).atexit = False

    def array(self, address: int, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
        if dtype.startswith(("bfloat", "float8")):
            import ml_dtypes  # noqa: F401 (It gives NumPy these types.)
        memory: Any = (ctypes.c_char * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(address)
        memory.owner = self
        return np.frombuffer(memory, dtype).reshape(shape)


class Layer:
    """A checkpoint's sparse layer. Its values are read when one of them is first asked for.

    Attributes:
        plan: For the CPU. `plan.replace(device="cuda")` makes another.
        format: The version of the checkpoint format.
        activation: None if it has none, and "unknown" in a file from release 1.0, which did not record it.
        slope: Of a leaky ReLU, or None.
        weight_dtype: The plan's type, or an 8-bit one.
        input_dtype: The plan's type, or the 8-bit one that the model quantised each row of x to.
    """

    def __init__(self, file: _OpenFile, index: int) -> None:
        layer = raw.bsgemm_layer()
        check(raw.bsgemm_checkpoint_describe_layer(file.handle, index, layer))
        shape, block = (layer.rows, layer.cols), (layer.block_rows, layer.block_cols)
        mask, storage = file.array(layer.mask, grid_of(shape, block), "bool"), name_of(layer.storage, STORAGES)
        self._file = file
        self.name: str = layer.name
        self.format: int = layer.format
        self.plan = Plan(mask, block, DTYPE_NAMES[layer.dtype], shape=shape, storage=storage)
        self.weight_dtype, self.input_dtype = OPERAND_NAMES[layer.weight_dtype], OPERAND_NAMES[layer.input_dtype]
        activation = name_of(layer.activation, {**ACTIVATIONS, "unknown": raw.BSGEMM_UNKNOWN_ACTIVATION})
        self.activation = None if activation == "none" else activation
        self.slope: float | None = layer.slope.value if layer.slope.source == raw.BSGEMM_SCALAR_VALUE else None

    @functools.cached_property
    def _views(self) -> Any:
        layer = raw.bsgemm_layer()
        check(raw.bsgemm_checkpoint_read_layer(self._file.handle, self.name, layer))
        return layer

    def _array(self, view: Any, order: int = 1) -> NDArray[Any]:
        return self._file.array(view.data, _raw.shape_of(view)[::order], OPERAND_NAMES[view.dtype])

    @property
    def weight(self) -> NDArray[Any]:
        """As the plan's products take it. bfloat16 and fp8 need the package ml_dtypes."""
        return (
            self._array(self._views.weight) if self.plan.storage == "packed" else self._array(self._views.weight, -1).T
        )

    @property
    def bias(self) -> NDArray[Any] | None:
        """[N], or None."""
        return None if self._views.bias is None else self._array(self._views.bias)

    @property
    def w_scale(self) -> NDArray[Any] | None:
        """[N] if the weight has 8 bits, or None."""
        return None if self._views.w_scale is None else self._array(self._views.w_scale)

    @property
    def gate(self) -> NDArray[Any] | None:
        """[blocks], as the plan's products take it, or None."""
        return None if self._views.gate is None else self._array(self._views.gate)


class Checkpoint(Mapping[str, Layer]):
    """The sparse layers, by name, of a safetensors file, an index of shards, or a folder from `save_pretrained`.

    Raises:
        ValueError: If it cannot be read, is truncated, or disagrees with itself.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        file = _OpenFile(path)
        status, count = raw.bsgemm_checkpoint_layer_count(file.handle)
        check(status)
        self._layers = {layer.name: layer for layer in (Layer(file, index) for index in range(count))}

    def __getitem__(self, name: str) -> Layer:
        return self._layers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)
