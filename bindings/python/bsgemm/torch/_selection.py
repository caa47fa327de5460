"""Chooses layers by name, and blocks by magnitude."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

Names: TypeAlias = str | Iterable[str]
"""One or more shell-style patterns, each matched against a module's whole name."""

_LEAST_SHARE = 0.1  # Of the density, which a layer keeps however small its weights are beside the others'.


class Selection:
    """The layers of some classes that patterns choose. A module that the model has twice goes by either name."""

    def __init__(
        self,
        model: nn.Module,
        classes: tuple[type, ...],
        kind: str,
        include: Names,
        exclude: Names,
        others: Iterable[nn.Module] = (),
    ) -> None:
        """`others` are modules that a pattern may name, though they are not of the classes."""
        check_model(model)
        self.include, self.exclude = (
            [names] if isinstance(names, str) else list(names) for names in (include, exclude)
        )
        self._names: dict[nn.Module, list[str]] = {}
        for name, module in model.named_modules(remove_duplicate=False):
            self._names.setdefault(module, []).append(name)
        layers = [module for module in self._names if isinstance(module, classes)]
        others = list(others)
        self.layers: dict[str, Any] = self._chosen(layers)
        self.others = self._chosen(others)

        names = ", ".join(repr(self._names[layer][0]) for layer in layers[:8]) + ", ..." * (len(layers) > 8)
        advice = f"the model has {names or 'none'}"
        if not self.layers and not self.others:
            raise ValueError(f"no {kind} layer matches include={self.include} and exclude={self.exclude}; {advice}")
        leaves = [module for module in self._names if next(module.children(), None) is None]
        for argument, patterns, modules in (("include", self.include, []), ("exclude", self.exclude, leaves)):
            for pattern in patterns:
                if not any(self.matches(module, [pattern]) for module in (*layers, *others, *modules)):
                    raise ValueError(f"no {kind} layer matches {pattern!r} in {argument}; {advice}")

    def matches(self, module: nn.Module, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns for name in self._names[module])

    def is_named(self, module: nn.Module) -> bool:
        """Whether a pattern other than "*" includes it."""
        return self.matches(module, [pattern for pattern in self.include if pattern.strip("*")])

    def _chosen(self, modules: list[nn.Module]) -> dict[str, nn.Module]:
        return {
            self._names[module][0]: module
            for module in modules
            if self.matches(module, self.include) and not self.matches(module, self.exclude)
        }


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module, such as a pipeline's model")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is {value}; expected 0 to 1")


def check_rankable(name: str, norms: Tensor) -> Tensor:
    """Returns the norms on the host."""
    if norms.is_meta:
        raise ValueError(f"{name!r} is on the meta device; expected weights with values to rank")
    if not norms.isfinite().all():
        raise ValueError(f"{name!r} holds NaN or infinity; expected magnitudes that can be ranked")
    return norms.to("cpu", torch.float64)


def largest(scores: Tensor, count: int) -> Tensor:
    """A mask of the `count` largest. Ties go to the earlier block."""
    chosen = torch.zeros(scores.numel(), dtype=torch.bool, device="cpu")
    chosen[scores.flatten().argsort(descending=True, stable=True)[:count]] = True
    return chosen.view(scores.shape)


def top_blocks(scores: Mapping[str, Tensor], density: float, scope: str) -> dict[str, Tensor]:
    """Masks of the best-scoring share of each layer's blocks, or of all together. Only a density of 0 empties one."""
    check_fraction("density", density)
    if scope not in ("layer", "global"):
        raise ValueError(f"scope is {scope!r}; expected one of layer, global")
    share = density if scope == "layer" else density * _LEAST_SHARE
    least = {name: largest(each, max(round(share * each.numel()), density > 0)) for name, each in scores.items()}
    if scope == "layer" or not scores:
        return least
    joined = torch.cat(
        [each.masked_fill(least[name] & (each >= 0), torch.inf).flatten() for name, each in scores.items()]
    )
    count = max(round(density * len(joined)), int(joined.isinf().sum()))
    parts = largest(joined, count).split([each.numel() for each in scores.values()])
    return {name: part.view(each.shape) for (name, each), part in zip(scores.items(), parts, strict=True)}
