"""The part of bsgemm.h that the benchmark uses, for torch tensors."""

import ctypes
import time
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from functools import partial

import torch

from abi import MAX_DIMS, CallInfo, Functions, Options, PlanDesc, View
from cases import PRODUCTS, Case

DTYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 4, torch.int32: 5, torch.bool: 7}
ACTIVATION_NONE, ACTIVATION_GELU_TANH = 0, 4
ASSOCIATION_RIGHT = TUNING_MEASURE = 1


def device_code(device: torch.device) -> int:
    return 1 + (device.index or 0) if device.type == "cuda" else 0


def view_of(tensor: torch.Tensor) -> View:
    extents = c_int64 * MAX_DIMS
    header = (tensor.data_ptr(), DTYPES[tensor.dtype], device_code(tensor.device), tensor.dim(), 0)
    return View(*header, extents(*tensor.shape), extents(*tensor.stride()))


@dataclass(frozen=True)
class Extras:
    """A call's options; the default is the plain call."""

    activation: int = ACTIVATION_NONE
    bias: torch.Tensor | None = None
    gate: torch.Tensor | None = None
    addend: torch.Tensor | None = None
    association: int = 0
    hint: str | None = None

    def options(self, device: torch.device) -> Options:
        options = Options(size=ctypes.sizeof(Options), activation=self.activation, association=self.association)
        options.kernel_hint = self.hint.encode() if self.hint else None
        if device.type == "cuda":
            options.stream = torch.cuda.current_stream().cuda_stream
        for field, tensor in (("bias", self.bias), ("gate", self.gate), ("addend", self.addend)):
            if tensor is not None:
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
        info = CallInfo(size=ctypes.sizeof(CallInfo))
        self.call(name, *arguments, byref(info))
        return {field[0]: getattr(info, field[0]) for field in CallInfo._fields_[1:]} | {"kernel": info.kernel.decode()}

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
        desc = PlanDesc(ctypes.sizeof(PlanDesc), case.k, case.n, *case.block)
        desc.dtype, desc.device = DTYPES[case.variant.dtype], device_code(device)
        desc.storage, desc.precision = case.variant.storage != "packed", case.variant.tf32
        desc.kernel_hint = kernel_hint.encode() if kernel_hint else None
        if tuned:
            desc.batch_hint, desc.tuning = case.m, TUNING_MEASURE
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
    desc = PlanDesc(ctypes.sizeof(PlanDesc), *b.shape, dtype=DTYPES[a.dtype], device=device_code(a.device))
    desc.batch_hint, desc.tuning = len(a), TUNING_MEASURE
    handle = library.new_plan("plan_create_dense", byref(desc))
    library.call("plan_get_desc", handle, byref(desc))
    return str(desc.kernel_hint.decode())
