"""GPT-2's MLP matrices: their names, weights and committed masks."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "openai-community/gpt2"
MASKS = Path(__file__).parent / "masks" / "gpt2.npz"
BLOCKS, DENSITIES = (16, 32, 64), (0.25, 0.1)
LAYERS = range(12)
BENCHMARKED_LAYERS = (0, 6, 11)  # first, middle and last: chosen by position, not by how their masks look or run
CHECKED_LAYER = 8  # both of its matrices keep many blocks, and neither keeps all, at density 0.25


def matrices(*layers: int) -> list[str]:
    return [f"h.{layer}.mlp.{matrix}" for layer in layers for matrix in ("c_fc", "c_proj")]


def mask_key(matrix: str, block: int, density: float) -> str:
    return f"{matrix}-b{block}-d{density:g}"


def load_mask(matrix: str, block: int, density: float, file: Path = MASKS) -> NDArray[np.bool_]:
    with np.load(file) as masks:
        return np.asarray(masks[mask_key(matrix, block, density)], dtype=np.bool_)


def load_weights(names: list[str], file: Path | None) -> dict[str, NDArray[np.float32]]:
    """[inputs, outputs] matrices, from a safetensors file or else from the model hub."""
    # Imported here so that the benchmark, which reads only the masks, needs neither package.
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    tensors = load_file(file or hf_hub_download(MODEL, "model.safetensors"))
    return {name: tensors[f"{name}.weight"] for name in names}
