"""A state dict's entries are plain tensors that share the layer's memory, so a loader can write a new mask to them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bsgemm.torch import _graphs, _private
from bsgemm.torch._checkpoint import CheckpointError, header_of
from bsgemm.torch._pattern import AnyPattern, Pattern, constant


class Loan:
    """The mask and the header that state dicts hold beside a layer's values. It is watched until they let go."""

    def __init__(self, pattern: Pattern, device: torch.device) -> None:
        self._pattern, self.device = pattern, device
        self._mask = constant(pattern.present, device)
        self._header = constant(np.array(header_of(pattern), np.int64), device)
        self._own_users = _private.users_of(self._mask)
        self._lent_values: list[tuple[Tensor, int]] = []
        self._read_at: int | None = None
        self.is_open = False

    def lend(self, values: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns the mask and the header."""
        self._lent_values = [(each, _private.version_of(each)) for each in values]
        self._read_at, self.is_open = None, True
        return self._mask.detach(), self._header.detach()

    def describes(self, pattern: AnyPattern) -> bool:
        if not isinstance(pattern, Pattern):
            return False
        return (self._mask.numpy(force=True).tobytes(), self._header.tolist()) == (pattern.bytes, header_of(pattern))

    def pattern(self) -> Pattern:
        """Of the lent values as they are now."""
        if not self.is_open:
            return self._pattern
        mask = self._mask
        is_held, version = _private.users_of(mask) > self._own_users, _private.version_of(mask)
        if _graphs.is_captured(mask):  # Each replay asks again.
            return self._pattern
        with _private.without_modes():
            if mask.is_cuda and is_held and version == self._read_at:  # A read at every call would stall the GPU.
                message = "a mask in a state dict has changed behind PyTorch's back; load it with load_state_dict()"
                _graphs.assert_equal_on_device(mask, self._pattern.mask_on(mask.device), message)
                return self._pattern
            present = mask.numpy(force=True)
            is_accepted = present.tobytes() == self._pattern.bytes or self._accept(self._pattern.with_mask(present))
        self._read_at, self.is_open = version if is_accepted else None, is_held
        return self._pattern

    def _accept(self, new: Pattern) -> bool:
        """A mask that was edited on its own leaves the layer as it is."""
        if new.weight_shape == self._pattern.weight_shape and self._header.tolist() == header_of(new):
            self._pattern = new
            return True
        if any(_private.version_of(values) != version for values, version in self._lent_values):
            raise CheckpointError(
                "a sparse layer's weights and mask were overwritten through its state dict, and the mask does not "
                "match its header; restore the layer with load_state_dict()"
            )
        return False
