"""Block masks for attention, with a row for each query block and a column for each key block."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsgemm._attention import UNLIMITED, Window, window_sides
from bsgemm._block_lists import read_count
from bsgemm._geometry import Mask, Pair, block_sides, pair
from bsgemm._libraries import to_numpy


def sliding_window(tokens: int | Pair, block: int | Pair, window: Window, global_blocks: int = 0) -> Mask:
    """The blocks that hold any score of a window, and the first `global_blocks` block rows and block columns.

    `tokens` is a length, or (queries, keys). `window` is (before, after), as in `attention`. Whole blocks are present,
    so give `attention` `causal=True` where no query may see a later key.
    """
    (queries, keys), (down, across) = pair(tokens, "tokens"), block_sides(block)
    before, after = (np.inf if side == UNLIMITED else side for side in window_sides(window))
    positions, starts = np.arange(keys - queries, keys, down)[:, None], np.arange(0, keys, across)
    last_positions, ends = np.minimum(positions + down, keys) - 1, np.minimum(starts + across, keys)
    mask: Mask = (ends > positions - before) & (starts <= last_positions + after)
    count = read_count(global_blocks, "global_blocks")
    mask[:count] = mask[:, :count] = True
    return mask


def documents(lengths: Sequence[int], block: int | Pair) -> Mask:
    """Documents that are packed one after another, each of which sees only itself.

    A block cannot be shared, so each document must start on a block's edge; `align_documents` moves them there.
    """
    sides, ends = block_sides(block), np.cumsum(_read_sizes(lengths, "lengths", 0))
    total = int(ends[-1]) if len(ends) else 0
    if len(inside := np.flatnonzero((ends % np.lcm(*sides) != 0) & (ends < total))):
        raise ValueError(
            f"document {inside[0]} ends at token {ends[inside[0]]}, inside a block of {sides[0]} x {sides[1]}, where "
            "the next would see it; align_documents() pads them"
        )
    rows, cols = (np.searchsorted(ends, np.arange(0, total, side), "right") for side in sides)
    mask: Mask = rows[:, None] == cols
    return mask


def align_documents(lengths: Sequence[int], block: int | Pair) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Pads each document to whole blocks. Returns each token's new position, and the padded lengths for `documents`.

    The padding follows its document, so causal attention never sees it.
    """
    sizes, side = _read_sizes(lengths, "lengths", 0), np.lcm(*block_sides(block))
    padding = -sizes % side
    return np.arange(sizes.sum()) + np.repeat(np.cumsum(padding) - padding, sizes), sizes + padding


def tile_order(shape: Sequence[int], tile: Sequence[int]) -> NDArray[np.int64]:
    """The order of an image's or a video's row-major tokens in which each tile's lie together, as one block.

    Reorder q, k and v by `x[:, :, order]`, and the result back by `out[:, :, order.argsort()]`.
    """
    tiles = _count_tiles(shape, tile)
    tokens = np.arange(np.prod(shape)).reshape(np.stack([tiles, np.asarray(tile)], 1).ravel())
    return tokens.transpose(*range(0, tokens.ndim, 2), *range(1, tokens.ndim, 2)).ravel()


def tile_window(shape: Sequence[int], tile: Sequence[int], window: Sequence[int]) -> Mask:
    """Each tile sees a window of tiles around it, for tokens in `tile_order` and a block of one tile's tokens.

    `shape` and `tile` are in tokens, and `window` in tiles. At an edge the window moves inwards, and stays whole.
    """
    tiles, sides = _count_tiles(shape, tile), _read_sizes(window, "window", 1)
    if len(sides) != len(tiles):
        raise ValueError(f"window is {window}; expected a side for each dimension of {shape}")

    def along(count: int, side: int) -> Mask:
        places = np.arange(count)
        first = np.clip(places - side // 2, 0, max(count - side, 0))[:, None]
        seen: Mask = (places >= first) & (places < first + side)
        return seen

    return np.asarray(functools.reduce(np.kron, map(along, tiles, sides)), bool)


def from_lists(indices: object, counts: object = None, key_blocks: int | None = None) -> Mask:
    """The mask that attention's `indices` and `counts` stand for. By default it ends at the last block listed."""
    lists = to_numpy(indices)
    width = int(lists.max(initial=-1)) + 1 if key_blocks is None else read_count(key_blocks, "key_blocks")
    is_read = (lists >= 0) & (lists < width)
    if counts is not None:
        is_read = is_read & (np.arange(lists.shape[-1]) < to_numpy(counts)[..., None])
    mask = np.zeros((*is_read.shape[:-1], width + 1), bool)
    np.put_along_axis(mask, np.where(is_read, lists, width), True, -1)
    return mask[..., :width]


def plot(mask: object, block: int | Pair = 1, axes: Any = None) -> Any:
    """Draws an attention mask with Matplotlib, and returns the axes. Several heads' are averaged into shades."""
    blocks, (down, across) = to_numpy(mask), block_sides(block)
    if blocks.dtype != bool or blocks.ndim < 2:
        raise TypeError("mask is not booleans [..., query blocks, key blocks]; from_lists() converts indices")
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.gca()
    shades = blocks.mean(tuple(range(blocks.ndim - 2)))
    axes.imshow(shades, cmap="Greys", vmin=0, vmax=1, extent=(0, shades.shape[1] * across, len(shades) * down, 0))
    axes.set(xlabel="key", ylabel="query")
    return axes


def _read_sizes(sizes: Sequence[int], name: str, least: int) -> NDArray[np.int64]:
    values = to_numpy(sizes)
    if values.ndim != 1 or (values.size and (values.dtype.kind not in "iu" or values.min() < least)):
        raise ValueError(f"{name} is {sizes}; expected a sequence of integers, each at least {least}")
    return values.astype(np.int64)


def _count_tiles(shape: Sequence[int], tile: Sequence[int]) -> NDArray[np.int64]:
    extents, sides = _read_sizes(shape, "shape", 1), _read_sizes(tile, "tile", 1)
    if len(sides) != len(extents) or not len(sides) or (extents % sides).any():
        raise ValueError(f"tile is {tile}; expected sides that divide those of the shape, {shape}")
    return extents // sides
