"""bsgemm.torch.quantize, and its layers in PyTorch's own modes and files."""

import copy
import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import bsgemm
from bsgemm.torch import CheckpointError, Linear, QuantizedLinear, densify, load_checkpoint, quantize
from kinds import MASK
from twins import ACTIVATIONS, FEWER, MOVED, assert_close, assert_same, host, on_cuda

E4M3 = "float8_e4m3fn"
MODES = [("int8", None), (E4M3, None), ("float8_e5m2", None), (E4M3, E4M3)]
modes = pytest.mark.parametrize(("weights", "activations"), MODES)


def sparse(device="cpu", mask=MASK, **keywords):
    model = nn.Sequential(Linear(60, 45, 16, mask, device=device, **keywords))
    if model[0].gate is not None:
        nn.init.uniform_(model[0].gate, 0.5, 1.5)
    return model


def quantized(device="cpu", weights="int8", activations=None, **keywords):
    model = sparse(device, **keywords)
    quantize(model, weights, activations)
    return model


def rounded_rows(matrix, dtype):
    """In fp64, by PyTorch's own conversions."""
    matrix, dtype = host(matrix).float(), getattr(torch, dtype)
    largest = 127 if dtype is torch.int8 else torch.finfo(dtype).max
    scales = matrix.abs().amax(-1, keepdim=True) / torch.tensor(float(largest))
    quotients = (matrix / scales).nan_to_num()
    return (quotients.round() if dtype is torch.int8 else quotients.to(dtype)).double() * scales.double()


@modes
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_outputs_and_gradients(device, weights, activations, dtype, activation):
    model = sparse(device, dtype=dtype, activation=activation)
    matrix, bias = rounded_rows(model[0].dense_weight(), weights), host(model[0].bias).requires_grad_()
    quantize(model, weights=weights, activations=activations)
    x, dy = (torch.randn(2, 9, features, device=device, dtype=dtype) for features in (60, 45))
    twin_x = (rounded_rows(x, activations) if activations else host(x)).requires_grad_()
    expected = ACTIVATIONS[activation](z := twin_x @ matrix.T + bias)
    dy *= (z.abs() > 0.01).to(device)  # Rounding may put the rest on either side of the ReLU's corner.
    expected.backward(host(dy))
    tolerance = 2**-7 if activations and device == "cuda" and dtype is torch.float32 else None
    with torch.inference_mode():
        assert_close(model(x), expected, tolerance)
        assert_close(model(x[0, 0]), expected[0, 0], tolerance)
        assert model(x[:0]).shape == (0, 9, 45)
    y = model(x.requires_grad_())
    y.backward(dy)
    assert y.dtype is dtype
    for found, wanted in ((y, expected), (x.grad, twin_x.grad), (model[0].bias.grad, bias.grad)):
        assert_close(found, wanted, tolerance)


def test_the_report_and_the_gates(device, storage):
    model = nn.Sequential(*sparse(device, gate=True, storage=storage), nn.Linear(45, 60), *sparse(device))
    before, bias = host(model[0].dense_weight()), model[0].bias
    report = quantize(model, include="0")
    assert [type(each) for each in model] == [QuantizedLinear, nn.Linear, Linear]
    assert model[0].bias is bias
    assert_close(model[0].dense_weight(), rounded_rows(before, "int8"))
    assert_same(model[0].mask, MASK)
    error = (rounded_rows(before, "int8") - before).norm() / before.norm()
    assert report.layers["0"].error == pytest.approx(float(error), 1e-3)
    assert report.layers["0"].bytes_after == 5 * 256 + 4 * 45
    assert "1,460" in str(report)
    assert "weights='int8'" in repr(model)
    again = quantize(model, torch.float8_e4m3fn)
    assert (list(again.layers), list(again.skipped)) == (["2"], ["0"])


def test_a_refusal_changes_nothing():
    model = nn.Sequential(*sparse(), *sparse())
    with torch.no_grad():
        model[1].weight.values()[0, 0, 0] = torch.inf
    for keywords, cause in (({}, "'1' holds NaN"), ({"weights": "int4"}, "weights is"), ({"include": "x"}, "matches")):
        with pytest.raises(ValueError, match=cause):
            quantize(model, **keywords)
        assert [type(each) for each in model] == [Linear, Linear]
    with pytest.raises(ValueError, match="sparsify"):
        quantize(nn.Sequential(nn.Linear(4, 4)))
    with pytest.raises(ValueError, match="itself a layer"):
        quantize(model[0])
    with pytest.raises(ValueError, match="prune before"):
        bsgemm.torch.prune(quantized(), 0.1)
    with pytest.raises(TypeError, match="int8"):
        quantized()(torch.ones(60, dtype=torch.int8))


@pytest.mark.parametrize("weights", ["int8", E4M3])
@pytest.mark.parametrize("bias", [False, True])
def test_casts_and_moves_keep_the_weights(device, weights, bias):
    model, x = quantized("cpu", weights, bias=bias), torch.randn(5, 60)
    expected, state = model(x), copy.deepcopy(model.state_dict())
    model.to(device).requires_grad_()
    assert model[0].weight.stride()[1 if device == "cuda" else 2] == 1
    for cast, dtype in (
        (model.double, torch.float64),
        (model.half, torch.float16),
        (lambda: model.type(torch.float32), torch.float32),
        (lambda: model.to("cpu", torch.bfloat16).to(device), torch.bfloat16),
    ):
        y = cast()(x.to(device, dtype))
        assert y.dtype is model[0].compute_dtype is dtype
        assert_close(y, expected, 3e-2)
        for key in ("0.weight", "0.weight_scale"):
            assert model.state_dict()[key].dtype is state[key].dtype
            assert_same(model.state_dict()[key], state[key])
    with torch.autocast(device, torch.float16):
        assert model(x.to(device)).dtype is torch.float16
    assert model.to("meta")(x.to("meta")).shape == (5, 45)


@modes
def test_copies_and_pickles(device, weights, activations):
    with torch.inference_mode():
        model = quantized(device, weights, activations, bias=False)
    x, file = torch.randn(5, 60, device=device, requires_grad=True), io.BytesIO()
    expected = model(x)
    expected.sum().backward()
    torch.save(model, file)
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert_same(other(x), expected)
        assert other[0].weight.data_ptr() != model[0].weight.data_ptr()


def test_second_derivatives_and_transforms():
    model, x = quantized(activation="silu"), torch.randn(3, 60, requires_grad=True)
    twin, results = copy.deepcopy(model), []
    assert densify(twin) == ["0"]
    for each in (model, twin):
        (gradient,) = torch.autograd.grad(each(x).square().sum(), x, create_graph=True)
        results.append((*torch.autograd.grad(gradient.square().sum(), x), torch.func.vmap(torch.func.jacrev(each))(x)))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


@pytest.mark.usefixtures("nothing_compiled")
@pytest.mark.parametrize(("weights", "activations"), [MODES[0], MODES[-1]])
def test_compiled(device, weights, activations):
    model = quantized(device, weights, activations, activation="relu")
    model[0].bias.requires_grad_(False)
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows, mask in ((5, MASK), (70, MOVED)):
        model.load_state_dict(quantized(device, weights, activations, activation="relu", mask=mask).state_dict())
        x = torch.randn(rows, 60, device=device, requires_grad=True)
        found, expected = compiled(x), model(x)
        assert_same(found, expected)
        assert_same(*(torch.autograd.grad(each.sum(), x)[0] for each in (found, expected)))
    assert_same(torch.export.export(model, (x,)).module()(x), expected)


def test_the_operators(device, nothing_compiled):
    layer = quantized(device, E4M3)[0]
    weights = layer.weight, layer.weight_scale, layer.mask.clone(), (60, 45), (16, 16), "packed", layer.weight_dtype
    x, dy = (torch.randn(5, features, device=device, requires_grad=True) for features in (60, 45))
    torch.library.opcheck(torch.ops.bsgemm.quantized_forward, (x, layer.bias, *weights, None, "gelu", None, False))
    torch.library.opcheck(torch.ops.bsgemm.quantized_backward_input, (dy, *weights))


@on_cuda
@modes
def test_a_graph_follows_new_weights_and_refuses_a_new_mask(device, weights, activations):
    model, graph = quantized(device, weights, activations, dtype=torch.bfloat16), torch.cuda.CUDAGraph()
    x = torch.randn(5, 60, device=device, dtype=torch.bfloat16)
    with torch.no_grad(), torch.cuda.graph(graph):
        y = model(x)
    model.load_state_dict(quantized("cpu", weights, activations).state_dict())
    x.normal_()
    graph.replay()
    assert_same(y, model(x))
    model.load_state_dict(quantized("cpu", weights, activations, mask=MOVED).state_dict())
    with pytest.raises(RuntimeError, match="capture it again"):
        graph.replay()


@modes
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_checkpoints(tmp_path, device, weights, activations, dtype):
    files = pytest.importorskip("safetensors.torch")
    model = quantized(device, weights, activations, activation="relu").to(dtype)
    x, path = torch.randn(5, 60, device=device, dtype=dtype), tmp_path / "model.safetensors"
    files.save_file(model.state_dict(), path)
    assert files.load_file(path)["0.weight"].dtype is getattr(torch, weights)
    others = nn.Sequential(nn.Linear(60, 45)), sparse(activation="relu"), quantized(mask=FEWER, activation="relu")
    for other in others:
        load_checkpoint(other.to(device, dtype), files.load_file(path))
        assert_same(other(x), model(x))
    empty = nn.Sequential(nn.Linear(60, 45, device="meta"))
    load_checkpoint(empty, files.load_file(path, device), assign=True)
    assert_same(empty(x), model(x))

    pytest.importorskip("ml_dtypes")
    layer = bsgemm.Checkpoint(path)["0"]
    assert (layer.format, layer.weight_dtype, layer.input_dtype) == (2, weights, activations or layer.plan.dtype)
    rows, x_scale = host(x).numpy().astype(layer.plan.dtype), None
    if activations:
        rows, x_scale = bsgemm.quantize(rows, layer.input_dtype)
    y = layer.plan.forward(rows, layer.weight, layer.bias, layer.activation, x_scale=x_scale, w_scale=layer.w_scale)
    assert_same(model.cpu()(x.cpu()), y)


def test_the_stored_file_of_format_2():
    files = pytest.importorskip("safetensors.torch")
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 3, bias=False))
    load_checkpoint(model, files.load_file(Path(__file__).with_name("version_2.safetensors")))
    assert_same(model[0](torch.tensor([1.0, 10, 100])), [151, 402, -1497, 25])
    assert_same(model[1](torch.tensor([448.0, 2, 4, 8])), np.array([448, 1, -9.0]))


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("weight", lambda each: each.float(), "expected int8 or"),
        ("weight", lambda each: each[1:], "expected int8 or"),
        ("weight_scale", lambda each: each.half(), "expected float32"),
        ("weight_scale", None, "lacks"),
        ("bias", lambda each: each[1:], "bias"),
        ("mask", torch.logical_not, "checksum"),
        ("bsgemm_header", lambda each: each[:7], "damaged"),
        ("bsgemm_header", lambda each: torch.cat([each[:8], torch.tensor([3])]), "damaged"),
        ("bsgemm_header", lambda each: torch.cat([torch.tensor([1]), each[1:7]]), "8-bit"),
    ],
)
def test_a_damaged_checkpoint_changes_nothing(tmp_path, name, change, cause):
    files = pytest.importorskip("safetensors.torch")
    model, x, state = quantized(), torch.randn(60), quantized(weights=E4M3, mask=MOVED).state_dict()
    expected, old = model(x), state.pop(f"0.{name}")
    state |= {f"0.{name}": change(old)} if change else {}
    for load in (model.load_state_dict, lambda state: load_checkpoint(model, state)):
        with pytest.raises(CheckpointError, match=cause):
            load(state)
        assert_same(model(x), expected)
    files.save_file(state, tmp_path / "file")
    with pytest.raises(ValueError, match=r"'0\."):
        bsgemm.Checkpoint(tmp_path / "file")


def test_wide_and_8_bit_entries_are_never_confused():
    with pytest.raises(CheckpointError, match="load_checkpoint"):
        sparse().load_state_dict(quantized(weights=E4M3).state_dict(), strict=False)
    with pytest.raises(CheckpointError, match="before quantize"):
        quantized().load_state_dict(sparse().state_dict(), strict=False)


@pytest.mark.parametrize("difference", [{"mask": MOVED}, {"weights": "float8_e4m3fn"}], ids=["mask", "type"])
def test_buffers_never_reach_a_layer_that_would_misread_them(difference):
    layer, other = quantized()[0], quantized(**difference)[0]
    x = torch.randn(3, layer.in_features)
    assert layer.weight.shape == other.weight.shape
    average, before = torch.optim.swa_utils.AveragedModel(other), other.weight.clone()
    with pytest.raises(RuntimeError, match="must match"):
        average.update_parameters(layer)
    assert torch.equal(average.module.weight, before)
    with pytest.raises(ValueError, match="another mask or 8-bit type"):
        torch.func.functional_call(other, dict(layer.named_buffers()), x)
    average.module.load_state_dict(layer.state_dict())
    average.update_parameters(layer)
    assert_same(average(x), layer(x))


def test_in_a_transformer_encoder():
    def encoder():
        return nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 1).eval()

    model, other, x = encoder(), encoder(), torch.randn(2, 4, 32)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    bsgemm.torch.sparsify(model, 16, 0.5, "*linear*")
    quantize(model)
    load_checkpoint(other, model.state_dict())
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        for each in (model, other):
            assert_close(each(x, src_key_padding_mask=padding), expected)
