"""Turns the names and settings that Python's users give into the header's constants and types, and back."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from bsgemm import raw


def _constants(prefix: str) -> dict[str, int]:
    return {name.removeprefix(prefix).lower(): code for name, code in vars(raw).items() if name.startswith(prefix)}


ACTIVATIONS = _constants("BSGEMM_ACTIVATION_")
ASSOCIATIONS = _constants("BSGEMM_ASSOCIATION_")
PRECISIONS = _constants("BSGEMM_PRECISION_")
PRODUCTS = _constants("BSGEMM_PRODUCT_")
STORAGES = _constants("BSGEMM_STORAGE_")
TUNINGS = _constants("BSGEMM_TUNING_")
DTYPES: dict[str, int] = {
    "float16": raw.BSGEMM_F16,
    "bfloat16": raw.BSGEMM_BF16,
    "float32": raw.BSGEMM_F32,
    "float64": raw.BSGEMM_F64,
}
DTYPE_NAMES = {code: name for name, code in DTYPES.items()}
QUANTIZED_DTYPES: dict[str, int] = {
    "int8": raw.BSGEMM_I8,
    "float8_e4m3fn": raw.BSGEMM_F8_E4M3,
    "float8_e5m2": raw.BSGEMM_F8_E5M2,
}
OPERAND_NAMES = {code: name for name, code in (DTYPES | QUANTIZED_DTYPES).items()}
PATTERN_DTYPES: dict[str, int] = {"int32": raw.BSGEMM_I32, "int64": raw.BSGEMM_I64, "bool": raw.BSGEMM_BOOL}
INTEGERS = ("int32", "int64")


def code_of(name: str, codes: Mapping[str, int], argument: str) -> int:
    if not isinstance(name, str) or name not in codes:
        raise ValueError(f"{argument} is {name!r}; expected one of {', '.join(codes)}")
    return codes[name]


def name_of(code: int, codes: Mapping[str, int]) -> str:
    return next(name for name, other in codes.items() if other == code)


def c_integer(value: Any, argument: str) -> int:
    """Of any integer, NumPy's too, that fits in 32 bits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} is {value!r}; expected an integer") from None
    if abs(number) >= 2**31:
        raise ValueError(f"{argument} is {number}; expected 0 to {2**31 - 1}")
    return number


def c_hint(kernel_hint: object) -> bytes:
    if not isinstance(kernel_hint, str):
        raise TypeError(f"kernel_hint is {kernel_hint!r}; expected names in one string, separated by commas")
    return kernel_hint.encode()


def dtype_name(dtype: object) -> str:
    """Of a NumPy or PyTorch type, or of a name."""
    return str(np.dtype(dtype) if isinstance(dtype, type) else dtype).removeprefix("torch.")


def dtype_code(dtype: object, argument: str = "dtype") -> int:
    name = dtype_name(dtype)
    if name not in DTYPES:
        raise refusal_of_dtype(argument, name)
    return DTYPES[name]


def quantized_code(dtype: object, argument: str = "dtype") -> int:
    return code_of(dtype_name(dtype), QUANTIZED_DTYPES, argument)


def refusal_of_dtype(argument: str, name: str) -> TypeError:
    advice = ". Complex values are not supported: multiply the real and imaginary parts separately"
    return TypeError(f"{argument} is {name}; expected one of {', '.join(DTYPES)}{advice * ('complex' in name)}")


def compute_code(dtype: int) -> int:
    """The type of a call's sums, and so of its gate, its norms and its scalars."""
    return DTYPES["float64"] if dtype == DTYPES["float64"] else DTYPES["float32"]
