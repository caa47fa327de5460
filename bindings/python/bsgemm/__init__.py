"""Block-sparse matrix products for neural networks, on NumPy, PyTorch, CuPy and other DLPack arrays.

A `Plan` is a block pattern over a K x N matrix W. It runs y = x W, dx = dy W^T, and dW = x^T dy at its blocks.
`matmul`, `addmm` and `chain` are the dense products round such a layer. `attention` is block-sparse softmax attention.
`experts` is a mixture-of-experts layer, and `grouped` one of its products.
"""

import importlib
from types import ModuleType

from bsgemm import masks, raw
from bsgemm._attention import attention, attention_backward, select_blocks
from bsgemm._call_info import CallInfo
from bsgemm._checkpoint import Checkpoint, Layer
from bsgemm._dense import addmm, chain, matmul, query
from bsgemm._devices import Device, devices
from bsgemm._errors import DeviceError, UnsupportedError
from bsgemm._experts import experts, experts_backward, grouped, grouped_backward_input, grouped_backward_weights
from bsgemm._gradients import backward_activation, backward_bias
from bsgemm._plan import Plan
from bsgemm._quantization import quantize
from bsgemm._scipy import Fill, blocking_fill, from_scipy, to_scipy

_number = raw.bsgemm_version()
__version__ = f"{_number // 10000}.{_number // 100 % 100}.{_number % 100}"

__all__ = [
    "CallInfo",
    "Checkpoint",
    "Device",
    "DeviceError",
    "Fill",
    "Layer",
    "Plan",
    "UnsupportedError",
    "addmm",
    "attention",
    "attention_backward",
    "backward_activation",
    "backward_bias",
    "blocking_fill",
    "chain",
    "devices",
    "experts",
    "experts_backward",
    "from_scipy",
    "grouped",
    "grouped_backward_input",
    "grouped_backward_weights",
    "masks",
    "matmul",
    "quantize",
    "query",
    "raw",
    "select_blocks",
    "to_scipy",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `bsgemm.torch`, and with it PyTorch, only when it is asked for."""
    if name != "torch":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
