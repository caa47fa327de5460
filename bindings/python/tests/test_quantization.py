"""8-bit operands and their scales, on every kind of array."""

import numpy as np
import pytest

import bsgemm
from kinds import Exported, Layer, assert_equal, dense_of, host, integers

LARGEST = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}


@pytest.fixture(params=LARGEST)
def dtype(request, kind):
    if request.param != "int8" and not kind.is_torch:
        if kind.name != "numpy":
            pytest.skip("no fp8")
        pytest.importorskip("ml_dtypes")
    return request.param


def rounded(quotients, dtype):
    """By NumPy's and ml_dtypes' own conversions."""
    quotients = np.clip(quotients, -LARGEST[dtype], LARGEST[dtype])
    if dtype == "int8":
        return np.rint(quotients)
    return quotients.astype(getattr(pytest.importorskip("ml_dtypes"), dtype)).astype(np.float64)


def reals(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_rows(kind, dtype):
    x = reals(2, 5, 40) * np.float32([1e-3, 1, 0, 7, 1e4])[:, None]
    values, scales = bsgemm.quantize(kind.array(x), dtype)
    expected = np.abs(x).max(-1) / np.float32(LARGEST[dtype])
    expected[:, 2] = 1
    assert isinstance(values, kind.result_type)
    assert str(values.dtype).endswith(dtype)
    assert_equal(scales, expected)
    assert_equal(values, rounded(x / expected[..., None], dtype))


def test_one_scale_found_or_given(kind, dtype):
    x = reals(5, 40)
    values, scale = bsgemm.quantize(kind.array(x), dtype, per_tensor=True)
    expected = np.abs(x).max() / np.float32(LARGEST[dtype])
    assert_equal(scale, expected)
    again, same = bsgemm.quantize(kind.array(4 * x), dtype, scale=scale, out=(values, None))
    assert again is values
    assert same is scale
    assert_equal(values, rounded(4 * x / expected, dtype))


@pytest.mark.parametrize("storage", ["packed", "dense"])
def test_weights(kind, dtype, storage):
    plan = kind.plan(block=(16, 8), shape=(60, 21), storage=storage)
    packed = reals(2, plan.block_count, 16, 8)
    dense = dense_of(plan, packed).astype(np.float32)
    values, scales = plan.quantize(kind.array(packed if storage == "packed" else dense), dtype)
    expected = np.abs(dense).max(-2) / np.float32(LARGEST[dtype])
    expected[:, 8:16] = 1
    assert_equal(scales, expected)
    found = dense_of(plan, host(values)) if storage == "packed" else host(values)
    assert_equal(found, rounded(dense / expected[:, None], dtype))
    strides = values.stride() if kind.is_torch else values.strides
    assert strides[-1 if kind.device == "cpu" else -2] == 1


@pytest.mark.parametrize("plan_dtype", ["float16", "float32"])
@pytest.mark.parametrize("rows", [(), (1,), (2, 70)])
def test_products(kind, dtype, plan_dtype, rows):
    layer = Layer(kind, rows=rows, dtype=plan_dtype)
    w_factors, x_factors = 1.5 * 2 ** integers(48), 2 ** integers(*rows, 1)
    x, dy, bias = kind.arrays(layer.x, layer.dy, integers(48), dtype=plan_dtype)
    w_scale, x_scale = kind.arrays(w_factors, x_factors[..., 0])
    x8, _ = bsgemm.quantize(kind.array(layer.x * x_factors), dtype, scale=x_scale)
    values, _ = layer.plan.quantize(kind.array(layer.w), dtype, scale=kind.array(1.0))
    plan, wide = layer.plan, {"out_dtype": "float32"}
    for each in (values, values.contiguous() if kind.is_torch else values.copy("C")):
        y = plan.forward(x, each, bias, "relu", w_scale=w_scale, **wide)
        assert_equal(y, np.maximum(layer.y * w_factors + integers(48), 0))
        assert_equal(plan.forward(x8, each, x_scale=x_scale, w_scale=w_scale, **wide), layer.y * w_factors * x_factors)
        assert_equal(plan.backward_input(dy, each, w_scale=w_scale, **wide), (layer.dy * w_factors) @ layer.dense.T)
    assert str(plan.forward(x8, values, x_scale=x_scale, w_scale=w_scale).dtype).endswith(plan_dtype)
    assert plan.query("forward", x, values, w_scale=w_scale).kernel


def test_matmul(kind, dtype):
    a, b = reals(33, 64), reals(48, 64)
    (a8, a_scale), (b8, b_scale) = (bsgemm.quantize(kind.array(each), dtype) for each in (a, b))
    left, right = host(a8) * host(a_scale)[:, None], (host(b8) * host(b_scale)[:, None]).T
    bound = (1e-5 if kind.device == "cpu" else 2**-8) * (np.abs(left) @ np.abs(right))
    for x_scale in (a_scale, a_scale[:, None]):
        c = bsgemm.matmul(a8, b8.T, x_scale=x_scale, w_scale=b_scale[None])
        assert str(c.dtype).endswith("float32")
        assert (np.abs(host(c) - left @ right) <= bound).all()
    half = kind.array(integers(33, 64), "float16")
    c = bsgemm.matmul(half, b8.T, w_scale=b_scale)
    assert str(c.dtype).endswith("float16")
    np.testing.assert_allclose(host(c), integers(33, 64) @ right, rtol=1e-3, atol=1e-3)


def test_refusals(kind, layer):
    x, w = kind.arrays(layer.x, layer.w)
    values, scales = layer.plan.quantize(w, "int8")
    with pytest.raises(ValueError, match="w_scale is NULL"):
        layer.plan.forward(x, values)
    with pytest.raises(ValueError, match="only 8-bit types have scales"):
        layer.plan.forward(x, w, w_scale=scales)
    with pytest.raises(ValueError, match="each output feature"):
        layer.plan.forward(x, values, w_scale=scales[1:])
    with pytest.raises(ValueError, match="expected one of int8, float8_e4m3fn, float8_e5m2"):
        bsgemm.quantize(x, "float16")
    with pytest.raises(ValueError, match="expected it to end in"):
        layer.plan.quantize(kind.array(layer.dense), "int8")
    with pytest.raises(TypeError, match="tuple"):
        layer.plan.quantize(w, "int8", out=values)
    with pytest.raises(TypeError, match="are int8"):
        layer.plan.quantize(w, "float8_e5m2", out=(values, scales))
    with pytest.raises(ValueError, match="have shape"):
        layer.plan.quantize(w, "int8", per_tensor=True, out=(values, scales))
    with pytest.raises(ValueError, match="scale is given"):
        layer.plan.quantize(w, "int8", per_tensor=True, scale=scales)


def test_fp8_through_dlpack():
    torch = pytest.importorskip("torch")

    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
        b = Exported(torch.from_numpy(integers(8, 4)).to(dtype))
        assert_equal(
            bsgemm.matmul(np.ones(8, np.float32), b, w_scale=np.full((), 3, np.float32)), 3 * integers(8, 4).sum(0)
        )
