"""Registers `experts_implementation="bsgemm"` with transformers."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import activations
from transformers.integrations import moe

from bsgemm.torch._experts import experts, grouped

_ACTIVATIONS: dict[object, str] = {
    nn.functional.silu: "silu",
    nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    nn.ReLU: "relu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}


def _fused_activation(module: Any) -> str | None:
    """None if the module does more between its products than the layer can."""
    has_own_gate = type(module)._apply_gate is not moe._default_apply_gate or "_apply_gate" in module.__dict__
    if module.has_bias or (module.has_gate and has_own_gate):
        return None
    function = module.act_fn
    if not isinstance(function, nn.Module):
        return _ACTIVATIONS.get(function)
    return None if function._forward_hooks or function._forward_pre_hooks else _ACTIVATIONS.get(type(function))


def _in_steps(module: Any, x: Tensor, up: Tensor, down: Tensor, choice: Tensor, weights: Tensor) -> Tensor:
    """Two grouped products, with the module's own activation between them."""
    count, (tokens, top) = up.shape[0], choice.shape
    is_named = (choice >= 0) & (choice < count)
    sorted_choices, order = torch.where(is_named, choice, count).flatten().sort(stable=True)
    ends = torch.searchsorted(sorted_choices, torch.arange(count, device=x.device, dtype=choice.dtype), right=True)
    up_bias = down_bias = None
    if module.has_bias:
        up_bias, down_bias = module.gate_up_proj_bias if module.has_gate else module.up_proj_bias, module.down_proj_bias
    # Copying before permuting leaves the backward pass no sum in an unfixed order.
    z = grouped(x.unsqueeze(1).expand(-1, top, -1).flatten(0, 1)[order], up.mT, ends, bias=up_bias)
    rows = grouped(module._apply_gate(z) if module.has_gate else module.act_fn(z), down.mT, ends, bias=down_bias)
    return (rows[order.argsort()].unflatten(0, (tokens, top)) * torch.where(is_named, weights, 0).unsqueeze(2)).sum(1)


def _forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    up, down = module.gate_up_proj if module.has_gate else module.up_proj, module.down_proj
    if module.is_transposed:
        up, down = up.mT, down.mT
    arguments = hidden_states, up, down, top_k_index, top_k_weights
    activation = _fused_activation(module)
    y = _in_steps(module, *arguments) if activation is None else experts(*arguments, activation, module.has_gate)
    return y.to(hidden_states.dtype)


moe.ExpertsInterface.register("bsgemm", _forward)
