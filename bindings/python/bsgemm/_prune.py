"""`bsgemm prune`'s arguments. They are checked before PyTorch is imported, which takes seconds."""

import argparse
import importlib.util
from pathlib import Path

from bsgemm._codes import QUANTIZED_DTYPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a causal language model: its name on the Hugging Face Hub, or its folder")
    add("out", type=Path, help="a new or empty folder for the pruned model")
    add("--density", type=float, default=0.5, help="the fraction of blocks to keep (0.5)")
    add("--text", type=Path, metavar="FILE", help="UTF-8 text to calibrate on; by default, the model writes some")
    add("--block", type=int, default=32, help="a block's side (32)")
    add("--include", nargs="+", metavar="PATTERN", help="the layers' names, such as '*.mlp.*'; by default, the MLPs")
    add("--scope", choices=("layer", "global"), default="layer", help="where the density holds (layer)")
    add("--tokens", type=int, default=8192, help="to calibrate on (8192); a quarter as many more are held out")
    add("--length", type=int, default=256, help="tokens in a sequence (256)")
    add("--dtype", choices=("auto", "float32", "bfloat16", "float16"), default="auto", help="the model's own (auto)")
    add("--quantize", choices=tuple(QUANTIZED_DTYPES), help="store the pruned layers' weights in 8 bits")
    add("--quantize-activations", choices=tuple(QUANTIZED_DTYPES), help="quantise their inputs too, row by row")
    add("--device", help="cpu or cuda:N; by default, the first GPU if there is one")


def run(arguments: argparse.Namespace) -> None:
    out = arguments.out
    if not 0 < arguments.density <= 1:
        raise ValueError(f"--density is {arguments.density}; expected more than 0, and at most 1")
    if arguments.length < 2 or arguments.tokens < 1 or arguments.block < 1:
        raise ValueError("--tokens and --block must be positive, and --length at least 2")
    if arguments.quantize_activations and not arguments.quantize:
        raise ValueError("--quantize-activations is set; expected --quantize too")
    if arguments.model.startswith((".", "/")) and not Path(arguments.model).is_dir():  # No name on the Hub starts so.
        raise ValueError(f"{arguments.model} is no folder; expected one that save_pretrained wrote, or a model's name")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} exists; expected a new or empty folder")
    try:
        text = None if arguments.text is None else arguments.text.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{arguments.text} is not UTF-8: {error}") from None
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise ImportError("prune needs PyTorch and transformers: pip install 'bsgemm[transformers]'")
    from bsgemm.torch._prune_command import prune_to_folder

    prune_to_folder(arguments, text)
