"""What `bsgemm prune` does, once its arguments have been checked."""

import argparse
import glob
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

import bsgemm
from bsgemm._display import table
from bsgemm.torch import _language_model as language
from bsgemm.torch._adapters import adapter_modules
from bsgemm.torch._calibration import mlp_layers
from bsgemm.torch._conversion import sparsify
from bsgemm.torch._dense_layers import SPARSE_CLASSES
from bsgemm.torch._pattern import checked_block
from bsgemm.torch._quantization import quantize

_HELD_OUT_EVERY = 5


def prune_to_folder(arguments: argparse.Namespace, text: str | None) -> None:
    checked_block(arguments.block)
    out = arguments.out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    # Made first, so that a folder that cannot be written fails at once. The model appears whole or not at all.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        model, tokenizer = _load(arguments)
        calibration, held_out = _sequences(model, tokenizer, text, arguments)
        include = arguments.include or [glob.escape(name) for name in mlp_layers(model, calibration[:1, :8])]
        if not include:
            raise ValueError(f"{arguments.model} has no MLP made of Linear layers; name some layers with --include")
        before = _figures(model, held_out)
        batches, scope = language.batches_of(calibration), arguments.scope
        report = sparsify(model, arguments.block, arguments.density, include, scope=scope, calibration=batches)
        if not report.layers:
            name, reason = next(iter(report.skipped.items()))
            raise ValueError(f"--include names no layer that can be pruned; {name} was left alone, as {reason}")
        rounding = quantize(model, arguments.quantize, arguments.quantize_activations) if arguments.quantize else None
        after = _figures(model, held_out)
        for each in (model, tokenizer):
            each.save_pretrained(Path(scratch) / "model")
        if out.exists():  # It may be a mount point, or the working directory.
            for file in list((Path(scratch) / "model").iterdir()):
                shutil.move(file, out)
        else:
            (Path(scratch) / "model").rename(out)

    for each in filter(None, (report, rounding)):
        print(each, end="\n\n")
    print(table([("", "before", "after"), *((name, before[name], after[name]) for name in before)]))
    source = "its own text" if text is None else arguments.text
    print(f"\nCalibrated on {calibration.numel():,} tokens of {source}, and tested on {held_out.numel():,} others,")
    print(f"in {model.dtype} on {model.device}. After `import bsgemm.torch`, from_pretrained loads {arguments.out}.")


def _load(arguments: argparse.Namespace) -> tuple[nn.Module, Any]:
    has_gpu = torch.cuda.is_available() and len(bsgemm.devices()) > 1
    device = arguments.device or ("cuda" if has_gpu else "cpu")
    bsgemm.Plan([[1]], 1, device=device)  # It says why a device cannot be used.
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype).to(device)
    if any(isinstance(module, SPARSE_CLASSES) for module in model.modules()):
        raise ValueError(f"{arguments.model} is already pruned; start from the dense model")
    if adapter_modules(model):  # transformers would save only the adapter.
        raise ValueError(f"{arguments.model} is a PEFT adapter; merge it into its model, save that, and prune it")
    return model, AutoTokenizer.from_pretrained(arguments.model)


def _sequences(
    model: nn.Module, tokenizer: Any, text: str | None, arguments: argparse.Namespace
) -> tuple[Tensor, Tensor]:
    """Those to calibrate on and those to hold out, both from all through the text."""
    length = min(arguments.length, getattr(model.config, "max_position_embeddings", arguments.length))
    kept = -(-arguments.tokens // length)
    count = kept + -(-kept // (_HELD_OUT_EVERY - 1))
    if text is None:
        print(f"The model is writing {count * length:,} tokens to calibrate on.", file=sys.stderr)
        sequences = language.sampled_sequences(model, tokenizer, count, length)
    else:
        sequences = language.sequences_from(text, tokenizer, length)
        if len(sequences) < 2:
            raise ValueError(
                f"{arguments.text} is too short; expected {2 * length} tokens or more, or a lower --length"
            )
        sequences = sequences[torch.linspace(0, len(sequences) - 1, min(count, len(sequences))).round().long()]
    is_held_out = torch.arange(len(sequences)) % _HELD_OUT_EVERY == 0
    return sequences[~is_held_out], sequences[is_held_out]


def _figures(model: nn.Module, held_out: Tensor) -> dict[str, str]:
    reading, writing = language.tokens_per_second(model, held_out)
    return {
        "perplexity": f"{language.perplexity(model, held_out):.2f}",
        "size, MB": f"{sum(each.nbytes for each in (*model.parameters(), *model.buffers())) / 1e6:.1f}",
        "prompt tokens/s": f"{reading:.0f}",
        "generated tokens/s": f"{writing:.1f}",
    }
