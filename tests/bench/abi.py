"""The structs of bsgemm.h, and calls that raise its errors."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

MAX_DIMS = 8
PRODUCTS = ("forward", "backward_input", "backward_weights")


class View(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("device", c_int32),
        ("ndim", c_int32),
        ("reserved", c_int32),
        ("shape", c_int64 * MAX_DIMS),
        ("strides", c_int64 * MAX_DIMS),
    )


class Scalar(ctypes.Structure):
    _fields_ = (("source", c_int32), ("reserved", c_int32), ("value", c_double), ("pointer", c_void_p))


class PlanDesc(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rows", c_int64),
        ("cols", c_int64),
        ("block_rows", c_int32),
        ("block_cols", c_int32),
        ("dtype", c_int32),
        ("device", c_int32),
        ("storage", c_int32),
        ("precision", c_int32),
        ("batch_hint", c_int64),
        ("kernel_hint", c_char_p),
        ("tuning", c_int32),
        ("reserved", c_int32),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("threads", c_int32),
        ("activation", c_int32),
        ("alpha", Scalar),
        ("beta", Scalar),
        ("slope", Scalar),
        ("addend", POINTER(View)),
        ("bias", POINTER(View)),
        ("preactivation", POINTER(View)),
        ("gate", POINTER(View)),
        ("scale", Scalar),
        ("association", c_int32),
        ("precision", c_int32),
        ("kernel_hint", c_char_p),
    )


class AttentionOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("threads", c_int32),
        ("reserved", c_int32),
        ("block_queries", c_int32),
        ("block_keys", c_int32),
        ("mask", POINTER(View)),
        ("indices", POINTER(View)),
        ("counts", POINTER(View)),
        ("lengths", POINTER(View)),
        ("scale", Scalar),
        ("causal", c_int32),
        ("windowed", c_int32),
        ("window_before", c_int64),
        ("window_after", c_int64),
        ("kernel_hint", c_char_p),
        ("page_table", POINTER(View)),
    )


class Selection(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("density", c_double), ("mass", c_double), ("nearby", c_int64))


class CallInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("workspace_bytes", c_size_t),
        ("tile_rows", c_int32),
        ("tile_cols", c_int32),
        ("stages", c_int32),
        ("splits", c_int32),
        ("tensor_cores", c_int32),
        ("launches", c_int32),
        ("kernel", c_char * 64),
    )


class Functions:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.resolve()))
        self.functions.bsgemm_last_error.restype = c_char_p
        self.functions.bsgemm_plan_destroy.restype = None

    def call(self, name: str, *arguments: object) -> None:
        if getattr(self.functions, f"bsgemm_{name}")(*arguments):
            raise RuntimeError(f"bsgemm_{name}: {self.functions.bsgemm_last_error().decode()}")
