"""Sparse attention for diffusers: a processor that runs the model's own, and takes over its call to PyTorch."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from bsgemm.torch._model_attention.layer import AttentionReport, SparseLayer


class _Takeover(TorchFunctionMode):
    def __init__(self, layer: SparseLayer) -> None:
        super().__init__()
        self.layer, self.has_seen_attention = layer, False

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.unflatten:  # The compiler cannot follow the method into its base class from here.
            function = torch.unflatten
        out = self._attend(*args, **(kwargs or {})) if function is scaled_dot_product_attention else None
        return function(*args, **(kwargs or {})) if out is None else out

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor | None:
        self.has_seen_attention = True
        return self.layer.attend(query, key, value, attn_mask, is_causal, scale, "dropout" if dropout_p else None)


class SparseProcessor:
    """Its attributes, such as the back end that diffusers sets, are those of the processor inside."""

    own: Any
    layer: SparseLayer

    def __init__(self, own: Any, layer: SparseLayer) -> None:
        vars(self).update(own=own, layer=layer)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        takeover = _Takeover(self.layer)
        with takeover:
            result = self.own(*arguments, **options)
        if not takeover.has_seen_attention:
            self.layer.count("a processor or back end that does not call PyTorch's attention")
        return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.own, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrap, (self.own, self.layer)


@functools.cache
def _class_for(own: type) -> type:
    """An attention module passes on only the arguments that the signature of `processor.__call__` names."""

    def call(self: SparseProcessor, *arguments: Any, **options: Any) -> Any:
        return SparseProcessor.__call__(self, *arguments, **options)

    vars(call)["__wrapped__"] = own.__call__
    return type(f"Sparse{own.__name__}", (SparseProcessor,), {"__call__": call})


def _wrap(own: object, layer: SparseLayer) -> Any:
    kind: type = type(own)
    return _class_for(kind)(own, layer)


def takes_one(module: nn.Module) -> bool:
    return hasattr(module, "set_processor") and hasattr(module, "processor")


def install(name: str, layer: nn.Module, report: AttentionReport) -> None:
    if isinstance(layer.processor, nn.Module):  # As an IP adapter's is. Inside another, its weights would be lost.
        report.layers.remove(name)
        warnings.warn(f"{name} is left dense, because its processor has weights", stacklevel=3)
    else:
        layer.set_processor(_wrap(layer.processor, SparseLayer(name, report)))


def remove(module: nn.Module) -> None:
    if takes_one(module) and isinstance(module.processor, SparseProcessor):
        module.set_processor(module.processor.own)
