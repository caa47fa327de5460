"""Switches the attention of a transformers or diffusers model to blocks that are chosen at every call, and back."""

import inspect

from torch import nn

from bsgemm._block_lists import read_count, read_rule
from bsgemm._geometry import Pair, block_sides
from bsgemm.torch._model_attention import processors
from bsgemm.torch._model_attention.layer import AttentionReport, Settings
from bsgemm.torch._selection import Names, Selection

__all__ = ["AttentionReport", "densify_attention", "sparsify_attention"]


def sparsify_attention(
    model: nn.Module,
    block: int | Pair = 64,
    density: float | None = None,
    *,
    mass: float | None = None,
    nearby: int | None = None,
    per_group: bool = False,
    min_tokens: int | None = None,
    include: Names = "*",
    exclude: Names = (),
    keep_lists: bool = False,
) -> AttentionReport:
    """Makes the model's attention layers run `select_blocks` and `attention`, in place. No weight changes.

    A call that they cannot express, such as one with dropout or a bias, runs the model's own attention, with a warning.
    So, silently, does one that is too short to gain, as each step of `generate` is after the prompt. Calling it again
    replaces the settings, and `densify_attention` is the way back.

    Args:
        block: As in `select_blocks`; so are `density`, `mass` and `per_group`.
        nearby: Likewise, but one block's keys by default, or the first query of a block could lose the token before it.
        min_tokens: The fewest keys that are worth choosing among: by default 4096 on a GPU and 1024 on a CPU. A call
            also needs this many queries, or 64 if that is fewer.
        include: Shell-style patterns for the attention modules' names.
        exclude: Likewise.
        keep_lists: Keeps each layer's latest choice in the report.

    Returns:
        A report, which goes on counting how the calls ran.
    """
    sides = block_sides(block)
    nearby = read_rule(density, mass, sides[1] if nearby is None else nearby).nearby
    least = None if min_tokens is None else read_count(min_tokens, "min_tokens")
    settings = Settings(sides, density, mass, nearby, per_group, least, keep_lists)
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a module, such as a pipeline's transformer")
    classes = {type(module) for module in model.modules() if processors.takes_one(module) or _uses_interface(module)}
    if not classes:
        raise ValueError(
            f"{type(model).__name__} has no layer that uses transformers' attention interface or a diffusers attention "
            "processor; call select_blocks and attention in its own code"
        )
    layers = Selection(model, tuple(classes), "attention", include, exclude).layers
    report = AttentionReport(settings, list(layers))
    if by_interface := {name: layer for name, layer in layers.items() if _uses_interface(layer)}:
        from bsgemm.torch._model_attention import interface

        interface.check(model, by_interface)
    densify_attention(model)
    for name, layer in layers.items():
        (interface if name in by_interface else processors).install(name, layer, report)
    return report


def densify_attention(model: nn.Module) -> None:
    """Undoes `sparsify_attention`."""
    for module in model.modules():
        if _uses_interface(module):
            from bsgemm.torch._model_attention import interface

            interface.remove(module)
        else:
            processors.remove(module)


def _uses_interface(module: nn.Module) -> bool:
    """It needs no import of transformers."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return code is not None and "ALL_ATTENTION_FUNCTIONS" in code.co_names
