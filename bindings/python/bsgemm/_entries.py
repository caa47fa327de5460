"""Reads the nonzeros of a SciPy sparse matrix a few at a time, so that no step needs many times its memory."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsgemm._codes import refusal_of_dtype
from bsgemm._libraries import to_numpy

_CHUNK = 2**16


def is_sparse(values: object) -> bool:
    return hasattr(values, "tocsr")


class Entries:
    """Iterates over (rows, columns, values) in row-major order, with repeats added up and zeros left out."""

    def __init__(self, matrix: Any, name: str) -> None:
        from scipy import sparse

        matrix = matrix if is_sparse(matrix) else to_numpy(matrix)
        if matrix.ndim != 2:
            raise ValueError(f"{name}.shape is {list(matrix.shape)}; expected two dimensions")
        if not np.can_cast(matrix.dtype, np.longdouble, "same_kind"):
            raise refusal_of_dtype(f"{name}.dtype", str(matrix.dtype))
        self.shape: tuple[int, int] = matrix.shape
        self.dtype: np.dtype[Any] = matrix.dtype
        if matrix.dtype not in (np.float32, np.float64):  # Repeated integers must not wrap round as they are added.
            if is_sparse(matrix):
                listed = matrix.tocoo()
                matrix = sparse.coo_array((listed.data.astype(np.float64), (listed.row, listed.col)), self.shape)
            else:
                matrix = matrix.astype(np.float64)
        self._matrix = sparse.csr_array(matrix)

    def __iter__(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]]:
        starts = self._matrix.indptr
        firsts = np.searchsorted(starts, np.arange(0, starts[-1], _CHUNK), "right") - 1
        for first, end in itertools.pairwise([*np.unique(firsts), self.shape[0]]):
            chunk = self._matrix[first:end].copy()
            chunk.sum_duplicates()
            chunk.eliminate_zeros()
            listed = chunk.tocoo()
            yield listed.row.astype(np.int64) + first, listed.col.astype(np.int64), listed.data

    def coordinates(self) -> NDArray[np.int64]:
        """All the rows, and all the columns."""
        return np.concatenate([np.empty((2, 0), np.int64), *(np.stack(chunk[:2]) for chunk in self)], axis=1)
