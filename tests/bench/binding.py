"""Turns torch tensors and cases into the arguments of the C interface."""

import ctypes
import time
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from functools import partial

import torch

import generated as c
from abi import Functions
from cases import PRODUCTS, Case

DTYPES = {
    torch.float16: c.BSGEMM_F16,
    torch.bfloat16: c.BSGEMM_BF16,
    torch.float32: c.BSGEMM_F32,
    torch.float64: c.BSGEMM_F64,
    torch.int32: c.BSGEMM_I32,
    torch.int64: c.BSGEMM_I64,
    torch.int8: c.BSGEMM_I8,
    torch.float8_e4m3fn: c.BSGEMM_F8_E4M3,
    torch.bool: c.BSGEMM_BOOL,
}


def device_code(device: torch.device) -> int:
    return 1 + (device.index or 0) if device.type == "cuda" else 0


def view_of(tensor: torch.Tensor) -> c.bsgemm_tensor:
    extents = c_int64 * c.BSGEMM_MAX_DIMS
    header = (tensor.data_ptr(), DTYPES[tensor.dtype], device_code(tensor.device), tensor.dim(), 0)
    return c.bsgemm_tensor(*header, extents(*tensor.shape), extents(*tensor.stride()))


@dataclass(frozen=True)
class Extras:
    """A call's options; the default is the plain call."""

    activation: int = c.BSGEMM_ACTIVATION_NONE
    bias: torch.Tensor | None = None
    gate: torch.Tensor | None = None
    addend: torch.Tensor | None = None
    association: int = 0
    hint: str | None = None
    x_scale: torch.Tensor | None = None
    w_scale: torch.Tensor | None = None

    def options(self, device: torch.device) -> c.bsgemm_options:
        options = c.bsgemm_options(
            size=ctypes.sizeof(c.bsgemm_options), activation=self.activation, association=self.association
        )
        options.kernel_hint = self.hint.encode() if self.hint else None
        if device.type == "cuda":
            options.stream = torch.cuda.current_stream().cuda_stream
        for field in ("bias", "gate", "addend", "x_scale", "w_scale"):
            if (tensor := getattr(self, field)) is not None:
                setattr(options, field, ctypes.pointer(view_of(tensor)))
        return options


def views_and_options(tensors: Sequence[torch.Tensor], extras: Extras) -> list[object]:
    return [*(byref(view_of(tensor)) for tensor in tensors), byref(extras.options(tensors[0].device))]


class Library(Functions):
    def launch(self, name: str, *leading: object, tensors: Sequence[torch.Tensor], extras: Extras) -> None:
        """bsgemm_<name>(leading..., tensors..., options), on the current stream."""
        self.call(name, *leading, *views_and_options(tensors, extras))

    def bind(self, name: str, plan: "Plan | None", *tensors: torch.Tensor, extras: Extras) -> Callable[[], None]:
        return partial(self.launch, name, *([plan.handle] if plan else []), tensors=tensors, extras=extras)

    def query(
        self, name: str, *leading: object, tensors: Sequence[torch.Tensor], extras: Extras
    ) -> dict[str, int | str]:
        return self.describe(name, *leading, *views_and_options(tensors, extras))

    def describe(self, name: str, *arguments: object) -> dict[str, int | str]:
        """The fields of bsgemm_call_info."""
        info = c.bsgemm_call_info(size=ctypes.sizeof(c.bsgemm_call_info))
        self.call(name, *arguments, byref(info))
        return {field[0]: getattr(info, field[0]) for field in c.bsgemm_call_info._fields_[1:]} | {
            "kernel": info.kernel.decode()
        }

    def new_plan(self, name: str, *arguments: object) -> c_void_p:
        """The plan lives as long as its handle."""
        handle = c_void_p()
        self.call(name, byref(handle), *arguments)
        weakref.finalize(handle, self.functions.bsgemm_plan_destroy, c_void_p(handle.value))
        return handle


class Plan:
    def __init__(
        self, library: Library, case: Case, device: torch.device, kernel_hint: str | None = None, *, tuned: bool = False
    ) -> None:
        self.library = library
        desc = c.bsgemm_plan_desc(ctypes.sizeof(c.bsgemm_plan_desc), case.k, case.n, *case.block)
        desc.dtype, desc.device = DTYPES[case.variant.dtype], device_code(device)
        desc.storage, desc.precision = case.variant.storage != "packed", case.variant.tf32
        desc.kernel_hint = kernel_hint.encode() if kernel_hint else None
        if tuned:
            desc.batch_hint, desc.tuning = case.m, c.BSGEMM_TUNING_MEASURE
        mask = case.mask.to(torch.uint8).contiguous()
        start = time.perf_counter()
        self.handle = library.new_plan("plan_create", byref(desc), c_void_p(mask.data_ptr()))
        self.creation_us = (time.perf_counter() - start) * 1e6

    def query(self, product: str, *tensors: torch.Tensor, extras: Extras) -> dict[str, int | str]:
        return self.library.query(
            "query_product", PRODUCTS.index(product) + 1, self.handle, tensors=tensors, extras=extras
        )


def tuned_dense_hint(library: Library, a: torch.Tensor, b: torch.Tensor) -> str:
    """What a dense plan for b finds by tuning for the rows of a."""
    desc = c.bsgemm_plan_desc(
        ctypes.sizeof(c.bsgemm_plan_desc), *b.shape, dtype=DTYPES[a.dtype], device=device_code(a.device)
    )
    desc.batch_hint, desc.tuning = len(a), c.BSGEMM_TUNING_MEASURE
    handle = library.new_plan("plan_create_dense", byref(desc))
    library.call("plan_get_desc", handle, byref(desc))
    return str(desc.kernel_hint.decode())
