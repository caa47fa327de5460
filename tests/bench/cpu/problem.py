"""One fp32 layer with random data, and what a contender is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Element = TypeVar("Element", bound=np.generic)
CACHE_LINE = 64
TOLERANCE = 1e-5  # of the largest element


def aligned(values: NDArray[Element]) -> NDArray[Element]:
    """A row-major copy that starts on a cache line, as PyTorch's tensors do."""
    memory = np.empty(values.nbytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


def poisoned(*shape: int) -> Array:
    return aligned(np.full(shape, np.nan, np.float32))


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], object]
    result: Callable[[], Array]  # of the last run, as a matrix

    def is_correct(self, expected: NDArray[np.float64]) -> bool:
        return bool(np.abs(self.result() - expected).max() <= TOLERANCE * np.abs(expected).max())


class Layer:
    def __init__(self, rows: int, features: int, block: int | None, density: float) -> None:
        """Without a block it is dense."""
        random = np.random.default_rng(0)
        self.is_dense, self.density = block is None, density
        block = block or features
        grid = features // block
        self.rows, self.features, self.block = rows, features, block
        self.mask = random.permutation(grid * grid).reshape(grid, grid) < round(density * grid * grid)
        self.element_mask = self.mask.repeat(block, 0).repeat(block, 1)
        self.x, self.dy = (aligned(random.standard_normal((rows, features), np.float32)) for _ in range(2))
        self.w = aligned(random.standard_normal((features, features), np.float32) * self.element_mask)

    def factors(self, product: str) -> tuple[Array, Array]:
        """The two matrices of the dense product."""
        if product == "backward_weights":
            return self.x.T, self.dy
        return (self.x, self.w) if product == "forward" else (self.dy, self.w.T)

    def expected(self, product: str) -> NDArray[np.float64]:
        left, right = self.factors(product)
        return left.astype(np.float64) @ right.astype(np.float64)

    def blocks_of(self, matrix: Array) -> Array:
        """A view as [block row, block column, row, column]."""
        return matrix.reshape(len(self.mask), self.block, len(self.mask), self.block).swapaxes(1, 2)

    def unpack(self, blocks: Array) -> Array:
        matrix = np.zeros_like(self.w)
        self.blocks_of(matrix)[self.mask] = blocks
        return matrix
