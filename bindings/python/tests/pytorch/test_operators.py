"""The functions, and the operators under them."""

import functools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.library import opcheck

import bsgemm.torch as sparse
from twins import ACTIVATIONS, assert_close, assert_same, by_elements, host, matrix_of

MASK, BLOCK, SHAPE = torch.tensor([[1, 0], [1, 1], [0, 1]], dtype=torch.bool), (2, 3), (5, 4)
ops = torch.ops.bsgemm


@pytest.fixture
def randn(device):
    return functools.partial(torch.randn, dtype=torch.float64, device=device, requires_grad=True)


@pytest.fixture
def shapes(storage):
    """Of the weights and the gate."""
    return ((4, *BLOCK), (4,)) if storage == "packed" else (SHAPE[::-1], MASK.shape)


@pytest.fixture
def pattern(device, storage):
    return {"mask": MASK.to(device), "block": BLOCK, "shape": SHAPE, "storage": storage}


def factors_of(gate):
    grid = host(gate) if gate.dim() == 2 else torch.zeros(MASK.shape).double().masked_scatter(MASK, host(gate))
    return by_elements(grid * MASK, BLOCK, SHAPE)


def matrices_of(batch):
    return torch.stack([matrix_of(each, MASK, BLOCK, SHAPE) for each in batch])


def check_derivatives(function, *inputs, second=True):
    fast = inputs[0].is_cuda  # Each call there waits for the device.
    assert gradcheck(function, inputs, fast_mode=fast)
    assert not second or gradgradcheck(function, inputs, fast_mode=True)


def test_forward(randn, shapes, pattern):
    def function(x, w, bias, gate):
        return sparse.forward(x, w, bias=bias, gate=gate, activation="gelu", **pattern)

    x, w, bias, gate = inputs = randn(2, 1, 2, 5), randn(2, *shapes[0]), randn(4), randn(shapes[1])
    expected = host(x) @ (matrices_of(w) * factors_of(gate)).mT + host(bias)
    assert_close(function(*inputs), ACTIVATIONS["gelu"](expected))
    check_derivatives(function, *inputs)


def test_backward_input(randn, shapes, pattern):
    def function(dy, w, gate):
        return sparse.backward_input(dy, w, gate=gate, **pattern)

    dy, w, gate = inputs = randn(3, 4), randn(2, *shapes[0]), randn(shapes[1])
    assert_close(function(*inputs), host(dy) @ (matrices_of(w) * factors_of(gate)))
    check_derivatives(function, *inputs)


@pytest.mark.parametrize("batched", [False, True])
def test_backward_weights(randn, shapes, pattern, batched):
    def function(x, dy, gate):
        return sparse.backward_weights(x, dy, gate=gate, weight_shape=(2, *shapes[0]) if batched else None, **pattern)

    x, dy, gate = inputs = randn(3, 1, 2, 5), randn(2, 2, 4), randn(shapes[1])
    expected = (host(dy).mT @ host(x) * factors_of(gate)).sum(0)
    found = function(*inputs)
    assert_close(matrices_of(found if batched else found[None]), expected if batched else expected.sum(0, True))
    check_derivatives(function, *inputs)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("left", "right"), [((3,), (2, 3, 4)), ((2, 2, 3), (3, 4)), ((2, 1, 2, 3), (3, 3, 4))])
def test_matmul(randn, activation, left, right):
    def function(a, b, bias):
        return sparse.matmul(a, b, activation, bias=bias)

    a, b, bias = inputs = randn(left), randn(right), randn(4)
    assert_close(function(*inputs), ACTIVATIONS[activation](host(a) @ host(b) + host(bias)))
    check_derivatives(function, *inputs)


@pytest.mark.parametrize("shape", [(4,), (2, 1), (3, 2, 4)])
def test_addmm(randn, shape):
    function = functools.partial(sparse.addmm, alpha=-2.0, beta=0.5)
    x, a, b = inputs = randn(shape), randn(3, 2, 5), randn(5, 4)
    assert_close(function(*inputs), 0.5 * host(x) - 2 * host(a) @ host(b))
    check_derivatives(function, *inputs)


@pytest.mark.parametrize(
    ("activation", "masked", "association"),
    [(None, False, "right"), *((name, masked, "left") for name in ACTIVATIONS for masked in (False, True))],
)
def test_chain(device, randn, activation, masked, association):
    options = {"mask": MASK.to(device), "block": BLOCK} if masked else {"association": association}
    function = functools.partial(sparse.chain, scale=0.5, activation=activation, **options)
    a, b, c = inputs = randn(2, 5, 3), randn(4, 3), randn(2, 1, 4, 2)
    middle = ACTIVATIONS[activation](0.5 * host(a) @ host(b).T)
    assert_close(function(*inputs), (middle * by_elements(MASK, BLOCK, SHAPE).T if masked else middle) @ host(c))
    check_derivatives(function, *inputs, second=False)


def test_the_chain_refuses_a_second_derivative():
    a = torch.randn(4, 4, requires_grad=True)
    (gradient,) = torch.autograd.grad(sparse.chain(a, a, a).sum(), a, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize("name", ["forward", "matmul"])
def test_an_operator_recomputes_what_it_was_not_asked_to_keep(name):
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 5), (4, 5)))
    if name == "forward":
        check_derivatives(
            lambda x, w: ops.forward(x, w, None, None, MASK, SHAPE, BLOCK, "dense", "silu", None, False)[0], x, w
        )
    else:
        check_derivatives(lambda x, w: ops.matmul(x, w.T, None, "silu", None, False)[0], x, w)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sparse.forward(x, torch.ones(4, 2, 3), MASK, BLOCK),
        lambda x: sparse.backward_input(x, torch.ones(4, 2, 3), MASK, BLOCK),
        lambda x: sparse.backward_weights(x, x, MASK, BLOCK),
        lambda x: sparse.matmul(x, x),
        lambda x: sparse.addmm(x, x, x),
        lambda x: sparse.chain(x, x, x),
    ],
)
def test_forward_mode_is_refused(function):
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(function, (torch.ones(6, 6),), (torch.ones(6, 6),))


def check_operator(operator, *arguments):
    # Tracing is slow, and the same on every device.
    quick = ("test_schema", "test_autograd_registration", "test_faketensor")
    opcheck(operator.default, arguments, **{"test_utils": quick} if arguments[0].is_cuda else {})


def test_opcheck_of_the_three_products(monkeypatch, device, randn, storage, shapes):
    monkeypatch.undo()
    x, dy, w, gate = randn(3, 5), randn(3, 4), randn(shapes[0]), randn(shapes[1])
    sparsity = MASK.to(device), SHAPE, BLOCK, storage
    check_operator(ops.forward, x, w, randn(4), gate, *sparsity, "gelu", None, True)
    check_operator(ops.forward, x, w, None, None, *sparsity, "relu", None, False)
    check_operator(ops.backward_input, dy, w, gate, *sparsity)
    check_operator(ops.backward_weights, x, dy, gate, *sparsity, shapes[0])


def test_opcheck_of_the_dense_products(monkeypatch, device, randn):
    monkeypatch.undo()
    check_operator(ops.matmul, randn(2, 3, 5), randn(5, 4), randn(4), "leaky_relu", 0.2, True)
    check_operator(ops.addmm, randn(4), randn(3, 5), randn(5, 4), 2.0, 0.5)
    operands = randn(2, 5, 3), randn(4, 3), randn(4, 2)
    check_operator(ops.chain, *operands, None, (), 0.5, None, None, "right")
    check_operator(ops.chain, *operands, MASK.to(device), BLOCK, 0.5, "gelu", None, "left")


def all_products(x, w, mask):
    y = sparse.forward(x, w, mask, 16, activation="silu")
    dx = sparse.backward_input(y, sparse.backward_weights(x, y, mask, 16, weight_shape=w.shape) / 32, mask, 16)
    z = sparse.addmm(dx, sparse.matmul(x, y.T, "silu") / 32, y)
    return sparse.chain(z, x, y, 0.1, "silu", mask=mask, block=16)


def test_the_functions_compile_and_autocast(monkeypatch, device):
    monkeypatch.undo()
    mask, inputs = torch.tensor([[1, 0], [1, 1]], device=device), (torch.randn(32, 32), torch.randn(3, 16, 16) / 4)
    exact = [host(each).requires_grad_() for each in inputs]
    rounded = [each.to(device).requires_grad_() for each in inputs]
    expected = all_products(*exact, mask.cpu())
    with torch.autocast(device, torch.float16):
        found = torch.compile(all_products, fullgraph=True, backend="aot_eager")(*rounded, mask)
    assert found.dtype == torch.float16
    assert_close(found, expected, 1e-2)
    gradients = (
        torch.autograd.grad(result.sum(), operands) for result, operands in ((found, rounded), (expected, exact))
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, 1e-2)


def test_operands_of_a_mapped_file_may_be_misaligned():
    def results(x, w, bias, gate):
        y = sparse.forward(x, w, MASK, BLOCK, bias=bias, gate=gate) + sparse.addmm(bias, x, sparse.chain(x, x, x))
        return y, *torch.autograd.grad(y.sum(), (x, w, bias, gate))

    inputs = [torch.randn(shape) for shape in ((6, 6), (4, 2, 3), (6,), (4,))]
    shifted = [
        torch.frombuffer(bytearray(1) + each.numpy().tobytes(), dtype=each.dtype, offset=1).view_as(each)
        for each in inputs
    ]
    found, expected = (results(*(each.requires_grad_() for each in group)) for group in (shifted, inputs))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("activation", [name for name in ACTIVATIONS if name not in (None, "leaky_relu")])
@pytest.mark.parametrize("masked", [False, True])
def test_a_chain_whose_middle_is_beyond_fp16(device, activation, masked):
    """Each element of a @ b.T is -65536."""
    a, b, c = (torch.full((16, 64), value, device=device).half().requires_grad_() for value in (32, -32, 1))
    options = {"mask": torch.ones(1, 1, device=device), "block": 16} if masked else {}
    e = sparse.chain(a, b, c, activation=activation, **options)
    for found in (e, *torch.autograd.grad(e.sum(), (a, b, c))):
        assert_same(found, torch.zeros(16, 64))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ones: sparse.forward(ones(6), ones(3, 2, 3), MASK, BLOCK), r"w.shape is \[3, 2, 3\]"),
        (lambda ones: sparse.forward(ones(6), ones(6, 6), MASK, BLOCK), "in packed storage"),
        (lambda ones: sparse.forward(ones(6), ones(2, 4, 2, 3), MASK, BLOCK), "x has one dimension"),
        (lambda ones: sparse.forward(ones(6), ones(4, 2, 3), MASK.numpy(), BLOCK), "expected a tensor"),
        (lambda ones: sparse.forward(ones(6), ones(4, 2, 3), MASK, BLOCK, gate=ones(3)), r"gate.shape is \[3\]"),
        (lambda ones: sparse.forward(ones(9), ones(4, 2, 3), MASK, BLOCK, shape=(9, 6)), "mask.shape is"),
        (lambda ones: sparse.backward_input(ones(3, 1, 6), ones(2, 4, 2, 3), MASK, BLOCK), "to broadcast"),
        (lambda ones: sparse.backward_weights(ones(2, 6), ones(3, 6), MASK, BLOCK), "as many rows"),
        (lambda ones: sparse.forward(ones(6), ones(4, 2, 3), MASK.to("meta"), BLOCK), "only some operands"),
        (lambda ones: sparse.matmul(ones(2, 2), ones(2, 2, device="meta")), "only some operands"),
        (lambda ones: sparse.matmul(ones(2, 3), ones(2, 3)), r"expected \[..., M, K\] and"),
        (lambda ones: sparse.matmul(ones(2, 2), ones(2, 2), "tanh"), "activation is 'tanh'"),
        (lambda ones: sparse.addmm(ones(3), ones(2, 2), ones(2, 2)), "addend"),
        (lambda ones: sparse.chain(ones(2, 3), ones(3, 2), ones(3, 2)), "a, b and c have shapes"),
        (lambda ones: sparse.chain(ones(2, 2), ones(2, 2), ones(2, 2), mask=MASK), "both or neither"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(torch.ones)
