"""Conversion to 8 bits."""

from bsgemm import _raw
from bsgemm._call import Call, Stream
from bsgemm._codes import OPERAND_NAMES, quantized_code
from bsgemm._libraries import Array, View


def quantize(
    x: Array,
    dtype: object = "float8_e4m3fn",
    *,
    per_tensor: bool = False,
    scale: Array | None = None,
    out: tuple[Array, Array | None] | None = None,
    stream: Stream = None,
    threads: int | None = None,
) -> tuple[Array, Array]:
    """Returns x [..., M, K] as 8-bit values, and a float32 scale for each row, [..., M], for `x_scale`.

    A value stands for itself times its scale, which maps the row's largest finite magnitude to the type's. Rounding
    is to nearest even, and saturates. NaN stays NaN in fp8, and makes its scale NaN in int8.

    Args:
        dtype: "int8", "float8_e4m3fn" or "float8_e5m2", or such a type of NumPy, ml_dtypes or PyTorch.
        per_tensor: Whether to find one scale, with no dimensions, for all of x.
        scale: Scales to use and return, in place of finding them.
        out: Receives the values and the scales. With `scale`, the second is None.
    """
    call = Call("x", x, stream, threads, quantized=True)
    call.add_scales(scale, None)
    values, scales, views = quantized_outputs(call, dtype, _raw.shape_of(call.first)[:-1], per_tensor, scale, out)
    call.finish(_raw.bsgemm_quantize(call.first, *views, call.options))
    return values, scales


def quantized_outputs(
    call: Call,
    dtype: object,
    lines: tuple[int, ...],
    per_tensor: bool,
    scale: Array | None,
    out: tuple[Array, Array | None] | None,
    by_columns: bool = False,
) -> tuple[Array, Array, tuple[View, View | None]]:
    """The values, the scales, and views of what is to be written. New values `by_columns` come transposed."""
    code, shape = quantized_code(dtype), _raw.shape_of(call.first)
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError(f"out is a {type(out).__name__}; expected a tuple of the values and the scales")
    values, scales = out or (None, None)
    if scale is not None and (per_tensor or scales is not None):
        raise ValueError("scale is given, so no scale is found; expected per_tensor and the second of out unset")
    if out is None and by_columns:
        values, view = call.output(None, (*shape[:-2], shape[-1], shape[-2]), code, None, -2)
    else:
        values, view = call.output(values, shape, code, None)
    if (found := _raw.bsgemm_tensor_dtype_get(view)) != code:
        raise TypeError(f"the values in out are {OPERAND_NAMES[found]}; expected dtype, {OPERAND_NAMES[code]}")
    if scale is not None:
        return values, scale, (view, None)
    wanted = () if per_tensor else lines
    scales, scales_view = call.output(scales, wanted, _raw.BSGEMM_F32, None)
    if (given := _raw.shape_of(scales_view)) != wanted:
        raise ValueError(f"the scales in out have shape {list(given)}; expected {list(wanted)}")
    return values, scales, (view, scales_view)
