"""The half of the layer that writes and reads its entries in a state dict."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _layouts, _optimizers, _private
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._checkpoint import (
    ACTIVATION,
    HEADER,
    MASK,
    SCALE,
    Activation,
    CheckpointError,
    check_place,
    entry,
    is_quantized,
    layer_name,
    read_pattern,
)
from bsgemm.torch._distributed import is_sharded
from bsgemm.torch._kernels import aligned
from bsgemm.torch._loan import Loan
from bsgemm.torch._masked_module import ROLES, MaskedModule
from bsgemm.torch._moved_blocks import check_loaded, entry_of, plain
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import has_blocks, wrap

_DISTRIBUTED = "torch.distributed.checkpoint"


class SavedModule(MaskedModule):
    activation: str | None
    slope: float | None
    was_conv1d = False
    """Whether it was made from a Hugging Face Conv1D, whose weight is [in, out]."""

    bsgemm_header = None  # torch.distributed.checkpoint looks up each key of a state dict as an attribute.

    def named_buffers(self, *arguments: Any, **keywords: Any) -> Iterator[tuple[str, Tensor]]:
        """It also loads only parameters and buffers. Other tools would copy or average a buffer on its own."""
        yield from super().named_buffers(*arguments, **keywords)
        if not torch.compiler.is_compiling() and next(_private.callers(), "").startswith(_DISTRIBUTED):
            yield from zip((MASK, HEADER), Loan(self.pattern, self._entries_device()).lend([]), strict=True)

    def _entries_device(self) -> torch.device:
        device = next(self.parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, each in self._own_parameters().items():
            if not has_blocks(each) and not self.is_sharded and not keep_vars:  # A tool has written to `_parameters`.
                self.register_parameter(name, each)
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Then the entries carry their mask. To offload them, accelerate sets them as parameters, one at a time.
        if keep_vars or _private.is_called_by("accelerate.big_modeling"):
            return
        self._align_gate()
        pattern, own, device = self.pattern, self._own_parameters(), self._entries_device()
        activation = Activation.of(self.activation, self.slope)
        sparse = {prefix + name: each.blocks for name, each in own.items() if has_blocks(each)}

        differs_from_dense = self.was_conv1d or "gate" in own or activation.name is not None
        if (
            sparse
            and self.storage == "dense"
            and differs_from_dense
            and any(map(_private.is_called_by, ("transformers", "diffusers")))
        ):
            # from_pretrained() would take the weight for a dense layer's. It refuses packed blocks.
            packed = Pattern(pattern.present, pattern.shape, pattern.block, "packed")
            destination.update({key: blocks.under(packed) for key, blocks in sparse.items()})
            destination[prefix + MASK], destination[prefix + HEADER] = Loan(packed, device).lend([])
        else:
            destination.update(
                {key: entry_of(blocks.values, pattern, self._have_blocks_moved) for key, blocks in sparse.items()}
            )
            destination[prefix + MASK], destination[prefix + HEADER] = self._lend(list(sparse.values()), device)
        if self._handover is not None:
            self._handover.note_lent(destination[prefix + name] for name in own)
        # A distributed checkpoint must have every entry that is asked for, and those of release 1.0 lack this one.
        if not _private.is_called_by(_DISTRIBUTED):
            destination[prefix + ACTIVATION] = activation.entry(device)

    def _lend(self, sparse: list[Blocks], device: torch.device) -> tuple[Tensor, Tensor]:
        pattern, watchers = self.pattern, sparse if self._holder is None else [self._holder.blocks]
        loan = watchers[0].loan if watchers else None
        if loan is None or not loan.describes(pattern) or loan.device != device:
            loan = Loan(pattern, device)
        for blocks in watchers:
            blocks.watch(loan)
        return loan.lend([blocks.values for blocks in sparse])

    def check_entries(self, state: Mapping[str, Any], prefix: str) -> Pattern | None:
        """Returns the saved pattern if the layer can load its entries, or None if none of them depends on one."""
        name, weight = layer_name(prefix), state.get(prefix + "weight")
        if is_quantized(state, prefix) or prefix + SCALE in state:
            raise CheckpointError(f"the checkpoint has {name} with 8-bit weights; use bsgemm.torch.load_checkpoint()")
        if prefix + HEADER in state or prefix + MASK in state:
            saved = read_pattern(state, prefix)
        elif has_blocks(weight):
            saved = weight.blocks.pattern
        elif weight is not None or prefix + "gate" in state:
            raise CheckpointError(
                f"the checkpoint has weights for {name} but no {prefix + HEADER!r}; load a dense one before sparsify()"
            )
        else:
            return None
        check_place(state, prefix, saved, self._last_pattern, Activation.of(self.activation, self.slope))
        for role, shape in (("weight", saved.weight_shape), ("bias", saved.shape[1:]), ("gate", saved.gate_shape)):
            key, own_values = prefix + role, self._parameters.get(role)
            if role in self._parameters and own_values is None and key in state:
                raise CheckpointError(f"the checkpoint has {key!r}, but {name} has no {role}")
            if own_values is not None:
                _check_values(key, entry(state, key), shape, own_values, self.is_sharded)
                check_loaded(state[key], saved.bytes)
        if self.is_sharded and saved.storage != self.storage:
            raise CheckpointError(
                f"the checkpoint has {name} in {saved.storage} storage; load it before FSDP2 shards it"
            )
        try:
            self.check_resizable(saved.count, name)
        except ValueError as error:
            raise CheckpointError(str(error)) from None
        return saved

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        saved, (_, strict, missing_keys, unexpected_keys, _) = self.check_entries(state, prefix), arguments
        if unexpected_keys and _private.is_called_by(_DISTRIBUTED):  # It has put a wrapper's prefix on all the others.
            unexpected_keys[:] = [key for key in unexpected_keys if not key.endswith(ACTIVATION)]
        extra = prefix + MASK, prefix + HEADER, prefix + ACTIVATION
        entries = {
            key: aligned(plain(value)) for key, value in state.items() if key.startswith(prefix) and key not in extra
        }
        if saved is None:
            missing_keys += extra[:2] if strict else ()
        else:
            self._prepare_to_load(saved, entries, prefix)
        super()._load_from_state_dict(entries, prefix, *arguments)

    def _prepare_to_load(self, saved: Pattern, entries: dict[str, Any], prefix: str) -> None:
        """Gives the entries their pattern, which `copy_` then brings along."""
        own = self._own_parameters()
        _optimizers.note_loading()
        for blocks in (each.blocks for each in (self._holder, *own.values()) if has_blocks(each)):
            if blocks.loan is not None and not blocks.loan.describes(blocks.contents[1]):
                blocks.loan = None  # Whatever was written through it is about to be overwritten.
        if self._holder is not None and self._handover is not None:
            if saved.bytes != self.pattern.bytes:
                self._handover.recall_lent()
                self._holder.blocks.move(self.pattern.with_mask(saved.present))
            return
        self._release_from_ddp()
        self._align_gate()
        wanted = Pattern(saved.present, saved.shape, saved.block, self.storage)
        for name in own:
            given, is_gate = entries[prefix + name].detach(), ROLES[name]
            blocks = given.blocks if has_blocks(given) else Blocks(given.contiguous(), saved, is_gate, Role.COPY)
            values = _layouts.without_unused(wanted, blocks.under(wanted, fresh=int(is_gate)), is_gate)
            entries[prefix + name] = wrap(Blocks(values, wanted, is_gate, Role.COPY))


def _check_values(key: str, found: Tensor, shape: tuple[int, ...], own: Tensor, expects_shards: bool) -> None:
    size = found.blocks.values.shape if has_blocks(found) else found.shape
    if size != shape or not found.is_floating_point() or found.layout is not torch.strided:
        raise CheckpointError(f"{key!r} is {found.dtype} of shape {list(size)}; expected {list(shape)} floats")
    if found.is_meta and not own.is_meta:
        raise CheckpointError(f"{key!r} is on the meta device; expected values")
    if is_sharded(found) != expects_shards:
        raise CheckpointError(f"only one of {key!r} and its parameter is sharded; use set_model_state_dict()")
