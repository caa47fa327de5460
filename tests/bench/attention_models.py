"""Times two models with random weights, on PyTorch's attention and after sparsify_attention.

One is the prompt pass of a model shaped like Llama 3 8B, and the other is a block shaped like those of Wan 2.1 1.3B.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from bsgemm.torch import attention, densify_attention, select_blocks, sparsify_attention

HEAD_SIZE = 128


class Subject(NamedTuple):
    model: nn.Module
    run: Callable[[], object]
    heads: int
    kv_heads: int
    tokens: int
    causal: bool


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--blocks", type=int, nargs="+", default=[64, 128], help="%(default)s")
    parser.add_argument("--density", type=float, default=0.15, help="%(default)s")
    parser.add_argument("--layers", type=int, default=32, help="of the language model: %(default)s")
    parser.add_argument("--shrink", type=int, default=1, help="divides the widths and the tokens, for a quick trial")
    parser.add_argument("--rounds", type=int, default=3, help="%(default)s")
    parser.add_argument("--device", default="cuda", help="%(default)s")
    return parser.parse_args()


def llama(arguments: argparse.Namespace) -> Subject:
    from transformers import AutoModelForCausalLM, LlamaConfig

    kv_heads, tokens = max(8 // arguments.shrink, 1), 32768 // arguments.shrink
    config = LlamaConfig(
        vocab_size=128256 // arguments.shrink,
        hidden_size=4 * kv_heads * HEAD_SIZE,
        intermediate_size=14336 // arguments.shrink,
        num_hidden_layers=arguments.layers,
        num_attention_heads=4 * kv_heads,
        num_key_value_heads=kv_heads,
        max_position_embeddings=tokens,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, tokens))
    return Subject(model, lambda: model(prompt, logits_to_keep=1), 4 * kv_heads, kv_heads, tokens, True)


def video(arguments: argparse.Namespace) -> Subject:
    from diffusers.models.transformers.transformer_wan import WanTransformerBlock

    heads, tokens = max(12 // arguments.shrink, 1), 32760 // arguments.shrink
    width = heads * HEAD_SIZE
    block = WanTransformerBlock(width, 8960 // arguments.shrink, heads, cross_attn_norm=True).bfloat16().eval()
    block.norm2.float()  # As the model keeps it.
    inputs = [torch.randn(1, rows, width, dtype=torch.bfloat16) for rows in (tokens, 512, 6)]
    angles = torch.randn(1, tokens, 1, HEAD_SIZE)
    rotation = angles.cos(), angles.sin()
    return Subject(block, lambda: block(*inputs, rotation), heads, heads, tokens, False)


MODELS = {"llama": llama, "video": video}


def milliseconds(run: Callable[[], object], arguments: argparse.Namespace) -> float:
    """By the wall clock, so the host's part counts."""

    def once() -> float:
        start = time.perf_counter()
        run()
        torch.get_device_module(torch.device(arguments.device).type).synchronize()
        return (time.perf_counter() - start) * 1e3

    once()
    return statistics.median(once() for _ in range(arguments.rounds))


def dense_milliseconds(run: Callable[[], object], arguments: argparse.Namespace) -> float:
    """At the faster of PyTorch's fused kernels."""
    times = []
    for first in (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(list(dict.fromkeys((first, SDPBackend.FLASH_ATTENTION))), set_priority=True):
            times.append(milliseconds(run, arguments))
    return min(times)


def measure(name: str, subject: Subject, arguments: argparse.Namespace) -> None:
    q, k, v = (
        torch.randn(1, subject.tokens, heads, HEAD_SIZE, dtype=torch.bfloat16, device=arguments.device).transpose(1, 2)
        for heads in (subject.heads, subject.kv_heads, subject.kv_heads)
    )

    def sparse_attention(block: int) -> Any:
        indices, counts = select_blocks(q, k, block, arguments.density, subject.causal)
        return attention(q, k, v, indices=indices, counts=counts, block=block, causal=subject.causal)

    def dense_attention() -> Any:
        return scaled_dot_product_attention(q, k, v, is_causal=subject.causal, enable_gqa=True)

    dense = [dense_milliseconds(run, arguments) for run in (dense_attention, subject.run)]
    for block in arguments.blocks:
        report = sparsify_attention(subject.model, block, arguments.density, min_tokens=subject.tokens)
        sparse = [milliseconds(run, arguments) for run in (partial(sparse_attention, block), subject.run)]
        densify_attention(subject.model)
        if not report.calls["sparse"]:
            raise SystemExit(f"No call of {name} was sparse: {report.calls}")
        cells = (f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}" for ours, theirs in zip(sparse, dense, strict=True))
        print(f"| {name} | {block} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    arguments = parse_arguments()
    print(
        f"Times are in ms, at density {arguments.density}. One layer's attention includes the choice of its blocks.\n"
    )
    print("| model | block | one layer's attention | PyTorch's | speed-up | whole pass | on PyTorch's | speed-up |")
    print("|" + " --- |" * 8)
    for name in arguments.models:
        with torch.device(arguments.device):
            subject = MODELS[name](arguments)
        with torch.no_grad():
            measure(name, subject, arguments)


if __name__ == "__main__":
    main()
