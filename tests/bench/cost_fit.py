"""Fits the costs in src/cuda/schedule/costs.h to timings of a family's variants. It needs no GPU.

Only the ratios among one product's variants decide the choice, so the error is that of log(time), less its mean over
each product. A cost that the timings say nothing about stays where it is.
"""

import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

HEADER = Path(__file__).resolve().parents[2] / "src/cuda/schedule/costs.h"
FAMILIES = ("spmm", "sddmm", "gemm")
COST = re.compile(r"(double (\w+) = )([^;]+);")
PULL = 0.05  # towards the present costs: a factor of e in one is as bad as this error in one log(time)
ROUNDS, PROBE = 8, 0.03


@dataclass(frozen=True)
class Sample:
    product: str  # its title
    kernel: str
    shape: tuple[int, ...]  # M, K, N and the block's sides
    mask: str  # its bits, in hexadecimal
    splits: int
    multiprocessors: int
    us: float


def struct_of(header: str, family: str) -> str:
    start = header.index(f"struct {family.capitalize()}Costs {{")
    return header[start : header.index("};", start)]


def read_costs(header: str, family: str) -> dict[str, float]:
    return {name: float(value) for _, name, value in COST.findall(struct_of(header, family))}


def with_costs(header: str, family: str, costs: dict[str, float]) -> str:
    old = struct_of(header, family)
    return header.replace(old, COST.sub(lambda cost: f"{cost[1]}{costs[cost[2]]:g};", old))


class Model:
    """One family's predictions for some samples."""

    def __init__(self, library: Path, samples: Sequence[Sample]) -> None:
        self.function = ctypes.CDLL(str(library.resolve())).predicted_clocks
        self.function.restype = ctypes.c_double
        self.samples = samples
        self.masks = [np.unpackbits(np.frombuffer(bytes.fromhex(s.mask), np.uint8)).tobytes() for s in samples]
        self.us = np.array([sample.us for sample in samples])
        products = np.array([sample.product for sample in samples])
        self.products = [np.flatnonzero(products == product) for product in np.unique(products)]

    def clocks(self, costs: Vector) -> Vector:
        values = (costs.tobytes(), ctypes.c_size_t(len(costs)))
        clocks = [
            self.function(s.kernel.encode(), (ctypes.c_int64 * 5)(*s.shape), mask, s.splits, s.multiprocessors, *values)
            for s, mask in zip(self.samples, self.masks, strict=True)
        ]
        if np.isnan(clocks).any():
            raise RuntimeError(f"the cost model was built from another {HEADER.name}")
        return np.array(clocks)

    def errors(self, costs: Vector) -> Vector:
        errors: Vector = np.log(self.clocks(costs) / self.us)
        for product in self.products:
            errors[product] -= errors[product].mean()
        return errors

    def loss(self, costs: Vector) -> float:
        """How much slower the variant that the costs choose is than the fastest, as a geometric mean."""
        clocks = self.clocks(costs)
        ratios = [self.us[product[clocks[product].argmin()]] / self.us[product].min() for product in self.products]
        return float(np.exp(np.log(ratios).mean()) - 1)


def fit(model: Model, start: Vector) -> Vector:
    """By Levenberg and Marquardt's method, on the logarithms of the costs. The result has four digits."""

    def residuals(logs: Vector) -> Vector:
        return np.concatenate([model.errors(start * np.exp(logs)), PULL * logs])

    logs, identity, damping = np.zeros(len(start)), np.eye(len(start)), 0.01
    now = residuals(logs)
    for _ in range(ROUNDS):
        slopes = np.array([residuals(logs + PROBE * unit) - now for unit in identity]) / PROBE
        for _ in range(5):
            trial = logs - np.linalg.solve(slopes @ slopes.T + damping * identity, slopes @ now)
            after = residuals(trial)
            if after @ after < now @ now:
                logs, now, damping = trial, after, damping / 4
                break
            damping *= 8
        else:
            break
    return np.array([float(f"{cost:.4g}") for cost in start * np.exp(logs)])
