"""The host's copy of a mask, which owns the plans for it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsgemm._codes import STORAGES, code_of
from bsgemm._geometry import Mask, Pair, block_sides, grid_of, read_mask
from bsgemm._plan import Plan
from bsgemm.torch import _private

_LARGEST_BLOCK_SIDE = 1024
_generations = itertools.count(1)


def checked_block(block: int | Pair) -> Pair:
    sides = block_sides(block)
    if max(sides) > _LARGEST_BLOCK_SIDE:
        raise ValueError(f"block is {block!r}; expected sides of 1 to {_LARGEST_BLOCK_SIDE}")
    return sides


class Pattern:
    """An immutable mask over `shape`, which is (in, out), and the storage of the weights that go with it."""

    def __init__(self, mask: object, shape: Pair | None, block: int | Pair, storage: str) -> None:
        code_of(storage, STORAGES, "storage")
        self.block, self.storage = checked_block(block), storage
        present, self.shape = read_mask(mask, self.block, shape)
        self.bytes = present.tobytes()
        self.present: Mask = np.frombuffer(self.bytes, np.bool_).reshape(present.shape)
        self.grid: tuple[int, ...] = present.shape
        self.count = int(np.count_nonzero(present))
        packed = storage == "packed"
        self.weight_shape: tuple[int, ...] = (self.count, *self.block) if packed else self.shape[::-1]
        self.is_tight = packed and not any(extent % side for extent, side in zip(self.shape, self.block, strict=True))
        self.gate_shape: tuple[int, ...] = (self.count,) if packed else self.grid

        # Patterns that come from one another by `with_mask` have one origin, and know when each block was grown.
        self.generation = self.origin = next(_generations)
        self.adopted = 0  # When a parameter last took it.
        self._grown: NDArray[np.int64] | None = None
        self._next: Callable[[], Pattern | None] = lambda: None
        self.first_node = 0  # Of autograd's that were made under this pattern, if any can be older.
        self._recomputed_from = float("inf")
        self.is_outdated: Callable[[], bool] = lambda: False  # For the layer that has it, as a CUDA graph asks.

        self.calls: dict[object, Any] = {}
        self._plans: dict[object, Plan] = {}
        self._masks: dict[torch.device, Tensor] = {}
        self._positions: dict[torch.device, Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_pattern, (np.packbits(self.present).tobytes().hex(), self.shape, self.block, self.storage)

    def with_mask(self, mask: object) -> Pattern:
        """The pattern that follows this one. It is this very one, with its plans, if the mask is equal."""
        new = Pattern(mask, self.shape, self.block, self.storage)
        if new.bytes == self.bytes:
            return self
        if (known := self._next()) is not None and known.bytes == new.bytes:
            return known  # A weight and its gate that are loaded one by one must end under one pattern.
        new.origin, self._next = self.origin, weakref.ref(new)
        new._grown = np.where(self.present, 0 if self._grown is None else self._grown, new.generation)
        if self._plans or self.first_node:
            new.first_node = _private.next_node_number()
        return new

    def shared_with(self, later: Pattern) -> Mask:
        """The blocks of both, less those that were dropped and grown again in between."""
        both = self.present & later.present
        if later.origin != self.origin or later._grown is None:
            return both
        return both & (later._grown <= self.generation)

    def check_recomputation(self) -> None:
        """Refuses a forward product within a backward pass whose graph is older than this pattern."""
        if not self.first_node or (node := _private.current_node()) is None:
            return
        number, now = _private.number_of(node), _private.next_node_number()
        # A GPU's backward thread numbers the nodes of nested checkpoints by a count of its own.
        if number < self.first_node and not self._recomputed_from <= number < now:
            raise RuntimeError(
                "a sparse layer's mask has changed since the forward pass that activation checkpointing is now "
                "repeating; change masks after the backward pass"
            )
        self._recomputed_from = min(self._recomputed_from, now - 1)

    def plan(self, dtype: torch.dtype, device: torch.device, precision: str = "exact") -> Plan:
        key = dtype, device, precision
        if key not in self._plans:
            made = Plan(
                self.present, self.block, dtype, device, shape=self.shape, storage=self.storage, precision=precision
            )
            self._plans.setdefault(key, made)
        return self._plans[key]

    def positions(self, device: torch.device) -> Tensor:
        """Where each block lies in the flattened mask."""
        if device not in self._positions:
            self._positions.setdefault(device, constant(np.flatnonzero(self.present), device))
        return self._positions[device]

    def mask_on(self, device: torch.device) -> Tensor:
        """A tensor that nothing writes to and no user sees, so that `owner_of` can answer without reading it."""
        if device not in self._masks:
            mask = self._masks.setdefault(device, constant(self.present, device))
            _owners[mask.untyped_storage()] = weakref.ref(self)
        return self._masks[device]

    def adopt(self, device: torch.device) -> None:
        """For a parameter that takes this pattern."""
        self.adopted = next(_generations)
        self.prepare(device)

    def prepare(self, device: torch.device) -> None:
        """Makes the tensors now, as nothing can be copied to a GPU while a graph is being captured."""
        self.mask_on(device)
        self.positions(device)


def latest(patterns: Iterable[Pattern]) -> Pattern:
    return max(patterns, key=lambda pattern: (pattern.adopted, pattern.count))


def union(terms: Sequence[Pattern]) -> Pattern:
    """In the first one's storage. It is one of them if that has all the blocks."""
    first = terms[0]
    new = Pattern(np.any([each.present for each in terms], 0), first.shape, first.block, first.storage)
    if whole := [each for each in terms if (each.bytes, each.storage) == (new.bytes, new.storage)]:
        return latest(whole)
    if all(each.origin == first.origin for each in terms):  # Each block is as old as in the first that had it.
        new.origin, new.adopted, new._grown = first.origin, latest(terms).adopted, np.full(new.grid, new.generation)
        for each in terms:
            np.minimum(new._grown, 0 if each._grown is None else each._grown, out=new._grown, where=each.present)
    return new


def outline(pattern: Pattern) -> str:
    return "{} x {} in blocks of {} x {}".format(*pattern.shape, *pattern.block)


def rebuild_pattern(mask: str, shape: Pair, block: Pair, storage: str) -> Pattern:
    """Saved optimisers name this function and its arguments, so both must stay."""
    down, across = grid_of(shape, block)
    present = np.unpackbits(np.frombuffer(bytes.fromhex(mask), np.uint8))[: down * across].reshape(down, across)
    return Pattern(present, shape, block, storage)


class TracedPattern(NamedTuple):
    """Stands for a pattern while the compiler traces, when its mask has no values."""

    mask: Tensor
    shape: Pair
    block: Pair
    storage: str
    blocks: int

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.mask.shape)

    def mask_on(self, device: torch.device) -> Tensor:
        return self.mask if self.mask.device == device else self.mask.to(device)

    def positions(self, device: torch.device) -> Tensor:
        return self.mask_on(device).flatten().byte().argsort(descending=True, stable=True)[: self.blocks]


AnyPattern: TypeAlias = Pattern | TracedPattern

# By storage, since compiled code and saved-tensor hooks pass aliases of a mask.
_owners: weakref.WeakKeyDictionary[object, weakref.ref[Pattern]] = weakref.WeakKeyDictionary()


def owner_of(mask: Tensor) -> Pattern | None:
    """The pattern whose `mask_on` made the tensor."""
    owner = _owners.get(mask.untyped_storage())
    return None if owner is None else owner()


def constant(array: NDArray[Any], device: torch.device | str) -> Tensor:
    """A new, ordinary tensor, whatever mode is on."""
    with torch.inference_mode(False), _private.without_modes():
        return torch.from_numpy(array.copy()).to(device)
