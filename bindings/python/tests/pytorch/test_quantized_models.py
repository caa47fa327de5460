"""Models with 8-bit weights in transformers and PEFT."""

import copy

import pytest
import torch
from safetensors.torch import load_file, save_file

import bsgemm.torch
import tiny_models
from tiny_models import tokens, transformers
from twins import assert_close, assert_same

load = transformers.AutoModelForCausalLM.from_pretrained
E4M3 = "float8_e4m3fn"


def quantized(model, *types):
    bsgemm.torch.sparsify(model, 16, 0.75, ["*mlp*"] if model.config.model_type != "t5" else "*DenseReluDense*")
    bsgemm.torch.quantize(model, *types)
    return model


def descriptions(model):
    return {name: repr(each) for name, each in model.named_modules() if isinstance(each, bsgemm.torch.QuantizedLinear)}


@pytest.mark.parametrize(("kind", "types"), [("gpt2", ["int8"]), ("llama", [E4M3, E4M3])])
def test_shards_load_with_the_same_logits(tmp_path, kind, types, device):
    pytest.importorskip("accelerate")
    model, x = quantized(tiny_models.language_model(kind).to(device), *types), tokens().to(device)
    for _ in range(2):  # What was loaded can be saved again.
        model.save_pretrained(tmp_path, max_shard_size="10kB")
        loaded, info = load(tmp_path, device_map=device, output_loading_info=True)
        assert not any(info.values())
        assert descriptions(loaded) == descriptions(model)
        assert_close(loaded(x).logits, model(x).logits)
        model = loaded
    assert {name: layer.weight_dtype for name, layer in bsgemm.Checkpoint(tmp_path).items()} == dict.fromkeys(
        descriptions(model), types[0]
    )
    narrow = load(tmp_path, dtype=torch.bfloat16, device_map=device)
    assert narrow.dtype is narrow(x).logits.dtype is torch.bfloat16
    for name in descriptions(model):
        assert_same(narrow.get_submodule(name).weight_scale, model.get_submodule(name).weight_scale)
    assert narrow.generate(x, max_new_tokens=3, min_new_tokens=3).shape == (4, 19)


@pytest.mark.parametrize(
    ("kind", "sizes", "read"),
    [
        ("mamba", {"state_size": 8}, "backbone.layers.0.mixer.dt_proj"),
        ("rwkv", {"rescale_every": 1}, "rwkv.blocks.1.attention.output"),
    ],
)
def test_layers_whose_weights_the_model_reads_are_left_alone(kind, sizes, read):
    config = transformers.AutoConfig.for_model(kind, hidden_size=32, num_hidden_layers=2, vocab_size=256, **sizes)
    model, x = transformers.AutoModelForCausalLM.from_config(config).eval(), tokens()
    bsgemm.torch.sparsify(model, 16, 0.75, exclude="lm_head" if kind == "mamba" else "head")
    named = copy.deepcopy(model)
    report = bsgemm.torch.quantize(model)
    assert "reads its weight" in report.skipped[read]
    assert report.layers.keys() == descriptions(model).keys() != set()
    twin = copy.deepcopy(model)
    bsgemm.torch.densify(twin)
    with torch.no_grad():
        assert_close(model(x).logits, twin(x).logits)
    assert list(bsgemm.torch.quantize(named, include=read).layers) == [read]


def test_a_model_that_casts_to_its_weights_type(tmp_path):
    """T5 does, and has one layer loaded in fp32 when the others are fp16."""
    model, x = quantized(tiny_models.t5(), E4M3), tokens()
    assert any(name.endswith(".wo") for name in descriptions(model))
    twin = copy.deepcopy(model)
    bsgemm.torch.densify(twin)
    expected = twin(x, decoder_input_ids=x).logits
    assert_close(model(x, decoder_input_ids=x).logits, expected)
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, dtype=torch.float16)
    assert descriptions(loaded) == descriptions(model)
    assert_close(loaded(x, decoder_input_ids=x).logits, expected, 1e-2)


@pytest.mark.parametrize("weights", ["int8", E4M3])
def test_a_model_that_makes_a_table_in_its_first_parameters_type(tmp_path, weights):
    """Swin v2 does as it is loaded, for its relative positions."""
    config = transformers.Swinv2Config(image_size=32, embed_dim=32, depths=[1], num_heads=[2], window_size=4)
    model, x = transformers.Swinv2Model(config).eval(), torch.randn(2, 3, 32, 32)
    quantized(model, weights).save_pretrained(tmp_path)
    assert any("position_bias_mlp" in name for name in descriptions(model))
    loaded = type(model).from_pretrained(tmp_path)
    for name, buffer in model.named_buffers():
        assert_same(loaded.get_buffer(name), buffer)
    assert_close(loaded(x).last_hidden_state, model(x).last_hidden_state)


@pytest.mark.parametrize("weights", ["int8", E4M3])
def test_offloading(tmp_path, device, weights):
    pytest.importorskip("accelerate")
    model, x = quantized(tiny_models.language_model("gpt2"), weights), tokens()
    model.save_pretrained(tmp_path)
    places = dict.fromkeys(["lm_head", *(f"transformer.{name}" for name in ("wte", "wpe", "h.0", "ln_f"))], device)
    loaded = load(tmp_path, device_map=places | {"transformer.h.1": "disk"}, offload_folder=tmp_path / "offload")
    assert_close(loaded(x.to(device)).logits, model(x).logits)
    loaded.save_pretrained(tmp_path / "again")
    assert_close(load(tmp_path / "again")(x).logits, model(x).logits)


@pytest.mark.parametrize("name", ["weight", "weight_scale"])
def test_a_file_that_has_been_cast(tmp_path, name):
    quantized(tiny_models.language_model("gpt2"), E4M3).save_pretrained(tmp_path)
    state, key = load_file(tmp_path / "model.safetensors"), f"transformer.h.1.mlp.c_fc.{name}"
    save_file(state | {key: state[key].half()}, tmp_path / "model.safetensors")
    with pytest.raises(bsgemm.torch.CheckpointError, match=key):
        load(tmp_path)


@pytest.mark.parametrize(("kind", "types"), [("gpt2", ["int8"]), ("llama", [E4M3, E4M3])])
def test_lora(tmp_path, kind, types, device):
    peft = pytest.importorskip("peft")
    quantized(tiny_models.language_model(kind), *types).save_pretrained(tmp_path)
    base, x = load(tmp_path).to(device), tokens().to(device)
    names = list(descriptions(base))
    model = peft.get_peft_model(base, peft.LoraConfig(target_modules=names))
    assert {each.dtype for each in model.parameters() if each.requires_grad} == {torch.float32}
    model.gradient_checkpointing_enable()
    optimizer, losses = torch.optim.Adam(model.train().parameters(), 0.02), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(x, labels=x).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    assert base.get_submodule(names[0]).lora_A["default"].weight.grad.any()
    expected = model.eval()(x).logits

    model.save_pretrained(tmp_path / "adapter")
    assert_close(peft.PeftModel.from_pretrained(load(tmp_path).to(device), tmp_path / "adapter")(x).logits, expected)
    with pytest.raises(ValueError, match="densify"):
        model.merge_and_unload()
    bsgemm.torch.densify(model)
    assert_close(model.merge_and_unload()(x).logits, expected, 0.2 if types[1:] else None)
