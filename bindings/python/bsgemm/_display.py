"""Shows a plan as text or as a picture, and lays out tables."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsgemm._pattern import Pattern

_MOST_PIXELS = 1024
_MOST_LINES, _MOST_COLUMNS, _SHADES = 12, 96, ".-+*#"
_ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


def headline(plan: Pattern) -> str:
    blocks = f"{plan.block_count} blocks of {plan.block[0]} x {plan.block[1]} ({plan.density:.1%})"
    pattern = "dense" if plan.is_dense else blocks
    return f"<Plan {plan.shape[0]} x {plan.shape[1]}, {pattern}, {plan.dtype} on {plan.device}>"


def summary(plan: Pattern) -> str:
    if plan.is_dense:
        return headline(plan)
    rows, cols = plan.blocks
    size = _ELEMENT_BYTES[plan.dtype]
    stored, dense = _amount(math.prod(plan.weight_shape) * size), _amount(math.prod(plan.shape) * size)
    return (
        f"{headline(plan)}\n"
        f"  weights: {list(plan.weight_shape)} in {plan.storage} storage, {stored} against {dense} dense\n"
        f"  {plan.grid[0]} block rows: {_balance(rows, plan.grid[0])}\n"
        f"  {plan.grid[1]} block columns: {_balance(cols, plan.grid[1])}"
    )


def _amount(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _balance(lines: NDArray[np.int32], count: int) -> str:
    if count == 0:
        return "no blocks"
    lengths = np.bincount(lines, minlength=count)
    return (
        f"{lengths.min()} to {lengths.max()} blocks each, {lengths.mean():.1f} on average, {(lengths == 0).sum()} empty"
    )


def _shares(plan: Pattern, most: tuple[int, int]) -> tuple[NDArray[np.float64], list[int]]:
    """A cell of a large pattern stands for several blocks. Returns the share that each has, and a cell's sides."""
    step = [max(math.ceil(side / limit), 1) for side, limit in zip(plan.grid, most, strict=True)]
    sides = [np.bincount(np.arange(max(side, 1)) // each) for side, each in zip(plan.grid, step, strict=True)]
    counts, (rows, cols) = np.zeros([len(each) for each in sides]), plan.blocks
    np.add.at(counts, (rows // step[0], cols // step[1]), 1)
    return counts / np.outer(*sides), step


def drawing(plan: Pattern) -> str:
    """A cell is "#" if it has all its blocks, and "." if it has none."""
    shares = _shares(plan, (_MOST_LINES, _MOST_COLUMNS))[0]
    levels = np.where(shares == 1, len(_SHADES) - 1, np.ceil(shares * (len(_SHADES) - 2))).astype(int)
    return "\n".join("".join(_SHADES[level] for level in line) for line in levels)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Names on the left, and the other columns flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows)


def plot(plan: Pattern, axes: Any) -> Any:
    if plan.is_dense:
        raise ValueError("the plan is dense; expected one with a pattern to draw")
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.gca()
    image, step = _shares(plan, (_MOST_PIXELS, _MOST_PIXELS))
    height, width = np.multiply(image.shape, step) * plan.block
    axes.imshow(image, cmap="Greys", vmin=0, vmax=image.max() or 1, extent=(0, width, height, 0))
    axes.set(xlim=(0, max(plan.shape[1], 1)), ylim=(max(plan.shape[0], 1), 0), xlabel="N", ylabel="K")
    axes.set_title(headline(plan).strip("<>"), fontsize="medium")
    return axes
