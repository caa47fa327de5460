"""State dicts."""

import copy
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from bsgemm.torch import CheckpointError, Linear, load_checkpoint, sparsify
from kinds import MASK
from twins import FEWER, MORE, MOVED, assert_same, check_against_twin, small_layer


def through_torch(state, path):
    torch.save(state, path)
    return torch.load(path, weights_only=True)


def through_safetensors(state, path):
    files = pytest.importorskip("safetensors.torch")
    files.save_file(state, path)
    return files.load_file(path)


@pytest.mark.parametrize("through", [through_torch, through_safetensors])
@pytest.mark.parametrize("saved_storage", ["packed", "dense"])
@pytest.mark.parametrize("mask", [MASK, MOVED, FEWER, MORE, 0 * MASK])
def test_a_layer_loads_another_mask(tmp_path, device, storage, saved_storage, through, mask):
    saved, layer = (
        small_layer(device, mask, gate=True, storage=saved_storage),
        small_layer(device, gate=True, storage=storage),
    )
    parameters, earlier_graph = list(layer.parameters()), check_against_twin(layer)
    layer.load_state_dict(through(saved.state_dict(), tmp_path / "file"))
    assert_same(layer.mask, mask)
    assert_same(layer.dense_weight(), saved.dense_weight())
    assert_same(layer.bias, saved.bias)
    check_against_twin(layer)
    assert all(now is before for now, before in zip(layer.parameters(), parameters, strict=True))
    del earlier_graph


def test_the_format(storage):
    state = Linear(60, 45, (16, 15), MASK, gate=True, storage=storage).state_dict()
    checksum, is_dense = zlib.crc32(bytes(MASK.ravel().tolist())), storage == "dense"
    assert state.pop("bsgemm_header").tolist() == [1, 60, 45, 16, 15, is_dense, checksum]
    assert state.pop("bsgemm_activation").tolist() == [0, 0]
    assert {key: value.shape for key, value in state.items()} == {
        "weight": (45, 60) if is_dense else (5, 16, 15),
        "bias": (45,),
        "gate": (4, 3) if is_dense else (5,),
        "mask": (4, 3),
    }


def test_a_checkpoint_of_version_1():
    """The file must never change. It holds these numbers, in a packed layer and then a dense one."""
    state = pytest.importorskip("safetensors.torch").load_file(Path(__file__).with_name("version_1.safetensors"))
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 3, bias=False))
    load_checkpoint(model, state)
    first = np.array([[0, 0, 0, 1], [0, 0, 0, 2], [2 * 3, 2 * 4, 2 * 5, 0]])
    second = np.array([[1, 2, 0], [3, 4, 0], [0, 0, 5 / 2], [0, 0, 6 / 2]])
    assert [(layer.storage, layer.block) for layer in model] == [("packed", (2, 3)), ("dense", (2, 2))]
    assert_same(model(torch.eye(3)), (first + np.array([1, 2, 3, 4])) @ second)


def dense_model():
    return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.Linear(64, 48), nn.Linear(48, 2))


def sparse_model(density=0.5, **keywords):
    model = dense_model()
    nn.init.normal_(model[0].weight)
    sparsify(model, 16, density, "[12]", **keywords)
    return model


@pytest.mark.parametrize("place", ["cpu", "meta"])
@pytest.mark.parametrize("gate", [False, True])
def test_a_dense_model_takes_the_checkpoints_layers(storage, gate, place):
    saved, model, x = sparse_model(storage=storage, gate=gate), dense_model().to(place), torch.randn(64)
    load_checkpoint(model, saved.state_dict(), assign=place == "meta")
    assert repr(model) == repr(saved)
    assert_same(model(x), saved(x))


def test_one_of_two_tied_entries_is_enough():
    saved, model = sparse_model(), dense_model()
    for each in (saved, model):
        each[1].bias = each[0].bias
    load_checkpoint(model, {key: value for key, value in saved.state_dict().items() if key != "1.bias"})
    assert model[1].bias is model[0].bias
    assert_same(model[1].bias, saved[1].bias)


def test_a_state_dict_in_a_functional_call(device):
    layer, other, x = small_layer(device), small_layer(device, MOVED), torch.randn(64, device=device)
    assert_same(torch.func.functional_call(layer, other.state_dict(), x), other(x))
    assert_same(layer.mask, MASK)
    check_against_twin(layer)
    with pytest.raises(ValueError, match="without their mask"):
        torch.func.functional_call(layer, {"weight": other.state_dict()["weight"]}, x)


def test_a_parametrized_weight():
    saved, layer = (nn.utils.parametrizations.weight_norm(small_layer(mask=mask)) for mask in (MOVED, MASK))
    layer.load_state_dict(saved.state_dict())
    assert_same(layer.mask, MOVED)
    assert_same(layer(torch.ones(64)), saved(torch.ones(64)))
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    assert_same(compiled(torch.ones(64)), saved(torch.ones(64)))
    with pytest.raises(ValueError, match="parametrized"):
        layer.set_mask(MASK)


def test_a_partial_checkpoint():
    model = sparse_model()
    missing, unexpected = model.load_state_dict({"2.bias": torch.ones(48), "2.other": torch.ones(1)}, strict=False)
    assert ({key for key in missing if key.startswith("2.")}, unexpected) == (
        {"2.weight", "2.mask", "2.bsgemm_header"},
        ["2.other"],
    )
    assert_same(model[2].bias, np.ones(48))


def with_field(index, value):
    return lambda header: header.index_fill(0, torch.tensor(index), value)


def layer_entries(*arguments, **keywords):
    return {f"2.{key}": value for key, value in Linear(*arguments, **keywords).state_dict().items()}


# What becomes of some entries, where None removes one, and the message.
SPARSE_FAULTS = [
    ({"2.bsgemm_header": with_field(0, 3)}, r"format version \[3\]; this bsgemm reads versions 1 and 2"),
    ({"2.bsgemm_header": with_field(1, -5)}, "has shape|is damaged"),
    ({"2.bsgemm_header": with_field(3, 0)}, "is damaged"),
    ({"2.bsgemm_header": with_field(5, 7)}, "is damaged"),
    ({"2.bsgemm_header": lambda header: header[:4]}, "is damaged"),
    ({"2.bsgemm_header": torch.Tensor.half}, "expected values of torch.int64"),
    ({"2.bsgemm_header": None}, "lacks '2.bsgemm_header'|unexpected .*'2.mask'"),
    ({"2.mask": None}, "lacks '2.mask'"),
    ({"2.mask": lambda mask: mask.flatten().roll(1).view_as(mask)}, "checksum"),
    ({"2.mask": torch.t}, r"has shape \[3, 4\]"),
    ({"2.mask": torch.Tensor.tolist}, "is a list"),
    ({"2.weight": lambda weight: weight[1:]}, r"'2.weight' is .* expected \[3, 16, 16\]"),
    ({"2.weight": torch.Tensor.long}, "'2.weight' is torch.int64"),
    ({"2.weight": lambda weight: weight.to("meta")}, "'2.weight' is on the meta device"),
    ({"2.weight": None}, "lacks '2.weight'"),
    ({"2.bias": lambda bias: bias[1:]}, "'2.bias' is"),
    ({"2.bias": None}, "lacks '2.bias'"),
    (layer_entries(64, 40, 16, MASK), "64 x 40|64, 40"),
]
FAULTS_IN_A_SPARSE_MODEL = [
    (layer_entries(64, 48, 32, np.ones((2, 2))), "in blocks of 32 x 32; in the model it is 64 x 48 in blocks of 16"),
    (layer_entries(64, 48, 16, MASK, gate=True), "has no gate"),
    ({"2.weight": torch.ones(48, 64), "2.mask": None, "2.bsgemm_header": None}, "load a dense one before sparsify"),
]
DENSE_FAULTS = [
    ({"3.weight": torch.t}, r"'3.weight' has shape \[48, 2\]"),
    ({"3.bias": None}, "lacks '3.bias'"),
    ({"4.bias": torch.ones(1)}, "unexpected '4.bias'"),
]


def check_refusal(model, load, changes, message):
    state = sparse_model(0.25).state_dict()
    state.update({key: change(state[key]) if callable(change) else change for key, change in changes.items()})
    before, modules = copy.deepcopy(model.state_dict()), list(model.modules())
    with pytest.raises(CheckpointError, match=message):
        load(model, {key: value for key, value in state.items() if value is not None})
    assert list(model.modules()) == modules
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(("changes", "message"), SPARSE_FAULTS + FAULTS_IN_A_SPARSE_MODEL)
def test_load_state_dict_refuses_and_changes_nothing(changes, message):
    check_refusal(pickle.loads(pickle.dumps(sparse_model())), nn.Module.load_state_dict, changes, message)
    lone_layer = nn.ModuleDict({"2": small_layer()})
    check_refusal(lone_layer, nn.Module.load_state_dict, changes, message)


@pytest.mark.parametrize(("changes", "message"), SPARSE_FAULTS + DENSE_FAULTS)
@pytest.mark.parametrize("make", [dense_model, sparse_model])
def test_load_checkpoint_refuses_and_changes_nothing(make, changes, message):
    check_refusal(make(), load_checkpoint, changes, message)
