"""Keeps what a CUDA graph has captured, and makes it refuse to replay under a mask that has changed."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bsgemm._streams import is_capturing
from bsgemm.torch import _private
from bsgemm.torch._pattern import AnyPattern, Pattern

# For good, as other libraries capture too. With a pattern go its mask tensors: another at the same address would
# replay the graph that torch.compile recorded for this one.
_kept: set[Pattern] = set()
_unfinished: list[weakref.ref[Any]] = []


class _Checked:
    """Mixed into a graph's class. The checks run on the host, and add nothing to the graph."""

    mask_checks: dict[object, Callable[[], bool]]

    def capture_begin(self, *arguments: Any, **keywords: Any) -> None:
        self.mask_checks = {}
        super().capture_begin(*arguments, **keywords)  # type: ignore[misc]

    def replay(self) -> None:
        for has_changed in self.mask_checks.values():
            if has_changed():
                raise RuntimeError("a block mask has changed since this CUDA graph was captured; capture it again")
        super().replay()  # type: ignore[misc]


@functools.cache
def _checked(kind: type) -> type:
    return type(kind)(kind.__name__, (_Checked, kind), {})


def _is_unfinished(graph: Any) -> bool:
    try:
        graph.pool()
    except RuntimeError:
        return True
    return False


def _graphs_in_capture() -> list[Any]:
    """PyTorch does not say which one it is, so these include those that have yet to begin."""
    graphs: list[Any] = [reference() for reference in _unfinished]
    if not graphs or not all(graph is not None and graph.mask_checks and _is_unfinished(graph) for graph in graphs):
        graphs = list(filter(_is_unfinished, _private.instances_of(torch.cuda.CUDAGraph)))
        for graph in graphs:
            if not isinstance(graph, _Checked):
                graph.mask_checks, graph.__class__ = {}, _checked(graph.__class__)
        _unfinished[:] = map(weakref.ref, graphs)
    return graphs


def check_before_replay(key: object, has_changed: Callable[[], bool]) -> None:
    for graph in _graphs_in_capture():
        graph.mask_checks[key] = has_changed


def note_capture(pattern: Pattern) -> None:
    _kept.add(pattern)
    check_before_replay(pattern, lambda: pattern.is_outdated())


def is_captured(tensor: Tensor) -> bool:
    """Whether work on the tensor's device would now go into a graph."""
    if not tensor.is_cuda:
        return False
    stream = _private.current_stream(tensor.get_device())
    return bool(stream) and is_capturing(stream)


def assert_equal_on_device(mask: Tensor, expected: Tensor, message: str) -> None:
    """For where the host cannot look: it stops the GPU before a product uses the wrong mask."""
    _private.assert_on_device((mask.bool() == expected).all(), f"bsgemm: {message}")


def assert_one_mask(first: AnyPattern, second: AnyPattern, device: torch.device) -> None:
    message = "compiled code needs its block-sparse operands to have one mask"
    assert_equal_on_device(first.mask_on(device), second.mask_on(device), message)
