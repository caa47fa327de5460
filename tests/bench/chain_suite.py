"""Suite "chain": bsgemm_chain in fp16 beside two cuBLAS calls and a fused Triton kernel."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

import blocks
from binding import Extras, Library, Plan
from cases import Case, Variant
from contender import Contender
from generated import BSGEMM_ASSOCIATION_RIGHT
from trial import Entrants, Trial, size_in_bytes

WIDTH = 64
MASK_BLOCK, MASK_DENSITY = (64, 64), 0.1
TRITON_TILES_AND_WARPS = ((64, 128, 4), (128, 128, 4), (128, 64, 4), (128, 128, 8), (256, 64, 8))


def triton_settings(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, e: torch.Tensor) -> Iterator[Contender]:
    from peers.triton_kernels import fused_chain  # late, so that only this peer needs Triton

    entries, rows, _ = a.shape
    for tile, step, warps in TRITON_TILES_AND_WARPS:
        kernel = partial(fused_chain[rows // tile, entries], num_warps=warps, num_stages=3)
        yield Contender(
            f"tile {tile}, step {step}, {warps} warps", [partial(kernel, a, b, c, e, rows, WIDTH, tile, step)], e
        )


@dataclass(frozen=True)
class Chain:
    """It uses one set of buffers, so a small chain finds them in L2."""

    entries: int
    rows: int
    group: str  # "fused", "reassociated" or "masked"

    def trial(self) -> Trial:
        return Trial(self.group, f"{self.entries}x{self.rows}", (self.rows, WIDTH, self.rows), 2e-3, self.set_up)

    def set_up(self, library: Library, device: torch.device) -> Entrants:
        generator = torch.Generator(device).manual_seed(0)
        shape, middle = (self.entries, self.rows, WIDTH), (self.rows, self.rows)
        a, b, c, e = ((torch.randn(shape, generator=generator, device=device) * 0.2 + 0.1).half() for _ in range(4))
        mask = torch.ones(self.rows // MASK_BLOCK[0], self.rows // MASK_BLOCK[1], dtype=torch.bool)
        plan = None
        if self.group == "masked":
            mask = torch.rand(mask.shape, generator=torch.Generator().manual_seed(0)) < MASK_DENSITY
            plan = Plan(library, Case(1, *middle, MASK_BLOCK, MASK_DENSITY, mask, variant=Variant(a.dtype)), device)
        present = blocks.spread(mask.to(device), MASK_BLOCK, middle)
        reference = torch.stack(
            [(x.double() @ y.double().T * present @ z.double()).float() for x, y, z in zip(a, b, c, strict=True)]
        )

        def ours(hint: str | None) -> tuple[Contender, dict[str, int | str]]:
            extras = Extras(association=BSGEMM_ASSOCIATION_RIGHT if self.group == "reassociated" else 0, hint=hint)
            launch = partial(
                library.launch, "chain", plan.handle if plan else None, tensors=(a, b, c, e), extras=extras
            )
            call = library.query("query_chain", plan.handle if plan else None, tensors=(a, b, c, e), extras=extras)
            return Contender(str(call["kernel"]), [launch], e), call

        two_calls = {
            "fused": lambda: torch.bmm(a @ b.mT, c, out=e),
            "reassociated": lambda: torch.bmm(a, b.mT @ c, out=e),
            "masked": lambda: torch.bmm((a @ b.mT).mul_(present), c, out=e),
        }
        peers = {"cublas": iter([Contender("", [two_calls[self.group]], e)])}
        if self.group == "fused":
            peers["triton"] = triton_settings(a, b, c, e)
        return Entrants(reference, ours, peers, size_in_bytes(a, b, c, e))


def trials() -> Iterator[Trial]:
    for group in ("fused", "reassociated"):
        for entries, rows in ((1, 4096), (192, 2048)):
            yield Chain(entries, rows, group).trial()
    yield Chain(192, 2048, "masked").trial()
