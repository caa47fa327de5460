"""Prunes and refits one layer or one MLP, given its inputs."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bsgemm._geometry import Pair, grid_of
from bsgemm.torch._calibration.least_squares import Moments, damping, keep_blocks, rank_inputs, solve
from bsgemm.torch._calibration.sensitivity import Sensitivity
from bsgemm.torch._calibration.structure import Source, Stage
from bsgemm.torch._dense_layers import matrix_of
from bsgemm.torch._kernels import sum_dtype

_CHUNK_TOKENS = 2048
# Hidden units are many and seldom active, so what holds among them in a few thousand tokens may not hold in other text.
_DAMPING, _UNIT_REFIT_DAMPING, _UNIT_RANKING_DAMPING = 0.02, 0.08, 0.7
_FEW_TOKENS_PER_UNIT = 6  # With more than this, the units' damping falls in proportion, down to a tenth.
_TRUST_IN_GRADIENTS = 0.5  # An exponent. Less than 1, since a few tokens make up most of a unit's sum.


class Affine(NamedTuple):
    """x · weights + bias, in the type of the sums."""

    weights: Tensor
    bias: Tensor | None

    @classmethod
    def of(cls, layer: nn.Module) -> "Affine":
        dtype = sum_dtype(layer.weight.dtype)
        return cls(matrix_of(layer).T.to(dtype), None if layer.bias is None else layer.bias.detach().to(dtype))

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.weights if self.bias is None else torch.addmm(self.bias, x, self.weights)

    def outputs(self, chosen: Tensor) -> "Affine":
        return Affine(self.weights[:, chosen], None if self.bias is None else self.bias[chosen])


class Fit(NamedTuple):
    values: Affine
    mask: Tensor


class Fitter:
    """`counts` has the number of blocks that each layer is to keep."""

    def __init__(self, block: Pair, counts: Mapping[nn.Module, int], sensitivities: Mapping[nn.Module, Sensitivity]):
        self._block, self._counts, self._sensitivities = block, counts, sensitivities

    def fit(self, stage: Stage, inputs: list[Tensor]) -> tuple[dict[nn.Module, Fit], float]:
        """Also returns the relative error in the stage's output."""
        dense = {layer: Affine.of(layer) for layer in stage.layers}
        if all(self._counts[layer] == self._full_mask(each).numel() for layer, each in dense.items()):
            return {layer: Fit(each, self._full_mask(each)) for layer, each in dense.items()}, 0.0
        fits = self._fit_mlp(stage, dense, inputs) if stage.firsts else self._fit_alone(stage.last, inputs)
        pruned, step = {layer: fit.values for layer, fit in fits.items()}, -(-sum(map(len, inputs)) // _CHUNK_TOKENS)
        x = next(_chunks([each[index % step :: step] for index, each in enumerate(inputs)]))
        expected, found = (values[stage.last](_hidden(stage, values, x)) for values in (dense, pruned))
        return fits, float((found - expected).norm() / expected.norm().clamp_min(torch.finfo(x.dtype).tiny))

    def _full_mask(self, values: Affine) -> Tensor:
        return torch.ones(grid_of(values.weights.shape, self._block), dtype=torch.bool, device="cpu")

    def _output_factors(self, layer: nn.Module, values: Affine) -> Tensor:
        if layer not in self._sensitivities:
            return torch.ones_like(values.weights[0])
        return _tempered(self._sensitivities[layer].outputs).to(values.weights)

    def _fit_alone(self, layer: nn.Module, inputs: list[Tensor]) -> dict[nn.Module, Fit]:
        values = Affine.of(layer)
        factors, mask = self._output_factors(layer, values), self._full_mask(values)
        return {layer: self._keep(values, inputs, factors, mask, self._counts[layer])}

    def _keep(self, values: Affine, inputs: list[Tensor], factors: Tensor, mask: Tensor, count: int) -> Fit:
        if count == mask.sum() and (mask == mask[:1]).all():  # Whole columns need no refit.
            is_kept = mask[0].repeat_interleave(self._block[1])[: values.weights.shape[1]]
            return Fit(Affine(values.weights * is_kept.to(values.weights), values.bias), mask)
        mean, _, gram, _ = _moments(((x, None) for x in _chunks(inputs)), values)
        gram.diagonal().add_(damping(gram, _DAMPING))
        weights, mask = keep_blocks(values.weights, gram, factors, self._block, mask, count)
        return Fit(
            Affine(weights, None if values.bias is None else values.bias + mean @ (values.weights - weights)), mask
        )

    def _fit_mlp(self, stage: Stage, dense: Mapping[nn.Module, Affine], inputs: list[Tensor]) -> dict[nn.Module, Fit]:
        """Sorts the hidden units, so that the weakest fill whole blocks, and spends the blocks on the others."""
        last, (width, _) = dense[stage.last], dense[stage.last].weights.shape
        live = self._live_units(stage, dense)
        doubt = min(max(_FEW_TOKENS_PER_UNIT * width / sum(map(len, inputs)), 0.1), 1)
        mean, _, gram, _ = _moments(((_hidden(stage, dense, x), None) for x in _chunks(inputs)), last)
        order, fits = self._ranked_units(stage.last, last, gram, live, doubt), {}
        sample = next(_chunks(inputs))
        for layer in stage.firsts:
            starts = range(0, dense[layer].weights.shape[1], width)
            costs = [_squared_slopes(stage, dense, sample, Source(layer, start)) for start in starts]
            costs = [(each * last.weights.square().sum(1))[order] for each in costs]
            factors = torch.cat([pad(each[:live], (0, width - live)) for each in costs])
            values = dense[layer].outputs(torch.cat([order + start for start in starts]))
            fits[layer] = self._keep(values, inputs, factors, self._feeding(values, width, live), self._counts[layer])

        kept, firsts = order[:live], {layer: fit.values for layer, fit in fits.items()}
        if all(torch.equal(fit.mask, self._feeding(fit.values, width, live)) for fit in fits.values()):
            # The kept units are as they were, so their moments are known.
            moments = mean[kept], mean @ last.weights, gram[kept[:, None], kept], gram[kept] @ last.weights
        else:
            pairs = (
                (_hidden(stage, firsts, x)[:, :live], _hidden(stage, dense, x) @ last.weights) for x in _chunks(inputs)
            )
            moments = _moments(pairs, last)
        del gram
        return {**fits, stage.last: self._fit_last(stage.last, last, kept, doubt, *moments)}

    def _fit_last(self, layer: nn.Module, last: Affine, kept: Tensor, doubt: float, *moments: Tensor) -> Fit:
        """From the pruned MLP's units to the dense one's output. The damping pulls towards the original weights."""
        mean, target, gram, products = moments
        gram.diagonal().add_(pull := damping(gram, doubt * _UNIT_REFIT_DAMPING))
        weights = solve(gram, products + pull[:, None] * last.weights[kept])
        mask, factors = self._full_mask(Affine(weights, None)), self._output_factors(layer, last)
        weights, mask = keep_blocks(weights, gram, factors, self._block, mask, self._counts[layer])
        bias = None if last.bias is None else last.bias + target - mean @ weights
        weights = pad(weights, (0, 0, 0, len(last.weights) - len(kept)))
        return Fit(Affine(weights, bias), pad(mask, (0, 0, 0, len(self._full_mask(last)) - len(mask))))

    def _ranked_units(self, layer: nn.Module, last: Affine, gram: Tensor, live: int, doubt: float) -> Tensor:
        factors = torch.ones_like(gram[0])
        if layer in self._sensitivities:  # Some units' errors matter more to the model than their size suggests.
            sizes = (gram.diagonal().clamp_min(0) * last.weights.square().sum(1)).double()
            ratios = self._sensitivities[layer].inputs / sizes
            factors = _tempered(ratios.where(sizes > 0, torch.nan)).to(gram)
        return rank_inputs(last.weights, gram + damping(gram, doubt * _UNIT_RANKING_DAMPING).diag(), factors, live)

    def _feeding(self, first: Affine, width: int, live: int) -> Tensor:
        """The mask of the blocks that feed the first `live` of `width` units."""
        mask, side = self._full_mask(first), self._block[1]
        is_live = torch.arange(first.weights.shape[1], device="cpu") % width < live
        return mask & pad(is_live, (0, -len(is_live) % side)).view(-1, side).any(1)

    def _live_units(self, stage: Stage, dense: Mapping[nn.Module, Affine]) -> int:
        """The fewest that have room for the blocks. More units, with fewer blocks each, were measured to be worse."""
        width, across = len(dense[stage.last].weights), self._full_mask(dense[stage.last]).shape[1]
        least = -(-self._counts[stage.last] // across) * self._block[0]
        for live in range(least, width, math.gcd(*self._block)):
            if all(self._feeding(dense[each], width, live).sum() >= self._counts[each] for each in stage.firsts):
                return live
        return width


def _tempered(factors: Tensor) -> Tensor:
    """Near 1, and never zero. NaN stands for a typical one."""
    known = factors[factors > 0]
    if not len(known):
        return torch.ones_like(factors)
    return (factors / known.median()).nan_to_num(1).clamp(1e-3, 1e6) ** _TRUST_IN_GRADIENTS


def _chunks(inputs: list[Tensor]) -> Iterator[Tensor]:
    return (each.to(sum_dtype(each.dtype)) for each in torch.cat(inputs).split(_CHUNK_TOKENS))


def _moments(pairs: Iterator[tuple[Tensor, Tensor | None]], values: Affine) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    moments = Moments(is_centred=values.bias is not None)
    for x, y in pairs:
        moments.add(x, y)
    return moments.result()


def _sources(stage: Stage, values: Mapping[nn.Module, Affine], x: Tensor) -> dict[Source, Tensor]:
    assert stage.hidden is not None
    outputs = {layer: values[layer](x) for layer in stage.firsts}
    return {each: outputs[each.layer].narrow(1, each.start, stage.hidden.width) for each in stage.hidden.sources}


def _hidden(stage: Stage, values: Mapping[nn.Module, Affine], x: Tensor) -> Tensor:
    """The last layer's input."""
    return x if stage.hidden is None else stage.hidden.compute(_sources(stage, values, x)).to(x.dtype)


def _squared_slopes(stage: Stage, dense: Mapping[nn.Module, Affine], x: Tensor, source: Source) -> Tensor:
    """Of each unit against one of its sources, over steps the size of the errors that pruning makes."""
    assert stage.hidden is not None
    values = _sources(stage, dense, x[:: max(len(x) // 256, 1)])
    step = values[source].std(0, correction=0).clamp_min(1e-6) / 4
    above, below = (stage.hidden.compute({**values, source: values[source] + each}) for each in (step, -step))
    return ((above - below) / (2 * step)).square().mean(0)
