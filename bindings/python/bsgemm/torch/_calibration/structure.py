"""Finds the order of a model's layers, and its MLPs, by following one batch's values through it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from bsgemm.torch import _private
from bsgemm.torch._calibration.runs import intercepted
from bsgemm.torch._dense_layers import matrix_of

_SAMPLE_ROWS = 8
_MOST_SOURCES = 2  # A gate and a value. More are a sum of layers, such as a residual stream.
_COPIES = {"view", "_unsafe_view", "reshape", "alias", "detach", "clone", "_to_copy"}
_SPLITS = {"split", "split_with_sizes", "slice"}
_UNTAGGED_ACTIVATIONS = {"gelu", "hardswish", "hardsigmoid", "mish", "softplus", "leaky_relu", "elu", "hardtanh"}


class Source(NamedTuple):
    """A range of a layer's outputs."""

    layer: nn.Module
    start: int


@dataclass(frozen=True, eq=False)
class Units:
    """A tensor in which each feature is one and the same function of that feature of its sources."""

    sources: frozenset[Source]
    width: int
    compute: Callable[[Mapping[Source, Tensor]], Tensor]
    """From the sources' values, as [tokens, any features]."""


@dataclass(frozen=True)
class Stage:
    """A layer, or an MLP: layers on one input, whose outputs reach nothing but `last`, and only through `hidden`."""

    last: nn.Module
    is_shared: bool = False
    """Whether the model calls it more than once."""
    firsts: tuple[nn.Module, ...] = ()
    hidden: Units | None = None

    @property
    def layers(self) -> tuple[nn.Module, ...]:
        return (*self.firsts, self.last)


def _of_layer(layer: nn.Module, start: int, width: int) -> Units:
    source = Source(layer, start)
    return Units(frozenset([source]), width, lambda values: values[source].clone())  # An activation may be in place.


class _Tracer(_private.TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[nn.Module] = Counter()
        self.readers: defaultdict[nn.Module, set[nn.Module | None]] = defaultdict(set)  # None is anything else.
        self.hidden: dict[nn.Module, Units | None] = {}
        self.inputs: defaultdict[nn.Module, list[object]] = defaultdict(list)
        self._units, self._plain, self._identities = WeakIdKeyDictionary(), WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._samples: dict[nn.Module, Tensor] = {}
        self._is_paused = False

    def forward(self, layer: nn.Module, x: Tensor) -> Tensor:
        self._is_paused = True
        self.calls[layer] += 1
        self.inputs[layer].append(self._identities.setdefault(x, object()))
        self.note_read([x], layer)
        units, known = self._units.get(x), self.hidden.get(layer, self._units.get(x))
        is_alike = units is not None and known is not None and known.sources == units.sources
        self.hidden[layer] = units if is_alike and self._reproduces(units, x) else None
        y = type(layer).forward(layer, x)
        self._samples[layer] = _sample(y)
        self._units[y] = _of_layer(layer, 0, y.shape[-1])
        self._plain[y] = Source(layer, 0)
        self._is_paused = False
        return y

    def _reproduces(self, units: Units, x: Tensor) -> bool:
        """A write through an alias would have gone unseen."""
        values = {each: self._samples[each.layer].narrow(1, each.start, units.width) for each in units.sources}
        found, expected = units.compute(values), _sample(x)
        return bool(found.shape == expected.shape and torch.allclose(found.float(), expected.float(), 0.02, 1e-5))

    def note_read(self, values: Iterable[object], reader: nn.Module | None) -> None:
        for value in values:
            if isinstance(value, Tensor) and value in self._units:
                for source in self._units[value].sources:
                    self.readers[source.layer].add(reader)

    def __torch_dispatch__(self, operator: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        tensors = [each for each in _private.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not self._is_paused and any(each in self._units for each in tensors):
            is_followed = self._follow(operator, args, kwargs, tensors, result)
            if not is_followed:
                self.note_read(tensors, None)
                if isinstance(result, Tensor):
                    self._units.pop(result, None)
        return result

    def _follow(self, operator: Any, args: Sequence[Any], kwargs: Any, tensors: list[Tensor], result: Any) -> bool:
        name, first = operator.overloadpacket.__name__, tensors[0]
        if name in _SPLITS:
            parts = [result] if isinstance(result, Tensor) else result
            if first not in self._plain or first.stride(-1) != 1 or parts[0].shape[:-1] != first.shape[:-1]:
                return False
            for part in parts:
                layer, start = self._plain[first]
                if part.stride(-1) != 1:
                    return False
                self._units[part] = _of_layer(
                    layer, start + part.storage_offset() - first.storage_offset(), part.shape[-1]
                )
            return True
        if not isinstance(result, Tensor) or not result.dim():
            return False
        if name in _COPIES:
            if result.shape[-1] == first.shape[-1] and result.is_floating_point():
                self._units[result] = self._units[first]
            return result in self._units
        if torch.Tag.pointwise not in operator.tags and name.rstrip("_") not in _UNTAGGED_ACTIVATIONS:
            return False
        if not all(each.shape == result.shape if each in self._units else each.numel() == 1 for each in tensors):
            return False
        template = _private.tree_map_only(
            Tensor, lambda each: self._units.get(each) or each.reshape(()), (args, kwargs)
        )

        def compute(values: Mapping[Source, Tensor]) -> Tensor:
            arguments, keywords = _private.tree_map_only(Units, lambda each: each.compute(values), template)
            return operator(*arguments, **keywords)

        sources = frozenset().union(*(self._units[each].sources for each in tensors if each in self._units))
        if len(sources) > _MOST_SOURCES:
            return False
        self._plain.pop(result, None)
        self._units[result] = Units(sources, result.shape[-1], compute)
        return True


def _sample(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])[:_SAMPLE_ROWS].clone()


def find_stages(call: Callable[[], object], layers: list[nn.Module]) -> list[Stage]:
    """Groups the layers, in the order of their first calls."""
    with intercepted(layers, (tracer := _Tracer()).forward), tracer:
        result = call()
    tracer.note_read(_private.tree_leaves(result), None)

    stages = {layer: Stage(layer, count > 1) for layer, count in tracer.calls.items()}
    for last, hidden in tracer.hidden.items():
        if hidden is None:
            continue
        firsts = tuple(layer for layer in tracer.calls if any(layer is each.layer for each in hidden.sources))
        whole = {Source(layer, start) for layer in firsts for start in range(0, len(matrix_of(layer)), hidden.width)}
        is_closed = hidden.sources == whole and all(tracer.readers[layer] == {last} for layer in firsts)
        has_one_input = all(tracer.inputs[layer] == tracer.inputs[firsts[0]] for layer in firsts)
        is_free = last not in firsts and all(each in stages and not stages[each].firsts for each in (*firsts, last))
        if is_closed and has_one_input and is_free and tracer.calls[last] == tracer.calls[firsts[0]]:
            stages[last] = Stage(last, stages[last].is_shared, firsts, hidden)
            for layer in firsts:
                del stages[layer]
    return [*stages.values(), *(Stage(layer) for layer in layers if layer not in tracer.calls)]
