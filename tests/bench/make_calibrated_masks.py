"""Remakes masks/distilgpt2.npz: prunes one layer's matrices with `sparsify`, calibrated on Python's help topics."""

import copy
import itertools
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm.torch
from bsgemm.torch._language_model import batches_of, sequences_from
from calibrated_masks import BLOCKS, DENSITIES, LARGE_SHAPES, LAYER, MASKS, MODEL
from gpt2 import mask_key
from make_gpt2_masks import describe

SEQUENCES, LENGTH = 16, 256


def main() -> None:
    dense = AutoModelForCausalLM.from_pretrained(MODEL)
    sequences = sequences_from("\n".join(topics.values()), AutoTokenizer.from_pretrained(MODEL), LENGTH)
    batches, names = batches_of(sequences[:SEQUENCES]), [f"{LAYER}.{matrix}" for matrix in LARGE_SHAPES]
    kept: dict[str, Any] = {}
    for block, density in itertools.product(BLOCKS, DENSITIES):
        model = copy.deepcopy(dense)
        bsgemm.torch.sparsify(model, block, density, names, calibration=batches, progress=False)
        for matrix, name in zip(LARGE_SHAPES, names, strict=True):
            key = mask_key(matrix, block, density)
            kept[key] = model.get_submodule(name).mask.numpy()
            print(f"{key}: {describe(kept[key])}", flush=True)
    np.savez_compressed(MASKS, **kept)


if __name__ == "__main__":
    main()
