"""Measures a language model's perplexity against the share of attention's causal blocks that are kept, and plots it.

Each token has its own list of key blocks, so that no token's choice depends on a later token.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

from bsgemm.torch import sparsify_attention

LOGIT_ROWS = 512  # at a time


@dataclass(frozen=True)
class Point:
    series: str
    setting: float
    share: float
    perplexity: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="+", help="files that the model was not trained on")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="%(default)s")
    parser.add_argument("--tokens", type=int, default=4096, help="in a passage: %(default)s")
    parser.add_argument("--passages", type=int, default=1, help="the most: %(default)s")
    parser.add_argument("--keys", type=int, nargs="+", default=[64, 16, 4], help="in a block: %(default)s")
    parser.add_argument("--densities", type=float, nargs="*", default=[0.14, 0.28, 0.5], help="%(default)s")
    parser.add_argument("--masses", type=float, nargs="*", default=[], help="none by default")
    parser.add_argument("--nearby", type=int, default=64, help="%(default)s")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu", help="%(default)s")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results: %(default)s")
    return parser.parse_args()


def loss_on(model: Any, passage: torch.Tensor) -> float:
    hidden = model.base_model(passage[None], use_cache=False).last_hidden_state[0, :-1]
    parts = zip(hidden.split(LOGIT_ROWS), passage[1:].split(LOGIT_ROWS), strict=True)
    losses = (torch.nn.functional.cross_entropy(model.lm_head(x), y, reduction="sum") for x, y in parts)
    return float(sum(losses)) / len(hidden)


def measure(model: Any, passages: torch.Tensor, keys: int, nearby: int, rule: str, setting: float) -> Point:
    options: dict[str, Any] = {rule: setting}
    report = sparsify_attention(model, (1, keys), nearby=nearby, min_tokens=0, keep_lists=True, **options)
    causal_blocks = float((torch.arange(passages.shape[1]) // keys + 1).double().mean())
    loss = kept = 0.0
    for passage in passages:
        loss += loss_on(model, passage)
        kept += sum(float(counts.double().mean()) for _, counts in report.lists.values()) / len(report.layers)
    series = f"blocks of {keys} keys, by {rule}"
    return Point(series, setting, kept / len(passages) / causal_blocks, math.exp(loss / len(passages)))


def plot(points: list[Point], dense: float, title: str, path: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for series in dict.fromkeys(point.series for point in points):
        line = sorted(
            (100 * each.share, 100 * (each.perplexity / dense - 1)) for each in points if each.series == series
        )
        axes.plot(*zip(*line, strict=True), "o-", label=series)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel="causal blocks kept (%)", ylabel=f"perplexity above the dense {dense:.2f} (%)", title=title)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    arguments = parse_arguments()
    text = "\n".join(path.read_text("utf-8") for path in arguments.text)
    tokens = AutoTokenizer.from_pretrained(arguments.model)(text, return_tensors="pt", verbose=False).input_ids[0]
    if len(tokens) < arguments.tokens:
        raise SystemExit(f"The text has {len(tokens)} tokens, fewer than a passage's {arguments.tokens}.")
    passages = tokens.unfold(0, arguments.tokens, arguments.tokens)[: arguments.passages].to(arguments.device)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.to(arguments.device).requires_grad_(False)
    dense = math.exp(sum(loss_on(model, passage) for passage in passages) / len(passages))
    print(f"dense: perplexity {dense:.3f} on {len(passages)} x {arguments.tokens} tokens", flush=True)
    rules = [("density", each) for each in arguments.densities] + [("mass", each) for each in arguments.masses]
    points = []
    for keys in arguments.keys:
        for rule in rules:
            points.append(point := measure(model, passages, keys, arguments.nearby, *rule))
            figures = f"{point.share:.1%} kept, perplexity {point.perplexity:.3f} ({point.perplexity / dense - 1:+.1%})"
            print(f"{point.series} {point.setting}: {figures}", flush=True)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "quality.json").write_text(json.dumps({"dense": dense, "points": points}, default=vars) + "\n")
    title = f"{Path(arguments.model).name} at {arguments.tokens:,} tokens"
    plot(points, dense, title, arguments.out / "quality.png")


if __name__ == "__main__":
    main()
