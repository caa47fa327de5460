"""Decoding with 8-bit weights beside bsgemm's own bf16, from memory: the layers run in turn, and outgrow the caches."""

import weakref
from ctypes import byref, c_void_p, pointer, sizeof
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import generated as c
from abi import Functions
from cpu.ours import view_of
from cpu.problem import Array, Contender, aligned, poisoned
from cpu.race import Race

FEATURES = 4096
WEIGHTS = 1 << 27  # in all the layers: 128 MiB in 8 bits
TYPES = {"bf16": c.BSGEMM_BF16, "int8": c.BSGEMM_I8, "e4m3": c.BSGEMM_F8_E4M3, "e5m2": c.BSGEMM_F8_E5M2}
HEADINGS = ["M", "block", "density", *TYPES, *(f"{name} gain" for name in list(TYPES)[1:])]


@dataclass
class DecodeRecord:
    rows: int
    block: int
    density: float
    seconds: dict[str, float]  # for one layer

    def cells(self) -> list[str]:
        wide, *narrow = self.seconds.values()
        times = (f"{each * 1e3:.3g}" for each in self.seconds.values())
        return [
            str(self.rows),
            str(self.block),
            f"{self.density:g}",
            *times,
            *(f"{wide / each:.2f}" for each in narrow),
        ]


def bf16_bits(exact: Array) -> NDArray[np.uint16]:
    return (exact.view(np.uint32) >> 16).astype(np.uint16)


class Layers:
    """They have one mask, and the same small integers, which every type holds, each in memory of its own."""

    def __init__(self, library: Functions, block: int, density: float, threads: int) -> None:
        self.library, self.block, self.density, self.threads = library, block, density, threads
        self.random, grid = np.random.default_rng(0), FEATURES // block
        self.mask = self.random.permutation(grid * grid).reshape(grid, grid) < max(round(density * grid * grid), 1)
        self.plan = c_void_p()
        desc = c.bsgemm_plan_desc(sizeof(c.bsgemm_plan_desc), FEATURES, FEATURES, block, block, c.BSGEMM_BF16)
        library.call("plan_create", byref(self.plan), byref(desc), c_void_p(self.mask.ctypes.data))
        weakref.finalize(self, library.functions.bsgemm_plan_destroy, self.plan)
        self.blocks = self.random.integers(-4, 5, (self.mask.sum(), block, block)).astype(np.float32)
        self.count = -(-WEIGHTS // self.blocks.size)
        self.scales = np.full(FEATURES, 0.25, np.float32)
        self.weights = {
            name: aligned(np.broadcast_to(self.stored(dtype), (self.count, *self.blocks.shape)))
            for name, dtype in TYPES.items()
        }

    def options(self, dtype: int) -> Any:
        w_scale = None if dtype == c.BSGEMM_BF16 else pointer(view_of(self.scales))
        return byref(c.bsgemm_options(size=sizeof(c.bsgemm_options), threads=self.threads, w_scale=w_scale))

    def stored(self, dtype: int) -> NDArray[Any]:
        if dtype == c.BSGEMM_BF16:
            return bf16_bits(self.blocks)
        values = np.empty(self.blocks.shape, np.uint8)
        views = byref(view_of(self.blocks)), byref(view_of(values, dtype))
        self.library.call("quantize_weights", self.plan, *views, None, self.options(dtype))
        return values

    def contender(self, name: str, x: NDArray[np.uint16]) -> Contender:
        dtype, y = TYPES[name], poisoned(len(x), FEATURES)
        first, last = byref(view_of(x, c.BSGEMM_BF16)), (byref(view_of(y)), self.options(dtype))
        views = [byref(view_of(each, dtype)) for each in self.weights[name]]

        def run() -> None:
            for view in views:
                self.library.call("forward", self.plan, first, view, *last)

        return Contender(name, run, lambda: y)

    def expected(self, x: Array) -> NDArray[np.float64]:
        down, across = np.nonzero(self.mask)
        y = np.zeros((len(self.mask), len(x), self.block))
        np.add.at(y, across, x.reshape(len(x), -1, self.block).swapaxes(0, 1)[down].astype(np.float64) @ self.blocks)
        return y.swapaxes(0, 1).reshape(x.shape)

    def measure(self, race: Race, rows: int) -> DecodeRecord:
        x = self.random.integers(-4, 5, (rows, FEATURES)).astype(np.float32)
        bits = bf16_bits(x)
        contenders = [self.contender(name, bits) for name in TYPES]
        times, expected = race.medians(contenders), self.expected(x)
        for contender in contenders:
            if not contender.is_correct(expected):
                raise RuntimeError(f"{contender.name} is wrong in decoding {rows} rows with blocks of {self.block}")
        return DecodeRecord(rows, self.block, self.density, {name: each / self.count for name, each in times.items()})
