"""`bsgemm inspect`: lists a checkpoint's sparse layers, and draws their masks."""

import argparse
import math
from fnmatch import fnmatchcase
from pathlib import Path

from bsgemm._checkpoint import Checkpoint, Layer
from bsgemm._display import drawing, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a safetensors file, an index of shards, or a model's folder")
    parser.add_argument("layers", nargs="?", default="*", help="a pattern for their names, such as '*.0.mlp.*'")
    parser.add_argument("--no-masks", action="store_true", help="only list the layers")


def _row(layer: Layer) -> tuple[str, ...]:
    plan = layer.plan
    sizes = (f"{down} x {across}" for down, across in (plan.shape, plan.block))
    activation = (layer.activation or "none") + ("" if layer.slope is None else f" {layer.slope:g}")
    return (
        layer.name or "(the model)",
        *sizes,
        str(plan.block_count),
        f"{plan.density:.1%}",
        layer.weight_dtype,
        plan.storage,
        activation,
    )


def run(arguments: argparse.Namespace) -> None:
    checkpoint = Checkpoint(arguments.checkpoint)
    if not checkpoint:
        raise ValueError(f"{arguments.checkpoint} has no sparse layer")
    names = sorted((name for name in checkpoint if fnmatchcase(name, arguments.layers)), key=_natural)
    if not names:
        raise ValueError(f"no sparse layer matches {arguments.layers!r}; one is named {next(iter(checkpoint))!r}")
    layers = [checkpoint[name] for name in names]
    if not arguments.no_masks:
        for layer in layers:
            print(f"{_row(layer)[0]}, inputs down and outputs across:\n{drawing(layer.plan)}\n")
    heading = "layer", "in x out", "block", "blocks", "density", "type", "storage", "activation"
    print(table([heading, *map(_row, layers)]))
    stored, dense = (sum(math.prod(getattr(each.plan, size)) for each in layers) for size in ("weight_shape", "shape"))
    print(f"They store {stored:,} weights, in place of {dense:,}.")


def _natural(name: str) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in name.split(".")]
