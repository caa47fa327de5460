"""Grouped products and experts on each kind of array. The kernels' own tests are in tests/api."""

import numpy as np
import pytest

import bsgemm
from kinds import assert_equal, host, integers

ENDS = np.array([3, 3, 7])
GROUP = np.array([0, 0, 0, 2, 2, 2, 2])  # Two more rows lie past the last group.
X, W, DY, BIAS = integers(9, 8), integers(3, 8, 16), integers(9, 16), integers(3, 16)
GATHER = np.array([8, 0, 0, 3, -1, 5, 6, 1, 2])
UP, DOWN = integers(3, 16, 8, seed=1) / 2, integers(3, 8, 8) / 2
CHOICE = np.random.default_rng(0).integers(-1, 4, (9, 2))
WEIGHTS = integers(9, 2)


def padded(rows):
    return np.pad(rows, [(0, 2), (0, 0)])


def layer(x=X, up=UP, down=DOWN, weights=WEIGHTS):
    """Gated, with no activation."""
    y = np.zeros_like(x)
    for (token, k), expert in np.ndenumerate(CHOICE):
        if 0 <= expert < len(up):
            gate, value = np.split(up[expert] @ x[token], 2)
            y[token] += weights[token, k] * down[expert] @ (gate * value)
    return y


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("gathers", [False, True])
def test_the_three_products(kind, dtype, gathers):
    x, w, dy = kind.arrays(X, W, DY, dtype=dtype)
    ends, options = kind.array(ENDS, "int32"), {"gather": kind.array(GATHER, "int64")} if gathers else {}
    rows, gradients = (each[GATHER] * (GATHER >= 0)[:, None] if gathers else each for each in (X, DY))
    y = bsgemm.grouped(x, w, ends, **options)
    assert isinstance(y, kind.result_type)
    assert_equal(y, padded(np.einsum("rk,rkn->rn", rows[:7], W[GROUP])))
    dx = bsgemm.grouped_backward_input(dy, w, ends, **options)
    assert_equal(dx, padded(np.einsum("rn,rkn->rk", gradients[:7], W[GROUP])))
    dw = bsgemm.grouped_backward_weights(x, dy, ends, **options)
    assert_equal(dw, np.einsum("rg,rk,rn->gkn", np.eye(3)[GROUP], rows[:7], DY[:7]))


def test_the_epilogue(kind):
    x, w, bias, addend, preactivation = kind.arrays(X, W, BIAS, X, np.full((9, 16), np.nan))
    options = {"bias": bias, "alpha": 2.0, "beta": -1.0, "addend": addend, "preactivation": preactivation}
    y = bsgemm.grouped(x, w, kind.array(ENDS, "int64"), "relu", gated=True, **options)
    z = padded(np.einsum("rk,rkn->rn", X[:7], W[GROUP]) + BIAS[GROUP])
    assert_equal(preactivation, z)
    assert_equal(y, 2 * np.maximum(z[:, :8], 0) * z[:, 8:] - X)


def test_the_layer_and_its_gradients(kind):
    leaves, dy = {"x": X, "up": UP, "down": DOWN, "weights": WEIGHTS}, integers(9, 8, seed=2)
    x, up, down, weights = kind.arrays(*leaves.values())
    arguments = x, up, down, kind.array(CHOICE, "int64"), weights
    y, saved = bsgemm.experts(*arguments, None, return_preactivation=True)
    assert_equal(y, layer())
    gradients = bsgemm.experts_backward(kind.array(dy), *arguments, saved, None)
    for (name, leaf), gradient in zip(leaves.items(), gradients, strict=True):
        step = integers(*leaf.shape, seed=3)  # The layer is at most quadratic in each, so this difference is exact.
        difference = (layer(**{name: leaf + step}) - layer(**{name: leaf - step})) / 2
        assert (host(gradient) * step).sum() == (difference * dy).sum() != 0
    given = kind.array(np.full(X.shape, np.nan))
    dx, dup, ddown, dweights = bsgemm.experts_backward(
        kind.array(dy), *arguments, saved, None, wanted=["dup"], dx=given
    )
    assert dx is given and ddown is dweights is None
    assert_equal(dx, host(gradients[0]))
    assert_equal(dup, host(gradients[1]))


def test_8_bit_experts(kind):
    up_scale, down_scale = 0.75 + integers(3, 16) / 4, 0.75 + integers(3, 8) / 4
    up, down = kind.arrays(2 * UP, 2 * DOWN, dtype="int8")
    scales = {"up_scale": kind.array(up_scale), "down_scale": kind.array(down_scale)}
    arguments = kind.array(X), up, down, kind.array(CHOICE, "int32"), kind.array(WEIGHTS), None
    expected = layer(up=2 * UP * up_scale[..., None], down=2 * DOWN * down_scale[..., None])
    assert_equal(bsgemm.experts(*arguments, **scales), expected)
    with pytest.raises(ValueError, match="down_scale is NULL"):
        bsgemm.experts(*arguments, up_scale=scales["up_scale"])
    y = bsgemm.grouped(kind.array(X), kind.array(W, "int8"), kind.array(ENDS, "int32"), w_scale=scales["up_scale"])
    assert_equal(y, padded(np.einsum("rk,rkn->rn", X[:7], W[GROUP]) * up_scale[GROUP]))


def test_a_query_gives_the_workspace(kind):
    arguments = *kind.arrays(X, UP, DOWN), kind.array(CHOICE, "int32"), kind.array(WEIGHTS), None
    needed = bsgemm.query("experts", *arguments).workspace_bytes
    workspace = kind.array(np.zeros(needed), "uint8") if needed else None
    assert_equal(bsgemm.experts(*arguments, workspace=workspace), layer())
    assert bsgemm.query("grouped_backward_weights", *kind.arrays(X, DY), kind.array(ENDS, "int32")).kernel != "none"


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: bsgemm.grouped(X, W, ENDS / 1), TypeError, "ends.dtype is float64; expected int32 or int64"),
        (lambda: bsgemm.grouped(X, W, [3, 3, 7]), TypeError, "ends is a list"),
        (lambda: bsgemm.grouped(X, W, ENDS[:2]), ValueError, r"w.shape is \[3, 8, 16\]; expected \[2, 8, 16\]"),
        (lambda: bsgemm.grouped(X[0], W, ENDS), ValueError, r"x.shape is \[8\]"),
        (lambda: bsgemm.grouped(X, W.astype("uint16"), ENDS), TypeError, "w.dtype is uint16"),
        (lambda: bsgemm.grouped(X, W[..., 1:], ENDS, gated=True), ValueError, "even number"),
        (lambda: bsgemm.grouped(X, W, ENDS, thread=1), TypeError, "thread"),
        (lambda: bsgemm.experts(X, UP, DOWN, CHOICE, WEIGHTS, gated=False), ValueError, "down.shape"),
        (lambda: bsgemm.experts(X, UP, DOWN, CHOICE, WEIGHTS, "swish"), ValueError, "activation is 'swish'"),
        (lambda: bsgemm.experts(X, UP, DOWN, WEIGHTS, CHOICE), TypeError, "choice.dtype"),
        (lambda: bsgemm.experts_backward(X, X, UP, DOWN, CHOICE, WEIGHTS, X, wanted="dx"), ValueError, "wanted"),
    ],
)
def test_refusals(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
