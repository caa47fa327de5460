"""Gathers one call's views and options. Every call passes through here, so it uses `_raw`'s fast accessors."""

import contextlib
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from bsgemm import _raw
from bsgemm._codes import (
    ACTIVATIONS,
    DTYPE_NAMES,
    OPERAND_NAMES,
    PATTERN_DTYPES,
    PRECISIONS,
    c_hint,
    c_integer,
    code_of,
    compute_code,
    dtype_code,
    dtype_name,
    refusal_of_dtype,
)
from bsgemm._devices import CPU, CUDA, device_name
from bsgemm._errors import check
from bsgemm._libraries import Array, Library, View, libraries
from bsgemm._streams import hold_until_run, is_capturing, order, stream_handle, synchronize

Scalar: TypeAlias = float | Array
"""A number, or an array of one element on the call's device, which is read when the work runs."""
Stream: TypeAlias = Any
"""A PyTorch or CuPy stream, an object with `__cuda_stream__`, or a `cudaStream_t` as an integer."""

_NUMBERS = (float, int, Real)  # The last covers the others, but is slow to check.

# No library tells when a graph is destroyed, so what one has captured is kept for good.
_captured: set[object] = set()


def _library_of(name: str, array: Array) -> Library:
    library = libraries[type(array)]
    if library is None:
        raise TypeError(f"{name} is a {type(array).__name__}; expected a NumPy, PyTorch, CuPy or DLPack array")
    return library


def batched_rows(activation: tuple[int, ...], *batches: tuple[int, ...]) -> tuple[int, ...]:
    """All but the last extent of a product, from its first operand's shape and the others' leading dimensions."""
    rows = activation[:-1]
    for batch in batches:
        if batch and batch != rows[:-1]:
            with contextlib.suppress(ValueError):  # The library will say what is wrong.
                rows = np.broadcast_shapes(rows[:-1], batch) + activation[-2:-1]
    return rows


class Call:
    """The first operand decides the call's device, its default stream, and the kind of its result."""

    __slots__ = (
        "_chosen_stream",
        "_class",
        "_crossings",
        "_device",
        "_held",
        "_library",
        "_stream",
        "_types",
        "first",
        "options",
    )

    def __init__(
        self, name: str, first: Array, stream: Stream, threads: int | None, plan: object = None, quantized: bool = False
    ) -> None:
        """A `quantized` call's operands may have 8 bits."""
        self._types = OPERAND_NAMES if quantized else DTYPE_NAMES
        self._class = kind = type(first)
        self._library = library = libraries[kind] or _library_of(name, first)
        self._device = device = library.device(first)
        self._held: list[object] = []
        # The libraries whose arrays this call uses outside their own order, and whether it writes to them.
        self._crossings: list[tuple[Library, bool]] = []
        self._stream = 0
        self._chosen_stream: int | None = None
        self.options = _raw.new_bsgemm_options()
        if threads is not None:
            _raw.bsgemm_options_threads_set(self.options, c_integer(threads, "threads"))
        if device != CPU:
            if stream is None:
                self._stream = handle = library.current_stream(device)
            else:
                self._stream = self._chosen_stream = handle = stream_handle(stream)
            if handle:  # The legacy default stream cannot be captured.
                _raw.bsgemm_options_stream_set(self.options, handle)
                if plan is not None and plan not in _captured and is_capturing(handle):
                    _captured.add(plan)
        self.first = self.view(name, first)

    def view(self, name: str, array: Array, writes: bool = False, axis: int = -1, any_type: bool = False) -> View:
        """Views an operand, with the negative `axis` moved to the end."""
        library = self._library if type(array) is self._class else _library_of(name, array)
        if self._device != CPU:
            self._cross(library, writes)
        view = _raw.new_bsgemm_tensor()
        try:
            self._held += view, library.fill(view, array, self._stream, writes)
        except ValueError as error:
            raise ValueError(f"{name}'s {error}") from None
        if not any_type and _raw.bsgemm_tensor_dtype_get(view) not in self._types:
            raise refusal_of_dtype(f"{name}.dtype", dtype_name(getattr(array, "dtype", "another type")))
        if axis != -1:
            _raw.move_axis_last(view, axis)
        return view

    def pattern(self, name: str, array: Array, types: tuple[str, ...], advice: str = "") -> View:
        """Views integers or booleans."""
        view = self.view(name, array, any_type=True)
        if _raw.bsgemm_tensor_dtype_get(view) not in map(PATTERN_DTYPES.get, types):
            found = dtype_name(getattr(array, "dtype", "another type"))
            raise TypeError(f"{name}.dtype is {found}; expected {' or '.join(types)}{advice}")
        return view

    def _cross(self, library: Library, writes: bool) -> None:
        if not library.has_stream:
            self._crossings.append((library, writes))
        elif library is not self._library or self._chosen_stream is not None:
            theirs = library.current_stream(self._device)
            if theirs != self._stream:
                if library is not self._library and not is_capturing(self._stream):
                    order(theirs, self._stream, self._device - CUDA)
                self._crossings.append((library, writes))

    def finish(self, status: int) -> None:
        """Takes the C function's status, and keeps other streams' arrays safe until its work has run."""
        check(status)
        if not self._crossings or is_capturing(self._stream):  # A graph's operands are for its owner to keep.
            return
        ordinal = self._device - CUDA
        hold_until_run(self._held, self._stream, ordinal)
        for library in {library for library, writes in self._crossings if writes}:
            if not library.has_stream:  # DLPack has no way to make it wait.
                synchronize(self._stream, ordinal)
            elif library is not self._library:
                order(self._stream, library.current_stream(self._device), ordinal)

    def output(
        self, out: Array | None, shape: tuple[int, ...], dtype: int, out_dtype: object, axis: int = -1
    ) -> tuple[Array, View]:
        """Views the caller's output, or a new one of `out_dtype` or else `dtype`."""
        if out is not None:
            view = self.view("out", out, True, axis)
            if out_dtype is not None and dtype_code(out_dtype, "out_dtype") != _raw.bsgemm_tensor_dtype_get(view):
                raise TypeError(f"out_dtype is {dtype_name(out_dtype)}; expected it unset, or the type of out")
            return out, view
        if out_dtype is not None:
            dtype = dtype_code(out_dtype, "out_dtype")
        out, address = self._library.empty(shape, dtype, self._device, self._chosen_stream)
        self._held.append(out)
        if self._device != CPU:
            self._cross(self._library, True)
        view = _raw.new_bsgemm_tensor()
        try:  # Its layout is known, so the array need not be asked.
            _raw.view_strided(view, address, dtype, self._device, shape, _raw.row_major_strides(shape), 1)
        except ValueError as error:
            raise ValueError(f"out's {error}") from None
        if axis != -1:
            _raw.move_axis_last(view, axis)
        return out, view

    def result(self, name: str, given: Array | None, shape: tuple[int, ...], dtype: int) -> tuple[Array, View]:
        """As `output`, for one of several."""
        return self.output(None, shape, dtype, None) if given is None else (given, self.view(name, given, True))

    def scale(self, dtype: int, alpha: Scalar) -> None:
        if type(alpha) is not float or alpha != 1.0:
            self._set_scalar("alpha", _raw.bsgemm_options_alpha_get, alpha, dtype)

    def scale_middle(self, dtype: int, scale: Scalar) -> None:
        if type(scale) is not float or scale != 1.0:
            self._set_scalar("scale", _raw.bsgemm_options_scale_get, scale, dtype)

    def add_bias(self, bias: Array | None, preactivation: Array | None, axis: int = -1) -> None:
        if bias is not None:
            _raw.bsgemm_options_bias_set(self.options, self.view("bias", bias))
        if preactivation is not None:
            _raw.bsgemm_options_preactivation_set(self.options, self.view("preactivation", preactivation, True, axis))

    def add_scales(self, x_scale: Array | None, w_scale: Array | None) -> None:
        if x_scale is not None:
            _raw.bsgemm_options_x_scale_set(self.options, self.view("x_scale", x_scale))
        if w_scale is not None:
            _raw.bsgemm_options_w_scale_set(self.options, self.view("w_scale", w_scale))

    def prefer(self, precision: str, kernel_hint: str | None) -> None:
        if precision != "exact":
            _raw.bsgemm_options_precision_set(self.options, code_of(precision, PRECISIONS, "precision"))
        if kernel_hint is not None:
            hint = c_hint(kernel_hint)
            self._held.append(hint)
            _raw.bsgemm_options_kernel_hint_set(self.options, hint)

    def accumulate(
        self, dtype: int, beta: Scalar | None, addend: Array | None, out: Array | None, axis: int = -1
    ) -> None:
        if addend is not None:
            _raw.bsgemm_options_addend_set(self.options, self.view("addend", addend, False, axis))
        if beta is not None:
            if addend is None and out is None and not (isinstance(beta, _NUMBERS) and beta == 0):
                raise ValueError("beta is set with neither addend nor out; expected something for it to multiply")
            self._set_scalar("beta", _raw.bsgemm_options_beta_get, beta, dtype)

    def activate(self, dtype: int, activation: str | None, slope: Scalar | None) -> None:
        if activation is not None:
            _raw.bsgemm_options_activation_set(self.options, code_of(activation, ACTIVATIONS, "activation"))
        if slope is not None:
            self._set_scalar("slope", _raw.bsgemm_options_slope_get, slope, dtype)

    def _set_scalar(self, name: str, field: Callable[[object], object], number: Scalar, dtype: int) -> None:
        scalar = field(self.options)
        if isinstance(number, _NUMBERS):
            _raw.bsgemm_scalar_source_set(scalar, _raw.BSGEMM_SCALAR_VALUE)
            _raw.bsgemm_scalar_value_set(scalar, float(number))
            return
        view, wanted = self.view(name, number), compute_code(dtype)
        is_single = all(extent == 1 for extent in _raw.shape_of(view))
        if not is_single or not self._holds(view, wanted):
            raise ValueError(
                f"{name} is an array; expected a number, or one {DTYPE_NAMES[wanted]} on {device_name(self._device)}"
            )
        _raw.bsgemm_scalar_source_set(scalar, _raw.BSGEMM_SCALAR_POINTER)
        _raw.bsgemm_scalar_pointer_set(scalar, _raw.bsgemm_tensor_data_get(view))

    def use_workspace(self, workspace: Array) -> None:
        view = self.view("workspace", workspace, True, any_type=True)
        if not _raw.is_contiguous_vector(view) or not self._holds(view, _raw.BYTES):
            raise ValueError(f"workspace is not a contiguous vector of uint8 on {device_name(self._device)}")
        _raw.bsgemm_options_workspace_set(self.options, _raw.bsgemm_tensor_data_get(view))
        _raw.bsgemm_options_workspace_bytes_set(self.options, _raw.shape_of(view)[0])

    def _holds(self, view: View, dtype: int) -> bool:
        """Checks what the library cannot, where it takes a bare pointer."""
        return (_raw.bsgemm_tensor_dtype_get(view), _raw.bsgemm_tensor_device_get(view)) == (dtype, self._device)
