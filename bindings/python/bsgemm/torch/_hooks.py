"""The hooks into PyTorch. They are set when the first layer is made, so that importing the package changes nothing."""

import functools

from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from bsgemm.torch import _private
from bsgemm.torch._adapters import check_adapter
from bsgemm.torch._ddp import Replicated, notice_ddp
from bsgemm.torch._optimizers import follow_masks
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks


def is_sparse_layer(module: nn.Module) -> bool:
    """One with 8-bit weights has its pattern beside them."""
    return any(map(has_blocks, module.parameters(False))) or isinstance(vars(module).get("pattern"), Pattern)


def _avoid_fused_encoder(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """In inference it would pass the weights to a dense kernel, without the layer's gates and activation."""
    if isinstance(parent, nn.TransformerEncoderLayer) and child and is_sparse_layer(child):
        parent.activation_relu_or_gelu = False


def _check_new_adapter(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """Not when a layer under an adapter is replaced: an error then would leave `sparsify` half done."""
    if name == "base_layer" and name not in parent._modules and child and is_sparse_layer(child):
        check_adapter(parent, child)


@functools.cache
def install() -> None:
    nn.modules.module.register_module_module_registration_hook(notice_ddp)
    nn.modules.module.register_module_module_registration_hook(_avoid_fused_encoder)
    nn.modules.module.register_module_module_registration_hook(_check_new_adapter)
    register_optimizer_step_pre_hook(follow_masks)
    _private.allow_foreach(BlockSparseTensor)
    _private.allow_foreach(Replicated)
