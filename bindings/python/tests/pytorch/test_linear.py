"""The layer on its own."""

import copy
import gc
import io
import math
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import bsgemm
from bsgemm.torch import Linear
from kinds import MASK
from twins import (
    ACTIVATIONS,
    DX,
    TOLERANCES,
    Twin,
    Y,
    as_matrix,
    assert_close,
    assert_same,
    by_elements,
    check_against_twin,
    host,
    layer_of_ones,
    small_layer,
    stored,
)


@pytest.mark.parametrize("rows", [0, 1, 5, 17, 24, 65])
def test_gradient_with_stride_zero(device, storage, rows):
    layer, x = layer_of_ones(device, storage=storage), torch.ones(rows, 64, device=device, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert_same(y, Y.expand(rows, -1))
    assert_same(x.grad, DX.expand(rows, -1))
    assert_same(layer.weight.grad, rows * layer.weight)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("rows", [(), (3,), (2, 150)])
def test_types_and_batches(device, storage, dtype, gate, rows):
    mask = bsgemm.masks.random((4, 6), 0.4, seed=0)
    layer = Linear(256, 384, 64, mask, True, device, dtype, activation="gelu", gate=gate, storage=storage)
    x = torch.randn(*rows, 256).to(layer.weight)
    y = check_against_twin(layer, x)
    with torch.inference_mode():
        assert_close(layer(x), y)


@pytest.mark.parametrize(("x_exponent", "w_exponent"), [(-130, 60), (60, -130), (-66, -66)])
def test_subnormal_bf16_factors_and_sums_on_the_cpu(x_exponent, w_exponent):
    """The dot product of AVX512-BF16 would flush them."""
    layer = layer_of_ones(dtype=torch.bfloat16)
    layer.weight.data[...] = 2.0**w_exponent
    y = layer(torch.full((40, 64), 2.0**x_exponent, dtype=torch.bfloat16))
    assert_same(y, Y.double().expand(40, -1) * 2.0 ** (x_exponent + w_exponent))


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(device, seed):
    draw = random.Random(seed)
    shape, block = (draw.randint(1, 70), draw.randint(1, 70)), tuple(draw.choices([1, 2, 3, 8, 16, 32], k=2))
    grid = [math.ceil(extent / side) for extent, side in zip(shape, block, strict=True)]
    activation = draw.choice(list(ACTIVATIONS))
    layer = Linear(
        *shape,
        block,
        bsgemm.masks.random(grid, draw.choice([0, 0.3, 0.6, 1]), seed),
        bias=draw.random() < 0.5,
        device=device,
        activation=activation,
        slope=0.3 if activation == "leaky_relu" else None,
        gate=draw.random() < 0.5,
        storage=draw.choice(["packed", "dense"]),
    )
    leading = draw.choices([1, 2, 3], k=draw.choice([0, 1, 2, 3, 9]))
    for _ in range(3):  # The same shape, in other strides and at other offsets.
        order = draw.sample(range(len(leading) + 1), len(leading) + 1)
        extents = [[*leading, shape[0]][axis] for axis in order]
        memory = torch.randn(math.prod(extents) + 3, device=device)[draw.randint(0, 3) :][: math.prod(extents)]
        check_against_twin(layer, memory.view(extents).permute(*np.argsort(order)))


def test_a_full_mask_replaces_nn_linear(device):
    dense, sparse = nn.Linear(20, 12, device=device), Linear(20, 12, 8, np.ones((3, 2)), True, device, storage="dense")
    dense.load_state_dict(sparse.state_dict(), strict=False)
    x = torch.randn(2, 3, 20, device=device)
    assert_close(sparse(input=x).relu_(), dense(x).relu_())
    assert [name for name, _ in sparse.named_parameters()] == ["weight", "bias"]
    assert "density=1.0" in repr(sparse)


def test_absent_weights_never_reach_a_result(device):
    layer = layer_of_ones(device, storage="dense", gate=True)
    layer.weight.detach().values()[layer.weight == 0] = torch.nan
    layer(torch.ones(5, 64, device=device)).sum().backward()
    assert_same(layer(torch.ones(64, device=device)), Y)
    assert_same(layer.gate.grad, 5 * 256 * MASK)
    assert_same(layer.block_norms(), 16 * MASK)
    assert_same(layer.dense_weight().sum(1), Y)


def test_initialisation_follows_each_outputs_fan_in(storage):
    mask = np.tril(np.ones((8, 9)))
    layer = Linear(500, 570, 64, mask, storage=storage)
    present = by_elements(torch.tensor(mask), (64, 64), (500, 570)).bool()
    weight, fan_in = as_matrix(layer, layer.weight), present.sum(1)
    assert torch.equal(weight != 0, present)
    assert layer.weight.count_nonzero() == present.sum()
    assert not layer.bias[512:].any()
    scaled = (weight * fan_in.sqrt()[:, None])[:512]
    assert 0.85 < scaled.abs().amax(1).min() <= scaled.abs().max() <= 1 + 1e-6
    assert scaled.square().sum(1).div(fan_in[:512]).mean() == pytest.approx(1 / 3, rel=0.02)
    assert 0.95 < (layer.bias * fan_in.sqrt()).abs().max() <= 1 + 1e-6


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.namespace == "bsgemm":
            self.seen.add(function.overloadpacket.__name__)
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize(
    ("trained", "products", "saved"),
    [
        ("x", {"backward_input"}, {"weight"}),
        ("weight", {"backward_weights"}, {"x"}),
        ("bias", set(), set()),
        ("gate", {"backward_weights", "_backward_gate"}, {"x", "weight"}),
    ],
)
def test_only_the_needed_gradients(trained, products, saved):
    layer = small_layer(gate=True).requires_grad_(False)
    tensors = {"x": torch.randn(5, 64), **dict(layer.named_parameters())}
    tensors[trained].requires_grad_()
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        y = layer(tensors["x"])
    with Recorder() as recorder:
        y.sum().backward()
    assert recorder.seen == products
    addresses = {each.data_ptr() for each in kept}
    assert {name for name in ("x", "weight") if stored(tensors[name]).data_ptr() in addresses} == saved
    assert [name for name, tensor in tensors.items() if tensor.grad is not None] == [trained]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_second_derivatives(storage, activation):
    layer = Linear(5, 4, (2, 3), [[1, 0], [1, 1], [0, 1]], activation=activation, gate=True, storage=storage).double()
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def function(x, *values):
        return torch.func.functional_call(layer, dict(zip(names, values, strict=True)), x)

    inputs = (torch.randn(2, 5, dtype=torch.float64, requires_grad=True), *parameters)
    assert torch.autograd.gradcheck(function, inputs)
    assert torch.autograd.gradgradcheck(function, inputs)


def test_a_weight_changed_before_backward_is_noticed():
    layer = small_layer()
    y = layer(torch.randn(5, 64, requires_grad=True))
    with torch.no_grad():
        layer.weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_a_tangent_is_not_dropped():
    layer, forward_ad = small_layer(), torch.autograd.forward_ad
    with torch.no_grad(), forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        layer(forward_ad.make_dual(torch.ones(64), torch.ones(64)))


def through_torch_save(layer):
    torch.save(layer, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer)), through_torch_save]
)
def test_a_copy_outlives_the_original(device, storage, duplicate):
    layer, x = layer_of_ones(device, storage=storage), torch.ones(64, device=device)
    layer(x)
    other = duplicate(layer)
    layer.set_mask(0 * MASK)
    del layer
    gc.collect()
    assert_same(other(x), Y)
    check_against_twin(other)


def test_to(device, storage):
    layer = small_layer(storage=storage, gate=True)
    check_against_twin(layer)
    for place, dtype in ((device, torch.float64), (device, torch.bfloat16), ("cpu", torch.float32)):
        assert check_against_twin(layer.to(place, dtype)).dtype == dtype
        assert layer.mask.device.type == place


def test_the_meta_device(device, storage):
    with torch.device("meta"):
        layer = Linear(64, 48, 16, MASK, gate=True, storage=storage, activation="silu")
        layer(torch.empty(2, 5, 64)).sum().backward()
    assert layer.weight.grad.is_meta
    assert layer.weight.grad.shape == layer.weight.shape
    layer.zero_grad()
    layer.to_empty(device=device).reset_parameters()
    assert_same(layer.mask, MASK)
    assert check_against_twin(layer).any()


def test_a_layer_made_in_inference_mode(device):
    with torch.inference_mode():
        assert_same(layer_of_ones(device)(torch.ones(64, device=device)), Y)


def test_threads_share_a_layer(device):
    layer, inputs = small_layer(device).requires_grad_(False), torch.randn(200, 3, 64, device=device)
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack(list(pool.map(layer, inputs))), Twin(layer)(host(inputs)))


def test_the_mask_is_not_shared():
    mask = MASK.astype(bool)
    layer = small_layer(mask=mask)
    copied = layer.mask
    mask[:] = copied[:] = False
    assert_same(layer.state_dict()["mask"], MASK)
    check_against_twin(layer)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"mask": MASK.T}, ValueError, r"mask.shape is \[3, 4\]; expected \[4, 3\]"),
        ({"mask": np.ones((64, 48))}, ValueError, "not each element"),
        ({"mask": torch.ones(4, 3, device="meta")}, ValueError, "meta device"),
        ({"block": 0}, ValueError, "block is 0"),
        ({"block": 2048, "mask": [[1]]}, ValueError, "1 to 1024"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'"),
        ({"activation": "relu", "slope": 0.1}, ValueError, "slope is 0.1"),
        ({"storage": "csr"}, ValueError, "storage is 'csr'"),
        ({"dtype": torch.complex64}, TypeError, "Complex"),
    ],
)
def test_bad_settings(keywords, error, message):
    with pytest.raises(error, match=message):
        Linear(**{"in_features": 64, "out_features": 48, "block": 16, "mask": MASK} | keywords)


def test_bad_inputs(device):
    layer = small_layer(device)
    for x, message in (
        (torch.ones(5, 48), r"x.shape is \[5, 48\]; expected \[..., 64\]"),
        (torch.tensor(1.0), r"x.shape is \[\]"),
        (torch.ones(64).double(), "x is torch.float64 on .*, and w is torch.float32"),
        (torch.ones(64).long(), "x.dtype is int64"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            layer(x.to(device))
    check_against_twin(layer)
