# Generated from bsgemm.h by `./dev generate`. Do not edit.
import ctypes

BSGEMM_VERSION = 10100
BSGEMM_MAX_DIMS = 8
BSGEMM_UNLIMITED = -1
BSGEMM_OK = 0
BSGEMM_INVALID = 1
BSGEMM_UNSUPPORTED = 2
BSGEMM_OUT_OF_MEMORY = 3
BSGEMM_DEVICE_ERROR = 4
BSGEMM_INTERNAL_ERROR = 5
BSGEMM_F16 = 1
BSGEMM_BF16 = 2
BSGEMM_F32 = 3
BSGEMM_F64 = 4
BSGEMM_I32 = 5
BSGEMM_I64 = 6
BSGEMM_BOOL = 7
BSGEMM_I8 = 8
BSGEMM_F8_E4M3 = 9
BSGEMM_F8_E5M2 = 10
BSGEMM_CPU = 0
BSGEMM_CUDA = 1
BSGEMM_STORAGE_PACKED = 0
BSGEMM_STORAGE_DENSE = 1
BSGEMM_PRECISION_EXACT = 0
BSGEMM_PRECISION_TF32 = 1
BSGEMM_TUNING_NONE = 0
BSGEMM_TUNING_MEASURE = 1
BSGEMM_ASSOCIATION_LEFT = 0
BSGEMM_ASSOCIATION_RIGHT = 1
BSGEMM_ACTIVATION_NONE = 0
BSGEMM_ACTIVATION_RELU = 1
BSGEMM_ACTIVATION_LEAKY_RELU = 2
BSGEMM_ACTIVATION_GELU = 3
BSGEMM_ACTIVATION_GELU_TANH = 4
BSGEMM_ACTIVATION_SILU = 5
BSGEMM_PRODUCT_FORWARD = 1
BSGEMM_PRODUCT_BACKWARD_INPUT = 2
BSGEMM_PRODUCT_BACKWARD_WEIGHTS = 3
BSGEMM_SCALAR_DEFAULT = 0
BSGEMM_SCALAR_VALUE = 1
BSGEMM_SCALAR_POINTER = 2
BSGEMM_MAX_HEADER_BYTES = 16777216
BSGEMM_UNKNOWN_ACTIVATION = -1


class bsgemm_tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
    )


class bsgemm_scalar(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("value", ctypes.c_double),
        ("pointer", ctypes.c_void_p),
    )


class bsgemm_plan_desc(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("rows", ctypes.c_int64),
        ("cols", ctypes.c_int64),
        ("block_rows", ctypes.c_int32),
        ("block_cols", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("storage", ctypes.c_int32),
        ("precision", ctypes.c_int32),
        ("batch_hint", ctypes.c_int64),
        ("kernel_hint", ctypes.c_char_p),
        ("tuning", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


class bsgemm_options(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int32),
        ("activation", ctypes.c_int32),
        ("alpha", bsgemm_scalar),
        ("beta", bsgemm_scalar),
        ("slope", bsgemm_scalar),
        ("addend", ctypes.POINTER(bsgemm_tensor)),
        ("bias", ctypes.POINTER(bsgemm_tensor)),
        ("preactivation", ctypes.POINTER(bsgemm_tensor)),
        ("gate", ctypes.POINTER(bsgemm_tensor)),
        ("scale", bsgemm_scalar),
        ("association", ctypes.c_int32),
        ("precision", ctypes.c_int32),
        ("kernel_hint", ctypes.c_char_p),
        ("gather", ctypes.POINTER(bsgemm_tensor)),
        ("up_scale", ctypes.POINTER(bsgemm_tensor)),
        ("down_scale", ctypes.POINTER(bsgemm_tensor)),
        ("gated", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("x_scale", ctypes.POINTER(bsgemm_tensor)),
        ("w_scale", ctypes.POINTER(bsgemm_tensor)),
    )


class bsgemm_attention_options(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("stream", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int32),
        ("atomics", ctypes.c_int32),
        ("block_queries", ctypes.c_int32),
        ("block_keys", ctypes.c_int32),
        ("mask", ctypes.POINTER(bsgemm_tensor)),
        ("indices", ctypes.POINTER(bsgemm_tensor)),
        ("counts", ctypes.POINTER(bsgemm_tensor)),
        ("lengths", ctypes.POINTER(bsgemm_tensor)),
        ("scale", bsgemm_scalar),
        ("causal", ctypes.c_int32),
        ("windowed", ctypes.c_int32),
        ("window_before", ctypes.c_int64),
        ("window_after", ctypes.c_int64),
        ("kernel_hint", ctypes.c_char_p),
        ("page_table", ctypes.POINTER(bsgemm_tensor)),
    )


class bsgemm_selection(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("density", ctypes.c_double),
        ("mass", ctypes.c_double),
        ("nearby", ctypes.c_int64),
    )


class bsgemm_call_info(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("workspace_bytes", ctypes.c_size_t),
        ("tile_rows", ctypes.c_int32),
        ("tile_cols", ctypes.c_int32),
        ("stages", ctypes.c_int32),
        ("splits", ctypes.c_int32),
        ("tensor_cores", ctypes.c_int32),
        ("launches", ctypes.c_int32),
        ("kernel", ctypes.c_char * 64),
    )


class bsgemm_device_info(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("processors", ctypes.c_int32),
        ("compute_capability", ctypes.c_int32),
        ("name", ctypes.c_char * 256),
    )


class bsgemm_layer(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_size_t),
        ("name", ctypes.c_char_p),
        ("rows", ctypes.c_int64),
        ("cols", ctypes.c_int64),
        ("block_rows", ctypes.c_int32),
        ("block_cols", ctypes.c_int32),
        ("dtype", ctypes.c_int32),
        ("storage", ctypes.c_int32),
        ("format", ctypes.c_int32),
        ("activation", ctypes.c_int32),
        ("slope", bsgemm_scalar),
        ("mask", ctypes.c_void_p),
        ("weight", ctypes.POINTER(bsgemm_tensor)),
        ("bias", ctypes.POINTER(bsgemm_tensor)),
        ("gate", ctypes.POINTER(bsgemm_tensor)),
        ("w_scale", ctypes.POINTER(bsgemm_tensor)),
        ("weight_dtype", ctypes.c_int32),
        ("input_dtype", ctypes.c_int32),
    )
