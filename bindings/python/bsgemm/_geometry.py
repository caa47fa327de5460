"""How blocks tile a matrix, and what counts as a mask."""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bsgemm._libraries import to_numpy

Pair: TypeAlias = tuple[int, int]
Mask: TypeAlias = NDArray[np.bool_]

_INT32 = np.iinfo(np.int32)
ELEMENT_MASK_ADVICE = "A mask has one entry for each block, not each element; masks.from_elements() converts one"


def pair(value: Any, name: str, least: int = 0) -> Pair:
    """Reads (rows, columns), or one integer for both."""
    try:
        rows, cols = map(operator.index, value if np.iterable(value) else (value, value))
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}; expected an integer, or a pair of them") from None
    if not (least <= rows <= _INT32.max and least <= cols <= _INT32.max):
        raise ValueError(f"{name} is {value!r}; expected {least} to {_INT32.max}")
    return rows, cols


def block_sides(block: int | Pair) -> Pair:
    return pair(block, "block", least=1)


def grid_of(shape: Pair, block: Pair) -> Pair:
    """How many blocks cover a matrix, down and across."""
    return -(-shape[0] // block[0]), -(-shape[1] // block[1])


def read_matrix(values: object, name: str) -> NDArray[Any]:
    matrix = to_numpy(values)
    if not np.can_cast(matrix.dtype, np.longdouble, "same_kind"):
        raise TypeError(f"{name}.dtype is {matrix.dtype}; expected booleans or real numbers")
    if matrix.ndim != 2:
        raise ValueError(f"{name}.shape is {list(matrix.shape)}; expected two dimensions")
    return matrix


def read_mask(mask: object, block: Pair, shape: Pair | None) -> tuple[Mask, Pair]:
    """Returns a row-major mask of booleans, and the shape of the matrix that it covers."""
    present = np.ascontiguousarray(read_matrix(mask, "mask") != 0)
    return present, covered_shape(present.shape, block, shape)


def covered_shape(mask_shape: tuple[int, ...], block: Pair, shape: Pair | None) -> Pair:
    """The shape of the matrix that a mask covers, which is `shape` if that is given and fits."""
    if shape is None:
        return pair((mask_shape[0] * block[0], mask_shape[1] * block[1]), "the shape that the mask covers")
    shape = pair(shape, "shape")
    grid = grid_of(shape, block)
    if mask_shape != grid:
        advice = f". {ELEMENT_MASK_ADVICE}" if mask_shape == shape else ""
        raise ValueError(
            f"mask.shape is {list(mask_shape)}; expected {list(grid)}, for a {shape[0]} x {shape[1]} matrix in "
            f"blocks of {block[0]} x {block[1]}{advice}"
        )
    return shape


def read_coordinates(values: object, name: str) -> NDArray[np.int32]:
    indices = to_numpy(values)
    if indices.size and indices.dtype.kind not in "iu":
        raise TypeError(f"{name}.dtype is {indices.dtype}; expected integers")
    if indices.ndim != 1:
        raise ValueError(f"{name}.shape is {list(indices.shape)}; expected one dimension")
    narrow = np.ascontiguousarray(indices, np.int32)
    if (narrow != indices).any():
        raise ValueError(f"{name} holds {indices[narrow != indices][0]}; expected block coordinates")
    return narrow
