"""Ways in which weights, or what is kept for them, could be paired with another mask."""

import copy
import itertools
import sys

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, get_swa_multi_avg_fn
from torch.utils.checkpoint import checkpoint

import bsgemm
from bsgemm.torch import Linear, densify, load_checkpoint, prune, regrow, sparsify
from twins import (
    Twin,
    as_matrix,
    assert_close,
    assert_same,
    check_against_twin,
    elements_of,
    host,
    square_layer,
    train,
)


def test_an_older_checkpoint_with_more_blocks_under_a_fused_optimiser(device, storage):
    layer = Linear(64, 2048, 8, bsgemm.masks.random((8, 256), 0.5, 0), True, device, torch.float64, storage=storage)
    twin = Twin(layer)
    ours, theirs = (torch.optim.AdamW(each.parameters(), 0.01, fused=True) for each in (layer, twin))
    saved = copy.deepcopy(layer.state_dict()), copy.deepcopy(twin.state_dict())

    def prune_both():
        prune(layer, 0.1, optimizer=ours)
        twin.set_mask(layer.mask, theirs)

    def load_both():
        layer.load_state_dict(saved[0])
        twin.set_mask(layer.mask, theirs)
        twin.load_state_dict(saved[1])

    for change in (lambda: None, prune_both, load_both):
        change()
        train(layer, ours)
        train(twin, theirs)
        twin.assert_weights(layer)


@pytest.mark.parametrize("change", [lambda layer: regrow(layer, 0.3), lambda layer: prune(layer, 0.3)])
@pytest.mark.parametrize("fused", [False, True])
def test_state_follows_without_the_optimiser_being_named(device, storage, change, fused):
    layer = square_layer(0, device, dtype=torch.float64, gate=True, storage=storage)
    twin = Twin(layer)
    ours, theirs = (torch.optim.AdamW(each.parameters(), 0.01, fused=fused) for each in (layer, twin))
    for _ in range(2):
        train(layer, ours, 5)
        train(twin, theirs, 5)
        twin.assert_weights(layer)
        for _ in range(2):  # A block can leave and come back between two steps.
            change(layer)
            twin.set_mask(layer.mask, theirs)


def dense_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)).double()


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("loads", [False, True])
def test_an_optimiser_made_before_the_layers(storage, gate, loads):
    early, late = dense_model(), dense_model()
    made_before = torch.optim.AdamW(early.parameters(), 0.01)
    sparsify(late, 8, 0.5, storage=storage, gate=gate)
    if loads:
        load_checkpoint(early, late.state_dict())
    else:
        sparsify(early, 8, 0.5, storage=storage, gate=gate)
    made_after = torch.optim.AdamW(late.parameters(), 0.01)
    train(late, made_after, 2)
    train(early, made_before, 2)
    torch.testing.assert_close(early.state_dict(), late.state_dict(), rtol=0, atol=0)

    made_before.load_state_dict(copy.deepcopy(made_after.state_dict()))
    train(late, made_after)
    train(early, made_before)
    torch.testing.assert_close(early.state_dict(), late.state_dict(), rtol=0, atol=0)


def test_an_optimiser_outlives_sparsify_and_densify():
    model = dense_model()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    train(model, optimizer)
    moment = optimizer.state[model[0].weight]["exp_avg"].clone()
    sparsify(model, 8, 0.5)
    kept = elements_of(model[0])
    densify(model)
    assert_same(optimizer.state[model[0].weight]["exp_avg"], moment * kept)
    train(model, optimizer)
    assert model[0].weight[~kept].all()


@pytest.mark.parametrize("averaging", [None, get_ema_multi_avg_fn(0.75), get_swa_multi_avg_fn()])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_averaged_model(device, storage, averaging, use_buffers):
    layer = square_layer(0, device, dtype=torch.float64, storage=storage)
    twin = Twin(layer)
    ours, theirs = (AveragedModel(each, multi_avg_fn=averaging, use_buffers=use_buffers) for each in (layer, twin))
    stayed = elements_of(layer)
    for _ in range(3):
        ours.update_parameters(layer)
        theirs.update_parameters(twin)
        for each in (layer, twin):
            train(each, torch.optim.SGD(each.parameters(), 1))
        stayed = stayed & elements_of(layer)
        regrow(layer, 0.3)
        twin.set_mask(layer.mask)
    assert stayed.any()
    assert_close(host(ours.module.dense_weight()) * stayed, theirs.module.weight * stayed, 1e-7)  # 1/n is fp32.
    check_against_twin(ours.module)


def average_by_copying(mean, new):
    for own, other in zip(mean.values(), new.values(), strict=True):
        own.copy_((own + other) / 2 if own.is_floating_point() else other)


def average_in_place(mean, new):
    for own, other in zip(mean.values(), new.values(), strict=True):
        if own.is_floating_point():
            own *= 0.5
            own += 0.5 * other.detach()


def average_in_lists(mean, new):
    keys = [key for key, each in mean.items() if each.is_floating_point()]
    torch._foreach_lerp_([mean[key] for key in keys], [new[key] for key in keys], 0.5)


@pytest.mark.parametrize("average", [average_by_copying, average_in_place, average_in_lists])
@pytest.mark.parametrize("cloned", [False, True])
def test_averaging_state_dicts(device, storage, average, cloned):
    """As timm's moving averages and many others do."""

    def run(mean, layer):
        state = {key: each.clone() for key, each in mean.state_dict().items()} if cloned else mean.state_dict()
        expected = (host(mean.weight) + host(layer.weight)) / 2
        average(state, layer.state_dict())
        mean.load_state_dict(state)
        assert_close(mean.weight, expected * elements_of(mean))

    layer = square_layer(0, device, storage=storage)
    for _ in range(2):
        mean = copy.deepcopy(layer)
        train(layer, torch.optim.SGD(layer.parameters(), 1))
        run(mean, layer)
        regrow(layer, 0.5)
    if storage == "dense":
        run(mean, layer)
    else:
        with pytest.raises(bsgemm.torch.CheckpointError, match="under different masks"):
            run(mean, layer)


def test_an_average_that_takes_the_live_mask_keeps_nothing_outside_it(device):
    """As timm's ModelEmaV3 does."""
    layer = square_layer(0, device, storage="dense")
    mean = copy.deepcopy(layer)
    regrow(layer, 0.5)
    expected = (host(mean.weight) + host(layer.weight)) / 2 * elements_of(layer)
    for old, new in zip(mean.state_dict().values(), layer.state_dict().values(), strict=True):
        old.lerp_(new, 0.5) if old.is_floating_point() else old.copy_(new)
    assert_close(mean.weight.detach().values(), expected)


def test_a_regrown_layer_saves_plain_tensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    layer, x = square_layer(gate=True), torch.randn(64)
    regrow(layer, 0.5)
    torch.save(layer.state_dict(), tmp_path / "pickled")
    safetensors.save_file(layer.state_dict(), tmp_path / "safe")
    for state in (torch.load(tmp_path / "pickled"), safetensors.load_file(tmp_path / "safe"), layer.state_dict()):
        assert {type(each) for each in copy.deepcopy(state).values()} == {torch.Tensor}
        (other := square_layer(1, gate=True)).load_state_dict(state, assign=True)
        assert_same(other(x), layer(x))
        assert_same(torch.func.functional_call(square_layer(1, gate=True), state, x), layer(x))
    for own, saved in zip(entries(other := square_layer(1, gate=True)), entries(layer), strict=True):
        own.copy_(saved)
    assert_same(other(x), layer(x))


def test_a_state_dict_taken_before_a_change(device, storage):
    layer, x = square_layer(0, device, gate=True, storage=storage), torch.randn(64, device=device)
    expected, state = layer(x), layer.state_dict()
    regrow(layer, 0.5)
    for target in (square_layer(1, device, gate=True, storage=storage), layer):
        target.load_state_dict(state)
        assert_same(target(x), expected)
    other = square_layer(1, device, gate=True, storage="dense" if storage == "packed" else "packed")
    other.load_state_dict(state)
    assert_close(other(x), expected)  # Other strides may be summed in another order.


def entries(layer):
    return layer.state_dict().values()


def data(layer):
    return [each.data for each in itertools.chain(layer.parameters(), layer.buffers())]


@pytest.mark.parametrize("tensors", [entries, data, nn.Module.parameters])
@pytest.mark.parametrize("together", [False, True])
def test_copying_tensor_by_tensor(device, storage, tensors, together):
    target, source = (square_layer(seed, device, gate=True, storage=storage) for seed in (0, 1))
    x = torch.randn(64, device=device)
    target(x)
    with torch.no_grad():
        if together and tensors is not entries:
            torch._foreach_copy_(list(tensors(target)), list(tensors(source)))
        else:
            for p, q in zip(tensors(target), tensors(source), strict=True):
                p.copy_(q)
    assert_same(target(x), source(x))
    assert_same(target.mask, source.mask)


def test_the_mask_is_changed_only_by_set_mask():
    layer, other = square_layer(0), square_layer(1)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match="set_mask"):
        layer.mask = other.mask
    with pytest.raises(ValueError, match="set_mask"):
        layer.mask[:] = False
    with pytest.raises(ValueError, match="set_mask"):
        layer.mask[0][1] = False
    with pytest.raises(ValueError, match="set_mask"):
        layer.mask.data.copy_(other.mask)
    with pytest.raises(ValueError, match="set_mask"):
        layer.mask &= other.mask
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    mask = layer.mask
    for row, col in itertools.product(range(7), range(8)):
        mask[row][col] = False
    mask[7] = True
    layer.set_mask(mask.logical_not_())
    assert layer.mask.sum(1).tolist() == [8] * 7 + [0]


def test_a_shared_weight_moves_once(storage):
    model = nn.Sequential(square_layer(0, storage=storage), square_layer(1, storage=storage))
    model[1].weight = model[0].weight
    before = as_matrix(model[0], model[0].weight)
    regrow(model, 0.25)
    assert model[1].weight is model[0].weight
    for layer in model:
        assert_same(layer.dense_weight(), before * elements_of(layer))
        assert layer.block_norms().count_nonzero() == 24
        check_against_twin(layer)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_change_before_a_checkpoint_is_recomputed(device, storage, reentrant):
    layer, x = square_layer(0, device, storage=storage), torch.randn(5, 64, device=device, requires_grad=True)
    y = checkpoint(layer, x, use_reentrant=reentrant)
    regrow(layer, 0.5)
    with pytest.raises(RuntimeError, match="change masks after the backward pass"):
        y.sum().backward()
    assert x.grad is None
    assert layer.weight.grad is None
    check_against_twin(layer, call=lambda x: checkpoint(layer, x, use_reentrant=reentrant))


def test_an_interrupt_at_any_line_leaves_the_old_layer_or_the_new(storage):
    def trained():
        layer = square_layer(gate=True, storage=storage)
        train(layer, optimizer := torch.optim.Adam(layer.parameters(), 0.1))
        return layer, optimizer

    def outcome(layer, optimizer):
        optimizer.step()  # With the gradients from before the change.
        return layer(torch.ones(64)).tolist()

    def change(layer, optimizer, lines):
        """Returns the lines that it could still have run."""

        def trace(frame, event, argument):
            nonlocal lines
            if event == "line" and (lines := lines - 1) == 0:
                raise KeyboardInterrupt
            return trace if frame.f_globals["__name__"].startswith("bsgemm.torch") else None

        sys.settrace(trace)
        try:
            with torch.enable_grad():
                regrow(layer, 0.5, optimizer=optimizer, generator=torch.Generator().manual_seed(0))
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        return lines

    total = -change(*(changed := trained()), 0)
    old, new, seen = outcome(*trained()), outcome(*changed), []
    for lines in range(1, total, 11):
        change(*(pair := trained()), lines)
        seen.append([old, new].index(outcome(*pair)))
    assert set(seen) == {0, 1}
