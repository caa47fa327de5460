"""Keeps DoRA, which divides by the norm of each output's weights, finite where pruning has left an output none."""

import functools
from typing import Any

from peft.tuners.lora.dora import DoraLinearLayer
from torch import Tensor

# The output's magnitude starts at this too, so the adapter changes nothing at first. It is small beside other norms,
# since the output takes that magnitude once training gives it a direction, and fp16 holds it in full.
_EMPTY_NORM = 2**-10

_get_weight_norm = DoraLinearLayer.get_weight_norm


@functools.wraps(_get_weight_norm)
def _get_positive_norm(*arguments: Any, **keywords: Any) -> Tensor:
    norm: Tensor = _get_weight_norm(*arguments, **keywords)
    return norm.where(norm != 0, _EMPTY_NORM)


DoraLinearLayer.get_weight_norm = _get_positive_norm
