"""One rank. Each scenario compares its part of a wrapped model with the whole model in this one process."""

import copy
import datetime
import sys
import traceback
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as distributed_checkpoint
from torch import nn
from torch.distributed._composable import replicate
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from bsgemm.torch import CheckpointError, Linear, densify, prune, quantize, regrow, sparsify
from kinds import MASK
from twins import FEWER, MORE, MOVED, Twin, assert_close, assert_same, host, layer_of_ones, small_layer


def device():
    return "cuda" if dist.get_backend() == "nccl" else "cpu"


def batches():
    """All ranks' inputs, and this one's."""
    x = torch.randn(dist.get_world_size(), 5, 64, dtype=torch.float64).to(device())
    return x, x[dist.get_rank()]


def mesh():
    return init_device_mesh(device(), (dist.get_world_size(),))


def ddp(model):
    return DistributedDataParallel(model, gradient_as_bucket_view=True)


def fsdp(model):
    shared = mesh()
    for module in (*model, model):
        fully_shard(module, mesh=shared)
    return model


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def two_layers(storage, seed=0, mask=MASK):
    torch.manual_seed(seed)
    first = small_layer(mask=mask, storage=storage, gate=True, activation="gelu")
    return nn.Sequential(first, Linear(48, 60, 16, MOVED.T, storage=storage)).to(device(), torch.float64)


def assert_alike(model, single):
    for (key, found), expected in zip(model.state_dict().items(), single.state_dict().values(), strict=True):
        assert_close(whole(found), expected, 0 if key.endswith(("mask", "header")) else 1e-10)


def gradients_are_averaged(wrap, storage, folder):
    layer = layer_of_ones(device(), storage=storage)
    wrapped = wrap(nn.Sequential(layer))
    wrapped(torch.ones(5, 64, device=device())).sum().backward()
    assert_same(whole(layer.weight.grad), 5 * whole(layer.weight))


def training_with_changing_masks(wrap, storage, folder):
    model, single, rank = two_layers(storage), two_layers(storage), dist.get_rank()
    wrapped = wrap(model)
    ours, theirs = (torch.optim.AdamW(each.parameters(), lr=0.01) for each in (wrapped, single))
    for step in range(6):
        x, share = batches()
        for each, optimizer, inputs, seed in ((wrapped, ours, share, step + rank), (single, theirs, x, step)):
            each(inputs).square().mean().backward()
            if step % 2:  # The ranks draw different blocks, and the first one's must win.
                regrow(each, 0.4, optimizer=optimizer, generator=torch.Generator().manual_seed(seed))
            if step == 2 and storage == "dense":
                prune(each, 0.3, optimizer=optimizer, scope="global")
            optimizer.step()
            optimizer.zero_grad()
        assert_alike(model, single)


def a_backward_pass_in_flight(wrap, storage, folder):
    model = two_layers(storage)
    twins, wrapped = nn.Sequential(*map(Twin, model)), wrap(model)
    x = batches()[0][0].requires_grad_()
    y, wide = wrapped(x), host(x).requires_grad_()
    model[0].set_mask(MOVED)
    y.sum().backward()
    twins(wide).sum().backward()
    assert_close(x.grad, wide.grad)


def another_number_of_blocks(wrap, storage, folder):
    model, other = two_layers(storage), two_layers(storage, 1, MORE)
    before, wrapped = copy.deepcopy(model), wrap(model)
    with pytest.raises(ValueError, match="DDP or FSDP2 holds"):
        densify(model)
    if storage == "dense":
        for each in (model, before):
            each[0].set_mask(FEWER)
    else:
        with pytest.raises(ValueError, match=r"has 3 blocks, and the old one 5.* needs dense storage"):
            model[0].set_mask(FEWER)
        with pytest.raises(CheckpointError, match=r"needs dense storage|is sharded"):
            model.load_state_dict(other.state_dict())
    assert_alike(model, before)
    del wrapped


def distributed_checkpoints(wrap, storage, folder):
    saved, model = wrap(two_layers(storage, 1, MOVED)), two_layers(storage)
    wrapped = wrap(model)
    distributed_checkpoint.save(get_model_state_dict(saved), checkpoint_id=folder)
    distributed_checkpoint.load(state := get_model_state_dict(wrapped), checkpoint_id=folder)
    set_model_state_dict(wrapped, state)
    assert_alike(model, two_layers(storage, 1, MOVED))

    state = two_layers(storage, 2).state_dict() if dist.get_rank() == 0 else {}
    set_model_state_dict(wrapped, state, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    assert_alike(model, two_layers(storage, 2))


def what_is_the_wrappers_own(wrap, storage, folder):
    with pytest.raises(ValueError, match="DDP or FSDP2 holds"):
        sparsify(wrap(nn.Sequential(nn.Linear(4, 4, device=device()))))
    if wrap is ddp:  # Every rank takes the first one's mask, with its weights.
        rank = dist.get_rank()
        assert_alike(wrap(two_layers(storage, rank, [MASK, MORE][rank])).module, two_layers(storage))
        return
    model, single = fsdp(two_layers(storage).to("meta")).to_empty(device=device()), two_layers(storage)
    for each in (model, single):
        torch.manual_seed(1)
        for layer in each:
            layer.reset_parameters()
    assert_alike(model, single)
    model[0].unshard()
    with pytest.raises(RuntimeError, match=r"call reshard\(\)"):
        model[0].set_mask(MOVED)


def replicas_start_from_the_first_rank(wrap, storage, folder):
    rank = dist.get_rank()
    model, single, (x, share) = (
        two_layers(storage, rank, [MASK, MORE][rank]),
        two_layers(storage),
        batches(),
    )
    wrapped = wrap(model)
    for each, inputs in ((wrapped, share), (single, x)):
        each(inputs).square().mean().backward()
        torch.optim.SGD(each.parameters(), 1).step()
    assert_alike(model, single)


def broadcasting_by_hand(tensors, storage, folder):
    rank, x = dist.get_rank(), batches()[0].fill_(1)
    model = two_layers(storage, rank, [MASK, MOVED][rank])
    model(x)
    for each in tensors(model):
        dist.broadcast(each, 0)
    assert_same(model(x), two_layers(storage)(x))


def entries(model):
    return model.state_dict().values()


def data(model):
    return [each.data for each in (*model.parameters(), *model.buffers())]


def a_sharded_optimiser(wrap, storage, folder):
    model, single = two_layers(storage), two_layers(storage)
    wrapped, (x, share) = wrap(model), batches()
    ours, theirs = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam), torch.optim.Adam(single.parameters())
    for each, optimizer, inputs in ((wrapped, ours, share), (single, theirs, x)):
        for step in range(2):
            optimizer.zero_grad()
            each(inputs).square().mean().backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.01)
            optimizer.step()
            regrow(each, 0.4, generator=torch.Generator().manual_seed(step))
    assert_alike(model, single)


def a_parent_multiplies_by_the_weight(wrap, storage, folder):
    class Parent(nn.Sequential):
        def forward(self, x):
            return self[1](x @ self[0].weight.T + self[0](x))

    model, single, (x, share) = Parent(*two_layers(storage)), Parent(*two_layers(storage)), batches()
    wrapped = fully_shard(model, mesh=mesh()) if wrap is fsdp else wrap(model)
    for each, inputs in ((wrapped, share), (single, x)):
        each(inputs).square().mean().backward()
        torch.optim.SGD(each.parameters(), 1).step()
    assert_alike(model, single)


def compiled_training(wrap, storage, folder):
    model, single = two_layers(storage), two_layers(storage)
    torch.compiler.reset()
    backend = "inductor" if device() == "cuda" else "aot_eager"
    if wrap is fsdp:  # It is compiled layer by layer.
        for layer in model:
            layer.compile(backend=backend)
    wrapped = wrap(model) if wrap is fsdp else torch.compile(wrap(model), backend=backend)
    for step in range(2):
        x, share = batches()
        for each, inputs in ((wrapped, share), (single, x)):
            each.zero_grad()
            each(inputs).square().mean().backward()
            torch.optim.SGD(each.parameters(), 1).step()
            regrow(each, 0.4, generator=torch.Generator().manual_seed(step))
    assert_alike(model, single)


def adapters_on_8_bit_weights(wrap, storage, folder):
    def model_of(rank):
        model = two_layers(storage, rank, MORE if rank else MASK).float()
        quantize(model, "float8_e4m3fn")
        return nn.Sequential(nn.Linear(64, 64, device=device()), *model)

    alone, model = model_of(0), model_of(dist.get_rank())
    wrapped = wrap(model)
    torch.manual_seed(1)
    everyone, own = (each.float() for each in batches())
    # A second forward pass would spoil the first's saved weights if DDP wrote to them.
    (wrapped(own) + wrapped(own)).sum().backward()
    (2 * alone(everyone)).sum(dim=(1, 2)).mean().backward()
    assert_same(model[1].dense_weight(), alone[1].dense_weight())
    assert_close(model[0].weight.grad, alone[0].weight.grad)


SCENARIOS = {
    f"{scenario.__name__}-{wrap.__name__}-{storage}": (scenario, wrap, storage)
    for scenario, wraps in {
        gradients_are_averaged: (ddp, fsdp),
        training_with_changing_masks: (ddp, fsdp),
        a_backward_pass_in_flight: (ddp, fsdp),
        another_number_of_blocks: (ddp, fsdp),
        distributed_checkpoints: (ddp, fsdp),
        what_is_the_wrappers_own: (ddp, fsdp),
        a_parent_multiplies_by_the_weight: (ddp, fsdp),
        replicas_start_from_the_first_rank: (DistributedDataParallel, replicate),
        broadcasting_by_hand: (entries, data),
        a_sharded_optimiser: (ddp,),
        adapters_on_8_bit_weights: (ddp,),
        compiled_training: (ddp, fsdp),
    }.items()
    for wrap in wraps
    for storage in ("packed", "dense")
}


def main(backend, count, rank, folder):
    """Writes each scenario's outcome, and stops at a failure, after which several ranks may be out of step."""
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group(backend, (folder / "store").as_uri(), timeout, world_size=count, rank=rank)
    for name, (scenario, wrap, storage) in SCENARIOS.items():
        outcome = folder / f"{name}.{rank}"
        try:
            scenario(wrap, storage, folder / name)
        except BaseException:
            outcome.write_text(traceback.format_exc())
            if count > 1:
                raise
        else:
            outcome.write_text("passed")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
