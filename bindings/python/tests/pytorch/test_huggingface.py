"""save_pretrained, from_pretrained, pipeline, Trainer and ONNX."""

import copy
import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import bsgemm.torch
import tiny_models
from tiny_models import pruned, sparse_names, tokens, transformers
from twins import assert_close

load = transformers.AutoModelForCausalLM.from_pretrained


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_shards_load_with_the_same_logits(tmp_path, kind, gate, storage, device):
    pytest.importorskip("accelerate")
    model, x = pruned(kind, gate=gate, storage=storage).to(device), tokens().to(device)
    bsgemm.torch.regrow(model, 0.3)
    model.generation_config.update(do_sample=True, top_k=7)
    for _ in range(2):  # What was loaded can be saved again.
        model.save_pretrained(tmp_path, max_shard_size="10kB")
        loaded, info = load(tmp_path, device_map=device, output_loading_info=True)
        assert not any(info.values())
        assert sparse_names(loaded) == sparse_names(model)
        assert_close(loaded(x).logits, model(x).logits)
        assert loaded.generation_config.top_k == 7
        assert not hasattr(model.config, "quantization_config")
        model = loaded
    assert sorted(bsgemm.Checkpoint(tmp_path)) == sorted(sparse_names(model))
    assert {layer.activation for layer in bsgemm.Checkpoint(tmp_path).values()} == {None}


def test_loading_makes_no_dense_weight(tmp_path):
    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            if type(result) is torch.Tensor and not result.is_meta:
                sizes.add(result.numel() * result.element_size())
            return result

    sizes = set()
    pruned("llama").save_pretrained(tmp_path)
    with Shapes():
        load(tmp_path)
    assert 0 < max(sizes) < 32 * 128 * 4


def test_another_type_and_another_head(tmp_path):
    model, x = pruned("llama"), tokens()
    model.save_pretrained(tmp_path)
    base = transformers.AutoModel.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert {each.dtype for each in base.parameters()} == {torch.bfloat16}
    assert_close(base.float()(x)[0], model.model(x)[0], 0.05)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert_close(classifier.model(x)[0], model.model(x)[0])


def test_layers_that_stay_in_fp32(tmp_path):
    model, x = tiny_models.t5(), {"input_ids": tokens(), "decoder_input_ids": tokens()}
    bsgemm.torch.sparsify(model, 16, 0.5, "*Dense*")
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, dtype=torch.float16)
    assert {loaded.get_submodule(name).weight.dtype for name in sparse_names(model)} == {torch.float16, torch.float32}
    assert_close(loaded(**x).logits.float(), model(**x).logits, 0.02)


def test_layers_that_are_saved_under_other_names(tmp_path):
    model, x = tiny_models.vit(), torch.randn(2, 3, 16, 16)
    bsgemm.torch.sparsify(model, 16, 0.5)
    model.save_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path)(x).logits, model(x).logits)
    refusals = r"'classifier.weight' has shape \[5, 32\]|ignore_mismatched_sizes"  # Ours, or a later transformers' own.
    with pytest.raises((bsgemm.torch.CheckpointError, RuntimeError), match=refusals):
        type(model).from_pretrained(tmp_path, num_labels=3)


def test_a_layer_placed_by_hand_and_densified_again(tmp_path):
    model, x = tiny_models.language_model("llama"), tokens()
    model.model.layers[0].mlp.up_proj = bsgemm.torch.Linear(32, 128, 24, torch.eye(2, 6), activation="gelu")
    model.save_pretrained(tmp_path)
    assert_close(load(tmp_path)(x).logits, model(x).logits)
    pruned().save_pretrained(tmp_path)
    bsgemm.torch.densify(model := load(tmp_path))
    model.save_pretrained(tmp_path)
    assert "quantization_config" not in json.loads((tmp_path / "config.json").read_text())
    assert_close(load(tmp_path)(x).logits, model(x).logits)


def test_offloading(tmp_path, device):
    pytest.importorskip("accelerate")
    model, x = pruned(), tokens()
    model.save_pretrained(tmp_path)
    places = dict.fromkeys(["lm_head", *(f"transformer.{name}" for name in ("wte", "wpe", "h.0", "ln_f"))], device)
    loaded = load(tmp_path, device_map=places | {"transformer.h.1": "disk"}, offload_folder=tmp_path / "offload")
    assert_close(loaded(x.to(device)).logits, model(x).logits)
    loaded.save_pretrained(tmp_path / "again")
    assert_close(load(tmp_path / "again")(x).logits, model(x).logits)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [("mask", torch.logical_not, "checksum"), ("weight", lambda each: each[1:], "has shape"), ("bias", None, "lacks")],
)
def test_a_damaged_file(tmp_path, name, change, cause):
    pruned().save_pretrained(tmp_path)
    state, key = load_file(tmp_path / "model.safetensors"), f"transformer.h.1.mlp.c_fc.{name}"
    old = state.pop(key)
    save_file(state | ({key: change(old)} if change else {}), tmp_path / "model.safetensors")
    with pytest.raises(bsgemm.torch.CheckpointError, match=cause):
        load(tmp_path)


NEW_PROCESS = """
import sys
import bsgemm.torch
assert "transformers" not in sys.modules
from transformers import pipeline
print(pipeline("text-generation", sys.argv[1], device="cpu")("abc", do_sample=False)[0]["generated_text"])
"""


def test_a_pipeline_in_a_new_process(tmp_path):
    model, tokenizer = pruned(), tiny_models.tokenizer()
    model.generation_config.update(min_new_tokens=9, max_new_tokens=9)
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path)
    expected = tokenizer.decode(model.generate(**tokenizer("abc", return_tensors="pt"))[0])
    assert subprocess.check_output([sys.executable, "-c", NEW_PROCESS, tmp_path], text=True) == expected + "\n"


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_without_the_plug_in_loading_fails_or_is_right(tmp_path, monkeypatch, kind, storage):
    model, x = pruned(kind, storage=storage), tokens()
    model.save_pretrained(tmp_path)
    monkeypatch.delitem(transformers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "bsgemm")
    if (kind, storage) == ("llama", "dense"):
        assert_close(load(tmp_path)(x).logits, model(x).logits)
    else:
        with pytest.raises(RuntimeError, match="mismatch"):
            load(tmp_path)


@pytest.mark.parametrize("change", [None, bsgemm.torch.quantize, bsgemm.torch.densify])
def test_trained_layers_are_not_initialised_again(tmp_path, change):
    """As they would be by any model that is built around them."""
    model, x = pruned("llama"), tokens()
    if change:
        change(model)
    expected = model(x).logits
    model.save_pretrained(tmp_path)
    for each in (model, copy.deepcopy(load(tmp_path))):
        each.init_weights()
        assert_close(each(x).logits, expected)


def test_diffusers_never_loads_weights_without_their_gates(tmp_path):
    diffusers = pytest.importorskip("diffusers")
    sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 1, "sample_size": 4}
    model, served = (diffusers.DiTTransformer2DModel(**sizes, num_embeds_ada_norm=4) for _ in range(2))
    bsgemm.torch.sparsify(model, 8, 0.5, "*.ff.*", storage="dense", gate=True)
    layer = model.get_submodule(name := "transformer_blocks.0.ff.net.2")
    nn.init.uniform_(layer.gate, 0.5, 1.5)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="expected shape"):
        type(model).from_pretrained(tmp_path)
    bsgemm.torch.load_checkpoint(served, load_file(tmp_path / "diffusion_pytorch_model.safetensors"))
    assert_close(served.get_submodule(name).dense_weight(), layer.dense_weight())


def test_trainer_takes_a_loaded_model(tmp_path):
    pytest.importorskip("accelerate")
    pruned("llama").save_pretrained(tmp_path)
    data = [{"input_ids": row, "labels": row} for row in tokens()]
    settings = transformers.TrainingArguments(tmp_path, max_steps=8, learning_rate=0.01, use_cpu=True)
    model, x = load(tmp_path), torch.stack([each["labels"] for each in data])
    before = model(x, labels=x).loss
    transformers.Trainer(model, settings, train_dataset=data).train()
    assert load(tmp_path / "checkpoint-8")(x, labels=x).loss < before - 0.3


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx(tmp_path, dynamo):
    pytest.importorskip("onnxscript")
    model, x = nn.Sequential(nn.Linear(32, 32)).eval(), torch.randn(4, 32)
    bsgemm.torch.sparsify(model, 16, 0.5)
    with pytest.raises(Exception, match="densify"):
        torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=dynamo)
    bsgemm.torch.densify(model)
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=dynamo)
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator(str(tmp_path / "model.onnx"))
    assert_close(torch.from_numpy(evaluator.run(None, {evaluator.input_names[0]: x.numpy()})[0]), model(x))
