"""What `layer.mask` returns. `layer.mask[0] = False` is a mistake, and `mask = layer.mask; mask[0] = False` is none."""

import sys
from typing import Any

from torch import Tensor

from bsgemm.torch import _private

_WRITES = "__setitem__ copy_ fill_ zero_ fill_diagonal_ masked_fill_ index_fill_ index_put_ scatter_ tril_ triu_"
_LOGIC = "logical_not_ logical_and_ logical_or_ logical_xor_ bitwise_not_ bitwise_and_ bitwise_or_ mul_ bernoulli_"


class MaskCopy(Tensor):
    """A plain copy, but for one thing: it refuses a write while nothing names it, since that write would be lost."""

    __torch_function__ = _private.no_torch_function

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.clone()

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return repr(self.detach())


class _Guard:
    """A descriptor, since the interpreter inlines calls of methods and properties, and that changes the count."""

    unnamed = 0  # The references to an object that has no name, which differ between versions of Python.

    def __init__(self, name: str | None) -> None:
        self._name = name

    def __get__(self, mask: Any, owner: type) -> Any:
        references = sys.getrefcount(mask)
        if self._name is None:
            return references
        own = getattr(Tensor, self._name).__get__(mask, owner)
        if mask is None or references > self.unnamed:
            return own
        if self._name == "data":
            return _guarded(own)
        return (lambda index: _guarded(own(index))) if self._name == "__getitem__" else _refuse


def _guarded(part: Tensor) -> Tensor:
    return part.as_subclass(MaskCopy) if part.dim() else part


def _refuse(*_: object, **__: object) -> None:
    raise ValueError("layer.mask is a copy, so this write would be lost; pass a changed clone() to set_mask()")


_Guard.unnamed = type("Probe", (), {"references": _Guard(None)})().references
for _name in f"data __getitem__ {_WRITES} {_LOGIC}".split():
    setattr(MaskCopy, _name, _Guard(_name))
