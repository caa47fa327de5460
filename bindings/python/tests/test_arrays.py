"""Arrays go in as they are, and those that cannot are refused."""

import mmap
import sys
import tracemalloc

import numpy as np
import pytest

import bsgemm
from kinds import MASK, Exported, Kind, Layer, assert_equal, host, integers


@pytest.fixture
def plain():
    layer = Layer(Kind("numpy"))
    return layer, layer.x.astype(np.float32), layer.w.astype(np.float32)


def test_strided_views_are_read_and_written_in_place(kind, layer):
    x = kind.array(np.repeat(layer.x.T, 2, axis=0), view=lambda array: array[1::2].T)
    whole = kind.array(np.zeros((5, 100)))
    part = getattr(whole, "array", whole)[:, 2:98:2]
    layer.plan.forward(x, kind.array(layer.w), out=Exported(part) if kind.name == "dlpack" else part)
    expected = np.zeros((5, 100))
    expected[:, 2:98:2] = layer.y
    assert_equal(whole, expected)


def test_jax_arrays_are_read_and_never_written(plain):
    jax = pytest.importorskip("jax")
    layer, x, w = plain
    cpu = jax.devices("cpu")[0]
    x, w, y = jax.device_put((x, w, np.zeros(layer.y.shape, np.float32)), cpu)
    assert_equal(layer.plan.replace(device=cpu).forward(x, w), layer.y)
    with pytest.raises(ValueError, match="out's memory is a JAX array, which is immutable"):
        layer.plan.forward(x, w, out=y)
    assert not y.any()


def test_zero_strides(kind, layer):
    dy = kind.array(1, view=lambda array: kind.module.broadcast_to(array, (5, 48)))
    assert_equal(layer.plan.backward_input(dy, kind.array(layer.w)), np.ones((5, 48)) @ layer.dense.T)


def test_negative_strides(kind, layer):
    if kind.is_torch:
        pytest.skip("PyTorch has none")
    x = kind.array(layer.x[::-1, ::-1], view=lambda array: array[::-1, ::-1])
    assert_equal(layer.plan.forward(x, kind.array(layer.w)), layer.y)


@pytest.mark.parametrize("wrap", [np.asarray, Exported])
def test_read_only_arrays_are_inputs_only(plain, wrap):
    layer, x, w = plain
    y = np.zeros((5, 48), np.float32)
    x.flags.writeable = y.flags.writeable = False
    assert_equal(layer.plan.forward(wrap(x), w), layer.y)
    for output in "out", "preactivation":
        with pytest.raises(ValueError, match=f"{output}'s memory is read-only"):
            layer.plan.forward(x, w, **{output: wrap(y)})
    assert not y.any()


def test_unversioned_dlpack_is_read_and_released(plain):
    class Old(Exported):
        def __dlpack__(self, stream=None):
            return self.array.__dlpack__()

    layer, x, w = plain
    references = sys.getrefcount(x)
    for wrap in Old, Exported:
        assert_equal(layer.plan.forward(wrap(x), w), layer.y)
    assert sys.getrefcount(x) == references


def test_calls_copy_nothing(plain):
    layer, _, w = plain
    x, y = np.ones((64, 2000), np.float32).T, np.empty((2000, 48), np.float32)
    layer.plan.forward(x, w, out=y)
    tracemalloc.start()
    layer.plan.forward(x, w, out=y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < w.nbytes


def test_offsets_beyond_32_bits():
    layer = Layer(Kind("numpy"), dtype="float16")
    lazy = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = np.frombuffer(mmap.mmap(-1, 5 * 2**31, lazy), np.float16).reshape(5, 2**30)
    x, y = memory[:, :64], memory[:, 64:112]
    x[:] = layer.x
    assert_equal(layer.plan.forward(x, layer.w.astype(np.float16), out=y), layer.y)


def floats(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [1.0] * 64}, TypeError, "x is a list"),
        ({"w": None}, TypeError, "w is a NoneType"),
        ({"x": floats(5, 63)}, ValueError, r"x.shape is \[5, 63\]; expected it to end in \[64\]"),
        ({"x": floats()}, ValueError, "x.shape is"),
        ({"x": floats(5, 4)}, ValueError, "one entry for each block, not each element"),
        ({"x": floats(*[1] * 8, 64)}, ValueError, "x's ndim is 9"),
        ({"x": np.ones(64)}, ValueError, "x.dtype is BSGEMM_F64"),
        ({"x": np.ones(64, np.uint8)}, TypeError, "x.dtype is uint8"),
        ({"x": np.ones(64, ">f4")}, TypeError, "x.dtype is >f4"),
        ({"x": np.ones(64, complex)}, TypeError, "Complex values"),
        ({"x": Exported(np.ones(64, int))}, TypeError, "x.dtype is"),
        ({"x": np.ones(64, "f4,u1")["f0"]}, ValueError, "x's strides"),
        ({"x": floats(2, 5, 64), "w": floats(3, 5, 16, 16)}, ValueError, "to broadcast against"),
        ({"out": floats(5, 64)}, ValueError, r"y.shape is \[5, 64\]"),
        ({"out": floats(5, 48), "out_dtype": "float16"}, TypeError, "out_dtype is float16"),
        ({"axis": 2}, ValueError, "axis is 2"),
        ({"activation": "tanh"}, ValueError, "activation is 'tanh'; expected one of .*gelu"),
        ({"beta": 1}, ValueError, "neither addend nor out"),
        ({"alpha": floats(2)}, ValueError, "one float32 on cpu"),
        ({"alpha": np.ones(1, np.float16)}, ValueError, "one float32 on cpu"),
        ({"alpha": 1j}, TypeError, "alpha is a complex"),
        ({"activation": ["relu"]}, ValueError, r"activation is \['relu'\]"),
        ({"threads": 1.5}, TypeError, "threads is 1.5"),
        ({"threads": np.int64(-1)}, ValueError, "threads is -1"),
        ({"workspace": np.ones(512, np.uint8)[::2]}, ValueError, "contiguous vector"),
    ],
)
def test_bad_arguments_are_named(plain, change, error, message):
    layer, x, w = plain
    with pytest.raises(error, match=message):
        layer.plan.forward(**{"x": x, "w": w} | change)


def test_overlap_is_refused(kind):
    x = kind.array(integers(5, 16))
    with pytest.raises(ValueError, match="y overlaps x"):
        kind.plan([[1]]).forward(x, kind.array(integers(1, 16, 16)), out=x)
    assert_equal(x, integers(5, 16))


def test_autograd_is_never_silently_wrong():
    torch = pytest.importorskip("torch")
    plan = bsgemm.Plan(MASK, 16)
    x, w = torch.ones(5, 64), torch.nn.Parameter(torch.ones(plan.weight_shape))
    with pytest.raises(ValueError, match="w's requires_grad is set"):
        plan.forward(x, w)
    with torch.inference_mode():
        assert host(plan.forward(x, w, out=torch.empty(5, 48)))[0, ::16].tolist() == [48, 0, 32]

    saved = torch.ones(plan.weight_shape)
    loss = (saved * w).sum()
    plan.backward_weights(x, torch.ones(5, 48), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_without_plain_memory_are_refused():
    torch = pytest.importorskip("torch")
    x = torch.ones(5, 64)
    plan, w = bsgemm.Plan.dense((64, 64)), torch.ones(64, 64)
    for tensor in x.to("meta"), x.to_sparse(), x.to_mkldnn(), torch.complex(x, x).conj().imag:
        with pytest.raises(ValueError, match=r"device is meta|does not hold its values"):
            bsgemm.backward_bias(tensor)
        with pytest.raises(ValueError, match=r"addend's (device is meta|memory does not hold its values)"):
            plan.forward(x, w, addend=tensor)


def test_tensors_of_other_types_and_ranks_are_named():
    torch = pytest.importorskip("torch")
    for dtype in torch.int32, torch.uint8, torch.bool, torch.complex64, torch.float8_e5m2:
        with pytest.raises(TypeError, match=f"dz.dtype is {str(dtype).removeprefix('torch.')}"):
            bsgemm.backward_bias(torch.zeros(5, 4, dtype=dtype))
    with pytest.raises(ValueError, match="dz's ndim is 9"):
        bsgemm.backward_bias(torch.ones([1] * 9))
    with pytest.raises(ValueError, match="out's ndim is 9"):
        bsgemm.Plan([[1]], 1).pack(torch.ones([1] * 8))


@pytest.mark.parametrize("name", ["torch", "torch-cuda"])
def test_tensor_subclasses_are_operands(name):
    kind = Kind(name)
    torch, layer = kind.module, Layer(kind)

    class Tagged(torch.Tensor):
        pass

    x = kind.array(np.repeat(layer.x.T, 2, axis=0), view=lambda array: array[1::2].T)
    w = torch.nn.Parameter(kind.array(layer.w), requires_grad=False)
    for y in layer.plan.forward(x.as_subclass(Tagged), w), layer.plan.forward(x, w.as_subclass(Tagged)):
        assert_equal(y, layer.y)
        assert (y.device, y.stride()) == (x.device, (48, 1))
