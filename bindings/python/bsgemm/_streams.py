"""CUDA streams, which are integer handles inside this package."""

import contextlib
import ctypes
import functools
import queue
import threading
from collections.abc import Iterator
from typing import Any

from bsgemm._errors import DeviceError

PER_THREAD = 2  # The last of the handles that name a default stream of the current context.
_SLEEPING_EVENT = 3  # CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING
_RELAXED_CAPTURE = 2


def stream_handle(stream: Any) -> int:
    """Of a PyTorch or CuPy stream, of an object with `__cuda_stream__`, or of a handle."""
    if isinstance(stream, int) and stream >= 0:
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise TypeError(f"stream is {stream!r}; expected a CUDA stream, or its handle as a non-negative integer")


class ForeignStream:
    """Presents a handle through the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@functools.cache
def _driver(keeping_gil: bool = False) -> ctypes.CDLL:
    return (ctypes.PyDLL if keeping_gil else ctypes.CDLL)("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"CUDA failed in {function} with error {code}")


def is_capturing(handle: int) -> bool:
    """Asks the driver, which knows of a capture whichever library began it."""
    status = ctypes.c_int()
    failure = _driver(True).cuStreamIsCapturing(ctypes.c_void_p(handle), ctypes.byref(status))
    return not failure and status.value != 0


@functools.cache
def _primary_context(ordinal: int) -> ctypes.c_void_p:
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), ordinal)
    return context


@contextlib.contextmanager
def _entered(handle: int, ordinal: int) -> Iterator[ctypes.c_void_p]:
    """Gives a stream with its context current: the one in which the C library queues work on it."""
    stream, context, current = ctypes.c_void_p(handle), ctypes.c_void_p(), ctypes.c_int(-1)
    _driver().cuCtxGetDevice(ctypes.byref(current))  # Fails if no context is current.
    if handle > PER_THREAD or current.value == ordinal:
        _call("cuStreamGetCtx", stream, ctypes.byref(context))
    _call("cuCtxPushCurrent_v2", context or _primary_context(ordinal))
    try:
        yield stream
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(context))


def _record(handle: int, ordinal: int) -> ctypes.c_void_p:
    event = ctypes.c_void_p()
    with _entered(handle, ordinal) as stream:
        _call("cuEventCreate", ctypes.byref(event), _SLEEPING_EVENT)
        _call("cuEventRecord", event, stream)
    return event


def order(earlier: int, later: int, ordinal: int) -> None:
    """Makes one stream wait for what another holds now."""
    event = _record(earlier, ordinal)
    with _entered(later, ordinal) as stream:
        _call("cuStreamWaitEvent", stream, event, 0)
        _call("cuEventDestroy_v2", event)


def synchronize(handle: int, ordinal: int) -> None:
    with _entered(handle, ordinal) as stream:
        _call("cuStreamSynchronize", stream)


def hold_until_run(objects: object, handle: int, ordinal: int) -> None:
    """Keeps objects alive until what the stream holds now has run."""
    _pending().put((_record(handle, ordinal), objects))


@functools.cache
def _pending() -> queue.SimpleQueue[tuple[ctypes.c_void_p, object]]:
    pending: queue.SimpleQueue[tuple[ctypes.c_void_p, object]] = queue.SimpleQueue()

    def release_in_turn() -> None:
        # In any other mode, waiting would invalidate a capture that another thread has open.
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))
        while True:
            event, objects = pending.get()
            _driver().cuEventSynchronize(event)  # A failure is the stream's, whose owner hears of it.
            _driver().cuEventDestroy_v2(event)
            del objects

    threading.Thread(target=release_in_turn, name="bsgemm-release", daemon=True).start()
    return pending
