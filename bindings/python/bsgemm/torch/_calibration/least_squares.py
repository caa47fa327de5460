"""Damped least squares from a Gram matrix, and what to drop from such a fit. Weights here are [in, out]."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from bsgemm._geometry import Pair

_STRIPE = 512
_UNITS_AT_ONCE, _CANDIDATES = 128, 384
_ROUNDS = 4


class Moments:
    """Of inputs x and targets y, a chunk of tokens at a time. They are centred if a bias can take up the means."""

    def __init__(self, is_centred: bool) -> None:
        self._is_centred, self._count = is_centred, 0

    def add(self, x: Tensor, y: Tensor | None = None) -> None:
        y = x[:, :0] if y is None else y
        width, joined = x.shape[1], torch.cat([x, y], 1)
        if not self._count:  # Sums about the first chunk's mean do not cancel.
            self._origin = joined.mean(0) * self._is_centred
            self._sums, self._products = torch.zeros_like(self._origin), x.new_zeros(joined.shape[1], width)
        joined -= self._origin
        self._count += len(x)
        self._sums += joined.sum(0) * self._is_centred
        for start in range(0, width, _STRIPE):  # Only the lower triangle.
            stop = min(start + _STRIPE, width)
            self._products[start:, start:stop].addmm_(joined[:, start:].T, joined[:, start:stop])

    def result(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The means of x and of y, and those of xᵀ · x and xᵀ · y about them."""
        width, offsets = self._products.shape[1], self._sums / self._count
        products, means = (
            (self._products / self._count).addr_(offsets, offsets[:width], alpha=-1),
            self._origin + offsets,
        )
        gram = products[:width].tril()
        return means[:width], means[width:], gram + gram.tril(-1).T, products[width:].T


def damping(gram: Tensor, strength: float) -> Tensor:
    """For the diagonal. The median keeps a few huge features from drowning the others, as a mean would."""
    power = gram.diagonal().clamp_min(0)
    typical = power[power > 0].median() if power.any() else 1
    return strength * (power + typical)


def _inverse(gram: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(gram))


def solve(gram: Tensor, products: Tensor) -> Tensor:
    return torch.cholesky_solve(products, torch.linalg.cholesky(gram))


def _without(dropped: Tensor, kept: Tensor, weights: Tensor, inverse: Tensor) -> tuple[Tensor, Tensor]:
    """The kept inputs' refitted weights, and F such that their inverse Gram matrix has lost Fᵀ · F."""
    rows = inverse[dropped]
    factor = torch.linalg.cholesky(rows[:, dropped])
    lost, moved = (
        torch.linalg.solve_triangular(factor, each, upper=False) for each in (rows[:, kept], weights[dropped])
    )
    return weights[kept].addmm_(lost.T, moved, alpha=-1), lost


def rank_inputs(weights: Tensor, gram: Tensor, factors: Tensor, count: int) -> Tensor:
    """An order that ends with all but `count` inputs, each in turn the one whose loss after a refit costs least.

    `factors` scale the inputs' costs. The choices are exact among a pool of cheap inputs, which is then drawn anew.
    """
    inverse, left = _inverse(gram), torch.arange(len(gram), device=gram.device)
    dropped: list[Tensor] = []
    while True:
        by_cost = (factors[left] * weights.square().sum(1) / inverse.diagonal()).argsort(stable=True)
        if len(left) <= count:
            return torch.cat([*dropped, left[by_cost]]).flip(0)
        pool, number = by_cost[:_CANDIDATES], min(_UNITS_AT_ONCE, len(left) - count)
        parts = weights[pool] @ weights[pool].T, inverse[pool][:, pool], factors[left[pool]]
        chosen = pool[_cheapest_in_turn(number, *(each.to("cpu", torch.float64) for each in parts))]
        kept = torch.ones_like(left, dtype=torch.bool).index_fill_(0, chosen, False).nonzero()[:, 0]
        weights, lost = _without(chosen, kept, weights, inverse)
        inverse = inverse[kept[:, None], kept].addmm_(lost.T, lost, alpha=-1)
        dropped.append(left[chosen])
        left = left[kept]


def _cheapest_in_turn(count: int, overlaps: Tensor, inverse: Tensor, factors: Tensor) -> list[int]:
    """Optimal Brain Surgeon on whole inputs, given the inner products of their weights."""
    chosen: list[int] = []
    for _ in range(count):
        costs = factors * overlaps.diagonal() / inverse.diagonal()
        costs[chosen] = torch.inf
        chosen.append(index := int(costs.argmin()))
        row = inverse[index].clone()
        shares = row / row[index]
        half = overlaps[index] - shares * overlaps[index, index] / 2
        overlaps.addmm_(torch.stack([shares, half], 1), torch.stack([half, shares]), alpha=-1)
        inverse.addr_(shares, row, alpha=-1)
    return chosen


def keep_blocks(
    weights: Tensor, gram: Tensor, factors: Tensor, block: Pair, mask: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Drops all but `count` of the mask's blocks, by their error after a refit. Returns the new weights and mask.

    `factors` scale the outputs' squared errors. Each block column is its own least-squares problem.
    """
    (rows, cols), (height, width), (down, across) = weights.shape, block, mask.shape
    mask, excess = mask.clone(), int(mask.sum()) - count
    margins = down * height - rows, across * width - cols
    columns = pad(weights, (0, margins[1], 0, margins[0])).split(width, 1)
    factors, gram = pad(factors, (0, margins[1])).view(across, width), pad(gram, (0, margins[0], 0, margins[0]))
    gram.diagonal()[rows:] = 1

    def inputs(blocks: Tensor) -> Tensor:
        return blocks.repeat_interleave(height).nonzero()[:, 0].to(gram.device)

    if excess:
        inverse, costs, stale = _inverse(gram), torch.zeros(mask.shape, dtype=gram.dtype, device="cpu"), mask.any(0)
        diagonal = inverse.reshape(down, height, down, height).diagonal(0, 0, 2).permute(2, 0, 1)
    for turn in range(_ROUNDS if excess else 0):
        for column in (stale & mask.any(0)).nonzero()[:, 0].tolist():
            present = mask[:, column]
            fitted, lost = _without(inputs(~present), inputs(present), columns[column], inverse)
            fitted, lost = fitted.view(-1, height, width), lost.T.unflatten(0, (-1, height))
            errors = fitted * torch.linalg.solve(diagonal[present] - lost @ lost.mT, fitted)
            costs[present, column] = (errors.sum(1) @ factors[column]).cpu()
        number = excess * (turn + 1) // _ROUNDS - excess * turn // _ROUNDS
        cheapest = costs.masked_fill(~mask, torch.inf).flatten().argsort(stable=True)[:number]
        mask[cheapest // across, cheapest % across] = False
        stale = torch.zeros_like(stale).index_fill_(0, cheapest % across, True)

    refitted = []
    for column, present in zip(columns, mask.T, strict=True):
        refitted.append(column if present.all() else torch.zeros_like(column))
        if present.any() and not present.all():
            kept = inputs(present)
            refitted[-1][kept] = solve(gram[kept[:, None], kept], (gram @ column)[kept])
    return torch.cat(refitted, 1)[:rows, :cols], mask
