"""Devices: their names and descriptions."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from bsgemm import raw
from bsgemm._errors import check

CPU: int = raw.BSGEMM_CPU
CUDA: int = raw.BSGEMM_CUDA


@dataclass(frozen=True)
class Device:
    """A device that plans can run on."""

    device: str
    """What a plan's `device` takes: "cpu", "cuda:0" and so on."""
    name: str
    """Its maker's name for it."""
    processors: int
    """Usable CPUs, or a GPU's multiprocessors."""
    compute_capability: tuple[int, int] | None


def devices() -> list[Device]:
    """Lists the CPU, then each GPU. There is no GPU without a driver, or in a build without CUDA."""
    return [_describe(code) for code in range(raw.bsgemm_device_count())]


def _describe(code: int) -> Device:
    info = raw.bsgemm_device_info()
    check(raw.bsgemm_query_device(code, info))
    capability = None if code == CPU else divmod(info.compute_capability, 10)
    return Device(device_name(code), info.name, info.processors, capability)


def device_name(code: int) -> str:
    return "cpu" if code == CPU else f"cuda:{code - CUDA}"


def device_code(device: Any) -> int:
    """Of a name, or of a PyTorch, CuPy or JAX device."""
    if hasattr(device, "platform"):  # JAX's `id` counts its own devices, of whatever kind.
        name = f"cuda:{device.local_hardware_id}" if str(device).startswith("cuda") else device.platform
    else:
        name = f"cuda:{device.id}" if hasattr(device, "id") else str(device)
    if name == "cpu":
        return CPU
    if name == "cuda":
        return CUDA + _current_ordinal()
    if not re.fullmatch(r"cuda:\d{1,9}", name):
        raise ValueError(f"device is {device!r}; expected 'cpu', 'cuda' or 'cuda:N'")
    return CUDA + int(name.removeprefix("cuda:"))


def _current_ordinal() -> int:
    """The GPU on which PyTorch or CuPy would put a new array."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    if cupy is not None and raw.bsgemm_device_count() > CUDA:
        return int(cupy.cuda.runtime.getDevice())
    return 0
