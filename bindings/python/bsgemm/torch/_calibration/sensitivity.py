"""Measures how much the model's answer depends on each feature: a diagonal of the Fisher information."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from bsgemm.torch import _private
from bsgemm.torch._calibration.runs import Batch, intercepted
from bsgemm.torch._dense_layers import matrix_of
from bsgemm.torch._kernels import sum_dtype


class Sensitivity(NamedTuple):
    """Sums over the tokens. They are a few vectors, so every layer's can be kept."""

    inputs: Tensor
    """The cost of holding each input at its mean, or at zero if the layer has no bias."""
    outputs: Tensor
    """The cost of a unit of squared error in each output."""


class _Sums:
    def __init__(self, layer: nn.Module) -> None:
        self.layer, self.tokens = layer, 0
        outputs, inputs = matrix_of(layer).shape
        like = {"device": layer.weight.device, "dtype": torch.float64}
        self.inputs, self.outputs = torch.zeros(4, inputs, **like), torch.zeros(outputs, **like)

    def add(self, x: Tensor, dy: Tensor) -> None:
        matrix, dtype = matrix_of(self.layer), sum_dtype(x.dtype)
        squares, x = (dy.to(matrix.dtype) @ matrix).to(dtype).square_(), x.to(dtype)
        self.inputs += torch.stack([x.sum(0), squares.sum(0), squares.mul_(x).sum(0), squares.mul_(x).sum(0)])
        self.outputs += dy.to(dtype).square().sum(0)
        self.tokens += len(x)

    def result(self) -> Sensitivity | None:
        total, zeroth, first, second = self.inputs
        mean = total / max(self.tokens, 1) * (self.layer.bias is not None)
        costs = (second - 2 * mean * first + mean.square() * zeroth).clamp_min(0)
        return Sensitivity(costs, self.outputs) if costs.any() and costs.isfinite().all() else None


def _random_gradient(output: Any, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The model's answer, and a gradient whose square is, on average, the curvature of the distance from it.

    That is the Kullback-Leibler divergence for Hugging Face's `logits`, and otherwise the squared error.
    """
    logits = output.get("logits") if isinstance(output, Mapping) else None
    leaves = [logits] if logits is not None else _private.tree_leaves(output)
    answers = [each for each in leaves if isinstance(each, Tensor) and each.requires_grad]
    if not answers:
        raise RuntimeError("its output has no gradient")
    answer = max(answers, key=Tensor.numel)
    with torch.no_grad():
        if logits is None or answer.shape[-1] == 1:
            gradient = torch.randn(answer.shape, generator=generator, device="cpu").to(answer)
        else:
            gradient = answer.to(sum_dtype(answer.dtype)).softmax(-1)
            draws = torch.rand(*answer.shape[:-1], 1, generator=generator, device="cpu").to(gradient)
            labels = torch.searchsorted(gradient.cumsum(-1), draws).clamp_max_(answer.shape[-1] - 1)
            gradient.scatter_add_(-1, labels, -torch.ones_like(draws))
    return answer, gradient.to(answer.dtype)


def measure(
    model: nn.Module, call: Callable[..., Any], batches: Iterable[Batch], layers: Iterable[nn.Module]
) -> dict[nn.Module, Sensitivity]:
    """By one backward pass for each batch. A layer that no gradient reaches is left out."""
    sums, generator = {layer: _Sums(layer) for layer in layers}, torch.Generator().manual_seed(0)
    probe = torch.zeros((), device="cpu", requires_grad=True)

    def forward(layer: nn.Module, x: Tensor) -> Tensor:
        y, rows = type(layer).forward(layer, x) + probe, batch.rows(x.detach()).clone()
        if y.requires_grad:
            y.register_hook(lambda dy: sums[layer].add(rows, batch.rows(dy)))
        return y

    trainable = [each for each in model.parameters() if each.requires_grad and not each.is_inference()]
    try:
        for each in trainable:  # So that autograd keeps less.
            each.requires_grad_(False)
        with intercepted(sums, forward), torch.enable_grad():
            for batch in batches:
                answer, gradient = _random_gradient(call(batch, needs_gradients=True), generator)
                torch.autograd.grad(answer, probe, gradient, allow_unused=True)
    except RuntimeError as error:
        advice = "; smaller batches need less memory" * isinstance(error, torch.OutOfMemoryError)
        warnings.warn(
            f"sparsify will judge each layer alone, as the model's backward pass failed: {error}{advice}", stacklevel=4
        )
        return {}
    finally:
        for each in trainable:
            each.requires_grad_(True)
    return {layer: result for layer, each in sums.items() if (result := each.result()) is not None}
