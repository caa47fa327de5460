"""A case's tensors, and the check of a result."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

import timing
from attention.suites import FORWARD, SELECT, Case, best, distances

TOLERANCE = 2e-2
REFERENCE_QUERIES = 2048  # at a time
PEAK_FLOPS_PER_US, PEAK_BYTES_PER_US = 800e6, 2.86e6


def lists_of(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Counts, and indices with the present blocks first."""
    return mask.sum(-1).int(), (~mask).byte().argsort(dim=-1, stable=True).int().contiguous()


class Problem:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.mask = case, case.mask(device)
        self.density = float(self.mask.float().mean())
        generator = torch.Generator(device).manual_seed(0)
        normal = functools.partial(torch.randn, generator=generator, device=device, dtype=torch.bfloat16)
        self.q, self.dout = (normal(case.batch, case.heads, case.queries, case.size) for _ in range(2))
        self.k, self.v = (normal(case.batch, case.kv_heads, case.keys, case.size) for _ in range(2))

    def flops(self, which: str) -> float:
        """Of the present blocks, of which a causal mask leaves half of those on the diagonal."""
        case = self.case
        scores = case.queries * (self.density * case.keys - case.causal * case.block / 2)
        return (4 if which == FORWARD else 10) * case.batch * case.heads * scores * case.size

    def cache_bytes(self) -> int:
        return int(2 * self.k.nbytes * self.density)

    def floor_us(self, which: str) -> float:
        return max(self.flops(which) / PEAK_FLOPS_PER_US, self.cache_bytes() / PEAK_BYTES_PER_US)

    def operand_sets(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """q, k and v. In decoding, enough copies of the cache that no call finds its blocks in L2."""
        fits_l2 = self.case.is_decoding and self.cache_bytes() < 2 * timing.L2_BYTES
        copies = timing.buffer_sets(self.cache_bytes()) - 1 if fits_l2 else 0
        return [(self.q, self.k, self.v), *((self.q, self.k.clone(), self.v.clone()) for _ in range(copies))]

    @functools.cached_property
    def reference(self) -> list[Tensor]:
        """out, dq, dk and dv in fp32, for the last head of k and v in the last batch entry."""
        case, group = self.case, self.case.heads // self.case.kv_heads
        q, k, v = (each[-1, -n:].detach().float() for each, n in ((self.q, group), (self.k, 1), (self.v, 1)))
        mask = self.mask[-1, -(self.mask.shape[1] // case.kv_heads) :]
        leaves, outs = [each.requires_grad_() for each in (q, k, v)], []
        keys = torch.arange(case.keys, device=q.device)
        for rows in torch.arange(case.queries, device=q.device).split(REFERENCE_QUERIES):
            seen = mask[:, rows // case.block][..., keys // case.block]
            if case.causal:
                seen &= keys <= rows[:, None] + case.keys - case.queries
            out = (q[:, rows] @ k.mT * case.size**-0.5).masked_fill(~seen, -torch.inf).softmax(-1) @ v
            out.backward(self.dout[-1, -group:, rows].float())
            outs.append(out.detach())
        return [torch.cat(outs, 1), *(each.grad for each in leaves)]

    def error(self, which: str, results: Sequence[Tensor]) -> float:
        """The largest relative error in the Frobenius or the maximum norm; NaN if any head holds one."""
        if which == SELECT:
            return self.share_chosen_wrongly(results[0])
        errors = []
        for found, wanted in zip(results, self.reference[:1] if which == FORWARD else self.reference[1:], strict=True):
            difference = found.detach()[-1, -len(wanted) :] - wanted
            by_norm = torch.maximum(difference.norm() / wanted.norm(), difference.abs().max() / wanted.abs().max())
            errors.append(by_norm.where(found.isfinite().all(), torch.nan))
        return float(torch.stack(errors).max())

    def share_chosen_wrongly(self, indices: Tensor) -> float:
        """Of the last head's blocks."""
        case = self.case
        q, k = (each[-1:, -1:].float().unflatten(2, (-1, case.block)).mean(3) for each in (self.q, self.k))
        distance = distances(scores := q @ k.mT)
        blocks = torch.arange(case.grid[1], device=q.device)
        forced, hidden = (distance == 0) | ((blocks == 0) & case.causal), (distance > 0) & case.causal
        counts = (case.density * (~hidden).sum(-1, keepdim=True).double() - 1e-9).ceil()
        wanted = forced | best(scores.masked_fill(forced, torch.inf).masked_fill(hidden, -torch.inf), counts)
        return float(((indices[-1, -1, :, :, None] == blocks).any(1) != wanted).sum() / wanted.sum())
