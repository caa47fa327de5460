"""What differs between array libraries: how to view an array, make one, and find its stream.

PyTorch, CuPy and JAX are imported only once one of their arrays has been seen.
"""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bsgemm import _raw
from bsgemm._codes import DTYPE_NAMES, DTYPES, PATTERN_DTYPES, QUANTIZED_DTYPES, dtype_name, name_of
from bsgemm._devices import CPU, CUDA
from bsgemm._streams import PER_THREAD, ForeignStream

Array: TypeAlias = Any
"""A NumPy, PyTorch or CuPy array, or any other with `__dlpack__`."""
View: TypeAlias = Any
"""A bsgemm_tensor."""

_ALL_DTYPES = DTYPES | PATTERN_DTYPES | QUANTIZED_DTYPES
_DLPACK_GPUS = (2, 13)  # CUDA, and its managed memory.
_DLPACK_LEGACY_STREAM = 1
_READ_ONLY = "memory is read-only; expected a writable output"


class _TypeCodes(dict[object, int]):
    """Remembers the code of each type that it is asked for; 0 stands for one that the library lacks."""

    def __missing__(self, dtype: object) -> int:
        name = dtype_name(dtype)
        self[dtype] = code = _raw.BYTES if name == "uint8" else _ALL_DTYPES.get(name, 0)
        return code


_type_codes = _TypeCodes()


@functools.cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    if not (name := name_of(code, _ALL_DTYPES)).startswith(("bfloat", "float8")):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"NumPy has no {name}: install ml_dtypes, or use PyTorch tensors") from None
    kind: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(kind)


class Library:
    """Any library that exports DLPack. Results on the CPU are NumPy's."""

    has_stream = False
    """Whether its arrays are used and freed in the order of `current_stream`."""

    def device(self, array: Array) -> int:
        kind, ordinal = array.__dlpack_device__()
        return CUDA + int(ordinal) if kind in _DLPACK_GPUS else CPU

    def current_stream(self, device: int) -> int:
        return 0

    def fill(self, view: View, array: Array, stream: int, writes: bool) -> object:
        """Points the view at the array, and returns what must live as long as the view."""
        # Given our stream, the exporter makes it wait for the array's pending work.
        # Some refuse the per-thread stream, which waits for the legacy one.
        ordering = (
            {} if self.device(array) == CPU else {"stream": stream if stream > PER_THREAD else _DLPACK_LEGACY_STREAM}
        )
        try:
            capsule = array.__dlpack__(max_version=(1, 0), copy=False, **ordering)
        except TypeError:  # The exporter predates DLPack 1.
            capsule = array.__dlpack__(**ordering)
        if not _raw.view_dlpack(view, capsule) and writes:
            raise ValueError(_READ_ONLY)
        return capsule

    def empty(self, shape: tuple[int, ...], dtype: int, device: int, stream: int | None) -> tuple[Array, int]:
        """Returns a new row-major array and its address, for use on `stream`, or with None on the current stream."""
        if device != CPU:
            raise TypeError("out is missing; results on a GPU are allocated only for PyTorch, CuPy and JAX arrays")
        array = np.empty(shape, numpy_dtype(dtype))
        return array, _raw.numpy_address(array)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        if hasattr(array, "__array__"):
            return np.asarray(array)
        return np.from_dlpack(array) if self.device(array) == CPU else np.from_dlpack(array, device="cpu")


class _NumPy(Library):
    def device(self, array: Array) -> int:
        return CPU

    def fill(self, view: View, array: Array, stream: int, writes: bool) -> object:
        if writes and not array.flags.writeable:
            raise ValueError(_READ_ONLY)
        address = _raw.numpy_address(array)
        _raw.view_strided(view, address, _type_codes[array.dtype], CPU, array.shape, array.strides, array.itemsize)
        return array


class _Torch(Library):
    has_stream = True

    def __init__(self) -> None:
        torch: Any = sys.modules["torch"]
        self._torch = torch
        self._dtypes = {code: getattr(torch, name) for name, code in _ALL_DTYPES.items()}
        # What PyTorch's own compiled code allocates with, where it exists; `torch.empty` takes 2 us longer.
        compiled = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
        self._allocate_on_cpu = getattr(compiled, "_empty_strided_cpu", None)
        self._allocate_on_current_gpu = getattr(compiled, "_empty_strided_cuda", None)
        # A recent PyTorch describes a tensor in one C call. That would bypass what other subclasses override.
        table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self._exchange_tables = dict.fromkeys((torch.Tensor, torch.nn.Parameter), table)

    def device(self, array: Array) -> int:
        if array.is_cuda:
            return CUDA + int(array.get_device())
        if not array.is_cpu:
            raise ValueError(f"device is {array.device}; expected the CPU or CUDA")
        return CPU

    def current_stream(self, device: int) -> int:
        # What PyTorch's own compiled kernels call; the public way builds a Stream, and takes microseconds.
        return int(self._torch._C._cuda_getCurrentRawStream(device - CUDA))

    def fill(self, view: View, array: Array, stream: int, writes: bool) -> object:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise ValueError("requires_grad is set, but this call records no gradient; detach it, or use no_grad()")
        table = self._exchange_tables.get(type(array))
        if table is None or array.is_neg() or not _raw.try_view_exchanged(view, table, array):
            self._fill_from_attributes(view, array)
        if writes and not array.is_inference():
            self._torch.autograd.graph.increment_version(array)  # Autograd must notice if it has saved the old values.
        return array

    def _fill_from_attributes(self, view: View, array: Array) -> None:
        if array.layout is not self._torch.strided or array.is_neg():
            raise ValueError("memory does not hold its values in strides; call to_dense() or resolve_neg() first")
        dtype = _type_codes[array.dtype]
        _raw.view_strided(view, array.data_ptr(), dtype, self.device(array), array.shape, array.stride(), 1)

    def empty(self, shape: tuple[int, ...], dtype: int, device: int, stream: int | None) -> tuple[Array, int]:
        torch, kind = self._torch, self._dtypes[dtype]
        allocate = self._allocate_on_cpu if device == CPU else self._allocate_on_current_gpu
        if allocate and stream is None and (device == CPU or torch._C._cuda_getDevice() == device - CUDA):
            array = allocate(shape, _raw.row_major_strides(shape), kind)
        else:
            array = self._empty_anywhere(shape, kind, device, stream)
        return array, array.data_ptr()

    def _empty_anywhere(self, shape: tuple[int, ...], kind: object, device: int, stream: int | None) -> Array:
        torch = self._torch
        if device == CPU:
            return torch.empty(size=shape, dtype=kind, device="cpu")
        ordinal = device - CUDA
        if stream is None or stream == self.current_stream(device):
            return torch.empty(size=shape, dtype=kind, device=ordinal)
        # The allocator hands out memory that is free only in the order of the current stream.
        cuda = torch.cuda
        with cuda.stream(cuda.ExternalStream(stream, ordinal) if stream else cuda.default_stream(ordinal)):
            return torch.empty(size=shape, dtype=kind, device=ordinal)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        array = array.detach().cpu().to_dense()
        return np.asarray((array.float() if array.dtype is self._torch.bfloat16 else array).numpy(force=True))


class _CuPy(Library):
    has_stream = True

    def __init__(self) -> None:
        self._cupy: Any = sys.modules["cupy"]

    def device(self, array: Array) -> int:
        return CUDA + int(array.data.device_id)

    def current_stream(self, device: int) -> int:
        return int(self._cupy.cuda.get_current_stream(device - CUDA).ptr)

    def fill(self, view: View, array: Array, stream: int, writes: bool) -> object:
        dtype, memory = _type_codes[array.dtype], array.data
        _raw.view_strided(view, memory.ptr, dtype, CUDA + memory.device_id, array.shape, array.strides, array.itemsize)
        return array

    def empty(self, shape: tuple[int, ...], dtype: int, device: int, stream: int | None) -> tuple[Array, int]:
        cupy, kind = self._cupy, numpy_dtype(dtype)
        if cupy.cuda.runtime.getDevice() == device - CUDA and (stream is None or stream == self.current_stream(device)):
            array = cupy.ndarray(shape, kind)
        else:
            handle = self.current_stream(device) if stream is None else stream
            with cupy.cuda.Device(device - CUDA), self._wrap(handle):  # Its pool, too, keeps memory by stream.
                array = cupy.ndarray(shape, kind)
        return array, array.data.ptr

    def _wrap(self, stream: int) -> Any:
        cuda = self._cupy.cuda
        is_new = hasattr(cuda.Stream, "from_external")  # CuPy 14, which deprecates ExternalStream.
        return cuda.Stream.from_external(ForeignStream(stream)) if is_new else cuda.ExternalStream(stream)

    def to_numpy(self, array: Array) -> NDArray[Any]:
        return np.asarray(array.get())


class _Jax(Library):
    def __init__(self) -> None:
        self._jax: Any = sys.modules["jax"]

    def fill(self, view: View, array: Array, stream: int, writes: bool) -> object:
        if writes:  # Its capsules do not say so.
            raise ValueError("memory is a JAX array, which is immutable; leave it out, and take the result")
        return super().fill(view, array, stream, writes)

    def empty(self, shape: tuple[int, ...], dtype: int, device: int, stream: int | None) -> tuple[Array, int]:
        if device == CPU:
            return super().empty(shape, dtype, device, stream)
        (gpu,) = (each for each in self._jax.local_devices(backend="cuda") if each.local_hardware_id == device - CUDA)
        # Nobody has seen this one yet, so it may be written, once JAX's own filling of it is over.
        array = self._jax.numpy.zeros(shape, numpy_dtype(dtype), device=gpu).block_until_ready()
        if array.dtype != numpy_dtype(dtype):
            raise TypeError(f"JAX makes no {DTYPE_NAMES[dtype]} result; set jax_enable_x64")
        return array, array.unsafe_buffer_pointer()


DLPACK = Library()


class _Libraries(dict[type, Library | None]):
    """Remembers the library of each class that it is asked for; None stands for one that is not an array."""

    def __missing__(self, kind: type) -> Library | None:
        self[kind] = library = self._find(kind)
        return library

    def _find(self, kind: type) -> Library | None:
        known = (
            ("numpy", "ndarray", _NumPy),
            ("torch", "Tensor", _Torch),
            ("cupy", "ndarray", _CuPy),
            ("jax", "Array", _Jax),
        )
        for module, class_name, make in known:
            base = getattr(sys.modules.get(module), class_name, None)
            if base is not None and issubclass(kind, base):
                return make() if kind is base else self[base]
        return DLPACK if hasattr(kind, "__dlpack__") else None


libraries = _Libraries()


def to_numpy(values: object) -> NDArray[Any]:
    """Brings an array of any library and device, a SciPy sparse matrix or nested lists to the host."""
    library = libraries[type(values)]
    if library is not None:
        return library.to_numpy(values)
    return to_numpy(values.toarray()) if hasattr(values, "toarray") else np.asarray(values)
