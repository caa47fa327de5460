"""A row of a suite that brings its own operands and peers, as a dense product or a chain does."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch

from binding import Library
from contender import Contender

Hinted = Callable[[str | None], tuple[Contender, dict[str, int | str]]]  # bsgemm with a hint, and what it would run


@dataclass(frozen=True)
class Entrants:
    """A trial's data, once it is on the GPU."""

    reference: torch.Tensor
    ours: Hinted
    peers: Mapping[str, Iterable[Contender]]
    operand_bytes: int
    tune: Callable[[], str] | None = None  # gives the hint that tuning finds


@dataclass(frozen=True)
class Trial:
    group: str  # trials are scored by group
    name: str
    shape: tuple[int, int, int]
    tolerance: float
    set_up: Callable[[Library, torch.device], Entrants]


def size_in_bytes(*tensors: torch.Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)
