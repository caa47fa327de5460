"""Refuses a PEFT merge that would change a model's outputs, before any of its layers has been merged."""

import functools
from typing import Any

import torch
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer

from bsgemm.torch._linear import Linear
from bsgemm.torch._quantized_linear import QuantizedLinear


@torch.no_grad()
def _would_change(adapted: BaseTunerLayer) -> bool:
    """An adapter's matrix is dense, and acts beside the layer's gates and activation."""
    layer = adapted.get_base_layer()
    if isinstance(layer, QuantizedLinear):
        return True
    if not isinstance(layer, Linear) or not hasattr(adapted, "get_delta_weight"):
        return False
    if layer.density == 1 and layer.gate is None and layer.activation is None:
        return False
    names = set(adapted._all_available_adapter_names()) - set(adapted.merged_adapters)
    if not hasattr(adapted, "lora_A"):  # The other methods do not agree on what a delta is.
        return bool(names)
    return any(adapted.get_delta_weight(name).any() for name in names)


_check_merge_allowed = BaseTuner._check_merge_allowed


@functools.wraps(_check_merge_allowed)
def _check_sparse_layers(tuner: BaseTuner) -> Any:
    for name, module in tuner.model.named_modules():
        if isinstance(module, BaseTunerLayer) and _would_change(module):
            raise ValueError(
                f"{name!r} is sparse, so merging its adapter would change the outputs; keep the adapter apart, or call "
                "bsgemm.torch.densify(model) first"
            )
    return _check_merge_allowed(tuner)


BaseTuner._check_merge_allowed = _check_sparse_layers
