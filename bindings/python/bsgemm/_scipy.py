"""Converts to and from SciPy's sparse matrices, never by way of a dense one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bsgemm._codes import DTYPES
from bsgemm._entries import Entries
from bsgemm._geometry import Pair, block_sides, grid_of
from bsgemm._libraries import Array, numpy_dtype, to_numpy
from bsgemm._pattern import Settings
from bsgemm._plan import Plan

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Fill:
    """What cutting a sparse matrix into blocks costs."""

    nonzeros: int
    blocks: int
    stored: int
    """Elements in those blocks, the zeros included."""

    @property
    def ratio(self) -> float:
        """Elements stored and multiplied for each nonzero; 1 is ideal."""
        return self.stored / self.nonzeros if self.nonzeros else 1.0

    def __str__(self) -> str:
        return f"{self.nonzeros} nonzeros in {self.blocks} blocks of {self.stored} elements: {self.ratio:.2f}x fill"


class _Blocking:
    """The blocks that a matrix's nonzeros fall in, numbered row by row."""

    def __init__(self, matrix: Any, block: int | Pair) -> None:
        self.entries = Entries(matrix, "matrix")
        self.block = block_sides(block)
        self._across = max(grid_of(self.entries.shape, self.block)[1], 1)
        found, self.nonzeros = [np.empty(0, np.int64)], 0
        for rows, cols, _ in self.entries:
            found.append(np.unique(self._cells(rows, cols)))
            self.nonzeros += len(rows)
        self._occupied = np.unique(np.concatenate(found))
        self.rows, self.cols = np.divmod(self._occupied, self._across)

    def _cells(self, rows: NDArray[np.int64], cols: NDArray[np.int64]) -> NDArray[np.int64]:
        return rows // self.block[0] * self._across + cols // self.block[1]

    def packed_index(self, rows: NDArray[np.int64], cols: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        return np.searchsorted(self._occupied, self._cells(rows, cols)), rows % self.block[0], cols % self.block[1]


def blocking_fill(matrix: Any, block: int | Pair = 16) -> Fill:
    """Reports how many zeros `from_scipy` would store, to help choose a block size."""
    blocking = _Blocking(matrix, block)
    count = len(blocking.rows)
    return Fill(blocking.nonzeros, count, count * blocking.block[0] * blocking.block[1])


def from_scipy(matrix: Any, block: int | Pair = 16, **settings: Unpack[Settings]) -> tuple[Plan, NDArray[Any]]:
    """Returns a plan and its weights for a SciPy sparse matrix of any format, or a dense array, taken as W.

    The settings are those of `Plan`. The type is by default float32 for a float32 matrix, and otherwise float64. The
    weights are a NumPy array, whatever the device. Repeated entries are added up, and stored zeros make no block.
    """
    blocking = _Blocking(matrix, block)
    settings.setdefault("dtype", "float32" if blocking.entries.dtype == np.float32 else "float64")
    plan = Plan.from_blocks(blocking.rows, blocking.cols, blocking.entries.shape, block, **settings)
    w = np.zeros(plan.weight_shape, numpy_dtype(DTYPES[plan.dtype]))
    for rows, cols, values in blocking.entries:
        w[(rows, cols) if plan.storage == "dense" else blocking.packed_index(rows, cols)] = values
    return plan, w


def to_scipy(plan: Plan, w: Array, format: str = "csr") -> Any:
    """Returns W as a SciPy sparse array of any format. SciPy lacks 16-bit types, so those become float32.

    Only "bsr" keeps the zeros inside blocks, and blocks of zeros. Its block is the largest that divides both the plan's
    block and its shape.
    """
    from scipy import sparse

    values = to_numpy(w).astype(np.float64 if plan.dtype == "float64" else np.float32, casting="same_kind", copy=False)
    if values.shape != plan.weight_shape:
        raise ValueError(f"w.shape is {list(values.shape)}; expected {list(plan.weight_shape)}")
    if plan.is_dense:
        return sparse.coo_array(values).asformat(format)
    if plan.storage == "dense":
        values = plan.replace(device="cpu").pack(values, out_dtype=values.dtype)
    rows, cols = plan.blocks
    order = np.lexsort((cols, rows))
    starts = np.searchsorted(rows[order], np.arange(plan.grid[0] + 1, dtype=np.int32)).astype(np.int32)
    padded = (plan.grid[0] * plan.block[0], plan.grid[1] * plan.block[1])
    matrix = sparse.bsr_array((values[order], cols[order], starts), padded, blocksize=plan.block)
    if format == "bsr" and padded == plan.shape:
        return matrix
    matrix = matrix.tocsr()
    matrix.resize(plan.shape)
    if format == "bsr":
        return matrix.tobsr(tuple(np.gcd(plan.shape, plan.block)))
    matrix.eliminate_zeros()
    return matrix.asformat(format)
