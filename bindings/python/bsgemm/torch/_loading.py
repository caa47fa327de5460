"""Loads a whole model's checkpoint, or none of it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from bsgemm.torch._adapters import forget_origin
from bsgemm.torch._checkpoint import (
    ACTIVATION,
    HEADER,
    MASK,
    CheckpointError,
    is_quantized,
    read_activation,
    read_pattern,
)
from bsgemm.torch._dense_layers import (
    SPARSE_CLASSES,
    dense_classes,
    matrix_of,
    obstacle_to_replacing,
    owners_by_memory,
    replace,
    swap,
    tied_to,
    to_sparse,
)
from bsgemm.torch._distributed import is_held
from bsgemm.torch._linear import Linear
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._selection import check_model


def load_checkpoint(model: nn.Module, state: Mapping[str, Any], *, assign: bool = False) -> None:
    """Loads a state dict strictly, and first makes sparse, or 8-bit, the layers that it has so.

    Of tied parameters, one is enough, as safetensors files have only one. `assign` is as in `load_state_dict`.

    Raises:
        CheckpointError: If any entry is damaged, missing, unexpected or of another shape. Nothing is then changed.
    """
    check_model(model)
    if not isinstance(state, Mapping):
        raise TypeError(f"state is a {type(state).__name__}; expected a state dict, as from safetensors' load_file()")
    replacements = _sparse_replacements(model, state)
    swap(model, replacements)
    try:
        complete = _completed(model, state, assign)
        _check_sparse_layers(model, complete, "")
    finally:
        swap(model, {sparse: dense for dense, sparse in replacements.items()})
    replace(model, replacements)
    guard_loading(model)
    if replacements:
        forget_origin(model)
    model.load_state_dict(complete, assign=assign)


def _sparse_replacements(model: nn.Module, state: Mapping[str, Any]) -> dict[nn.Module, nn.Module]:
    replacements: dict[nn.Module, nn.Module] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        quantized = bool(name) and is_quantized(state, f"{name}.")
        kinds = (*dense_classes(), Linear) if quantized else dense_classes()
        if name and f"{name}.{HEADER}" in state and type(module) in kinds and module not in replacements:
            if is_held(module, model):
                raise CheckpointError(f"{name!r} must become sparse; load the checkpoint before DDP or FSDP2 holds it")
            if reason := obstacle_to_replacing(module):
                raise CheckpointError(f"{name!r} must become sparse, but {reason}")
            pattern, shape = read_pattern(state, f"{name}."), tuple(matrix_of(module).shape[::-1])
            if pattern.shape != shape:
                raise CheckpointError(
                    f"the checkpoint has {name!r} with features {pattern.shape}; the model has {shape}"
                )
            activation: tuple[str | None, float | None] = read_activation(state, f"{name}.") or (None, None)
            if quantized:
                if isinstance(module, Linear):  # Which the checkpoint must agree with.
                    activation = module.activation, module.slope
                replacements[module] = QuantizedLinear.to_load_in_place_of(module, pattern, *activation)
            else:
                replacements[module] = to_sparse(module, pattern, f"{name}.gate" in state, *activation)
    owners = owners_by_memory(model)
    for name, module in model.named_modules():
        tied = tied_to(name, module, owners) if module in replacements else []
        if not all(model.get_submodule(each.rpartition(".")[0]) in replacements for each in tied):
            raise CheckpointError(f"{name!r} must become sparse, but its weight is tied to {', '.join(tied)}")
    return replacements


def _sparse_layers(model: nn.Module, prefix: str) -> dict[str, Linear | QuantizedLinear]:
    """By the prefix of their keys."""
    modules = model.named_modules(remove_duplicate=False)
    return {prefix + name + "." * bool(name): module for name, module in modules if isinstance(module, SPARSE_CLASSES)}


def _check_sparse_layers(model: nn.Module, state: Mapping[str, Any], prefix: str, *_: object) -> None:
    for layer_prefix, layer in _sparse_layers(model, prefix).items():
        layer.check_entries(state, layer_prefix)


def _completed(model: nn.Module, state: Mapping[str, Any], assign: bool) -> dict[str, Any]:
    """Checks the keys and the dense entries, and fills in those that are tied to another."""
    own, sparse = model.state_dict(keep_vars=True), _sparse_layers(model, "")
    for prefix, layer in sparse.items():  # With `keep_vars`, a layer has only its parameters.
        for name in (HEADER, MASK, ACTIVATION):
            own[prefix + name] = (id(layer), name)
    identities = {key: value if isinstance(value, tuple) else id(value) for key, value in own.items()}
    by_identity = {identities[key]: value for key, value in state.items() if key in own}
    complete = {key: state.get(key, by_identity[each]) for key, each in identities.items() if each in by_identity}
    required = own.keys() - {prefix + ACTIVATION for prefix in sparse}
    for fault, keys in (("lacks", required - complete.keys()), ("has the unexpected", state.keys() - own.keys())):
        if keys:
            raise CheckpointError(f"the checkpoint {fault} {', '.join(map(repr, sorted(keys)))}")
    for key, value in complete.items():
        if not isinstance(own[key], Tensor):
            continue
        if not isinstance(value, Tensor):
            raise CheckpointError(f"{key!r} is a {type(value).__name__}; expected a tensor")
        if value.is_meta:
            raise CheckpointError(f"{key!r} is on the meta device; expected values")
        if own[key].is_meta and not assign:
            raise CheckpointError(f"the model's {key!r} is on the meta device, and cannot be written; pass assign=True")
        if key[: key.rfind(".") + 1] not in sparse and value.shape != own[key].shape:
            raise CheckpointError(f"{key!r} has shape {list(value.shape)}; expected {list(own[key].shape)}")
    return complete


def _guards(model: nn.Module) -> list[int]:
    hooks = model._load_state_dict_pre_hooks
    return [key for key, hook in hooks.items() if getattr(hook, "hook", None) is _check_sparse_layers]


def guard_loading(model: nn.Module) -> None:
    """Makes the model's own load_state_dict check every sparse layer before it writes anything."""
    if not _guards(model):
        model.register_load_state_dict_pre_hook(_check_sparse_layers)


def unguard_loading(model: nn.Module) -> None:
    """Once no layer is sparse, so that the model pickles without bsgemm."""
    if not _sparse_layers(model, ""):
        for key in _guards(model):
            del model._load_state_dict_pre_hooks[key]
