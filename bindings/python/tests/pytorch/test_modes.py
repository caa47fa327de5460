"""The layer under autocast, the compiler, export, activation checkpointing and CUDA graphs."""

import copy
import gc

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import bsgemm
from bsgemm.torch import Linear
from twins import (
    DX,
    FEWER,
    MORE,
    MOVED,
    TOLERANCES,
    Twin,
    Y,
    assert_close,
    assert_same,
    by_elements,
    check_against_twin,
    host,
    layer_of_ones,
    on_cuda,
    small_layer,
)

pytestmark = pytest.mark.usefixtures("nothing_compiled")


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(device, storage, compiled):
    layer, x = layer_of_ones(device, storage=storage), torch.ones(5, 64, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        y = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer)(x)
    y.sum().backward()
    assert (y.dtype, layer.weight.grad.dtype, x.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)
    assert_same(y, Y.expand(5, -1))
    assert_same(x.grad, DX.expand(5, -1))
    assert_same(layer.weight.grad, 5 * layer.weight)


def test_autocast_with_every_option(device, storage):
    layer = small_layer(device, storage=storage, gate=True, activation="silu")
    y = check_against_twin(layer, call=torch.autocast(device, torch.float16)(layer.forward), tolerance=4e-3)
    assert y.dtype == torch.float16
    assert check_against_twin(layer.double(), call=torch.autocast(device)(layer.forward)).dtype == torch.float64


def test_inductor(device):
    layer = layer_of_ones(device)
    compiled = torch.compile(layer, fullgraph=True)
    for rows in (5, 7):
        x = torch.ones(rows, 64, device=device, requires_grad=True)
        layer.zero_grad()
        y = compiled(x)
        y.backward(torch.ones_like(y))
        assert_same(y, Y.expand(rows, -1))
        assert_same(x.grad, DX.expand(rows, -1))
        assert_same(layer.weight.grad, rows * layer.weight)


def test_a_compiled_layer_follows_its_mask(device, storage):
    layer = small_layer(device, storage=storage, gate=True, activation="gelu")
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, fullgraph=True, backend=counter)
    for mask in (MOVED, FEWER):
        check_against_twin(layer, call=compiled)
        layer.set_mask(mask)
    check_against_twin(layer, call=compiled)
    assert counter.frame_count == (2 if storage == "packed" else 1)  # Only a new shape compiles again.


def test_a_compiled_backward_pass_keeps_its_mask(device, storage):
    layer, x = small_layer(device, storage=storage), torch.ones(5, 64, device=device, requires_grad=True)
    twin, wide = Twin(layer), host(x).requires_grad_()
    y = torch.compile(layer, fullgraph=True, backend="aot_eager")(x)
    layer.set_mask(MOVED)
    y.sum().backward()
    twin(wide).sum().backward()
    assert_close(x.grad, wide.grad)
    assert_close(layer.weight.grad, twin.weight.grad * by_elements(torch.tensor(MOVED), (16, 16), (64, 48)))


def test_a_compiled_parent_that_multiplies_by_the_weight(device, storage):
    layer = small_layer(device, storage=storage)
    compiled = torch.compile(lambda x: (x @ layer.weight.T + layer.bias + layer(x)) / 2, backend="aot_eager")
    for mask in (MOVED, FEWER):
        check_against_twin(layer, call=compiled)
        layer.set_mask(mask)


@pytest.mark.parametrize("lowered", [False, True])
def test_export(tmp_path, lowered):
    layer, rows = small_layer(activation="relu", gate=True), {0: torch.export.Dim("rows")}
    program = torch.export.export(layer, (torch.ones(5, 64),), dynamic_shapes=(rows,))
    torch.export.save(program.run_decompositions() if lowered else program, tmp_path / "layer.pt2")
    x = torch.randn(7, 64)
    assert_close(torch.export.load(tmp_path / "layer.pt2").module()(x), Twin(layer)(host(x)))
    check_against_twin(layer)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(device, storage, reentrant):
    layer = small_layer(device, storage=storage, gate=True, activation="gelu")
    check_against_twin(layer, call=lambda x: checkpoint(layer, x, use_reentrant=reentrant))


@on_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("gate", [False, True])
def test_a_graph_captures_the_first_call_and_keeps_the_plan(device, storage, dtype, gate):
    layer = layer_of_ones(device, storage=storage, dtype=dtype, gate=gate)
    x, graph = torch.ones(5, 64, device=device, dtype=dtype), torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        y = layer(x)
    parameters = list(layer.parameters())
    del layer
    gc.collect()
    for _ in range(260):  # Enough for the library to free the tables of destroyed plans.
        bsgemm.Plan([[1]], 1, device=device)
    x += x
    graph.replay()
    assert_same(y, 2 * Y.expand(5, -1))
    del parameters


@on_cuda
def test_a_graph_of_a_training_step(device, storage):
    layer = small_layer(device, storage=storage, dtype=torch.float16, gate=True, activation="gelu")
    x, dy = (torch.randn(300, features).to(layer.weight) for features in (64, 48))
    graph, twin = torch.cuda.CUDAGraph(), Twin(layer)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        layer(x).backward(dy)
    layer.zero_grad()
    with torch.cuda.graph(graph, stream=stream):
        layer(x).backward(dy)
    x.normal_()
    graph.replay()
    twin(host(x)).backward(host(dy))
    twin.assert_gradients(layer)


@on_cuda
@pytest.mark.parametrize("holds_state", [False, True])
def test_a_graph_follows_new_weights_and_refuses_a_new_mask(device, storage, holds_state):
    layer, x = small_layer(device, storage=storage).requires_grad_(False), torch.randn(5, 64, device=device)
    state, graph = layer.state_dict() if holds_state else None, torch.cuda.CUDAGraph()
    layer(x)
    with torch.cuda.graph(graph):
        y = layer(x)
    layer.load_state_dict(small_layer(device).state_dict())
    graph.replay()
    assert_close(y, Twin(layer)(host(x)))
    layer.set_mask(MOVED)
    with pytest.raises(RuntimeError, match="capture it again"):
        graph.replay()
    del state


@on_cuda
@pytest.mark.parametrize("fused", [None, True])
def test_a_graph_with_the_optimisers_step(device, storage, fused):
    layer, x = small_layer(device, storage=storage), torch.randn(5, 64, device=device)
    eager, graph, stream = copy.deepcopy(layer), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    ours, theirs = (torch.optim.AdamW(each.parameters(), 0.01, capturable=True, fused=fused) for each in (layer, eager))

    def step(model, optimizer):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(layer, ours)
    with torch.cuda.graph(graph, stream=stream):
        step(layer, ours)
    step(eager, theirs)
    for _ in range(2):
        graph.replay()
        step(eager, theirs)
    assert_close(layer.weight, eager.weight)


@on_cuda
def test_training_in_graphs_that_the_compiler_records(device):
    layer = small_layer(device, dtype=torch.bfloat16, activation="gelu")
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for mask in (layer.mask, MOVED):
        layer.zero_grad()
        layer.set_mask(mask)
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            check_against_twin(layer, call=compiled)


@on_cuda
def test_graphs_that_the_compiler_records_follow_the_mask(device):
    layer = small_layer(device, storage="dense", bias=False).requires_grad_(False)
    compiled = torch.compile(layer, fullgraph=True, mode="reduce-overhead")
    for mask in (MOVED, FEWER, MORE):
        layer.set_mask(mask)
        layer.reset_parameters()
        for x in torch.randn(3, 5, 64, device=device):
            with torch.no_grad():
                assert_close(compiled(x.clone()), Twin(layer)(host(x)))


@on_cuda
def test_split_sums_on_two_streams(device):
    layer = Linear(16384, 16, 16, np.ones((1024, 1)), False, device, torch.float16).requires_grad_(False)
    nn.init.constant_(layer.weight, 1 / 16)
    inputs = [torch.full((1, 16384), value).to(layer.weight) for value in (1.0, 2.0)]
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for turn in range(200):
        with torch.cuda.stream(streams[turn % 2]):
            results.append(layer(inputs[turn % 2]))
    torch.cuda.synchronize()
    assert_same(torch.cat(results), torch.tensor([[1024], [2048]]).repeat(100, 16))


@on_cuda
def test_tf32_only_where_pytorch_allows_it(device):
    layer, x = layer_of_ones(device), torch.full((256, 64), 1 + 2**-12, device=device)
    assert_close(layer(x), (1 + 2**-12) * Y.expand(256, -1), TOLERANCES[torch.float32])
    # Not by monkeypatch, which would undo it by deleting an attribute that is only computed.
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert_same(layer(x), Y.expand(256, -1))
    finally:
        matmul.fp32_precision = before
