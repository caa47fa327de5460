"""`bsgemm bench`: times a user's pattern at several block sizes, beside the dense products."""

import argparse
import functools
import math
import operator
from pathlib import Path

import numpy as np

from bsgemm import masks
from bsgemm._codes import DTYPES, PRODUCTS
from bsgemm._devices import devices
from bsgemm._geometry import Pair, block_sides, grid_of, pair
from bsgemm._plan import Plan
from bsgemm._scipy import from_scipy
from bsgemm._workbench import Workbench

_DEFAULT_SHAPE = (2048, 2048)
_MOST_DENSE_ELEMENTS = 2**30  # A sparse matrix from a file can be far too large to hold densely.


def _sides(text: str) -> Pair:
    rows, _, cols = text.partition("x")
    return int(rows), int(cols or rows)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="W or its element mask, as .mtx or .npy; by default, a random pattern")
    add("--block-mask", action="store_true", help="the .npy file has one entry for each block")
    add("--shape", type=_sides, metavar="KxN", help="of W (2048x2048, or the file's)")
    add("--density", type=float, help="of the random pattern (0.2); with a .npy file, keeps its largest blocks")
    add("--block", type=_sides, nargs="+", default=[(16, 16), (32, 32), (64, 64)], help="such as 32 or 16x64")
    add("--batch", type=int, default=256, metavar="M", help="rows of the activations (256)")
    add("--dtype", choices=DTYPES, help="float16 on a GPU, and float32 on the CPU")
    add("--device", help="cpu or cuda:N; by default, the first GPU if there is one")
    add("--seconds", type=float, default=0.3, help="to spend on each timing (0.3)")


def _patterns(arguments: argparse.Namespace) -> list[Plan]:
    """One for each block size."""
    file, shape, density = arguments.file, arguments.shape, arguments.density
    blocks = [block_sides(block) for block in arguments.block]
    suffixes = [] if file is None else [suffix.lower() for suffix in file.suffixes]
    is_npy = suffixes[-1:] == [".npy"]
    if arguments.block_mask and not is_npy:
        raise ValueError("--block-mask needs a .npy file")
    if file is None:
        shape, density = pair(shape or _DEFAULT_SHAPE, "--shape"), 0.2 if density is None else density
        return [Plan(masks.random(grid_of(shape, block), density, seed=0), block, shape=shape) for block in blocks]
    if density is not None and (arguments.block_mask or not is_npy):
        raise ValueError(f"--density does not apply, as {file} fixes the pattern")
    if arguments.block_mask:
        return [Plan(np.load(file), block, shape=shape) for block in blocks]
    if shape is not None:
        raise ValueError(f"--shape does not apply, as {file} fixes it; for a mask of blocks, add --block-mask")
    if is_npy:
        dense = np.load(file)
        choose = masks.from_elements if density is None else functools.partial(masks.top_blocks, density=density)
        return [Plan(choose(dense, block), block, shape=dense.shape) for block in blocks]
    if ".mtx" not in suffixes:
        raise ValueError(f"{file} is neither a .mtx nor a .npy file")
    from scipy import io

    matrix = io.mmread(file)
    return [from_scipy(matrix, block)[0] for block in blocks]


def _time_dense(workbench: Workbench, shape: Pair, batch: int, budget: float) -> list[float]:
    x, dy, w = workbench.random(batch, shape[0]), workbench.random(batch, shape[1]), workbench.random(*shape)
    pairs = (x, w), (dy, w.T), (x.T, dy)
    return [workbench.seconds_per_call(functools.partial(operator.matmul, a, b), budget) for a, b in pairs]


def _print_row(label: str, density: float, seconds: list[float], dense: list[float] | None) -> None:
    cells = [f"{time * 1e3:.3f} ms" for time in seconds]
    if dense is not None:
        cells = [f"{cell} {peer / time:5.2f}x" for cell, peer, time in zip(cells, dense, seconds, strict=True)]
    print(f"{label:9}{density:8.1%}" + "".join(f"{cell:>22}" for cell in cells), flush=True)


def run(arguments: argparse.Namespace) -> None:
    if arguments.batch < 1 or arguments.seconds <= 0:
        raise ValueError("--batch and --seconds must be positive")
    device = arguments.device or ("cuda:0" if len(devices()) > 1 else "cpu")
    dtype = arguments.dtype or ("float32" if device == "cpu" else "float16")
    batch, budget = arguments.batch, arguments.seconds
    plans = [plan.replace(dtype=dtype, device=device, batch_hint=batch) for plan in _patterns(arguments)]
    workbench = Workbench(device, dtype)
    peer = workbench.dense_peer()

    print(f"{dtype} on {device}, batch {batch}; speed-ups are over {peer.library}'s dense {peer.dtype} products")
    print(f"{'block':9}{'density':>8}" + "".join(f"{product:>22}" for product in PRODUCTS))
    shape, dense = None, None
    for plan in plans:
        if plan.shape != shape:
            shape, dense = plan.shape, None
            print(f"W is {shape[0]} x {shape[1]}")
            if math.prod(shape) <= _MOST_DENSE_ELEMENTS:
                dense = _time_dense(peer, shape, batch, budget)
                _print_row("dense", 1, dense, dense)
        operands = workbench.operands(plan, batch)
        calls = [functools.partial(getattr(plan, product), *operands[product]) for product in PRODUCTS]
        seconds = [workbench.seconds_per_call(call, budget) for call in calls]
        _print_row(f"{plan.block[0]}x{plan.block[1]}", plan.density, seconds, dense)
