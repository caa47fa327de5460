"""Calibrated pruning. docs/pruning.md describes the method."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bsgemm._geometry import Pair
from bsgemm.torch._calibration.fitting import Fit, Fitter
from bsgemm.torch._calibration.runs import Runs, caller, evaluating, intercepted, read_batches
from bsgemm.torch._calibration.sensitivity import Sensitivity, measure
from bsgemm.torch._calibration.structure import Stage, find_stages
from bsgemm.torch._dense_layers import dense_classes, matrix_of, to_sparse
from bsgemm.torch._layouts import grid_of_blocks
from bsgemm.torch._linear import Linear
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._selection import top_blocks

Item = TypeVar("Item")


class Calibrated(NamedTuple):
    layer: Linear
    """With a bias of its own."""
    error: float


def calibrate(
    model: nn.Module,
    layers: Mapping[str, nn.Module],
    calibration: Iterable[Any],
    block: Pair,
    density: float,
    scope: str,
    storage: str,
    gate: bool,
    progress: bool,
) -> dict[str, Calibrated]:
    """Makes a sparse layer for each dense one that the batches reach. It changes nothing in the model."""
    device = next(model.parameters()).device
    batches, call = read_batches(calibration, device), caller(model, device)
    names, results = {layer: name for name, layer in layers.items()}, {}
    with contextlib.ExitStack() as stack:
        for context in (torch.inference_mode(False), torch.no_grad(), evaluating(model)):
            stack.enter_context(context)
        for each in {layer.weight.device.type for layer in names}:
            stack.enter_context(torch.autocast(each, enabled=False))
        stages = find_stages(lambda: call(batches[0]), list(names))
        sensitivities = measure(
            model, call, _shown(batches, "measuring batch", progress), [each.last for each in stages]
        )
        masks = top_blocks(_block_costs(stages, names, sensitivities, block), density, scope)
        fitter = Fitter(block, {layer: int(masks[name].sum()) for layer, name in names.items()}, sensitivities)

        runs = Runs(call, batches)
        stack.enter_context(intercepted(names, runs.forward))
        stack.callback(runs.close)
        for stage in _shown(stages, "pruning layer", progress):
            if not (inputs := runs.inputs(stage.layers[0], stage.is_shared)):
                continue
            _check_inputs(inputs, stage.layers[0], names[stage.layers[0]])
            fits, error = fitter.fit(stage, inputs)
            for dense, fit in fits.items():
                runs.stand_ins[dense] = _sparse_layer(dense, names[dense], fit, block, storage, gate)
                results[names[dense]] = Calibrated(runs.stand_ins[dense], error)
    return results


def mlp_layers(model: nn.Module, batch: Tensor) -> list[str]:
    """The names of the layers that make up the model's MLPs."""
    device = next(model.parameters()).device
    names = {module: name for name, module in model.named_modules() if type(module) in dense_classes()}
    with torch.no_grad(), evaluating(model):
        stages = find_stages(lambda: caller(model, device)(read_batches([batch], device)[0]), list(names))
    return [names[layer] for stage in stages if stage.firsts for layer in stage.layers]


def _check_inputs(inputs: list[Tensor], layer: nn.Module, name: str) -> None:
    for each in inputs:
        if each.shape[1] != (features := matrix_of(layer).shape[1]):
            raise ValueError(f"a calibration batch gives {name!r} {each.shape[1]} features; expected {features}")
        if not each.isfinite().all():
            raise ValueError(f"a calibration batch gives {name!r} NaN or infinity")


def _block_costs(
    stages: list[Stage], names: Mapping[nn.Module, str], sensitivities: Mapping[nn.Module, Sensitivity], block: Pair
) -> dict[str, Tensor]:
    """What the model would lose with each block, to share them among layers. An MLP's layers get equal shares."""
    costs = {}
    for stage in stages:
        matrix, known = matrix_of(stage.last), sensitivities.get(stage.last)
        squares = matrix.float().square()
        if known is not None:  # Each input's cost is spread over its weights.
            squares *= (known.outputs / known.outputs.sum()).float()[:, None]
            squares *= (known.inputs / squares.sum(0)).nan_to_num(0, 0).float()
        elif sensitivities:
            squares.zero_()
        if not stage.firsts:
            costs[names[stage.last]] = grid_of_blocks(squares, block).sum((2, 3)).cpu().double()
            continue
        units = squares.sum(0).sort(descending=True)[0].cpu().double() / sum(
            each.weight.numel() for each in stage.layers
        )
        for layer in stage.layers:
            outputs, inputs = matrix_of(layer).shape
            side, other = (
                (block[0], -(-outputs // block[1])) if layer is stage.last else (block[1], -(-inputs // block[0]))
            )
            line = units if layer is stage.last else units.repeat(outputs // len(units))
            means = pad(line, (0, -len(line) % side)).view(-1, side).mean(1) * len(units) * block[0] * block[1]
            costs[names[layer]] = means[:, None].repeat(1, other)
    return costs


def _sparse_layer(dense: nn.Module, name: str, fit: Fit, block: Pair, storage: str, gate: bool) -> Linear:
    weights, bias = (
        None if each is None else each.to(own.dtype)
        for each, own in zip(fit.values, (dense.weight, dense.bias), strict=True)
    )
    if not all(each is None or each.isfinite().all() for each in (weights, bias)):
        raise ValueError(f"refitting {name!r} overflowed {dense.weight.dtype}; calibrate in a wider type")
    layer = to_sparse(dense, Pattern(fit.mask, tuple(fit.values.weights.shape), block, storage), gate, matrix=weights.T)  # type: ignore[union-attr]
    layer.bias = None if bias is None else nn.Parameter(bias.clone(), requires_grad=False)
    return layer


def _shown(items: Sequence[Item], activity: str, progress: bool) -> Iterator[Item]:
    """One line that is rewritten on a terminal, and elsewhere a line now and then."""
    start = shown = time.monotonic()
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    for number, item in enumerate(items, 1):
        yield item
        now, is_last = time.monotonic(), number == len(items)
        if progress and (is_terminal or is_last or now - shown > 10):
            shown, end = now, "\r" if is_terminal and not is_last else "\n"
            print(
                f"sparsify: {activity} {number} of {len(items)}, {now - start:.0f} s",
                end=end,
                file=sys.stderr,
                flush=True,
            )
