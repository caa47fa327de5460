"""Code that takes the layer for an `nn.Linear`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

from bsgemm.torch import CheckpointError, Linear, densify, load_checkpoint, prune, sparsify
from twins import (
    as_matrix,
    assert_close,
    assert_same,
    check_against_twin,
    elements_of,
    host,
    linear_like,
    square_layer,
    stored,
    train,
)

INITIALISERS = [
    "kaiming_normal_",
    "kaiming_uniform_",
    "xavier_normal_",
    "trunc_normal_",
    "orthogonal_",
    "eye_",
    "ones_",
]


@pytest.mark.parametrize("name", INITIALISERS)
@pytest.mark.parametrize("through_data", [False, True])
def test_initialisers(device, storage, name, through_data):
    layer = square_layer(0, device, storage=storage)
    twin = linear_like(layer)
    for each in (layer, twin):
        torch.manual_seed(1)
        getattr(nn.init, name)(each.weight.data if through_data else each.weight)
    assert_same(as_matrix(layer, layer.weight), host(twin.weight) * elements_of(layer))


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    "apply",
    [parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm, nn.utils.spectral_norm],
    ids=lambda function: f"{function.__module__}.{function.__name__}",
)
def test_normalised_weights(storage, apply):
    layer = square_layer(storage=storage, dtype=torch.float64)
    twin, x, inside = linear_like(layer), torch.randn(3, 64, dtype=torch.float64), elements_of(layer)
    for each in (layer, twin):
        torch.manual_seed(1)
        apply(each)
    (matrix,) = (each for each in twin.parameters() if each.shape == inside.shape)
    matrix.register_hook(lambda gradient: gradient * inside)
    for each in (layer, twin):
        train(each, torch.optim.SGD(each.parameters(), 1), 2)
    assert_close(layer(x), twin(x))


def test_a_parent_multiplies_by_the_weight(device, storage):
    layer = square_layer(0, device, storage=storage)
    check_against_twin(layer, call=lambda x: (layer.weight @ x.T).T + layer.bias)
    check_against_twin(layer, call=lambda x: (nn.functional.linear(x, layer.weight, layer.bias) + layer(x)) / 2)


def test_mamba(storage):
    transformers = pytest.importorskip("transformers")
    config = transformers.MambaConfig(vocab_size=20, hidden_size=16, num_hidden_layers=1, time_step_rank=8)
    model, tokens = transformers.MambaModel(config), torch.randint(20, (2, 5))
    assert "layers.0.mixer.dt_proj" in sparsify(model, 4, 0.5, storage=storage).layers
    densify(twin := copy.deepcopy(model))
    assert_close(model(tokens).last_hidden_state, twin(tokens).last_hidden_state)


@pytest.mark.parametrize("options", [{}, {"gate": True, "activation": "silu"}])
@pytest.mark.parametrize("stacked", [False, True])
def test_a_layer_put_in_an_encoder_by_hand(storage, options, stacked):
    model, x = nn.TransformerEncoderLayer(64, 2, 64, 0, batch_first=True), torch.randn(2, 5, 64)
    model.linear1 = square_layer(storage=storage, **options)
    model = nn.TransformerEncoder(model, 2) if stacked else model
    padding = (torch.arange(5) > 3).expand(2, 5)
    densify(twin := copy.deepcopy(model))
    with torch.no_grad():
        assert_close(*(each(x, src_key_padding_mask=padding)[:, :4] for each in (model.eval(), twin)))


def test_muon(device, storage):
    layer = square_layer(0, device, storage=storage, bias=False)
    before = host(layer.weight)
    train(layer, torch.optim.Muon(layer.parameters(), 0.02), 20)
    assert torch.equal(as_matrix(layer, layer.weight) != before, elements_of(layer))


def test_padding_never_counts(storage):
    layer = Linear(33, 33, 32, np.ones((2, 2)), storage=storage)
    nn.init.normal_(layer.weight)
    layer.weight.data[:32, :32] /= 2
    assert stored(layer.weight).count_nonzero() == 33 * 33
    prune(layer, 0.25)
    assert layer.mask.tolist() == [[True, False], [False, False]]


def test_a_checkpoint_brings_its_activation():
    saved, x = nn.Sequential(square_layer(activation="gelu")), torch.randn(64)
    load_checkpoint(model := nn.Sequential(nn.Linear(64, 64)), saved.state_dict())
    assert_same(model(x), saved(x))
    for activation in ("relu", None):
        for load in (load_checkpoint, nn.Module.load_state_dict):
            with pytest.raises(CheckpointError, match="with the activation 'gelu'; in the model it has"):
                load(nn.Sequential(square_layer(1, activation=activation)), saved.state_dict())


def sparse_state():
    return nn.Sequential(square_layer()).state_dict()


@pytest.mark.parametrize(
    ("make", "convert"),
    [
        (square_layer, densify),
        (lambda: nn.Linear(64, 64), lambda model: load_checkpoint(model, sparse_state())),
        (square_layer, lambda model: model.double().float()),
    ],
)
def test_hooks_are_kept(make, convert):
    model, calls = nn.Sequential(make()), []
    layer, kind = model[0], type(model[0])
    registrations = (
        layer.register_forward_pre_hook,
        layer.register_forward_hook,
        layer.register_full_backward_hook,
        layer.weight.register_hook,
        layer.weight.register_post_accumulate_grad_hook,
    )
    handles = [each(lambda *_, index=index: calls.append(index)) for index, each in enumerate(registrations)]
    model(torch.ones(64, requires_grad=True))
    convert(model)
    assert type(model[0]) is not kind or kind is Linear
    for expected in ([0, 1, 2, 3, 4], []):
        calls.clear()
        model(torch.ones(64, requires_grad=True)).sum().backward()
        assert sorted(calls) == expected
        for handle in handles:
            handle.remove()


def test_sparsify_keeps_a_weights_hooks():
    model, calls = nn.Sequential(nn.Linear(64, 64)), []
    model[0].weight.register_hook(lambda gradient: 2 * gradient)
    model[0].weight.register_post_accumulate_grad_hook(calls.append)
    sparsify(model, 8)
    model(torch.ones(64)).sum().backward()
    assert_same(model[0].weight.grad, 2 * elements_of(model[0]))
    assert len(calls) == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda w, other: torch.zeros_like(w).add_(1),
        lambda w, other: torch.empty_like(w).copy_(torch.ones(64, 64)),
        lambda w, other: torch.full_like(w, 2),
        lambda w, other: torch.zeros_like(w).add_(w).add_(other).div_(2),
        lambda w, other: w.clone().fill_diagonal_(1),
        lambda w, other: w.double().exp_(),
        lambda w, other: (w - other) * other,
        lambda w, other: torch.maximum(w, other).sum(0),
        lambda w, other: (w * 2).clamp_(min=0.01),
        lambda w, other: w.T.contiguous().view(-1)[5:70],
        lambda w, other: torch.cat([w, other]).split(100)[1],
        lambda w, other: w.where(w > 0, other),
        lambda w, other: torch.ones(64, 64).mul_(w),
        lambda w, other: w.abs().flatten().kthvalue(3000).values,
    ],
)
def test_what_is_computed_from_a_weight(storage, use):
    layers = [square_layer(seed, storage=storage) for seed in (0, 1)]
    expected = use(*(as_matrix(each, each.weight).float() for each in layers))
    assert_close(use(*(each.weight.detach() for each in layers)), expected)
