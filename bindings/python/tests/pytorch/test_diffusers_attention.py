"""sparsify_attention on tiny random diffusers transformers, each beside a copy of itself that stays dense."""

import copy

import pytest
import torch
from torch.testing import assert_close

from bsgemm.torch import densify_attention, sparsify_attention

diffusers = pytest.importorskip("diffusers")

SIZES = {"num_attention_heads": 2, "attention_head_dim": 16, "in_channels": 4, "num_layers": 1}


def wan():
    model = diffusers.WanTransformer3DModel(**SIZES, out_channels=4, text_dim=8, freq_dim=8, ffn_dim=16)
    return model, {"hidden_states": torch.randn(2, 4, 3, 10, 12), "encoder_hidden_states": torch.randn(2, 5, 8)}


def flux():
    widths = {"joint_attention_dim": 8, "pooled_projection_dim": 8, "axes_dims_rope": (4, 6, 6)}
    inputs = {"hidden_states": torch.randn(2, 90, 4), "encoder_hidden_states": torch.randn(2, 5, 8)}
    inputs |= {"pooled_projections": torch.randn(2, 8), "img_ids": torch.rand(90, 3) * 9, "txt_ids": torch.zeros(5, 3)}
    return diffusers.FluxTransformer2DModel(**SIZES, **widths, num_single_layers=1), inputs


def cogvideox():
    widths = {"out_channels": 4, "time_embed_dim": 8, "text_embed_dim": 8, "max_text_seq_length": 5}
    model = diffusers.CogVideoXTransformer3DModel(**SIZES, **widths, use_rotary_positional_embeddings=True)
    inputs = {"hidden_states": torch.randn(2, 3, 4, 10, 12), "encoder_hidden_states": torch.randn(2, 5, 8)}
    return model, inputs | {"image_rotary_emb": torch.randn(2, 90, 16)}


def hunyuan_video():
    """Its text is padded, and shares one attention with the video."""
    widths = {"out_channels": 4, "text_embed_dim": 8, "pooled_projection_dim": 8, "rope_axes_dim": (4, 6, 6)}
    model = diffusers.HunyuanVideoTransformer3DModel(**SIZES, **widths, num_single_layers=1, num_refiner_layers=1)
    inputs = {"hidden_states": torch.randn(2, 4, 3, 10, 12), "encoder_hidden_states": torch.randn(2, 5, 8)}
    inputs |= {"encoder_attention_mask": torch.arange(5) < torch.tensor([[5], [2]]), "guidance": torch.ones(2)}
    return model, inputs | {"pooled_projections": torch.randn(2, 8)}


def prepare(make, device="cpu"):
    dense, inputs = make()
    inputs = {name: value.to(device) for name, value in (inputs | {"timestep": torch.ones(2)}).items()}
    return dense.to(device).eval(), copy.deepcopy(dense), lambda model: model(**inputs).sample


@pytest.mark.parametrize("make", [wan, flux, cogvideox, hunyuan_video])
def test_sparse_and_back(device, make):
    dense, sparse, run = prepare(make, device)
    report = sparsify_attention(sparse, 16, 1, min_tokens=32)
    assert_close(run(sparse), run(dense), rtol=1e-4, atol=1e-5)
    assert report.calls["sparse"] >= 1 and set(report.calls) <= {"sparse", "too short"}
    assert sparse.state_dict().keys() == dense.state_dict().keys()
    sparsify_attention(sparse, 16, 0.2, min_tokens=32)
    assert not torch.allclose(run(sparse), run(dense), atol=1e-5)
    assert torch.equal(run(copy.deepcopy(sparse)), run(sparse))
    densify_attention(sparse)
    assert torch.equal(run(sparse), run(dense))


def test_gradients_under_checkpointing():
    dense, sparse, run = prepare(wan)
    sparsify_attention(sparse, 16, 1, min_tokens=32)
    sparse.enable_gradient_checkpointing()
    for model in (sparse, dense):
        run(model).square().mean().backward()
    assert_close(*([each.grad for each in model.parameters()] for model in (sparse, dense)), rtol=1e-4, atol=1e-5)


def test_a_processor_that_does_its_own_arithmetic_is_reported():
    layer, x = diffusers.models.attention_processor.Attention(16), torch.randn(1, 40, 16)
    layer.set_processor(diffusers.models.attention_processor.AttnProcessor())
    expected = layer(x)
    sparsify_attention(layer, 4, min_tokens=0)
    with pytest.warns(match="does not call PyTorch's attention"):
        assert torch.equal(layer(x), expected)


@pytest.mark.parametrize("make", [wan, flux])
def test_compiled(make, nothing_compiled):
    _, sparse, run = prepare(make)
    sparsify_attention(sparse, 16, 0.2, min_tokens=32)
    assert_close(run(torch.compile(sparse, backend="eager", fullgraph=True)), run(sparse))
