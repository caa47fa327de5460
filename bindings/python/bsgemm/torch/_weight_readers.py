"""Finds the layers whose `weight` a model's own code reads, as Mamba's does that of `dt_proj`."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType

from torch import nn

_SAME_IN_8_BITS = ("device", "is_cuda", "is_meta")


def _forward_code(kind: type) -> Iterator[CodeType]:
    """That of `forward`, and of the methods that it reaches. PyTorch's own modules ask before they read a weight."""
    waiting, seen = ["forward"], set()
    while waiting:
        seen.add(name := waiting.pop())
        method = inspect.getattr_static(kind, name, None)
        method = inspect.unwrap(method) if inspect.isfunction(method) else None
        if inspect.isfunction(method) and not str(method.__module__).startswith("torch."):
            yield method.__code__
            waiting += set(method.__code__.co_names) - seen


def _read_names(code: CodeType) -> Iterator[str]:
    """Each `name` of a `.name.weight`, unless the code allows for 8-bit weights, as T5's does."""
    if "int8" not in code.co_names:
        loads = [each.argval if each.opname == "LOAD_ATTR" else None for each in dis.get_instructions(code)]
        for name, attribute, use in zip(loads, loads[1:], loads[2:], strict=False):
            if name and attribute == "weight" and use not in _SAME_IN_8_BITS:
                yield name


def layers_with_read_weights(model: nn.Module) -> set[nn.Module]:
    """They are found by their last names, at any depth under the module that reads them."""
    kinds = {type(module) for module in model.modules()}
    names = {kind: {name for code in _forward_code(kind) for name in _read_names(code)} for kind in kinds}
    return {
        layer
        for module in model.modules()
        if names[type(module)]
        for path, layer in module.named_modules(remove_duplicate=False)
        if path.rpartition(".")[2] in names[type(module)]
    }
