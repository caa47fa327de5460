"""sparsify_attention on tiny random transformers models, each beside a copy of itself that stays dense."""

import copy
import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close

from bsgemm import masks
from bsgemm.torch import densify_attention, sparsify_attention

transformers = pytest.importorskip("transformers")

TOKENS = 70
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 50, "pad_token_id": 0}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 32, "head_dim": 8, "initializer_range": 0.3}
MIXED = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 24},
    "qwen2": GROUPED | MIXED | {"use_sliding_window": True},
    "gemma3_text": GROUPED | MIXED,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True, "initializer_range": 0.3},
    "opt": {"ffn_dim": 32, "init_std": 0.3},
}
ENCODERS = {"bert": {"intermediate_size": 32}, "modernbert": {"intermediate_size": 32, "local_attention": 16}}


def make(kind, device="cpu", own="sdpa", **settings):
    config = transformers.AutoConfig.for_model(kind, **SIZES | (DECODERS | ENCODERS).get(kind, GROUPED) | settings)
    maker = transformers.AutoModelForMaskedLM if kind in ENCODERS else transformers.AutoModelForCausalLM
    return maker.from_config(config, attn_implementation=own).to(device).eval()


def sparse_copy(dense, density=1, **options):
    sparse = copy.deepcopy(dense)
    return sparse, sparsify_attention(sparse, 16, density, **{"min_tokens": 0} | options)


def batch(device="cpu", padding=None):
    ids = torch.randint(3, 50, (3, TOKENS), device=device)
    mask = (torch.arange(TOKENS) < torch.tensor([[TOKENS], [41], [1]])).long().to(device)
    return {"input_ids": ids, "attention_mask": {None: None, "right": mask, "left": mask.flip(1)}[padding]}


def assert_near(found, expected):
    assert_close(found, expected, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("padding", [None, "left", "right"])
@pytest.mark.parametrize("kind", DECODERS | ENCODERS)
def test_density_1_gives_the_dense_logits(device, kind, padding):
    dense, inputs = make(kind, device), batch(device, padding)
    sparse, report = sparse_copy(dense)
    assert_near(sparse(**inputs).logits, dense(**inputs).logits)
    assert report.calls == {"sparse": 2}


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_a_model_on_eager_attention(kind):
    dense, inputs = make(kind, own="eager"), batch(padding="right")
    sparse, report = sparse_copy(dense)
    assert_near(sparse(**inputs).logits, dense(**inputs).logits)
    assert report.calls == {"sparse": 2}
    with pytest.warns(match="output_attentions"):
        assert_close(*(model(**inputs, output_attentions=True).attentions for model in (sparse, dense)))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [None, "left"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma3_text", "gpt2"])
def test_generate(device, kind, padding, cache):
    dense = make(kind, device)
    sparse, report = sparse_copy(dense)
    options = batch(device, padding) | {"max_new_tokens": 3, "min_new_tokens": 3, "cache_implementation": cache}
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    assert_near(sparse.generate(**options).logits, dense.generate(**options).logits)
    assert report.calls == {"sparse": 6}


@pytest.mark.parametrize("padding", [None, "left", "right"])
@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_prompt_goes_on_from_a_cache(kind, padding):
    def second_part(model):
        cache = model(ids, attention_mask=mask).past_key_values
        longer = None if mask is None else torch.cat([mask, torch.ones_like(mask)], 1)
        return model(ids, attention_mask=longer, past_key_values=cache).logits

    dense, (ids, mask) = make(kind), batch(padding=padding).values()
    sparse, report = sparse_copy(dense)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A window over a hole in the cache is left to the model.
        assert_near(second_part(sparse), second_part(dense))
    assert report.calls["sparse"] >= 4 - ((kind, padding) == ("qwen2", "right"))


def test_packed_documents_and_their_gradients(device):
    dense = make("qwen2", device).train()
    sparse, report = sparse_copy(dense)
    sparse.gradient_checkpointing_enable()
    ids, positions = batch(device)["input_ids"][:1], torch.cat([torch.arange(n, device=device) for n in (33, 1, 36)])
    for model in (sparse, dense):
        model(ids, position_ids=positions[None], labels=ids, use_cache=False).loss.backward()
    assert_near(*([each.grad for each in model.parameters()] for model in (sparse, dense)))
    assert list(report.calls) == ["sparse"]


def test_a_layer_attends_to_its_chosen_blocks_alone(device):
    dense, ids = make("llama", device, num_hidden_layers=1), batch(device)["input_ids"]
    sparse, report = sparse_copy(dense, 0.5, keep_lists=True)
    found = sparse(ids).logits
    blocks = torch.tensor(masks.from_lists(*report.lists[report.layers[0]]), device=device)
    assert blocks[0, 0].sum(1).tolist() == [1, 2, 3, 3, 3]
    elements = blocks.repeat_interleave(16, 2).repeat_interleave(16, 3)[..., :TOKENS, :TOKENS].tril()
    assert_near(found, dense(ids, attention_mask=elements).logits)
    assert not torch.allclose(found, dense(ids).logits, atol=0.01)


@pytest.mark.parametrize("padding", ["left", "right"])
@pytest.mark.parametrize("kind", ["mistral", "llama", "modernbert"])
def test_padding_changes_no_choice(kind, padding):
    (sparse, _), inputs = sparse_copy(make(kind), 0.3), batch(padding=padding)
    is_real = inputs["attention_mask"][1].bool()
    assert_near(sparse(**inputs).logits[1, is_real], sparse(inputs["input_ids"][1:2, is_real]).logits[0])


@pytest.mark.filterwarnings("ignore:.*dense attention")
def test_random_masks_are_followed_or_left_to_the_model():
    dense, ids = make("llama"), batch()["input_ids"][:2, :24]
    (sparse, report), places, mask = sparse_copy(dense), torch.arange(24), torch.empty(2, 1, 24, 24, dtype=torch.bool)
    for _ in range(60):
        for matrix in mask[:, 0]:  # In place, so a reading that outlived its pass would show.
            before, after, first, last, size, hole = torch.randint(0, 24, (6,)).tolist()
            distance, document = places - places[:, None], places // (size + 1)
            rules = distance >= -before, distance <= after - 3, distance <= 0, places >= first, places <= last
            rules += document == document[:, None], places != hole, places[:, None] != hole
            matrix.fill_(True)
            for rule in rules:
                matrix &= rule | (torch.rand(()) < 0.7)
        assert_near(sparse(ids, attention_mask=mask).logits, dense(ids, attention_mask=mask).logits)
    assert report.calls["sparse"] > 80


@pytest.mark.parametrize(
    ("reason", "kind", "settings", "mask"),
    [
        ("dropout", "llama", {"attention_dropout": 0.5}, None),
        ("a soft cap", "gemma2", {"attn_logit_softcapping": 0.5, "own": "eager"}, None),
        ("a mask", "llama", {}, torch.linspace(-2, 0, TOKENS).expand(3, 1, TOKENS, -1)),
        ("a mask", "llama", {}, (torch.arange(TOKENS) % 2 == torch.arange(TOKENS)[:, None] % 2).expand(3, 1, -1, -1)),
    ],
)
def test_what_cannot_be_expressed_runs_the_models_own(reason, kind, settings, mask):
    def logits(model):
        torch.manual_seed(1)
        return model(ids, attention_mask=mask).logits

    dense, ids = make(kind, **settings).train(), batch()["input_ids"]
    if not dense._supports_sdpa:
        pytest.skip("with this version of transformers, the model is refused")
    with pytest.warns(match=f"dense attention, because of {reason}"):
        assert torch.equal(logits(sparse_copy(dense, 0.1)[0]), logits(dense))


def test_sinks_and_other_models_are_refused():
    model = make("gpt_oss", own="eager", num_local_experts=2, num_experts_per_tok=1)
    with pytest.raises(ValueError, match="sinks"):
        sparsify_attention(model)
    assert model.config._attn_implementation == "eager"
    with pytest.raises(ValueError, match="has no layer"):
        sparsify_attention(torch.nn.TransformerEncoderLayer(8, 2))
    with pytest.raises(ValueError, match="density is 2"):
        sparsify_attention(make("llama"), density=2)


def test_short_work_and_excluded_layers_stay_dense():
    dense, ids = make("llama"), batch()["input_ids"]
    sparse, report = sparse_copy(dense, 0.1, min_tokens=None, exclude="*.0.self_attn")
    assert torch.equal(sparse(ids).logits, dense(ids).logits)
    assert (report.layers, report.calls) == (["model.layers.1.self_attn"], {"too short": 1})
    sparse.generate(torch.ones(1, 1024, dtype=torch.long), max_new_tokens=3, min_new_tokens=3)
    assert report.calls == {"sparse": 1, "too short": 3}


def test_copies_saving_and_the_way_back(tmp_path):
    dense, inputs = make("llama"), batch(padding="left")
    sparse, _ = sparse_copy(dense, 0.3)
    expected = sparse(**inputs).logits
    for twin in (copy.deepcopy(sparse), pickle.loads(pickle.dumps(sparse))):
        assert torch.equal(twin(**inputs).logits, expected)
    sparse.save_pretrained(tmp_path)
    sparsify_attention(sparse, mass=0.5, min_tokens=0)
    densify_attention(sparse)
    for model in (sparse, transformers.AutoModelForCausalLM.from_pretrained(tmp_path)):
        assert model.config._attn_implementation == "sdpa"
        assert torch.equal(model(**inputs).logits, dense(**inputs).logits)


def test_compiled(device, nothing_compiled):
    sparse, _ = sparse_copy(make("llama", device, num_hidden_layers=1), 0.5)
    for inputs in (batch(device), batch(device, "left")):
        compiled = torch.compile(sparse, backend="eager", fullgraph=inputs["attention_mask"] is None)
        assert_near(compiled(**inputs).logits, sparse(**inputs).logits)
