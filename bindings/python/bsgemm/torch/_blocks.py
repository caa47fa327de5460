"""Values together with the pattern that gives them their meaning. Nothing changes one without the other."""

from __future__ import annotations

import enum
import weakref

import numpy as np
import torch
from torch import Tensor

from bsgemm.torch import _layouts, _private
from bsgemm.torch._loan import Loan
from bsgemm.torch._pattern import AnyPattern, Pattern


class Role(enum.Enum):
    """Decides what a write does where there is no block."""

    PARAMETER = enum.auto()
    """Its mask holds, so the write is dropped."""
    STATE = enum.auto()
    """A gradient, or what has been computed from one. It too drops the write, and it follows its parameter."""
    COPY = enum.auto()
    """Made from parameters alone, or like one. It takes the write, as any tensor would, and so becomes FULL."""
    FULL = enum.auto()
    """Holds every element, and counts as a dense tensor."""


class Blocks:
    """The contents of a weight or a gate, or of a tensor like one. All its aliases and views share this object."""

    __slots__ = ("__weakref__", "contents", "is_gate", "loan", "role")

    def __init__(self, values: Tensor, pattern: AnyPattern, is_gate: bool, role: Role) -> None:
        self.contents = values, pattern  # One attribute, so that an interrupt cannot come between them.
        self.is_gate, self.role = is_gate, role
        self.loan: Loan | None = None

    def current(self) -> tuple[Tensor, AnyPattern]:
        """The contents, after whatever has been written to a state dict."""
        loan = self.loan
        if loan is not None:
            values, known = self.contents
            pattern = loan.pattern()
            if pattern is not known:
                self.replace(values, pattern)
            self.loan = loan if loan.is_open else None
        return self.contents

    @property
    def values(self) -> Tensor:
        return self.contents[0]

    @property
    def pattern(self) -> Pattern:
        pattern = self.current()[1]
        if not isinstance(pattern, Pattern):
            raise NotImplementedError("a mask cannot be read or changed inside compiled code")
        return pattern

    def replace(self, values: Tensor, pattern: Pattern) -> None:
        """The old values stay as they are, for the graphs and state dicts that hold them."""
        old = self.contents[1]
        if self.role is Role.PARAMETER:
            pattern.prepare(values.device)
            if not self.is_gate and isinstance(old, Pattern) and old.bytes != pattern.bytes:
                old.is_outdated = lambda: True
        self.contents, self.loan = (values, pattern), None

    def watch(self, loan: Loan) -> None:
        self.loan, pattern, blocks = loan, self.contents[1], weakref.ref(self)
        if isinstance(pattern, Pattern):
            mask = pattern.bytes
            pattern.is_outdated = lambda: (alive := blocks()) is not None and alive.pattern.bytes != mask

    def under(self, pattern: AnyPattern, fresh: float = 0) -> Tensor:
        """The values as another pattern lays them out: these very ones, if it is the same."""
        values, own = self.current()
        if own is pattern:
            return values
        if isinstance(own, Pattern) and isinstance(pattern, Pattern):
            if (own.bytes, own.storage) == (pattern.bytes, pattern.storage) and (
                own.origin != pattern.origin or np.array_equal(own.shared_with(pattern), own.present)
            ):
                return values
            return _layouts.carry(values, own, pattern, self.is_gate, fresh)
        dense = self.dense()
        return _layouts.from_dense(
            pattern, dense.where(own.mask_on(values.device), fresh) if fresh else dense, self.is_gate
        )

    def move(self, pattern: Pattern, fresh: float = 0) -> None:
        """Keeps the blocks that stay. New ones hold `fresh`."""
        if self.current()[1] is pattern:
            return
        with torch.inference_mode(self.values.is_inference()), torch.no_grad():
            values, loan = self.under(pattern, fresh), self.loan
            if values is not self.values or loan is None:  # With the same blocks, it then has the same plans.
                self.replace(values, pattern)

    def dense(self) -> Tensor:
        values, pattern = self.current()
        return _layouts.to_dense(pattern, values, self.is_gate)

    def select(self, dense: Tensor) -> Tensor:
        """The part of a dense tensor that lies in the blocks."""
        pattern = self.current()[1]
        values = _layouts.from_dense(pattern, dense, self.is_gate)
        # PEFT merges an adapter by an ordinary sum, and then takes the outputs to be unchanged.
        is_merge = self.role is Role.PARAMETER and not _private.is_symbolic(dense) and _private.is_called_by("peft")
        if is_merge and values.count_nonzero() != dense.count_nonzero():
            raise ValueError(
                "the adapter changes weights outside a sparse layer's blocks, so merging it would change the outputs; "
                "keep it apart, or call bsgemm.torch.densify(model) first"
            )
        return values

    def write(self, dense: Tensor) -> None:
        """Takes the result of an operation in place on `dense()`."""
        if self.role is Role.COPY and isinstance(pattern := self.contents[1], Pattern):
            self.role = Role.FULL
            self.replace(dense, Pattern(np.ones(pattern.grid), pattern.shape, pattern.block, "dense"))
        else:
            self.values.copy_(self.select(dense))
