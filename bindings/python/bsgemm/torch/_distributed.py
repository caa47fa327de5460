"""Helpers for parameters that DDP replicates or FSDP2 shards."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bsgemm.torch._pattern import Pattern, constant


def is_sharded(tensor: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # Slow to import, and needless until someone has.
    return module is not None and isinstance(tensor, module.DTensor)


def whole(tensor: Tensor) -> Tensor:
    """Gathers a sharded tensor, for which all its ranks must call this."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def assign(target: Tensor, values: Tensor) -> None:
    """Copies whole values in, or this rank's shard of them, without telling autograd."""
    if is_sharded(target):
        from torch.distributed.tensor import distribute_tensor

        values = distribute_tensor(values, target.device_mesh, target.placements, src_data_rank=None)
    target.data.copy_(values)


def wrapper_of(parameter: Tensor) -> Any:
    """The DistributedDataParallel that holds a block-sparse parameter, or None."""
    reference = getattr(parameter, "wrapper", None)
    return None if reference is None else reference()


def groups_of(parameter: Tensor) -> list[Any]:
    """The process groups that share the parameter."""
    if is_sharded(parameter):
        return list(parameter.device_mesh.get_all_groups())
    return [] if (wrapper := wrapper_of(parameter)) is None else [wrapper.process_group]


def is_held(layer: nn.Module, model: nn.Module) -> bool:
    """Whether DDP or FSDP2 relies on a layer's parameters. Only the model can tell that of a dense layer and DDP."""
    return (
        isinstance(model, nn.parallel.DistributedDataParallel)
        or getattr(layer, "_is_fsdp_managed_module", False)
        or any(groups_of(each) for each in layer.parameters())
    )


def agreed(old: Pattern, mask: object, groups: Sequence[Any], device: torch.device) -> Pattern:
    """The pattern that follows `old`, under the mask that the first rank gives."""
    pattern = old.with_mask(mask)
    if not groups or device.type == "meta":
        return pattern
    shared = constant(pattern.present, device).byte()
    for group in groups:
        torch.distributed.broadcast(shared, group=group, group_src=0)
    return old.with_mask(shared)
