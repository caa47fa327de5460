"""The suites. A new one is a function and a row of SUITES or TRIAL_SUITES."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

import calibrated_masks
import chain_suite
import dense_suite
import gpt2
import narrow_suites
from cases import BACKWARD_INPUT, FORWARD, PRODUCTS, Case, Variant, random_case
from layer_helpers import HELPERS
from skewed_masks import SKEWED_MASKS, uniform_like

BLOCKS = (16, 32, 64, 128)
SQUARE = (4096, 4096, 4096)
DECODE = (16, 8192, 8192)
DECODE_PRODUCTS = (FORWARD, BACKWARD_INPUT)
BATCH_ROWS = (1, 8, 16, 17, 32, 33, 64, 65, 128, 129, 256, 512, 1024, 2048, 4096)  # both sides of each tile's height
LAYER_SHAPES = ((8192, 4096, 14336), (8192, 14336, 4096), (16384, 768, 3072), (512, 4096, 4096), (3000, 5120, 13824))


def gpt2_case(matrix: str, block: int, density: float) -> Case:
    mask = torch.from_numpy(gpt2.load_mask(matrix, block, density))
    k, n = (blocks * block for blocks in mask.shape)
    return Case(8192, k, n, (block, block), density, mask, label=matrix.replace(".mlp", ""))


def square() -> Iterator[Case]:
    for block, density in itertools.product(BLOCKS, (0.5, 0.25, 0.1, 0.05)):
        yield random_case(SQUARE, (block, block), density, balanced=True)


def real() -> Iterator[Case]:
    matrices = gpt2.matrices(*gpt2.BENCHMARKED_LAYERS)
    for block, density, matrix in itertools.product(gpt2.BLOCKS, gpt2.DENSITIES, matrices):
        case = gpt2_case(matrix, block, density)
        if case.mask.any():
            yield case


def pruned() -> Iterator[Case]:
    settings = itertools.product(calibrated_masks.BLOCKS, calibrated_masks.DENSITIES)
    for (block, density), (matrix, large) in itertools.product(settings, calibrated_masks.LARGE_SHAPES.items()):
        own = gpt2.load_mask(matrix, block, density, calibrated_masks.MASKS)
        for m, mask in ((8192, own), (4096, calibrated_masks.tiled(own, block, large))):
            k, n = (blocks * block for blocks in mask.shape)
            yield Case(m, k, n, (block, block), density, torch.from_numpy(mask), f"{matrix} {k}x{n}")


def layers() -> Iterator[Case]:
    for shape, block, density in itertools.product(LAYER_SHAPES, BLOCKS, (0.25, 0.1)):
        yield replace(random_case(shape, (block, block), density, balanced=False), label="x".join(map(str, shape)))


def options() -> Iterator[Case]:
    def plain(block: tuple[int, int], shape: tuple[int, int, int] = SQUARE) -> Case:
        return random_case(shape, block, 0.25, balanced=True)

    for block in BLOCKS:
        yield (base := plain((block, block)))
        for label, variant, operations in (
            ("column-major activations", Variant(column_major=True), PRODUCTS),
            ("dense W row-major", Variant(storage="row-major"), PRODUCTS),
            ("dense W column-major", Variant(storage="column-major"), PRODUCTS),
            ("bias+GELU", Variant(bias_gelu=True), (FORWARD,)),
            ("gate", Variant(gate=True), PRODUCTS),
        ):
            yield replace(base, label=label, variant=variant, operations=operations, baseline=base.name)
    yield plain((8, 8))
    yield plain((16, 32))
    yield replace(plain((48, 48), (4096, 4032, 4032)), label="4096x4032x4032")
    yield replace(plain((32, 32), (4096, 768, 50257)), label="4096x768x50257")
    yield replace(plain((32, 32)), label="fp32", variant=Variant(torch.float32))
    yield replace(plain((32, 32)), operations=tuple(HELPERS))


def tf32() -> Iterator[Case]:
    for block in (32, 64, 128):
        yield replace(
            random_case(SQUARE, (block, block), 0.25, balanced=True), variant=Variant(torch.float32, tf32=True)
        )


def decode() -> Iterator[Case]:
    for block, density in itertools.product(BLOCKS, (0.5, 0.1)):
        yield replace(random_case(DECODE, (block, block), density, balanced=True), operations=DECODE_PRODUCTS)


def batch() -> Iterator[Case]:
    for (k, n), block, m in itertools.product(((8192, 8192), (14336, 768)), BLOCKS, BATCH_ROWS):
        yield replace(random_case((m, k, n), (block, block), 0.25, balanced=False), label=f"{m}x{k}x{n}")


def full() -> Iterator[Case]:
    for block, density in itertools.product((8, *BLOCKS), (0.5, 0.75, 1.0)):
        yield random_case(SQUARE, (block, block), density, balanced=False)


def skewed() -> Iterator[Case]:
    density = 0.1
    uses = ((SQUARE, PRODUCTS), (DECODE, DECODE_PRODUCTS))
    for ((m, k, n), operations), block, (name, make_mask) in itertools.product(uses, BLOCKS, SKEWED_MASKS.items()):
        mask = make_mask(k // block, density)
        case = Case(m, k, n, (block, block), density, torch.from_numpy(mask), f"M={m} {name}", operations=operations)
        yield (uniform := replace(case, mask=torch.from_numpy(uniform_like(mask)), label=f"{case.label} shuffled"))
        yield replace(case, baseline=uniform.name)


@dataclass(frozen=True)
class Suite:
    cases: Callable[[], Iterator[Case]]
    scored: bool = True  # against every peer; the others meet only dense PyTorch


SUITES = {
    "square": Suite(square),
    "real": Suite(real),
    "pruned": Suite(pruned),
    "layers": Suite(layers),
    "options": Suite(options, scored=False),
    "tf32": Suite(tf32, scored=False),
    "decode": Suite(decode),
    "batch": Suite(batch, scored=False),
    "skewed": Suite(skewed, scored=False),
    "full": Suite(full, scored=False),
}
TRIAL_SUITES = {
    "fp8": narrow_suites.fp8,
    "narrow-decode": narrow_suites.decode,
    "narrow-batch": narrow_suites.batch,
    "dense": dense_suite.trials,
    "chain": chain_suite.trials,
}
