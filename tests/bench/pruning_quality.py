"""Measures the perplexity of pruned language models, beside dropping whole hidden units, which needs no library."""

import argparse
import copy
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm.torch
from bsgemm.torch._language_model import batches_of, perplexity, sequences_from

LICENCES = [Path("/usr/share/common-licenses") / name for name in ("Apache-2.0", "GPL-3", "MPL-2.0")]
METHODS = ("size", "units", "layer", "global")
FORMATS = {"int8": ("int8", None), "fp8": ("float8_e4m3fn", None), "fp8-inputs": ("float8_e4m3fn", "float8_e4m3fn")}
LENGTH, BLOCK, DAMPING = 256, 32, 0.01


def drop_units(model: nn.Module, sequences: Tensor, density: float) -> None:
    """Keeps each MLP's most important units, and refits its last matrix, on the model as pruned so far."""

    def refit(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        weights, hidden = layer.weight.T if isinstance(layer, nn.Linear) else layer.weight, arguments[0].flatten(0, 1)
        importance = hidden.square().mean(0) * weights.square().sum(1)
        kept = importance.topk(round(density * len(weights))).indices
        mean = hidden.mean(0) * (layer.bias is not None)
        centred = hidden - mean
        inputs = centred[:, kept]
        gram, products = (inputs.T @ inputs).double(), (inputs.T @ (centred @ weights)).double()
        gram.diagonal().add_(pull := DAMPING * gram.diagonal().mean())
        fitted = torch.zeros_like(weights)
        fitted[kept] = torch.linalg.solve(gram, products + pull * weights[kept]).float()
        if layer.bias is not None:
            layer.bias += mean @ (weights - fitted)
        weights.copy_(fitted)

    lasts = [module for name, module in model.named_modules() if name.endswith(("mlp.c_proj", "mlp.down_proj"))]
    hooks = [layer.register_forward_pre_hook(refit) for layer in lasts]
    with torch.no_grad():
        model.base_model(sequences, use_cache=False)
    for hook in hooks:
        hook.remove()


def prune(model: nn.Module, method: str, density: float, sequences: Tensor) -> None:
    if method == "units":
        drop_units(model, sequences, density)
    elif method == "size":
        bsgemm.torch.sparsify(model, BLOCK, density, "*.mlp.*")
    else:
        bsgemm.torch.sparsify(model, BLOCK, density, "*.mlp.*", scope=method, calibration=batches_of(sequences))


def spread(sequences: Tensor, tokens: int) -> Tensor:
    return sequences[torch.linspace(0, len(sequences) - 1, min(tokens // LENGTH, len(sequences))).long()]


def print_row(heading: str, model: nn.Module, held_out: list[Tensor], seconds: float) -> None:
    cells = " | ".join(f"{perplexity(model, each):.2f}" for each in held_out)
    print(f"| {heading} | {cells} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
    parser.add_argument("--densities", nargs="+", type=float, default=[0.75, 0.5])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="the last two are calibrated")
    parser.add_argument("--tokens", type=int, default=8192, help="to calibrate on: %(default)s")
    parser.add_argument("--held-out", type=int, default=4096, help="tokens of each test text: %(default)s")
    parser.add_argument("--quantize", nargs="+", default=[], choices=FORMATS, help="also measure each with 8 bits")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    print("| model | density | method | other pydoc text | licences | seconds |\n" + "| --- " * 6 + "|")
    for name in arguments.models:
        dense = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(arguments.device)
        texts = "\n".join(topics.values()), "\n".join(file.read_text("utf-8") for file in LICENCES)
        pydoc, licences = (sequences_from(text, AutoTokenizer.from_pretrained(name), LENGTH) for text in texts)
        calibration = pydoc[: arguments.tokens // LENGTH].to(arguments.device)
        held_out = [spread(each, arguments.held_out) for each in (pydoc[len(pydoc) // 2 :], licences)]
        for density, method in [(1, "dense"), *((d, m) for d in arguments.densities for m in arguments.methods)]:
            model, start = copy.deepcopy(dense), time.perf_counter()
            if method != "dense":
                prune(model, method, density, calibration)
            seconds = time.perf_counter() - start
            print_row(f"{name} | {density} | {method}", model, held_out, seconds)
            for kind in arguments.quantize if method not in ("dense", "units") else ():
                narrow, start = copy.deepcopy(model), time.perf_counter()
                bsgemm.torch.quantize(narrow, *FORMATS[kind])
                print_row(f"{name} | {density} | {method}, {kind}", narrow, held_out, time.perf_counter() - start)


if __name__ == "__main__":
    main()
