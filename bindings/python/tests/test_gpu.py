"""Streams, graphs and devices."""

import gc
import os
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import bsgemm
from kinds import Exported, Kind, Layer, assert_equal

pytestmark = pytest.mark.skipif(len(bsgemm.devices()) == 1, reason="no GPU")


@pytest.fixture(params=["torch-cuda", "cupy"])
def kind(request):
    return Kind(request.param)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def side_stream(kind):
    """One that does not wait for the default stream, and the context that makes it current."""
    cuda = kind.module.cuda
    stream = cuda.Stream() if kind.is_torch else cuda.Stream(non_blocking=True)
    return stream, cuda.stream(stream) if kind.is_torch else stream


def double_late(torch, stream, x):
    """Work on any other stream that does not wait will see the old x."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(getattr(stream, "ptr", None) or stream.cuda_stream)):
        torch.cuda._sleep(100_000_000)
    with torch.cuda.stream(stream) if isinstance(x, torch.Tensor) else stream:
        x += x


@pytest.mark.parametrize("explicit", [False, True])
def test_work_is_queued_on_the_stream(torch, kind, layer, explicit):
    x, w, warm = kind.arrays(layer.x, layer.w, layer.x)
    warm += warm  # Loading a kernel can synchronise, which would hide a wrong stream.
    layer.plan.forward(x, w)
    stream, current = side_stream(kind)
    double_late(torch, stream, x)
    if explicit:
        y = layer.plan.forward(x, w, stream=stream)
    else:
        with current:
            y = layer.plan.forward(x, w)
    stream.synchronize()
    assert_equal(y, 2 * layer.y)


def test_dlpack_orders_the_exporters_stream_first(torch, kind, layer):
    x, w, y = kind.arrays(layer.x, layer.w, 0 * layer.y)
    with pytest.raises(TypeError, match="out is missing"):
        layer.plan.forward(Exported(x), Exported(w))
    (theirs, current), (ours, _) = side_stream(kind), side_stream(kind)
    double_late(torch, theirs, x)
    with current:
        layer.plan.forward(Exported(x), Exported(w), out=Exported(y), stream=ours)
    ours.synchronize()
    assert_equal(y, 2 * layer.y)


def test_libraries_mix(kind, layer):
    other = Kind("cupy" if kind.is_torch else "torch-cuda")
    y = layer.plan.forward(kind.array(layer.x), other.array(layer.w))
    assert type(y) is kind.result_type
    assert_equal(y, layer.y)


@pytest.mark.parametrize("first", ["cupy", "torch-cuda"])
def test_libraries_mix_in_order_on_the_per_thread_stream(torch, first):
    cupy, theirs = pytest.importorskip("cupy"), Kind("torch-cuda" if first == "cupy" else "cupy")
    layer = Layer(theirs)
    x, (w, y, warm) = Kind(first).array(layer.x), theirs.arrays(layer.w, 0 * layer.y, layer.y)
    warm += warm
    layer.plan.forward(x, w)
    stream, current = side_stream(theirs)
    double_late(torch, stream, w)
    with cupy.cuda.Stream.ptds, current:
        layer.plan.forward(x, w, out=y, **({} if first == "cupy" else {"stream": cupy.cuda.Stream.ptds}))
        y += y
    stream.synchronize()
    assert_equal(y, 4 * layer.y)


def test_operands_are_held_until_the_work_has_run_and_no_longer(torch, kind, layer):
    x, w, y = kind.arrays(layer.x, layer.w, 0 * layer.y)
    layer.plan.forward(x, w, out=y)
    stream, _ = side_stream(kind)
    double_late(torch, stream, w)
    layer.plan.forward(x, w, out=y, stream=stream)
    held = weakref.ref(x)
    del x
    assert held() is not None
    stream.synchronize()
    assert_equal(y, 2 * layer.y)
    deadline = time.monotonic() + 10
    while held() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    assert held() is None


def test_jax_temporaries_and_results_on_a_busy_gpu(torch, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax, kind = pytest.importorskip("jax"), Kind("torch-cuda")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    layer = Layer(kind)
    x, w = (jax.numpy.asarray(values, "float32") for values in (layer.x, layer.w))
    assert bsgemm.Plan([[1]], device=x.device).device == "cuda:0"
    y = kind.array(0 * layer.y)
    for _ in range(2):  # The first round loads kernels, which waits.
        torch.cuda._sleep(200_000_000)
        layer.plan.forward(x + x, w, out=y)
        reusing = [(x * 7).block_until_ready() for _ in range(8)]
        assert_equal(y, 2 * layer.y)
        torch.cuda._sleep(200_000_000)
        assert_equal(np.asarray(layer.plan.forward(reusing[0], w) + 1), 7 * layer.y + 1)


def test_a_green_context_keeps_its_order(torch):
    kind = Kind("torch-cuda")
    layer = Layer(kind, dtype="bfloat16")
    x, w = kind.arrays(layer.x, layer.w, dtype="bfloat16")
    context = torch.cuda.GreenContext.create(16, 0)
    context.set_context()
    try:
        for _ in range(2):
            torch.cuda._sleep(100_000_000)
            x += x
            y = layer.plan.forward(x, w)
        assert_equal(y, 4 * layer.y)
    finally:
        context.pop_context()


def test_capture_under_the_stream_ordered_allocator(torch):
    program = """if True:
        import bsgemm, torch
        plan, graph = bsgemm.Plan([[1]], 16, device="cuda"), torch.cuda.CUDAGraph()
        x, w = torch.ones(2, 16, 16, device="cuda")
        with torch.cuda.graph(graph):
            y = plan.forward(x + x, w[None])
        graph.replay()
        print(y.unique().tolist())
    """
    environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[32.0]\n"


def test_a_graph_captures_the_first_call_and_keeps_the_plan(torch):
    kind = Kind("torch-cuda")
    layer = Layer(kind)
    x, w = kind.arrays(layer.x, layer.w)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer.plan.forward(x, w)
    plan = weakref.ref(layer.plan)
    del layer.plan
    gc.collect()
    assert plan() is not None
    x += x
    graph.replay()
    assert_equal(y, 2 * layer.y)


def test_host_arrays_are_refused(kind, layer):
    with pytest.raises(ValueError, match=r"w\.device is 0"):
        layer.plan.forward(kind.array(layer.x), layer.w.astype(np.float32))
    with pytest.raises(ValueError, match="one float32 on cuda:0"):
        layer.plan.forward(*kind.arrays(layer.x, layer.w), alpha=np.ones(1, np.float32))


@pytest.mark.skipif(len(bsgemm.devices()) < 3, reason="one GPU")
def test_another_gpu_than_the_current(torch):
    kind = Kind("torch-cuda")
    kind.device = "cuda:1"
    layer = Layer(kind)
    y = layer.plan.forward(*kind.arrays(layer.x, layer.w))
    assert (y.device.index, torch.cuda.current_device()) == (1, 0)
    assert_equal(y, layer.y)
