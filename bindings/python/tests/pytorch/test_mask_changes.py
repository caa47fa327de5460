"""Masks that change during training."""

import copy
import functools
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import bsgemm
from bsgemm.torch import Linear, prune, regrow
from kinds import MASK
from twins import (
    FEWER,
    MORE,
    MOVED,
    Twin,
    as_grid,
    as_matrix,
    assert_close,
    assert_same,
    by_elements,
    check_against_twin,
    host,
    small_layer,
)

OPTIMIZERS = {
    "adamw": functools.partial(torch.optim.AdamW, lr=0.01, amsgrad=True),
    "fused": functools.partial(torch.optim.AdamW, lr=0.01, fused=True),
    "sgd": functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9),
}


def kept_by(layer, *masks):
    """By element, and by block."""
    kept = torch.from_numpy(np.logical_and.reduce(masks))
    return by_elements(kept, layer.block, (layer.in_features, layer.out_features)), kept


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("seed", range(3))
def test_training_follows_a_dense_twin(device, storage, optimizer, seed):
    """The mask changes between the backward pass and the step, while the last loss and its graph are alive."""
    draw = random.Random(seed)
    masks = [bsgemm.masks.random((4, 3), draw.choice([0, 0.25, 0.5, 0.5, 0.5, 1]), seed + turn) for turn in range(8)]
    layer = Linear(30, 10, (8, 4), MASK, True, device, torch.float64, activation="silu", gate=True, storage=storage)
    twin, parameters = Twin(layer), list(layer.parameters())
    ours, theirs = (OPTIMIZERS[optimizer](model.parameters()) for model in (layer, twin))
    for step in range(2 * len(masks)):
        x = torch.randn(6, 30, dtype=torch.float64)
        loss = (layer(x.to(device)) - 1).square().mean()
        loss.backward()
        (twin(x) - 1).square().mean().backward()
        if step % 2:
            layer.set_mask(masks[step // 2], ours)
            twin.set_mask(masks[step // 2], theirs)
        for each in (ours, theirs):
            each.step()
            each.zero_grad()
        twin.assert_weights(layer)
    assert all(now is before for now, before in zip(layer.parameters(), parameters, strict=True))


@pytest.mark.parametrize("masks", [[MOVED], [FEWER], [MORE], [MOVED, MORE], [FEWER, MASK]])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_backward_pass_in_flight_keeps_its_plan(device, storage, masks, autocast):
    layer, tolerance = small_layer(device, storage=storage, gate=True, activation="gelu"), 4e-3 if autocast else 2e-5
    x, old = torch.randn(5, 64, device=device, requires_grad=True), Twin(layer)
    with torch.autocast(device, torch.float16, autocast):
        before = layer(x)
    for mask in masks:
        layer.set_mask(mask)
    new, wide = Twin(layer), host(x).requires_grad_()
    gc.collect()
    (before.sum() + layer(x).sum()).backward()
    (old(wide).sum() + new(wide).sum()).backward()
    elements, blocks = kept_by(layer, MASK, *masks)
    assert_close(x.grad, wide.grad, tolerance)
    assert_close(as_matrix(layer, layer.weight.grad), old.weight.grad * elements + new.weight.grad, tolerance)
    assert_close(as_grid(layer, layer.gate.grad), old.gate.grad * blocks + new.gate.grad, tolerance)


def test_a_gradient_of_the_input_alone_leaves_the_weights_untouched():
    layer, x = small_layer(), torch.ones(64, requires_grad=True)
    expected, y = Twin(layer).weight.sum(0), layer(x)
    layer.set_mask(FEWER)
    assert_close(torch.autograd.grad(y.sum(), x)[0], expected)
    assert layer.weight.grad is None


def test_old_plans_and_weights_are_freed():
    layer = small_layer()
    loss = layer(torch.ones(64)).sum()
    old_weights, old_plans = weakref.ref(layer.weight.untyped_storage()), weakref.ref(layer.pattern)
    layer.set_mask(MOVED)
    loss.backward()
    assert old_weights() is None
    del loss
    assert old_plans() is None


def test_factored_state_and_several_optimisers(storage):
    layer = small_layer(storage=storage, gate=True)
    optimizers = [torch.optim.Adafactor([layer.weight]), torch.optim.Adam([layer.gate])]
    for mask in (MORE, FEWER, MASK):
        check_against_twin(layer)
        for optimizer in optimizers:
            optimizer.step()
        layer.set_mask(mask, optimizers)
    assert layer.weight.isfinite().all()


def test_a_refused_change_changes_nothing():
    model = nn.Sequential(Linear(64, 64, 16, np.ones((4, 4))), small_layer())
    before = copy.deepcopy(model.state_dict())
    for change, message in (
        (lambda: model[1].set_mask(MASK.T), "mask.shape is"),
        (lambda: prune(model, 20), "density is 20"),
        (lambda: prune(model, 0.1, scope="all"), "scope is 'all'"),
        (lambda: regrow(model, -1), "fraction is -1"),
        (lambda: prune(model, 0.1, include="2"), "no sparse layer matches .* has '0', '1'"),
    ):
        with pytest.raises(ValueError, match=message):
            change()
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def ranked_layers(device, storage):
    """Each block's norm grows with its position, and the second layer's are all the larger."""
    model = nn.Sequential(*(Linear(4, 8, 2, [[1, 1, 1, 0], [0, 1, 1, 1]], storage=storage) for _ in range(2)))
    for index, layer in enumerate(model):
        values = (torch.arange(1.0, 9).view(2, 4) + 10 * index) * layer.mask
        layer.weight.data[...] = by_elements(values, (2, 2), (4, 8))
    return model.to(device)


def test_prune(device, storage):
    model = ranked_layers(device, storage)
    report = prune(model, 0.5)
    assert all(layer.mask.tolist() == [[0, 0, 1, 0], [0, 1, 1, 1]] for layer in model)
    assert report.layers["0"].retained == pytest.approx(1 - 5 / 163)
    assert [layer.density for layer in prune(model, 0.9).layers.values()] == [0.5, 0.5]
    prune(model, 5 / 16, scope="global")
    assert [layer.block_count for layer in model] == [1, 4]
    assert_same(model[0].block_norms(), [[0, 0, 0, 0], [0, 0, 0, 16]])


def test_prune_ranks_by_the_gated_weights():
    layer = small_layer(gate=True)
    layer.gate.data[0, 2] = 0
    prune(layer, 4 / 12)
    assert_same(layer.mask, [[1, 0, 0], *MASK[1:].tolist()])


def test_regrow(device, storage):
    model = ranked_layers(device, storage)
    regrow(model, 0.9, include="1")  # Only two blocks are absent, so only two move.
    assert model[0].mask.tolist() == [[1, 1, 1, 0], [0, 1, 1, 1]]
    assert model[1].mask.tolist() == [[0, 0, 1, 1], [1, 1, 1, 1]]
    assert_same(model[1].block_norms(), [[0, 0, 26, 0], [0, 32, 34, 36]])


def test_regrow_draws_from_its_generator():
    def mask_after(seed):
        layer = Linear(16, 16, 1, np.eye(16))
        regrow(layer, 1, generator=torch.Generator().manual_seed(seed))
        return layer.mask.tolist()

    assert mask_after(1) == mask_after(1) != mask_after(2)
