"""bsgemm's public call, on row-major activations and ordinary packed or dense weights."""

import weakref
from ctypes import byref, c_int64, c_void_p, sizeof
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import generated as c
from abi import PRODUCTS, Functions
from cpu.problem import Array, Contender, Layer, aligned, poisoned

F32, CPU = c.BSGEMM_F32, c.BSGEMM_CPU


def view_of(array: NDArray[Any], dtype: int = F32) -> c.bsgemm_tensor:
    extents = c_int64 * c.BSGEMM_MAX_DIMS
    strides = (stride // array.itemsize for stride in array.strides)
    return c.bsgemm_tensor(array.ctypes.data, dtype, CPU, array.ndim, 0, extents(*array.shape), extents(*strides))


class Call:
    def __init__(self, library: Functions, layer: Layer, product: str, threads: int) -> None:
        self.library, self.layer, self.product = library, layer, product
        plan = c_void_p()
        desc = c.bsgemm_plan_desc(
            sizeof(c.bsgemm_plan_desc), layer.features, layer.features, layer.block, layer.block, F32, CPU
        )
        mask = layer.mask.astype(np.uint8)
        library.call("plan_create", byref(plan), byref(desc), c_void_p(mask.ctypes.data))
        weakref.finalize(self, library.functions.bsgemm_plan_destroy, plan)
        blocks = aligned(layer.blocks_of(layer.w)[layer.mask])
        if product == "backward_weights":
            self.operands = (layer.x, layer.dy, poisoned(*blocks.shape))
        else:
            self.operands = (layer.factors(product)[0], blocks, poisoned(layer.rows, layer.features))
        options = c.bsgemm_options(size=sizeof(c.bsgemm_options), threads=threads)
        self.arguments = (plan, *(byref(view_of(operand)) for operand in self.operands), byref(options))

    def run(self) -> None:
        self.library.call(self.product, *self.arguments)

    def result(self) -> Array:
        out = self.operands[-1]
        return self.layer.unpack(out) if self.product == "backward_weights" else out

    def contender(self) -> Contender:
        info = c.bsgemm_call_info(size=sizeof(c.bsgemm_call_info))
        self.library.call("query_product", PRODUCTS.index(self.product) + 1, *self.arguments, byref(info))
        return Contender(info.kernel.decode(), self.run, self.result)


def gemm(library: Functions, left: Array, right: Array, threads: int) -> Contender:
    out = poisoned(left.shape[0], right.shape[1])
    options = c.bsgemm_options(size=sizeof(c.bsgemm_options), threads=threads)
    arguments = (*(byref(view_of(operand)) for operand in (left, right, out)), byref(options))
    info = c.bsgemm_call_info(size=sizeof(c.bsgemm_call_info))
    library.call("query_gemm", *arguments, byref(info))
    return Contender(info.kernel.decode(), partial(library.call, "gemm", *arguments), lambda: out)


def contender(library: Functions, layer: Layer, product: str, threads: int) -> Contender:
    """A dense layer's products are bsgemm_gemm on the same views that the BLAS gets."""
    if layer.is_dense:
        return gemm(library, *layer.factors(product), threads)
    return Call(library, layer, product, threads).contender()
