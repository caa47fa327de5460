"""The hooks into PyTorch. They are set when the first layer is made, so that importing the package changes nothing."""

import functools

from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from bsgemm.torch import _private
from bsgemm.torch._ddp import Replicated, notice_ddp
from bsgemm.torch._optimizers import follow_masks
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks

_ADAPTERS_BESIDE = "lora", "adalora", "ia3", "loha", "lokr", "vera"


def is_sparse_layer(module: nn.Module) -> bool:
    """One with 8-bit weights has its pattern beside them."""
    return any(map(has_blocks, module.parameters(False))) or isinstance(vars(module).get("pattern"), Pattern)


def _avoid_fused_encoder(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """In inference it would pass the weights to a dense kernel, without the layer's gates and activation."""
    if isinstance(parent, nn.TransformerEncoderLayer) and child and is_sparse_layer(child):
        parent.activation_relu_or_gelu = False


def _refuse_bypassing_adapter(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Many of PEFT's methods never call the layer, and multiply by its weight themselves."""
    package, _, method = type(parent).__module__.partition(".tuners.")
    if (package, name) != ("peft", "base_layer") or method.partition(".")[0] in _ADAPTERS_BESIDE:
        return
    if name in parent._modules:  # An error here would leave `sparsify` half done.
        return
    if (
        child
        and is_sparse_layer(child)
        and (getattr(child, "gate", None) is not None or getattr(child, "activation", None))
    ):
        raise ValueError(
            f"{type(parent).__module__} may ignore a sparse layer's gates and activation; use one of "
            f"{', '.join(_ADAPTERS_BESIDE)}, or call bsgemm.torch.densify(model) first"
        )


@functools.cache
def install() -> None:
    nn.modules.module.register_module_module_registration_hook(notice_ddp)
    nn.modules.module.register_module_module_registration_hook(_avoid_fused_encoder)
    nn.modules.module.register_module_module_registration_hook(_refuse_bypassing_adapter)
    register_optimizer_step_pre_hook(follow_masks)
    _private.allow_foreach(BlockSparseTensor)
    _private.allow_foreach(Replicated)
