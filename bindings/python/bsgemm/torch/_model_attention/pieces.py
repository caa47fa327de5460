"""Reads a model's mask of single scores as rectangles that each have a window: padding, documents, causal masks."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsgemm._attention import Window

_HIDDEN = -9000  # Models hide a key by adding this or less. The mildest is -10000, which bf16 rounds up.
_SCORES_AT_ONCE = 1 << 26
_MOST_DOCUMENTS = 1024


@dataclass(frozen=True)
class Piece:
    queries: slice
    keys: slice
    window: Window


@dataclass(frozen=True)
class Entry:
    """Of the batch. A query that is in no piece sees no key."""

    keys: list[int] | None
    """The keys that the pieces count, if some in their midst are hidden from every query."""
    pieces: list[Piece]


def read_entries(mask: Tensor, queries: int, keys: int) -> list[Entry] | None:
    """One for each batch entry, or one for all; None for a bias or any other mask. It waits for the device."""
    mask = mask[(None,) * (4 - mask.dim())]
    if mask.requires_grad or (mask.shape[1] > 1 and mask.stride(1) != 0 and not (mask == mask[:, :1]).all()):
        return None
    entries = []
    for matrix in mask[: 1 if mask.stride(0) == 0 else None, 0]:
        entry = _read_entry(matrix[: 1 if matrix.stride(0) == 0 else None].expand(-1, keys), queries)
        if entry is None:
            return None
        entries.append(entry)
    return entries


def _read_entry(matrix: Tensor, queries: int) -> Entry | None:
    parts = matrix.split(max(_SCORES_AT_ONCE // matrix.shape[1], 1))
    if matrix.dtype != torch.bool and not all(((part == 0) | (part <= _HIDDEN)).all() for part in parts):
        return None
    is_used = torch.stack([_visible(part).any(0) for part in parts]).any(0).cpu().numpy()
    if not is_used.any():
        return Entry(None, [])
    used = np.flatnonzero(is_used)
    is_used[: used[0]] = is_used[used[-1] :] = True
    keys = None if is_used.all() else np.flatnonzero(is_used).tolist()
    spans = torch.cat([_spans(_visible(part) if keys is None else _visible(part)[:, keys]) for part in parts], 1)
    first, count, runs = np.broadcast_to(spans.cpu().numpy(), (3, queries))
    pieces = _cut(first, first + count, int(is_used.sum()) - queries) if runs.max() == 1 else None
    return None if pieces is None else Entry(keys, pieces)


def _visible(part: Tensor) -> Tensor:
    return part if part.dtype == torch.bool else part == 0


def _spans(visible: Tensor) -> Tensor:
    """Each query's first key, its number of keys, and the number of runs that they form."""
    runs = (visible[:, 1:] > visible[:, :-1]).sum(1, dtype=torch.int32) + visible[:, 0]
    return torch.stack([visible.view(torch.uint8).argmax(1), visible.sum(1, dtype=torch.int32), runs])


def _cut(first: NDArray[np.int64], end: NDArray[np.int64], cached: int) -> list[Piece] | None:
    """Query i sees the keys from first[i] up to end[i]. `cached` is how many more keys there are than queries."""
    starts = np.flatnonzero((first < end) & np.append(True, (first[1:] >= end[:-1]) | (first[:-1] == end[:-1])))
    if len(starts) > _MOST_DOCUMENTS:
        return None
    pieces = []
    for start, limit in zip(starts, [*starts[1:], len(first)], strict=True):
        rows = np.arange(start, limit)[first[start:limit] < end[start:limit]]
        # A query's own key is this far along. Queries whose own key is padding go apart, or they would shift the rest.
        own = min(int((end[rows] - rows).max()) - 1, cached)
        for part in np.split(rows, np.searchsorted(rows + own, [first[rows[0]], end[rows[-1]]])):
            if len(part):
                if (piece := _fit(part, first[part], end[part])) is None:
                    return None
                pieces.append(piece)
    return pieces


def _fit(rows: NDArray[np.int64], first: NDArray[np.int64], end: NDArray[np.int64]) -> Piece | None:
    low, high = int(first[0]), int(end[-1])
    positions = rows + (high - 1 - rows[-1])  # As `attention` counts them.
    before, after = int((positions - first).max()), int((end - 1 - positions).max())
    fitted = np.maximum(positions - before, low), np.minimum(positions + after + 1, high)
    if not np.array_equal(fitted, (first, end)):
        return None
    window = None if first[-1] == low else before, None if end[0] == high and len(rows) > 1 else after
    return Piece(slice(int(rows[0]), int(rows[-1]) + 1), slice(low, high), window)
