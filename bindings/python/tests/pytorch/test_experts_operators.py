"""Grouped products and experts beside plain PyTorch, and under autograd, autocast, the compiler and CUDA graphs."""

import functools

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import bsgemm
from bsgemm.torch import experts, grouped

on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)
ACTIVATIONS = {"silu": functional.silu, "gelu": functional.gelu, "relu": functional.relu, None: lambda z: z}
TOLERANCES = {torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.float32: 2e-5, torch.float64: 1e-12}


def operands(device, dtype=torch.float32, tokens=50, width=32, inner=24, count=5, top=2, gated=True):
    """x, up, down and weights, then choice. The last expert has no token, and some choices name none."""
    shapes = (tokens, width), (count, inner * (1 + gated), width), (count, width, inner), (tokens, top)
    leaves = [(torch.randn(shape) / (shape[2] ** 0.5 if len(shape) == 3 else 1)).to(device, dtype) for shape in shapes]
    return *leaves, torch.randint(-1, count - 1, (tokens, top)).to(device)


def ours(x, up, down, weights, choice, **options):
    return experts(x, up, down, choice, weights, **options)


def eager(x, up, down, weights, choice, activation="silu", gated=True):
    """A loop over the experts, as models have it."""
    y = torch.zeros_like(x)
    for expert in range(len(up)):
        token, k = torch.where(choice == expert)
        z = x[token] @ up[expert].T
        hidden = ACTIVATIONS[activation](z.chunk(2, 1)[0]) * z.chunk(2, 1)[1] if gated else ACTIVATIONS[activation](z)
        y = y.index_add(0, token, hidden @ down[expert].T * weights[token, k, None])
    return y


def both_passes(function, *tensors):
    """The last tensor holds integers."""
    leaves = [each.detach().requires_grad_() for each in tensors[:-1]]
    y = function(*leaves, tensors[-1])
    dy = torch.arange(y.numel(), device=y.device).view(y.shape) * 7 % 9 - 4
    return y.detach(), *torch.autograd.grad(y, leaves, dy.to(y.dtype))


def assert_near(found, expected, dtype=torch.float32):
    """Element by element, in proportion to the largest."""
    for mine, theirs in zip(found, expected, strict=True):
        tolerance = TOLERANCES[dtype] * theirs.abs().max().item()
        torch.testing.assert_close(mine.double(), theirs.double(), rtol=0, atol=tolerance)


def in_fp64(tensors):
    return [each.double() if each.is_floating_point() else each for each in tensors]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("activation", "gated"), [("silu", True), ("gelu", False)])
def test_both_passes(device, dtype, activation, gated):
    tensors, options = operands(device, dtype, gated=gated), {"activation": activation, "gated": gated}
    found = both_passes(functools.partial(ours, **options), *tensors)
    assert {each.dtype for each in found} == {dtype}
    assert_near(found, both_passes(functools.partial(eager, **options), *in_fp64(tensors)), dtype)
    with torch.inference_mode():
        assert_near([ours(*tensors, **options)], found[:1], dtype)


@on_cuda
@pytest.mark.parametrize("tokens", [16, 2000])
def test_at_a_models_size(device, tokens):
    tensors = operands(device, torch.bfloat16, tokens, width=1024, inner=768, count=16, top=4)
    found = both_passes(ours, *tensors)
    assert_near(found, both_passes(eager, *in_fp64(tensors)), torch.bfloat16)
    torch.testing.assert_close(both_passes(ours, *tensors), found, rtol=0, atol=0)


@on_cuda
def test_more_than_2_to_the_31_elements_in_an_intermediate(device):
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("too little memory")
    small = operands(device, torch.bfloat16, tokens=100, width=4096, inner=8, top=8)
    x, up, down, weights, choice = (each.repeat(660, 1) if each.dim() == 2 else each for each in small)
    y = ours(x.requires_grad_(), up, down, weights, choice.abs())
    (dx,) = torch.autograd.grad(y.sum(), x)
    x, up, down, weights, choice = in_fp64(small)
    expected = eager(x.requires_grad_(), up, down, weights, choice.abs())
    assert_near((y[-100:], dx[-100:]), (expected, *torch.autograd.grad(expected.sum(), x)), torch.bfloat16)


def test_leading_dimensions_fp32_weights_and_any_layout(device):
    x, up, down, weights, choice = tensors = operands(device, torch.bfloat16)
    expected = both_passes(ours, *tensors)
    up, down = (each.mT.contiguous().mT for each in (up, down))
    x, weights, choice = (each.unflatten(0, (5, 10)) for each in (x, weights.float(), choice.int()))
    y, dx, dup, ddown, dweights = both_passes(ours, x, up, down, weights, choice)
    assert (y.shape, dweights.dtype, dup.stride(), ddown.stride()) == (
        x.shape,
        torch.float32,
        up.stride(),
        down.stride(),
    )
    assert_near((y.flatten(0, 1), dx.flatten(0, 1), dup, ddown, dweights.flatten(0, 1)), expected, torch.bfloat16)
    assert_near([ours(x[0, 1], up, down, weights[0, 1], choice[0, 1])], [y[0, 1]], torch.bfloat16)
    assert ours(x[:0], up, down, weights[:0], choice[:0]).shape == (0, 10, 32)


@pytest.mark.parametrize("trained", range(4))
def test_one_leaf_trained_through_a_sum(device, trained):
    tensors = operands(device)
    leaf = tensors[trained].requires_grad_()
    assert_near(*(torch.autograd.grad(function(*tensors).sum(), leaf) for function in (ours, eager)))


def test_it_keeps_only_the_preactivation(device):
    def saved_bytes(function):
        saved = {}

        def note(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            y = function(*tensors)
        assert y.requires_grad
        return sum(saved.values()) - sum(saved.get(each.data_ptr(), 0) for each in tensors)

    *leaves, choice = operands(device)
    tensors = *(each.requires_grad_() for each in leaves), choice.abs()
    assert saved_bytes(ours) == 50 * 2 * 48 * 4 < saved_bytes(eager) / 3


def test_checkpointing_and_autocast(device):
    tensors = operands(device)
    expected = both_passes(ours, *tensors)
    recomputed = both_passes(functools.partial(checkpoint, ours, use_reentrant=False), *tensors)
    torch.testing.assert_close(recomputed, expected, rtol=0, atol=0)
    y, *gradients = both_passes(torch.autocast(device, torch.bfloat16)(ours), *tensors)
    assert y.dtype == torch.bfloat16 and {each.dtype for each in gradients} == {torch.float32}
    assert_near((y, *gradients), expected, torch.bfloat16)


@pytest.mark.parametrize("kind", ["int8", "float8_e4m3fn"])
@pytest.mark.parametrize("tokens", [3, 200])
def test_8_bit_experts_pass_gradients_on(device, kind, tokens):
    x, up, down, weights, choice = operands(device, torch.bfloat16, tokens, width=64, inner=48)
    (up, up_scale), (down, down_scale) = (bsgemm.quantize(each, kind) for each in (up, down))
    widened = up.double() * up_scale[..., None], down.double() * down_scale[..., None]
    scales, choice = {"up_scale": up_scale, "down_scale": down_scale}, choice.abs()
    found = both_passes(lambda x, *routing: ours(x, up, down, *routing, **scales), x, weights, choice)
    expected = both_passes(lambda x, *routing: eager(x, *widened, *routing), x.double(), weights.double(), choice)
    assert_near(found, expected, torch.bfloat16)
    ends = torch.tensor([1, 1, 2, 3, 3], device=device)
    found = both_passes(lambda x, ends: grouped(x, up.mT, ends, w_scale=up_scale), x, ends)
    assert_near(found, both_passes(lambda x, ends: looped(x, widened[0].mT, 0, ends), x.double(), ends), torch.bfloat16)
    with pytest.raises(ValueError, match="frozen"):
        ours(x, up, down, weights, choice, up_scale=up_scale.requires_grad_(), down_scale=down_scale)


def with_bias(x, w, bias, ends):
    return grouped(x, w, ends, bias=bias)


def looped(x, w, bias, ends):
    bias, edges = torch.zeros_like(w[:, 0]) + bias, [0, *ends.tolist()]
    parts = [x[edges[group] : edges[group + 1]] @ w[group] + bias[group] for group in range(len(w))]
    return functional.pad(torch.cat(parts), (0, 0, 0, len(x) - edges[-1]))


def groups(device, dtype=torch.float32, rows=150, k=40, n=24, bias_shape=(4,)):
    tensors = torch.randn(rows, k), torch.randn(4, k, n), torch.randn(*bias_shape, n)
    return *(each.to(device, dtype) for each in tensors), torch.tensor([1, 1, rows // 2, rows - 2], device=device)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_grouped(device, dtype, is_transposed):
    x, w, bias, ends = groups(device, dtype, bias_shape=() if is_transposed else (4,))
    tensors = x, w.mT.contiguous().mT if is_transposed else w, bias, ends
    found = both_passes(with_bias, *tensors)
    assert_near(found, both_passes(looped, *in_fp64(tensors)), dtype)
    assert found[2].stride() == tensors[1].stride() and not found[0][-2:].any() and not found[1][-2:].any()


def test_grouped_has_a_second_derivative_and_the_layer_refuses_one(device):
    *leaves, ends = groups(device, torch.float64, rows=7, k=2, n=3)
    assert torch.autograd.gradgradcheck(with_bias, (*(each.requires_grad_() for each in leaves), ends), fast_mode=True)
    x, *others = operands(device)
    (dx,) = torch.autograd.grad(ours(x.requires_grad_(), *others).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="experts_backward has no derivative"):
        dx.sum().backward()


def test_opcheck(device, nothing_compiled):
    *leaves, choice = operands(device, tokens=6)
    x, up, down, weights = (each.requires_grad_() for each in leaves)
    arguments = x, up, down, choice, weights, None, None, "silu", True, None, True
    torch.library.opcheck(torch.ops.bsgemm.experts.default, arguments)
    *leaves, ends = groups(device, rows=9)
    x, w, bias = (each.requires_grad_() for each in leaves)
    torch.library.opcheck(torch.ops.bsgemm.grouped.default, (x, w, ends, bias, None))


@pytest.mark.parametrize(("backend", "sizes"), [("aot_eager", (20, 33, 47)), ("inductor", (20, 20))])
def test_compiled(device, backend, sizes, nothing_compiled):
    def both(x, up, down, weights, w, choice):
        return grouped(experts(x, up.mT, down, choice, weights), w.mT, ends)

    compiled = torch.compile(both, fullgraph=True, backend=backend)
    for tokens in sizes:
        ends = torch.randint(tokens, (5,), device=device).sort().values
        x, up, down, weights, choice = operands(device, tokens=tokens)
        tensors = x, up.mT.contiguous(), down, weights, up, choice
        torch.testing.assert_close(both_passes(compiled, *tensors), both_passes(both, *tensors), rtol=0, atol=0)


def test_a_graph_that_was_exported_for_inference_still_trains(nothing_compiled):
    class Layer(torch.nn.Module):
        def forward(self, *tensors):
            return ours(*tensors)

    tensors = operands("cpu")
    exported = torch.export.export(Layer(), tensors).module()
    assert_near(both_passes(exported, *tensors), both_passes(eager, *tensors))


@on_cuda
@pytest.mark.parametrize("tokens", [4, 300])
def test_a_graph_follows_new_routing(device, tokens):
    draw = functools.partial(operands, device, torch.bfloat16, tokens, width=128, inner=64)
    tensors, stream, graph = draw(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        both_passes(ours, *tensors)
    with torch.cuda.graph(graph, stream=stream):
        results = both_passes(ours, *tensors)
    for _ in range(3):
        for tensor, new in zip(tensors, draw(), strict=True):
            tensor.copy_(new)
        graph.replay()
        torch.testing.assert_close(results, both_passes(ours, *tensors), rtol=0, atol=0)


def test_refusals(device):
    x, up, down, weights, choice = operands(device)
    for call, error, cause in [
        (lambda: experts(x, up[0], down, choice, weights), ValueError, r"up.shape is \[48, 32\]"),
        (lambda: experts(x, up, down.mT, choice, weights), ValueError, "down.shape"),
        (lambda: experts(x, up, down, choice[1:], weights), ValueError, r"choice.shape \[49, 2\]"),
        (lambda: experts(x, up, down, weights, choice), TypeError, "choice.dtype is float32"),
        (lambda: experts(x.half(), up, down, choice, weights), ValueError, "up.dtype"),
        (lambda: experts(x, up, down, choice.to("meta"), weights), ValueError, "meta"),
        (lambda: experts(x, up, down, choice, weights, functional.silu), TypeError, "its name"),
        (lambda: experts(x, up, down, choice, weights, slope=x[0, 0]), TypeError, "slope is a tensor"),
        (lambda: grouped(x, down, [10, 20, 30, 40, 50]), TypeError, "ends is a list"),
        (lambda: torch.func.jvp(lambda x: ours(x, up, down, weights, choice), (x,), (x,)), NotImplementedError, "jvp"),
    ]:
        with pytest.raises(error, match=cause):
            call()
