"""The cases of the layer of experts: gated by SiLU, in bf16, with the shapes of real models."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

PASSES = FORWARD, TRAINING, DECODE = ("forward", "training", "decode")
TOKENS = {FORWARD: 8192, TRAINING: 8192, DECODE: 16}


@dataclass(frozen=True)
class Case:
    name: str
    width: int
    inner: int
    experts: int
    top: int
    passes: tuple[str, ...] = PASSES
    narrow: torch.dtype | None = None  # the weights' type, if it has 8 bits
    baseline: str | None = None  # the name of the case that this one is compared with, in place of the peer


def models() -> Iterator[Case]:
    yield Case("olmoe", 2048, 1024, 64, 8)
    yield Case("qwen3-30b", 2048, 768, 128, 8)
    yield Case("mixtral", 4096, 14336, 8, 2)


def narrow_weights() -> Iterator[Case]:
    for model in models():
        yield (plain := replace(model, passes=(DECODE,)))
        for label, dtype in (("int8", torch.int8), ("fp8", torch.float8_e4m3fn)):
            yield replace(plain, name=f"{plain.name} {label}", narrow=dtype, baseline=plain.name)


SUITES = {"experts": models, "experts-8-bit": narrow_weights}
