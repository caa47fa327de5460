"""From dense models to sparse ones, and back."""

import copy
import pickle

import pytest
import torch
from torch import nn

import bsgemm
from bsgemm.torch import Linear, densify, prune, sparsify
from twins import ACTIVATIONS, assert_close, assert_same, by_elements, small_layer


def mlp(device="cpu"):
    return nn.Sequential(nn.Linear(40, 70), nn.GELU(), nn.Sequential(nn.Linear(70, 24, bias=False))).to(device)


@torch.no_grad()
def mask_like(dense, sparse):
    for name, layer in sparse.named_modules():
        if isinstance(layer, Linear):
            other = dense.get_submodule(name)
            mask = by_elements(layer.mask.cpu(), layer.block, (layer.in_features, layer.out_features))
            other.weight *= (mask if isinstance(other, nn.Linear) else mask.T).to(other.weight)
    return dense


@pytest.mark.parametrize("gate", [False, True])
def test_there_and_back(device, storage, gate):
    model = mlp(device).eval()
    model[0].requires_grad_(False)
    dense, x, random_state = copy.deepcopy(model), torch.randn(3, 40, device=device), torch.get_rng_state()
    report = sparsify(model, (16, 8), 0.3, ["0", "2.0"], storage=storage, gate=gate)
    assert torch.equal(torch.get_rng_state(), random_state)
    for name, line in report.layers.items():
        layer, weight = model.get_submodule(name), dense.get_submodule(name).weight
        assert_same(layer.mask, bsgemm.masks.top_blocks(weight.T, (16, 8), 0.3))
        assert line.retained == pytest.approx((layer.dense_weight().square().sum() / weight.square().sum()).item())
        assert (line.shape, line.block_count, line.density) == (weight.T.shape, layer.block_count, layer.density)
        assert line.empty_outputs == (layer.mask.sum(0) == 0).sum()
        assert (layer.training, layer.weight.requires_grad) == (False, weight.requires_grad)
    assert str(report).splitlines()[1].split()[:9] == ["0", "40", "x", "70", "16", "x", "8", "8", "29.6%"]
    assert_close(model(x), mask_like(dense, model)(x))

    assert densify(model) == ["0", "2.0"]
    torch.testing.assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)
    assert b"bsgemm" not in pickle.dumps(model)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_densify_folds_gates_in_and_keeps_the_activation(storage, activation):
    slope = 0.2 if activation == "leaky_relu" else None
    model, x = (
        nn.Sequential(small_layer(storage=storage, gate=True, activation=activation, slope=slope)),
        torch.randn(64),
    )
    expected = model(x)
    densify(model)
    assert not any(isinstance(module, Linear) for module in model.modules())
    assert_close(model(x), expected)


def test_global_scope_and_names():
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("large", "small", "other", "last")})
    model["small"].weight.data /= 1000
    report = sparsify(model, 2, 0.75, ["l*", "small"], exclude="last", scope="global")
    assert {name: line.block_count for name, line in report.layers.items()} == {"large": 16, "small": 8}
    assert [type(module) for module in model.values()] == [Linear, Linear, nn.Linear, nn.Linear]


def test_a_layer_that_is_used_twice_stays_one_layer():
    shared = nn.Linear(8, 8)
    model = nn.Sequential(shared, nn.Sequential(shared), shared)
    assert list(sparsify(model, 2).layers) == ["0"]
    assert isinstance(model[0], Linear)
    assert model[0] is model[1][0] is model[2]


def test_what_is_left_alone():
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("plain", "head", "view", "viewed", "hooked")})
    model.update({"table": nn.Embedding(8, 8), "attention": nn.MultiheadAttention(8, 2)})
    model["head"].weight = model["table"].weight
    model["view"].weight = nn.Parameter(model["viewed"].weight.T)
    model["hooked"].register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="head: its weight is tied to table.weight"):
        report = sparsify(model, 2)
    assert [name for name, module in model.named_modules() if isinstance(module, Linear)] == ["plain"]
    assert list(report.skipped) == ["head", "view", "viewed", "hooked", "attention.out_proj", "attention"]
    assert "hooked was left alone: it has hooks" in str(report)


@pytest.mark.parametrize("padded", [False, True])
def test_pytorchs_encoder_in_inference(storage, padded):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    dense, x, padding = (
        copy.deepcopy(model),
        torch.randn(2, 5, 16),
        (torch.arange(5) > 3).expand(2, 5) if padded else None,
    )
    sparsify(model, 4, 0.5, "*.linear?", storage=storage)
    with torch.no_grad():
        found, expected = (each(x, src_key_padding_mask=padding)[:, :4] for each in (model, mask_like(dense, model)))
    assert_close(found, expected)


def test_a_hugging_face_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=8, n_embd=32, n_layer=1, n_head=2)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (2, 8))
    dense = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="lm_head: its weight is tied to transformer.wte.weight"):
        assert len(sparsify(model, 8, 0.5).layers) == 4
    expected = mask_like(dense, model)(tokens).logits
    assert_close(model(tokens).logits, expected)
    densify(model)
    model.save_pretrained(tmp_path)
    assert_close(transformers.GPT2LMHeadModel.from_pretrained(tmp_path)(tokens).logits, expected)


def with_nan():
    model = mlp()
    model[2][0].weight.data[0, 0] = torch.nan
    return model


@pytest.mark.parametrize(
    ("make", "keywords", "message"),
    [
        (mlp, {"include": "mlp"}, r"no dense layer matches include=\['mlp'\] .* has '0', '2.0'"),
        (mlp, {"density": 80}, "density is 80"),
        (mlp, {"block": 0}, "block is 0"),
        (mlp, {"block": 4096}, "1 to 1024"),
        (mlp, {"block": 10**5}, "1 to 1024"),
        (mlp, {"density": 0}, "density is 0; expected more than 0"),
        (mlp, {"include": ["0", "2.1"]}, "no dense layer matches '2.1' in include"),
        (mlp, {"exclude": "head"}, "no dense layer matches 'head' in exclude"),
        (mlp, {"exclude": "2"}, "no dense layer matches '2' in exclude"),  # Only a container has this name.
        (mlp, {"storage": "bsr"}, "storage is 'bsr'"),
        (with_nan, {"include": "2.0"}, "'2.0' holds NaN"),
        (lambda: mlp("meta"), {}, "meta device"),
        (lambda: nn.Linear(4, 4), {}, "itself a layer"),
    ],
)
def test_a_refusal_changes_nothing(make, keywords, message):
    model = make()
    before = list(model.modules())
    with pytest.raises(ValueError, match=message):
        sparsify(model, **keywords)
    assert list(model.modules()) == before


def test_a_name_is_no_model_and_a_path_no_state_dict():
    for call in (sparsify, densify, bsgemm.torch.quantize, lambda model: prune(model, 0.5)):
        with pytest.raises(TypeError, match=r"model is a str; expected a torch\.nn\.Module"):
            call("distilgpt2")
    with pytest.raises(TypeError, match="state is a str; expected a state dict"):
        bsgemm.torch.load_checkpoint(mlp(), "model.safetensors")


def test_heads_are_left_alone_unless_named():
    def classifier():
        return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    report = sparsify(classifier(), 8)
    assert (list(report.layers), list(report.skipped)) == (["0", "2"], ["4"])
    assert "output head" in report.skipped["4"]
    assert list(sparsify(classifier(), 8, include=["*", "4"]).layers) == ["0", "2", "4"]


def test_the_head_of_a_vision_transformer():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, num_labels=64, **sizes))
    report = sparsify(model, 8)
    assert (len(report.layers), "output head" in report.skipped["classifier"]) == (6, True)
    assert model.eval()(torch.randn(2, 3, 32, 32)).logits.diff(dim=0).all()


def test_no_layer_is_emptied():
    model = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 64), nn.ReLU(), nn.Linear(64, 64))
    report = sparsify(model, 16, 0.2, scope="global")
    assert sum(line.block_count for line in report.layers.values()) == round(0.2 * (256 + 256 + 16))
    assert len(report.layers) == 3
    assert all(line.block_count for line in report.layers.values())
    assert all(line.block_count for line in prune(model, 1e-6, scope="global").layers.values())


def test_a_shared_layer_is_excluded_by_either_name():
    shared = nn.Linear(8, 8)
    model = nn.ModuleDict({"first": shared, "other": nn.Linear(8, 8), "second": shared})
    assert list(sparsify(model, 2, exclude="second").layers) == ["other"]


def test_experts_are_reported():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_key_value_heads": 2}
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=20, num_attention_heads=2, **sizes))
    report = sparsify(model, 4)
    assert "gate_up_proj and down_proj" in report.skipped["model.layers.0.mlp.experts"]
    assert "lm_head" in report.skipped
    assert len(report.layers) == 4
