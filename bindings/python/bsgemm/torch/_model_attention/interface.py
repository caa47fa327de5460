"""Sparse attention for transformers, through its attention interface."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from bsgemm.torch._model_attention.layer import AttentionReport, SparseLayer

_PREFIX, _ATTRIBUTE = "bsgemm_", "_bsgemm_attention"
_OWN = ("sdpa", "eager")
_OBSTACLES = {"softcap": "a soft cap", "s_aux": "attention sinks", "position_bias": "a position bias"}
_ASKS_FOR_SDPA = re.compile(r'_attn_implementation (==|!=|in|not in) .*"sdpa"')


class _Layer(SparseLayer):
    """Unpickling one imports this module, which registers the functions."""


def _own_name(layer: nn.Module) -> str:
    return str(layer.config._attn_implementation).removeprefix(_PREFIX)


def _eager_function(layer: nn.Module) -> Callable[..., Any] | None:
    """Each model has its own, which its layers hand to the interface as the default."""
    forward = inspect.unwrap(type(layer).forward)
    names = [name for name in forward.__code__.co_names if name.endswith("eager_attention_forward")]
    return forward.__globals__.get(names[0]) if len(names) == 1 else None


def check(model: nn.Module, layers: Mapping[str, nn.Module]) -> None:
    for owner in model.modules():
        if not getattr(owner, "_supports_sdpa", True) and any(
            owner.config is layer.config for layer in layers.values()
        ):
            raise ValueError(
                f"{type(owner).__name__} has attention that PyTorch's cannot express, as with caps or sinks"
            )
    for name, layer in {type(layer): (name, layer) for name, layer in layers.items()}.values():
        own = _own_name(layer)
        if own not in _OWN or (own == "eager" and _eager_function(layer) is None):
            raise ValueError(f"{name} runs {own!r} attention; call set_attn_implementation('sdpa') on the model first")
        if _ASKS_FOR_SDPA.search(inspect.getsource(inspect.getmodule(type(layer)) or type(layer))):
            raise ValueError(f"{name} makes its masks by the attention's name, so it would be wrong under another")


def install(name: str, layer: nn.Module, report: AttentionReport) -> None:
    setattr(layer, _ATTRIBUTE, _Layer(name, report))
    # The public setter would also switch the parts of a composite model that were not chosen.
    layer.config._attn_implementation_internal = _PREFIX + _own_name(layer)


def remove(layer: nn.Module) -> None:
    if vars(layer).pop(_ATTRIBUTE, None) is not None:
        layer.config._attn_implementation_internal = _own_name(layer)


def _are_weights_collected() -> bool:
    """Some models keep `output_attentions` from their layers, and take the weights with hooks."""
    from transformers.utils.output_capturing import _active_collector

    return any(name.endswith("attentions") for name in _active_collector.get() or ())


def _obstacle(own: str, options: Mapping[str, Any]) -> str | None:
    if options.get("dropout"):
        return "dropout"
    if options.get("output_attentions") or (own == "eager" and _are_weights_collected()):
        return "output_attentions"
    return next((reason for name, reason in _OBSTACLES.items() if options.get(name) is not None), None)


def _attend(
    own: str,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **options: Any,
) -> Any:
    """A module with no layer was left out, or is in another model that shares the configuration."""
    if (layer := getattr(module, _ATTRIBUTE, None)) is not None:
        causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
        causal = bool(own == "sdpa" and attention_mask is None and query.shape[2] > 1 and causal)
        out = layer.attend(query, key, value, attention_mask, causal, options.get("scaling"), _obstacle(own, options))
        if out is not None:
            return out.transpose(1, 2).contiguous(), None
    function = _sdpa if own == "sdpa" else _eager_function(module)
    if function is None:
        raise ValueError(f"{type(module).__name__} has no eager attention to run; call densify_attention on the model")
    return function(module, query, key, value, attention_mask, **options)


def _sdpa_mask(**options: Any) -> Tensor | None:
    """Under the compiler transformers spells out even a plain causal mask, and reading it would break the graph."""
    is_plain = (
        options.get("mask_function") is masking_utils.causal_mask_function
        and options.get("attention_mask") is None
        and options.get("allow_is_causal_skip", True)
        and options["q_length"] == options["kv_length"]
    )
    return None if is_plain and torch.compiler.is_compiling() else masking_utils.sdpa_mask(**options)


_sdpa = AttentionInterface()["sdpa"]
for _name, _mask in zip(_OWN, (_sdpa_mask, masking_utils.eager_mask), strict=True):
    AttentionInterface.register(_PREFIX + _name, functools.partial(_attend, _name))
    AttentionMaskInterface.register(_PREFIX + _name, _mask)
