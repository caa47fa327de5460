"""Moves weights and gates between storages and between masks. These work on any type, and on the meta device."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from bsgemm._geometry import Mask
from bsgemm.torch._pattern import AnyPattern, Pattern, constant


def spread(per_block: Tensor, shape: Sequence[int], block: Sequence[int], storage: str) -> Tensor:
    """Makes a tensor that has a gate's shape broadcast against the weights."""
    if storage == "packed":
        return per_block[:, None, None]
    return per_block.T.repeat_interleave(block[1], 0)[: shape[1]].repeat_interleave(block[0], 1)[:, : shape[0]]


def grid_of_blocks(matrix: Tensor, block: tuple[int, int]) -> Tensor:
    """From [out, in] to [in blocks, out blocks, block rows, block columns], with zeros past the edges."""
    margins = 0, -matrix.shape[1] % block[0], 0, -matrix.shape[0] % block[1]
    padded = pad(matrix, margins) if any(margins) else matrix
    down, across = padded.shape[1] // block[0], padded.shape[0] // block[1]
    return padded.reshape(across, block[1], down, block[0]).permute(2, 0, 3, 1)


def to_grid(pattern: AnyPattern, by_block: Tensor) -> Tensor:
    """From [blocks, ...] to [in blocks, out blocks, ...], with zeros at absent blocks."""
    flat = by_block.new_zeros(pattern.grid[0] * pattern.grid[1], *by_block.shape[1:])
    return flat.index_put_((pattern.positions(by_block.device),), by_block).unflatten(0, pattern.grid)


def from_grid(pattern: AnyPattern, grid: Tensor) -> Tensor:
    positions, across = pattern.positions(grid.device), max(grid.shape[1], 1)
    return grid[positions // across, positions % across].contiguous()


def size_of(pattern: AnyPattern, is_gate: bool) -> tuple[int, ...]:
    """Of a dense gate, which has the mask's shape, or of a dense weight, which is [out, in]."""
    return pattern.grid if is_gate else pattern.shape[::-1]


def to_dense(pattern: AnyPattern, values: Tensor, is_gate: bool = False) -> Tensor:
    """From the pattern's storage to a new row-major tensor, with zeros at absent blocks."""
    if pattern.storage == "dense":
        return _masked(pattern, pattern.mask_on(values.device), values, is_gate)
    grid = to_grid(pattern, values)
    if is_gate:
        return grid
    return grid.permute(1, 3, 0, 2).flatten(2).flatten(0, 1)[: pattern.shape[1], : pattern.shape[0]].contiguous()


def from_dense(pattern: AnyPattern, dense: Tensor, is_gate: bool = False) -> Tensor:
    if pattern.storage == "dense":
        return _masked(pattern, pattern.mask_on(dense.device), dense, is_gate)
    return from_grid(pattern, dense if is_gate else grid_of_blocks(dense, pattern.block))


def without_unused(pattern: AnyPattern, values: Tensor, is_gate: bool) -> Tensor:
    """For loaded values, as a file may hold anything outside the blocks. They are copied if there is such a place."""
    is_ragged = any(extent % side for extent, side in zip(pattern.shape, pattern.block, strict=True))
    if pattern.storage == "dense" or (is_ragged and not is_gate):
        clear_unused(pattern, values := values.clone(), is_gate)
    return values


def clear_unused(pattern: AnyPattern, values: Tensor, is_gate: bool = False) -> None:
    """Zeroes what the storage holds outside the blocks, or past the matrix's edges."""
    (rows, cols), (height, width), (down, across) = pattern.shape, pattern.block, pattern.grid
    is_ragged = not is_gate and (rows % height or cols % width)
    if pattern.storage == "dense":
        absent = ~pattern.mask_on(values.device)
        if is_gate or is_ragged:
            values.masked_fill_(absent if is_gate else spread(absent, pattern.shape, pattern.block, "dense"), 0)
        else:
            values.view(across, width, down, height).masked_fill_(absent.T[:, None, :, None], 0)
    elif is_ragged:
        positions = pattern.positions(values.device)[:, None, None]
        if rows % height:
            values[:, rows % height :].masked_fill_(positions // across == down - 1, 0)
        if cols % width:
            values[:, :, cols % width :].masked_fill_(positions % across == across - 1, 0)


def by_output(pattern: Pattern, values: Tensor) -> Tensor:
    """Weights in which each is its output's value, made without a dense matrix if they are packed."""
    (rows, cols), (height, width) = pattern.shape, pattern.block
    if pattern.storage == "dense":
        return from_dense(pattern, values[:, None].expand(cols, rows))
    down, across = pattern.grid
    inside = pad(values.new_ones(rows), (0, -rows % height)).view(down, 1, height, 1).expand(-1, across, -1, -1)
    outputs = pad(values, (0, -cols % width)).view(1, across, 1, width).expand(down, -1, -1, -1)
    return from_grid(pattern, inside) * from_grid(pattern, outputs)


def carry(
    values: Tensor, old: Pattern, new: Pattern, is_gate: bool = False, fresh: float = 0, kept: Mask | None = None
) -> Tensor:
    """New values, in which the blocks that stayed keep theirs. Only gates can have a `fresh` other than zero."""
    kept, device = old.shared_with(new) if kept is None else kept, values.device
    if old.storage == new.storage == "packed":
        source, target = (constant(np.flatnonzero(kept[each.present]), device) for each in (old, new))
        return values.new_full((new.count, *values.shape[1:]), fresh).index_copy(0, target, values[source])
    dense = values if old.storage == "dense" else to_dense(old, values, is_gate)
    return from_dense(new, _masked(old, constant(kept, device), dense, is_gate, fresh), is_gate)


def _masked(pattern: AnyPattern, blocks: Tensor, dense: Tensor, is_gate: bool, other: float = 0) -> Tensor:
    kept = blocks if is_gate else spread(blocks, pattern.shape, pattern.block, "dense")
    return dense.where(kept, dense.new_full((), other)).contiguous()
