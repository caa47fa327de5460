"""Changes the masks of a model's sparse layers during training."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bsgemm.torch._dense_layers import SPARSE_CLASSES
from bsgemm.torch._linear import Linear
from bsgemm.torch._masked_module import change_masks
from bsgemm.torch._optimizers import Optimizers
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._report import LayerReport, Report
from bsgemm.torch._selection import Names, Selection, check_fraction, check_model, check_rankable, largest, top_blocks


class _Ranking:
    """The chosen layers, with their masks and their blocks' norms on the host."""

    def __init__(self, model: nn.Module, include: Names, exclude: Names) -> None:
        check_model(model)
        kinds = {type(module) for module in model.modules() if isinstance(module, SPARSE_CLASSES)}
        if kinds == {QuantizedLinear}:
            raise ValueError("the model's sparse layers have 8-bit weights and fixed masks; prune before quantize()")
        self.layers = Selection(model, (Linear,), "sparse", include, exclude).layers
        self.masks = {name: layer.mask.cpu() for name, layer in self.layers.items()}
        self.norms = {name: check_rankable(name, layer.block_norms()) for name, layer in self.layers.items()}

    def scores(self, name: str) -> Tensor:
        """Comparable between block sizes. Absent blocks come after even those that are all zeros."""
        return (self.norms[name] / math.sqrt(math.prod(self.layers[name].block))).where(self.masks[name], -1)

    def apply(self, masks: Mapping[str, Tensor], optimizer: Optimizers) -> Report:
        change_masks({repr(name): (self.layers[name], mask) for name, mask in masks.items()}, optimizer)
        return Report(
            {
                name: LayerReport.of(layer.pattern.shape, layer.block, layer.mask.cpu(), self.norms[name])
                for name, layer in self.layers.items()
            }
        )


def prune(
    model: nn.Module,
    density: float,
    *,
    optimizer: Optimizers = None,
    scope: str = "layer",
    include: Names = "*",
    exclude: Names = (),
) -> Report:
    """Drops the sparse layers' smallest blocks until at most `density` of all blocks remain. It never adds one.

    No layer loses its last block, unless `density` is 0.

    `optimizer` is as in `Linear.set_mask`, and the other arguments are as in `sparsify`.
    """
    ranking = _Ranking(model, include, exclude)
    best = top_blocks({name: ranking.scores(name) for name in ranking.layers}, density, scope)
    return ranking.apply({name: mask & ranking.masks[name] for name, mask in best.items()}, optimizer)


def regrow(
    model: nn.Module,
    fraction: float,
    *,
    optimizer: Optimizers = None,
    generator: torch.Generator | None = None,
    include: Names = "*",
    exclude: Names = (),
) -> Report:
    """In each sparse layer, swaps the smallest `fraction` of its blocks for as many absent ones, chosen at random.

    The number of blocks stays the same, so fewer are swapped if too few are absent. `generator` is on the CPU.
    """
    check_fraction("fraction", fraction)
    ranking, masks = _Ranking(model, include, exclude), {}
    for name, present in ranking.masks.items():
        count = int(present.sum())
        swapped = min(round(fraction * count), present.numel() - count)
        chances = torch.rand(present.shape, generator=generator, device="cpu").where(~present, -1)
        masks[name] = largest(ranking.scores(name), count - swapped) | largest(chances, swapped)
    return ranking.apply(masks, optimizer)
