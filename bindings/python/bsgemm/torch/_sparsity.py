"""The way from an operator's mask tensor to a pattern. A user's mask is read at every call, and found by its values."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from bsgemm.torch import _graphs, _private
from bsgemm.torch._pattern import Pattern, owner_of

_RECENT = 8  # Patterns that outlive their masks, for those that are made anew for each call.
_PER_ELEMENT, _MOST = 4, 256  # The patterns for one tensor and its views cover it this often, and are at most so many.


class _Seen:
    """The patterns that one tensor's memory has held. They live as long as it does."""

    def __init__(self) -> None:
        self.by_values: dict[object, Pattern] = {}  # The most recent last.
        self.by_view: dict[object, Pattern] = {}

    def trim(self, elements: int) -> None:
        patterns = self.by_values
        while len(patterns) > _PER_ELEMENT and (
            len(patterns) > _MOST or sum(each.present.size for each in patterns.values()) > _PER_ELEMENT * elements
        ):
            del patterns[next(iter(patterns))]
        self.by_view = {view: each for view, each in self.by_view.items() if each in patterns.values()}


_seen: WeakKeyDictionary[object, _Seen] = WeakKeyDictionary()
_recent: dict[object, Pattern] = {}
_lock = threading.Lock()


class Sparsity(NamedTuple):
    """The four arguments that give an operator its pattern."""

    mask: Tensor
    shape: Sequence[int]
    block: Sequence[int]
    storage: str

    def pattern(self, operand: Tensor | None = None) -> Pattern:
        """For a product on the operand's device."""
        owner = owner_of(self.mask)
        if owner is not None and (*owner.shape, *owner.block, owner.storage) == self._settings():
            return owner
        return self._captured() if _graphs.is_captured(self.mask if operand is None else operand) else self._read()

    def _settings(self) -> tuple[object, ...]:
        return *self.shape, *self.block, self.storage

    def _view(self) -> object:
        return self.mask.storage_offset(), self.mask.shape, self.mask.stride(), self.mask.dtype, self._settings()

    def _read(self) -> Pattern:
        present, memory = self.mask.bool().numpy(force=True), self.mask.untyped_storage()
        key = present.tobytes(), present.shape, self._settings()
        with _lock:
            seen = _seen.setdefault(memory, _Seen())
            known = seen.by_values.pop(key, None)
            pattern = known or _recent.pop(key, None)
            if pattern is None:
                pattern = Pattern(present, (*self.shape,), (*self.block,), self.storage)  # type: ignore[arg-type]
            seen.by_values[key] = seen.by_view[self._view()] = pattern
            if known is None:
                seen.trim(memory.nbytes() // self.mask.element_size())
                _recent[key] = pattern
                if len(_recent) > _RECENT:
                    del _recent[next(iter(_recent))]
        if known is None and self.mask.is_cuda:
            # For a later capture. On another thread, as torch.compile gives this one's allocations to a graph's pool.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(pattern.prepare, self.mask.device).result()
        return pattern

    def _captured(self) -> Pattern:
        """A mask cannot be read during a capture. The graph takes its last values, and checks them at each replay."""
        mask = self.mask
        pattern = _seen.get(mask.untyped_storage(), _Seen()).by_view.get(self._view())
        if pattern is None or not mask.is_cuda:
            raise RuntimeError(
                "a CUDA graph can capture only a mask that is on the GPU, and that an earlier call has been given"
            )
        version = _private.version_of(mask)

        def has_changed() -> bool:
            nonlocal version
            if version != _private.version_of(mask) and self._read().bytes != pattern.bytes:
                return True
            version = _private.version_of(mask)
            return False

        _graphs.check_before_replay((mask.data_ptr(), self._view()), has_changed)
        message = "a block mask has changed since this CUDA graph was captured; capture it again"
        _graphs.assert_equal_on_device(mask, pattern.mask_on(mask.device), message)
        return pattern
