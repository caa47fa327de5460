"""Sparse layers with known values, and their dense twins in fp64, which use nothing of the package."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from bsgemm import masks
from bsgemm.torch import BlockSparseTensor, Linear
from kinds import MASK

ACTIVATIONS = {
    None: lambda z: z,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 2e-5, torch.float64: 1e-12}
# Masks of the same shape as MASK: with as many blocks, with fewer, and with more.
MOVED = np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0], [1, 0, 0]])
FEWER = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]])
MORE = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 1]])

on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def host(tensor):
    return tensor.detach().to_dense().to("cpu", torch.float64, copy=True)


def assert_close(found, expected, tolerance=None):
    """Element by element, relative to the largest."""
    tolerance = TOLERANCES[found.dtype] if tolerance is None else tolerance
    expected = host(torch.as_tensor(expected))
    scale = float(expected.abs().max()) if expected.numel() else 0
    torch.testing.assert_close(host(found), expected, rtol=0, atol=tolerance * scale)


def assert_same(found, expected):
    assert_close(found, expected, 0)


def by_elements(per_block, block, shape):
    """From [in blocks, out blocks] to [out, in]."""
    rows, cols = torch.arange(shape[0]) // block[0], torch.arange(shape[1]) // block[1]
    return per_block[rows][:, cols].T


def matrix_of(weights, mask, block, shape):
    """[out, in] in fp64, from one matrix's weights in either storage."""
    weights = host(weights)
    if weights.dim() == 2:
        return weights
    (height, width), present = block, np.asarray(mask)
    matrix = torch.zeros(present.shape[0] * height, present.shape[1] * width, dtype=torch.float64)
    for values, (row, col) in zip(weights, np.argwhere(present), strict=True):
        matrix[row * height : (row + 1) * height, col * width : (col + 1) * width] = values
    return matrix[: shape[0], : shape[1]].T.contiguous()


def stored(tensor):
    """The memory of a block-sparse tensor, so that these references do not rest on its own dense form."""
    return tensor.detach().values() if isinstance(tensor, BlockSparseTensor) else tensor


def as_matrix(layer, weights):
    return matrix_of(stored(weights), layer.mask.cpu(), layer.block, (layer.in_features, layer.out_features))


def as_grid(layer, gates):
    grid, gates = torch.zeros(layer.mask.shape, dtype=torch.float64), stored(gates)
    return host(gates) if gates.dim() == 2 else grid.masked_scatter(layer.mask.cpu(), host(gates))


def small_layer(device="cpu", mask=MASK, **keywords):
    layer = Linear(64, 48, 16, mask, device=device, **keywords)
    if layer.gate is not None:
        layer.gate.data *= torch.rand_like(layer.gate) + 0.5
    return layer


def square_layer(seed=0, device="cpu", **keywords):
    """Each seed has other weights, under another mask of as many blocks."""
    torch.manual_seed(seed)
    return Linear(64, 64, 8, masks.random(8, 0.5, seed), device=device, **keywords)


def elements_of(layer):
    """[out, in], true in the layer's blocks."""
    return by_elements(layer.mask.cpu(), layer.block, (layer.in_features, layer.out_features))


def linear_like(layer):
    """The `nn.Linear` that computes the same, of the same type and on the same device."""
    twin = nn.Linear(layer.in_features, layer.out_features)
    twin.weight, twin.bias = nn.Parameter(as_matrix(layer, layer.weight)), nn.Parameter(host(layer.bias))
    return twin.to(layer.bias)


def train(model, optimizer, steps=1):
    """On the same inputs each time."""
    like, generator = next(model.parameters()), torch.Generator().manual_seed(0)

    def loss():
        optimizer.zero_grad()
        value = (model(x) - 1).square().mean()
        value.backward()
        return value

    for _ in range(steps):
        x = torch.randn(6, 64, generator=generator).to(like.device, like.dtype)
        optimizer.step(loss)


def layer_of_ones(device="cpu", **keywords):
    """On ones, y is Y by block, dx is DX, and dW is the number of rows."""
    layer = Linear(64, 48, 16, MASK, bias=False, device=device, **keywords)
    layer.weight.data[...] = 1
    return layer


Y, DX = (torch.tensor(values).repeat_interleave(16) for values in ([48, 0, 32], [32, 0, 32, 16]))


class Twin(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.mask, self.block, self.shape = layer.mask.cpu(), layer.block, (layer.in_features, layer.out_features)
        self.activation = ACTIVATIONS[layer.activation]
        if layer.slope is not None:
            self.activation = functools.partial(self.activation, negative_slope=layer.slope)
        self.weight = nn.Parameter(as_matrix(layer, layer.weight))
        self.bias = None if layer.bias is None else nn.Parameter(host(layer.bias))
        self.gate = None if layer.gate is None else nn.Parameter(as_grid(layer, layer.gate))

    def forward(self, x):
        factors = self.mask if self.gate is None else self.mask * self.gate
        return self.activation(
            functional.linear(x, self.weight * by_elements(factors, self.block, self.shape), self.bias)
        )

    @torch.no_grad()
    def set_mask(self, mask, optimizer=None):
        """New blocks start at zero, with a gate of one."""
        mask = torch.as_tensor(mask).bool().cpu()
        kept = self.mask.bool() & mask
        for parameter, keep in ((self.weight, by_elements(kept, self.block, self.shape)), (self.gate, kept)):
            state = {} if optimizer is None else optimizer.state.get(parameter, {})
            for tensor in () if parameter is None else (parameter, parameter.grad, *state.values()):
                if torch.is_tensor(tensor) and tensor.shape == parameter.shape:
                    tensor *= keep
        self.mask = mask
        if self.gate is not None:
            self.gate += mask & ~kept

    def assert_weights(self, layer, tolerance=1e-9):
        assert_same(layer.mask, self.mask)
        assert_close(as_matrix(layer, layer.weight), self.weight * elements_of(layer), tolerance)
        if self.gate is not None:
            assert_close(as_grid(layer, layer.gate), self.gate * self.mask, tolerance)

    def assert_gradients(self, layer, tolerance=None):
        tolerance = tolerance or TOLERANCES[layer.weight.dtype]
        assert_close(as_matrix(layer, layer.weight.grad), self.weight.grad, tolerance)
        if self.bias is not None:
            assert_close(layer.bias.grad, self.bias.grad, tolerance)
        if self.gate is not None:
            assert_close(as_grid(layer, layer.gate.grad), self.gate.grad, tolerance)


def check_against_twin(layer, x=None, call=None, tolerance=None):
    """The result and every gradient."""
    x = torch.randn(5, layer.in_features).to(layer.weight) if x is None else x
    twin, ours, theirs = Twin(layer), x.detach().requires_grad_(), host(x).requires_grad_()
    layer.zero_grad()
    y, expected = (layer if call is None else call)(ours), twin(theirs)
    dy = torch.randn_like(y)
    y.backward(dy)
    expected.backward(host(dy))
    assert_close(y, expected, tolerance)
    assert_close(ours.grad, theirs.grad, tolerance)
    twin.assert_gradients(layer, tolerance)
    return y
