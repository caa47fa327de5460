"""Refuses to average state dicts' packed blocks under different masks, which their shapes alone would allow."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from bsgemm.torch import _private
from bsgemm.torch._checkpoint import CheckpointError
from bsgemm.torch._pattern import Pattern

_ARITHMETIC = {"add", "iadd", "radd", "sub", "isub", "rsub", "mul", "imul", "rmul", "div", "truediv", "lerp"}
_COPIES = {"detach", "clone", "to", "cpu", "cuda", "float"}


class _Origin(NamedTuple):
    mask: bytes
    is_computed: bool


_origins: WeakKeyDictionary[object, _Origin] = WeakKeyDictionary()  # By storage.


class MovedBlocks(Tensor):
    """An entry of a layer whose blocks have changed places. It is plain memory, and is saved as a plain tensor."""

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "").strip("_").removeprefix("foreach_")
        with _private.without_torch_functions():
            if name not in (*_ARITHMETIC, *_COPIES, "copy") or not args:
                return function(*args, **kwargs or {})
            lists = [each for each in args if isinstance(each, list | tuple)]
            rows = list(zip(*lists, strict=False)) if name not in _COPIES and lists else [args]
            origins = [_origin_after(name, row[:1] if name in _COPIES else row) for row in rows]
            result = function(*args, **kwargs or {})
            results = result if isinstance(result, list | tuple) else [result]
            for each, origin in zip(results, origins, strict=False):
                if origin is not None and _is_in_memory(each):
                    _origins[each.untyped_storage()] = origin
            is_new = type(result) is Tensor and result is not args[0] and origins[0] is not None
            return result.as_subclass(cls) if is_new else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> Tensor:
        return plain(self.clone())

    def __repr__(self, *, tensor_contents: object = None) -> str:
        return repr(plain(self))


def plain(entry: Any) -> Any:
    return entry.as_subclass(Tensor) if isinstance(entry, MovedBlocks) else entry


def entry_of(values: Tensor, pattern: Pattern, have_moved: bool) -> Tensor:
    """For a state dict. Until blocks move, it is only noted what mask they are under."""
    if pattern.storage == "dense" or not _is_in_memory(values):
        return values.detach()
    _origins[values.untyped_storage()] = _Origin(pattern.bytes, is_computed=False)
    return values.detach().as_subclass(MovedBlocks) if have_moved else values.detach()


def check_loaded(entry: Tensor, mask: bytes) -> None:
    if (origin := _origin_of(entry)) is not None and origin.is_computed and origin.mask != mask:
        _refuse()


def _is_in_memory(tensor: object) -> bool:
    return type(tensor) in (Tensor, MovedBlocks) and not _private.is_symbolic(tensor)


def _origin_of(operand: Any) -> _Origin | None:
    return _origins.get(operand.untyped_storage()) if _is_in_memory(operand) else None


def _origin_after(name: str, operands: Sequence[Any]) -> _Origin | None:
    """A loader may copy an entry as it is, since it copies the mask too."""
    origins = [each for each in map(_origin_of, operands) if each is not None]
    is_computed = name in _ARITHMETIC or (bool(origins) and origins[-1].is_computed)
    if is_computed and len({each.mask for each in origins}) > 1:
        _refuse()
    if not origins or (name == "copy" and _origin_of(operands[1]) is None):
        return None
    return _Origin(origins[-1].mask, is_computed)


def _refuse() -> None:
    raise CheckpointError(
        "these state dicts hold a sparse layer's packed blocks under different masks, so they cannot be combined. "
        'Average the parameters, as torch.optim.swa_utils.AveragedModel does, or use storage="dense"'
    )
