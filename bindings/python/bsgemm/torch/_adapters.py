"""What PEFT's adapters assume about the layers under them. PEFT itself is not imported."""

from torch import nn

# Others never call the layer, and multiply by its weight themselves.
_CALL_THE_LAYER = "lora", "adalora", "ia3", "loha", "lokr", "vera"
# Others take the weight's bytes for a matrix, or its type for their own.
_TAKE_8_BITS = "lora", "adalora", "ia3", "vera", "fourierft", "gralora", "oft", "randlora", "road", "vblora"
# Others take any weight to be [out, in].
_TAKE_CONV1D = "lora", "adalora", "ia3", "vera", "fourierft", "gralora", "hira", "randlora", "vblora"


def _method_of(module: nn.Module) -> str | None:
    """The name of PEFT's method, if this is one of its layers."""
    package, _, method = type(module).__module__.partition(".tuners.")
    return method.partition(".")[0] if package == "peft" else None


def adapter_modules(model: nn.Module) -> set[nn.Module]:
    """Those that PEFT has added. Its wrappers list the attributes that hold them."""
    wrappers = [each for each in model.modules() if hasattr(each, "adapter_layer_names")]
    holders = [getattr(each, name, None) for each in wrappers for name in each.adapter_layer_names]
    return {module for holder in holders if isinstance(holder, nn.Module) for module in holder.modules()}


def forget_origin(model: nn.Module) -> None:
    """PEFT saves a model's name with its adapters, and would load them onto the dense model that has that name."""
    for module in model.modules():
        if "name_or_path" in vars(module):
            module.name_or_path = ""
        for config in getattr(module, "peft_config", {}).values():
            config.base_model_name_or_path = None


def check_adapter(adapted: nn.Module, sparse: nn.Module) -> None:
    """Refuses a method that would misread the layer that it is about to wrap."""
    if (method := _method_of(adapted)) is None:
        return
    is_fused = getattr(sparse, "gate", None) is not None or getattr(sparse, "activation", None)
    for applies, methods, fault in (
        (is_fused, _CALL_THE_LAYER, "may ignore a sparse layer's gates and activation"),
        (hasattr(sparse, "weight_dtype"), _TAKE_8_BITS, "may misread 8-bit weights"),
    ):
        if applies and method not in methods:
            raise ValueError(
                f"PEFT's {method} {fault}; use one of {', '.join(methods)}, or call bsgemm.torch.densify(model) first"
            )


def check_densifiable(model: nn.Module, layers: dict[str, nn.Module]) -> None:
    """Refuses to put a Conv1D under an adapter that would read its weight transposed."""
    for name, layer in layers.items():
        method = _method_of(model.get_submodule(name.rpartition(".")[0]))
        if layer.was_conv1d and method not in (None, *_TAKE_CONV1D):
            raise ValueError(
                f"densify would make {name!r} a Conv1D again, which PEFT's {method} does not take; "
                f"keep the layer sparse and the adapter apart, or use one of {', '.join(_TAKE_CONV1D)}"
            )


def note_layout(adapted: nn.Module, is_transposed: bool) -> None:
    """PEFT notes which way a layer's weight lies, and parts such as DoRA's keep a copy."""
    for part in adapted.modules():
        if hasattr(part, "fan_in_fan_out"):
            part.fan_in_fan_out = is_transposed
