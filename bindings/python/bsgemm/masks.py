"""Makes block masks for weights and for attention: NumPy arrays of booleans, with one entry for each block.

A `grid` is the mask's shape, or one integer for a square. A `seed` is anything that `numpy.random.default_rng` takes.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bsgemm._attention_masks import (
    align_documents,
    documents,
    from_lists,
    plot,
    sliding_window,
    tile_order,
    tile_window,
)
from bsgemm._entries import Entries, is_sparse
from bsgemm._geometry import Mask, Pair, block_sides, grid_of, pair, read_matrix

__all__ = [
    "align_documents",
    "banded",
    "barabasi_albert",
    "documents",
    "from_elements",
    "from_lists",
    "plot",
    "random",
    "sliding_window",
    "tile_order",
    "tile_window",
    "top_blocks",
    "watts_strogatz",
]

Seed: TypeAlias = int | np.random.Generator | None


def random(grid: int | Pair, density: float, seed: Seed = None) -> Mask:
    """Exactly round(density * blocks) blocks, chosen uniformly."""
    return _largest(np.random.default_rng(seed).random(pair(grid, "grid")), density)


def banded(grid: int | Pair, lower: int, upper: int | None = None) -> Mask:
    """The diagonal, `lower` diagonals below it, and `upper` above it (as many, by default)."""
    upper = lower if upper is None else upper
    _check_range("lower", lower, 0, np.inf)
    _check_range("upper", upper, 0, np.inf)
    rows, cols = pair(grid, "grid")
    return np.triu(np.tril(np.ones((rows, cols), bool), upper), -lower)


def barabasi_albert(size: int, links: int, seed: Seed = None) -> Mask:
    """A scale-free graph's symmetric adjacency, with the diagonal.

    The first `links` nodes are all linked, and each later one links to that many earlier ones, favouring those with
    many links.
    """
    _check_range("links", links, 1, size)
    generator = np.random.default_rng(seed)
    mask = np.eye(size, dtype=bool)
    mask[:links, :links] = True
    degrees = mask.sum(axis=1)
    for node in range(links, size):
        chosen = generator.choice(node, links, replace=False, p=degrees[:node] / degrees[:node].sum())
        mask[node, chosen] = mask[chosen, node] = True
        degrees[chosen] += 1
        degrees[node] += links
    return mask


def watts_strogatz(size: int, neighbours: int, rewiring: float, seed: Seed = None) -> Mask:
    """A small-world graph's symmetric adjacency, with the diagonal.

    Each node of a ring links to an even number of nearest `neighbours`. Then each link's far end moves to a random
    node with probability `rewiring`.
    """
    _check_range("neighbours", neighbours, 0, size - 1)
    _check_range("rewiring", rewiring, 0, 1)
    if neighbours % 2:
        raise ValueError(f"neighbours is {neighbours}; expected an even number, half for each side")
    generator = np.random.default_rng(seed)
    mask = banded(size, neighbours // 2) | ~banded(size, size - neighbours // 2 - 1)
    for distance in range(1, neighbours // 2 + 1):
        for node in np.flatnonzero(generator.random(size) < rewiring):
            if mask[node].all():
                continue
            old, new = (node + distance) % size, generator.choice(np.flatnonzero(~mask[node]))
            mask[node, old] = mask[old, node] = False
            mask[node, new] = mask[new, node] = True
    return mask


def top_blocks(weights: object, block: int | Pair, density: float) -> Mask:
    """The round(density * blocks) blocks of a K x N matrix that have the largest Frobenius norms."""
    squares = _reduce_blocks(np.add, weights, "weights", lambda values: np.square(values.astype(np.float64)), block)
    if np.isnan(squares).any():
        raise ValueError("weights holds NaN; expected magnitudes that can be ranked")
    return _largest(squares, density)


def from_elements(elements: object, block: int | Pair) -> Mask:
    """The blocks of a K x N mask or matrix that hold any nonzero."""
    return _reduce_blocks(np.logical_or, elements, "elements", lambda values: values != 0, block)


def _reduce_blocks(
    operation: np.ufunc, values: object, name: str, term: Callable[[NDArray[Any]], NDArray[Any]], block: int | Pair
) -> NDArray[Any]:
    block = block_sides(block)
    if is_sparse(values):
        entries = Entries(values, name)
        reduced = np.zeros(grid_of(entries.shape, block), term(np.zeros(1)).dtype)
        for rows, cols, nonzeros in entries:
            operation.at(reduced, (rows // block[0], cols // block[1]), term(nonzeros))
        return reduced
    matrix = term(read_matrix(values, name))
    for axis, side in enumerate(block):
        matrix = operation.reduceat(matrix, np.arange(0, matrix.shape[axis], side), axis)
    return matrix


def _largest(scores: NDArray[np.float64], density: float) -> Mask:
    """Ties go to the earlier block."""
    _check_range("density", density, 0, 1)
    mask = np.zeros(scores.shape, bool)
    mask.flat[np.argsort(-scores, axis=None, kind="stable")[: round(density * scores.size)]] = True
    return mask


def _check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise ValueError(f"{name} is {value}; expected {least} to {most}")
