"""One layer's sparse attention, which stands in for `scaled_dot_product_attention` wherever it can."""

import itertools
import warnings
import weakref
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bsgemm._geometry import Pair
from bsgemm.torch import _private
from bsgemm.torch._attention import attention, select_blocks
from bsgemm.torch._model_attention.pieces import Entry, Piece, read_entries

SPARSE, SHORT = "sparse", "too short"
_LARGEST_HEAD = 256
_FEWEST_QUERIES = 64  # Pooling the keys costs half of what attention does for a few queries.
_FEWEST_KEYS = {"cpu": 1024, "cuda": 4096}


@dataclass(frozen=True)
class Settings:
    block: Pair
    density: float | None
    mass: float | None
    nearby: int
    per_group: bool
    min_tokens: int | None
    keep_lists: bool


@dataclass
class _Reading:
    """A mask's entries, kept for the other layers of one pass. A layer that comes again starts the next pass."""

    mask: "weakref.ref[Tensor]"
    sizes: Pair
    entries: list[Entry] | None
    readers: set[str] = field(default_factory=set)


@dataclass
class AttentionReport:
    """What `sparsify_attention` changed, and what has happened since. Compiled calls are not recorded."""

    settings: Settings
    layers: list[str]
    calls: Counter[str] = field(default_factory=Counter)
    """How many calls were "sparse", and how many ran the model's own attention for each reason."""
    lists: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict, repr=False)
    """With `keep_lists`, each layer's latest (indices, counts). Under a mask they are of one sequence alone."""
    _readings: list[_Reading] = field(default_factory=list, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_readings": []}


class SparseLayer:
    def __init__(self, name: str, report: AttentionReport) -> None:
        self.name, self.report = name, report

    def count(self, outcome: str) -> None:
        if torch.compiler.is_compiling():
            return
        if outcome not in (SPARSE, SHORT, *self.report.calls):
            warnings.warn(f"{self.name} runs the model's own dense attention, because of {outcome}", stacklevel=2)
        self.report.calls[outcome] += 1

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        causal: bool,
        scale: float | None,
        obstacle: str | None,
    ) -> Tensor | None:
        """Returns None where the model's own attention must run. `obstacle` is the caller's reason for that, if any."""
        outcome, out = self._obstacle(q, k, v, mask, causal, obstacle), None
        if outcome is None and mask is not None:
            out = self._attend_under(mask, q, k, v, scale)
        elif outcome is None:
            # PyTorch's causal mask starts at the first key, so later keys are an unfilled cache.
            keys = slice(0, q.shape[2] if causal else None)
            out = self._attend_to(Piece(slice(None), keys, (None, 0 if causal else None)), q, k, v, scale)
        self.count(outcome or (SPARSE if out is not None else "a mask that is not padding, documents or a window"))
        return out

    def _fewest_keys(self, q: Tensor) -> int:
        given = self.report.settings.min_tokens
        return _FEWEST_KEYS.get(q.device.type, 0) if given is None else given

    def _obstacle(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, given: str | None
    ) -> str | None:
        fewest = max(self._fewest_keys(q), 1)
        if k.shape[-2] < fewest or q.shape[-2] < min(fewest, _FEWEST_QUERIES):
            return SHORT
        if given is not None:
            return given
        if q.device.type not in _FEWEST_KEYS:
            return f"the device {q.device.type}"
        if q.dim() != 4 or k.shape[:-1] != v.shape[:-1] or k.shape[:-3] != q.shape[:-3] or q.shape[1] % k.shape[1]:
            return "operands that are not [batch, heads, tokens, head size]"
        if max(q.shape[3], v.shape[3]) > _LARGEST_HEAD:
            return f"a head size above {_LARGEST_HEAD}"
        if causal and (mask is not None or q.shape[2] > k.shape[2]):
            return "a causal mask that has more queries than keys, or comes with another mask"
        if mask is not None and q.is_cuda and not torch.compiler.is_compiling():
            return "a mask inside a CUDA graph" if torch.cuda.is_current_stream_capturing() else None
        return None

    @_private.never_compiled
    def _attend_under(self, mask: Tensor, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor | None:
        entries = self._read(mask, (q.shape[2], k.shape[2]))
        if entries is None:
            return None
        batch, heads, queries, _ = q.shape
        out, first = None, 0
        for entry, equals in itertools.groupby(entries * (batch // len(entries))):
            part = slice(first, first + len(list(equals)))
            first = part.stop
            keys, values = (each[part] if entry.keys is None else each[part][:, :, entry.keys] for each in (k, v))
            for piece in entry.pieces:
                result = self._attend_to(piece, q[part], keys, values, scale)
                if result.shape[:3] == q.shape[:3]:
                    return result
                if out is None:
                    out = result.new_zeros(batch, queries, heads, v.shape[3]).transpose(1, 2)
                out[part, :, piece.queries] = result
        return out

    def _read(self, mask: Tensor, sizes: Pair) -> list[Entry] | None:
        readings = self.report._readings
        readings[:] = [each for each in readings if each.mask() is not None and self.name not in each.readers]
        reading = next((each for each in readings if each.mask() is mask and each.sizes == sizes), None)
        if reading is None:
            readings.append(reading := _Reading(weakref.ref(mask), sizes, read_entries(mask, *sizes)))
        reading.readers.add(self.name)
        return reading.entries

    def _attend_to(self, piece: Piece, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        q, k, v = q[:, :, piece.queries], k[:, :, piece.keys], v[:, :, piece.keys]
        chosen, causal = self.report.settings, piece.window[1] == 0
        indices = counts = None
        if k.shape[2] >= self._fewest_keys(q):
            indices, counts = select_blocks(
                q,
                k,
                chosen.block,
                chosen.density,
                causal,
                mass=chosen.mass,
                nearby=chosen.nearby,
                per_group=chosen.per_group,
                scale=scale,
                window=piece.window,
            )
            if chosen.keep_lists and not torch.compiler.is_compiling():
                self.report.lists[self.name] = indices, counts
        return attention(q, k, v, indices=indices, counts=counts, block=chosen.block, scale=scale, window=piece.window)
