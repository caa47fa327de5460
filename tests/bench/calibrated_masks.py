"""The masks that calibrated pruning gave one layer of distilgpt2, and the same tiled to a larger model's size."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "distilbert/distilgpt2"
MASKS = Path(__file__).parent / "masks" / "distilgpt2.npz"
BLOCKS, DENSITIES = (16, 32, 64), (0.75, 0.5, 0.25)
LAYER = "transformer.h.3"  # the middle one: chosen by position, not by how its masks look or run
# Each matrix, and the K x N of its counterpart in a model of 7 or 8 billion parameters.
LARGE_SHAPES = {"mlp.c_fc": (4096, 14336), "mlp.c_proj": (14336, 4096), "attn.c_proj": (4096, 4096)}


def tiled(mask: NDArray[np.bool_], block: int, shape: tuple[int, int]) -> NDArray[np.bool_]:
    """Each side is repeated whole as often as it fits. Evenly spaced lines fill the rest, which keeps the density."""

    def lines(have: int, want: int) -> NDArray[np.int64]:
        copies, rest = divmod(want, have)
        return np.concatenate([np.tile(np.arange(have), copies), np.arange(rest) * have // max(rest, 1)])

    return mask[np.ix_(*(lines(have, side // block) for have, side in zip(mask.shape, shape, strict=True)))]
