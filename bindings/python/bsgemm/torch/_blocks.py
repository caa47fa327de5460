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
    """A gradient, which drops the write too, or what has been computed from one. It follows its parameter's mask."""
    COPY = enum.auto()
    """Made from parameters alone, or like one. It takes the write, as any tensor would, and so becomes FULL."""
    FULL = enum.auto()
    """Holds every element, and counts as a dense tensor."""


class Blocks:
    """The contents of a weight or a gate, or of a tensor like one. All its aliases and views share this object."""

    __slots__ = ("__weakref__", "contents", "is_gate", "is_gradient", "loan", "owners", "role")

    def __init__(
        self, values: Tensor, pattern: AnyPattern, is_gate: bool, role: Role, is_gradient: bool = False
    ) -> None:
        self.contents = values, pattern  # One attribute, so that an interrupt cannot come between them.
        self.is_gate, self.role, self.is_gradient = is_gate, role, is_gradient
        self.loan: Loan | None = None
        self.owners = 0  # The parameters that have been given these contents, and no others since.

    def current(self) -> tuple[Tensor, AnyPattern]:
        """The contents, after whatever has been written to a state dict."""
        loan = self.loan
        if loan is not None:
            values, known = self.contents
            pattern = loan.pattern()
            if pattern is not known:
                self.replace(values, pattern)
                if pattern.storage == "dense":  # An average of state dicts has values in the blocks that have gone.
                    with _private.without_modes(), torch.inference_mode(values.is_inference()), torch.no_grad():
                        _layouts.clear_unused(pattern, values, self.is_gate)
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
            pattern.adopt(values.device)
            if not self.is_gate and isinstance(old, Pattern) and old.bytes != pattern.bytes:
                old.is_outdated = lambda: True
        self.contents, self.loan = (values, pattern), None

    def watch(self, loan: Loan) -> None:
        self.loan, pattern, blocks = loan, self.contents[1], weakref.ref(self)
        if isinstance(pattern, Pattern):
            mask = pattern.bytes
            pattern.is_outdated = lambda: (alive := blocks()) is not None and alive.pattern.bytes != mask

    def under(self, pattern: AnyPattern, fresh: float = 0, forgets: bool = True) -> Tensor:
        """The values as another pattern lays them out: these very ones, if it is the same.

        If it `forgets`, a block that was dropped and grown again between the two counts as new.
        """
        values, own = self.current()
        if own is pattern:
            return values
        if isinstance(own, Pattern) and isinstance(pattern, Pattern):
            kept = own.shared_with(pattern) if forgets else own.present & pattern.present
            if (own.bytes, own.storage) == (pattern.bytes, pattern.storage) and np.array_equal(kept, own.present):
                return values
            return _layouts.carry(values, own, pattern, self.is_gate, fresh, kept)
        dense = self.dense()
        return _layouts.from_dense(
            pattern, dense.where(own.mask_on(values.device), fresh) if fresh else dense, self.is_gate
        )

    def move(self, pattern: Pattern, fresh: float = 0, forgets: bool = True) -> None:
        """Keeps the blocks that stay, as `under` does. New ones hold `fresh`."""
        if self.current()[1] is pattern:
            return
        with torch.inference_mode(self.values.is_inference()), torch.no_grad():
            values, loan = self.under(pattern, fresh, forgets), self.loan
            if values is not self.values or loan is None:  # With the same blocks, it then has the same plans.
                self.replace(values, pattern)

    def dense(self) -> Tensor:
        values, pattern = self.current()
        return values.clone() if self.role is Role.FULL else _layouts.to_dense(pattern, values, self.is_gate)

    def select(self, dense: Tensor) -> Tensor:
        """The part of a dense tensor that lies in the blocks."""
        pattern = self.current()[1]
        values = _layouts.from_dense(pattern, dense, self.is_gate)
        # PEFT merges an adapter by an ordinary sum, and then takes the outputs to be unchanged.
        is_merge = self.role is Role.PARAMETER and not _private.is_symbolic(dense) and _private.is_called_by("peft")
        if is_merge and values.count_nonzero() != dense.count_nonzero():
            raise ValueError(
                "PEFT would write outside a sparse layer's blocks, as it does to merge an adapter or to start one by "
                "PiSSA, and that would change the outputs; do without, or call bsgemm.torch.densify(model) first"
            )
        return values

    def takes_any_write(self) -> bool:
        """Whether a write outside the blocks is kept, which makes the tensor FULL."""
        if self.role is Role.PARAMETER or self.is_gradient:
            return False
        # Dynamo has left any such write out of the graph that its back end traces.
        is_filtered = not isinstance(self.contents[1], Pattern) and _private.module_being_traced() is None
        return self.role is Role.FULL or not (is_filtered or is_stepped_by_pytorch())

    def write(self, dense: Tensor) -> None:
        """Takes the result of an operation in place on `dense()`."""
        if not self.takes_any_write():
            self.values.copy_(self.select(dense))
        elif self.role is Role.FULL and isinstance(self.contents[1], Pattern):
            self.values.copy_(dense)
        elif (values := self._loaded_blocks(dense)) is not None:
            self.values.copy_(values)
        else:
            self.fill(dense)

    def _loaded_blocks(self, dense: Tensor) -> Tensor | None:
        """Of a distributed checkpoint's matrix, if it has nothing else. A loader can afford to wait for the device."""
        if _private.is_symbolic(dense) or not _private.operators_caller().startswith("torch.distributed."):
            return None
        values = self.select(dense)
        return values if values.count_nonzero() == dense.count_nonzero() else None

    def fill(self, dense: Tensor) -> None:
        if not isinstance(self.contents[1], Pattern):
            raise NotImplementedError(
                "compiled code cannot write outside a block-sparse tensor's blocks; use to_dense()"
            )
        pattern, self.role = self.pattern, Role.FULL
        self.replace(dense, Pattern(np.ones(pattern.grid), pattern.shape, pattern.block, "dense"))


def is_stepped_by_pytorch() -> bool:
    """What its optimisers write outside the blocks, such as an epsilon, never reaches inside. Another's may."""
    return _private.operators_caller().startswith(("torch.optim.", "torch.distributed.optim."))
