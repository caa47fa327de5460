"""PEFT's adapters on sparse layers."""

import copy
import json

import pytest
import torch
from torch import nn

import bsgemm.torch
import tiny_models
from tiny_models import pruned, sparse_names, tokens, transformers
from twins import assert_close, square_layer

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore:.*fan_in_fan_out")
load = transformers.AutoModelForCausalLM.from_pretrained
SETTINGS = {
    "adalora": {"total_step": 10},
    "c3a": {"block_size": 8},
    "ia3": {"feedforward_modules": []},
    "miss": {"r": 4},
    "road": {"group_size": 8},
    "shira": {"r": 2},
    "vblora": {"vector_length": 8},
}


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_lora(tmp_path, kind, device):
    base, x = pruned(kind), tokens().to(device)
    bsgemm.torch.densify(base, "*.0.*attn*")  # So a dense layer's adapter comes first.
    base.save_pretrained(tmp_path)
    model = peft.get_peft_model(load(tmp_path).to(device), peft.LoraConfig(target_modules="all-linear"))
    assert all(model.base_model.model.get_submodule(name).lora_A for name in sparse_names(base))
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(10):
        losses.append(model(x, labels=x).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0] - 0.1
    expected, modules = model(x).logits, list(model.modules())

    model.save_pretrained(tmp_path / "adapter")
    assert_close(peft.PeftModel.from_pretrained(load(tmp_path).to(device), tmp_path / "adapter")(x).logits, expected)
    for merge in (model.merge_adapter, model.merge_and_unload):
        with pytest.raises(ValueError, match="densify"):
            merge()
        assert list(model.modules()) == modules
        assert torch.equal(model(x).logits, expected)
    bsgemm.torch.densify(model)
    assert_close(model.merge_and_unload()(x).logits, expected)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_dora_on_outputs_without_weights(tmp_path, kind, autocast, device):
    base, x = tiny_models.language_model(kind), tokens().to(device)
    bsgemm.torch.sparsify(base, 8, 0.5, "*.mlp.*", calibration=[tokens()], progress=False)
    assert not base.get_submodule(sparse_names(base)[0]).dense_weight().any(1).all()
    base.save_pretrained(tmp_path)
    model = peft.get_peft_model(load(tmp_path).to(device), peft.LoraConfig(target_modules="all-linear", use_dora=True))
    assert_close(model(x).logits, base.to(device)(x).logits)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(10):
        with torch.autocast(x.device.type, torch.bfloat16, autocast):
            losses.append(model(x, labels=x).loss)
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0] - 0.1
    expected = model(x).logits

    model.save_pretrained(tmp_path / "adapter")
    assert_close(peft.PeftModel.from_pretrained(load(tmp_path).to(device), tmp_path / "adapter")(x).logits, expected)
    bsgemm.torch.densify(model)
    assert_close(model.merge_and_unload()(x).logits, expected)


def test_dora_follows_a_square_weight_that_is_transposed():
    config = peft.LoraConfig(target_modules=["attn.c_proj"], use_dora=True, init_lora_weights=False)
    model, x = peft.get_peft_model(tiny_models.language_model("gpt2"), config), tokens()
    expected = model(x).logits
    bsgemm.torch.sparsify(model, 8, 1.0, "*.attn.c_proj.*")
    assert_close(model(x).logits, expected)
    bsgemm.torch.densify(model)
    assert_close(model(x).logits, expected)


@pytest.mark.parametrize("keywords", [{"gate": True}, {"activation": "relu"}], ids=str)
def test_an_adapter_that_would_bypass_the_layer_is_refused(keywords):
    model = nn.Sequential(square_layer(**keywords))
    expected = model(x := torch.randn(3, 64))
    with pytest.raises(ValueError, match="gates and activation"):
        peft.get_peft_model(model, peft.HRAConfig(target_modules=["0"]))
    assert_close(peft.get_peft_model(model, peft.LoHaConfig(target_modules=["0"]))(x), expected)


def test_merging_an_adapter_of_another_kind_is_refused():
    model = peft.get_peft_model(nn.Sequential(square_layer()), peft.MissConfig(r=4, target_modules=["0"]))
    with pytest.raises(ValueError, match="densify"):
        model.merge_and_unload()


def with_adapters(base, targets="all-linear"):
    return peft.get_peft_model(base, peft.LoraConfig(target_modules=targets, init_lora_weights=False)).eval()


def base_named_in(folder):
    return json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]


@pytest.mark.filterwarnings("ignore:.*(embedding|tie_word)")
def test_adapters_and_the_head_under_one_are_left_dense():
    model = with_adapters(tiny_models.language_model("llama"), ["up_proj", "lm_head"])
    report = bsgemm.torch.sparsify(model, 8, 0.5, exclude="*.self_attn.*")
    assert {name.partition(".mlp.")[2] for name in report.layers} == {"gate_proj", "up_proj.base_layer", "down_proj"}
    assert "an adapter" in report.skipped["base_model.model.lm_head.lora_A.default"]


@pytest.mark.parametrize("calibration", [None, [tokens()]])
def test_an_adapter_names_the_pruned_model_as_its_base(tmp_path, calibration):
    tiny_models.language_model("llama").save_pretrained(tmp_path / "dense")
    base, x = load(tmp_path / "dense"), tokens()
    bsgemm.torch.sparsify(base, 8, 0.5, "*.mlp.*", calibration=calibration, progress=False)
    base.save_pretrained(tmp_path / "pruned")
    model = with_adapters(base)
    model.save_pretrained(tmp_path / "adapter")
    assert_close(load(tmp_path / "adapter")(x).logits, model(x).logits)


@pytest.mark.parametrize("way", ["before", "after", "load_checkpoint"])
def test_an_adapter_names_no_base_if_the_pruned_model_was_not_saved(tmp_path, way):
    tiny_models.language_model("llama").save_pretrained(tmp_path / "dense")
    model = with_adapters(load(tmp_path / "dense")) if way == "after" else load(tmp_path / "dense")
    if way == "load_checkpoint":
        bsgemm.torch.load_checkpoint(model, pruned("llama").state_dict())
    else:
        bsgemm.torch.sparsify(model, 8, 0.5, "*.mlp.*")
    (model if way == "after" else with_adapters(model)).save_pretrained(tmp_path / "adapter")
    assert not base_named_in(tmp_path / "adapter")


@torch.no_grad()
def trained(base, method, target):
    """With an adapter that changes the outputs, and is the same every time."""
    torch.manual_seed(0)
    config = peft.PEFT_TYPE_TO_CONFIG_MAPPING[method.upper()](target_modules=[target], **SETTINGS.get(method, {}))
    model = peft.get_peft_model(base, config).eval()
    for each in model.parameters():
        if each.requires_grad:
            each += 0.05 * torch.randn(each.shape)
    return model


@pytest.mark.parametrize(
    "method", ["lora", "adalora", "ia3", "vera", "fourierft", "gralora", "hira", "randlora", "vblora"]
)
def test_a_merge_into_a_square_conv1d(method):
    model, x = trained(pruned("gpt2"), method, "attn.c_proj"), tokens()
    expected = model(x).logits
    bsgemm.torch.densify(model)
    assert_close(model(x).logits, expected)
    assert_close(model.merge_and_unload()(x).logits, expected)


@pytest.mark.parametrize("method", ["c3a", "hra", "loha", "lokr", "miss", "oft", "road", "shira"])
def test_densify_puts_no_conv1d_under_an_adapter_that_would_transpose_it(method):
    model, x = trained(pruned("gpt2"), method, "attn.c_proj"), tokens()
    expected, modules = model(x).logits, list(model.modules())
    with pytest.raises(ValueError, match=f"Conv1D again, which PEFT's {method}"):
        bsgemm.torch.densify(model)
    assert list(model.modules()) == modules
    bsgemm.torch.densify(model, "*.mlp.*")
    assert_close(model(x).logits, expected)


@pytest.mark.parametrize(
    "method", ["lora", "adalora", "ia3", "vera", "fourierft", "gralora", "oft", "randlora", "road", "vblora"]
)
def test_an_adapter_on_8_bit_weights_equals_one_on_their_matrix(method):
    base, x = pruned("llama"), tokens()
    bsgemm.torch.quantize(base)
    bsgemm.torch.densify(twin := copy.deepcopy(base))
    assert_close(trained(base, method, "o_proj")(x).logits, trained(twin, method, "o_proj")(x).logits)


@pytest.mark.parametrize("method", ["loha", "hra", "unilora"])
def test_an_adapter_that_would_misread_8_bit_weights_is_refused(method):
    bsgemm.torch.quantize(base := pruned("llama"))
    with pytest.raises(ValueError, match=f"{method} may misread 8-bit"):
        trained(base, method, "o_proj")
