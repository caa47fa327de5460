"""What one row of the benchmark is: a shape, a mask and a way of calling."""

from dataclasses import dataclass
from typing import Literal

import torch

PRODUCTS = FORWARD, BACKWARD_INPUT, BACKWARD_WEIGHTS = ("forward", "backward_input", "backward_weights")
SHORT_NAMES = dict(zip(PRODUCTS, ("fwd", "dx", "dw"), strict=True))


@dataclass(frozen=True)
class Variant:
    """How a call differs from the plain one: bf16, row-major activations, packed weights and no epilogue."""

    dtype: torch.dtype = torch.bfloat16
    tf32: bool = False
    column_major: bool = False
    storage: Literal["packed", "row-major", "column-major"] = "packed"
    bias_gelu: bool = False
    gate: bool = False

    @property
    def tolerance(self) -> float:
        return 1e-4 if self.dtype == torch.float32 and not self.tf32 else 1e-2


@dataclass(frozen=True, eq=False)
class Case:
    m: int
    k: int
    n: int
    block: tuple[int, int]
    density: float  # as asked for; under a global threshold, one mask's own differs
    mask: torch.Tensor  # bool, on the host, one entry for each block of the k x n weight
    label: str = ""
    variant: Variant = Variant()
    operations: tuple[str, ...] = PRODUCTS
    baseline: str | None = None  # the name of the case that this one is compared with, in place of peers

    @property
    def name(self) -> str:
        rows, columns = self.block
        block = f"b{rows}" if rows == columns else f"b{rows}x{columns}"
        return f"{block} d{self.density:g} {self.label}".strip()

    @property
    def mask_density(self) -> float:
        return float(self.mask.double().mean())

    def title(self, operation: str) -> str:
        return f"{self.name} {SHORT_NAMES.get(operation, operation)}"


def random_case(shape: tuple[int, int, int], block: tuple[int, int], density: float, *, balanced: bool) -> Case:
    """A balanced mask has equally many blocks in each column, which spares Blocked-ELL its padding."""
    m, k, n = shape
    rows, columns = -(-k // block[0]), -(-n // block[1])
    scores = torch.rand(rows, columns, generator=torch.Generator().manual_seed(0))
    mask = scores.argsort(0).argsort(0) < max(1, round(rows * density)) if balanced else scores < density
    return Case(m, k, n, block, density, mask)
