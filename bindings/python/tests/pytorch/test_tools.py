"""The layer with other tools of PyTorch and Hugging Face, in their default settings."""

import copy
import io

import pytest
import torch
import torch.distributed.checkpoint as distributed_checkpoint
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.utils import parametrize
from torch.nn.utils import prune as pruning
from torch.utils.flop_counter import FlopCounterMode

from bsgemm.torch import Linear, densify, regrow, sparsify
from twins import (
    Twin,
    assert_close,
    assert_same,
    check_against_twin,
    elements_of,
    host,
    linear_like,
    square_layer,
    train,
)


def test_a_distributed_checkpoint_with_its_optimiser(storage, tmp_path):
    def trained(seed, steps):
        model = nn.Sequential(square_layer(seed, storage=storage, gate=True, activation="gelu"))
        train(model, optimizer := torch.optim.AdamW(model.parameters(), 0.01), steps)
        return model, optimizer

    def state_of(pair):
        return dict(zip(("model", "optimizer"), get_state_dict(*pair), strict=True))

    saved, loaded = trained(0, 2), trained(1, 0)
    for model, optimizer in (saved, loaded):
        regrow(model, 0.5)
        optimizer.zero_grad()
    distributed_checkpoint.save(state_of(saved), checkpoint_id=tmp_path, no_dist=True)
    distributed_checkpoint.load(state := state_of(loaded), checkpoint_id=tmp_path, no_dist=True)
    set_state_dict(*loaded, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    for pair in (saved, loaded):
        train(*pair)
    torch.testing.assert_close(loaded[0].state_dict(), saved[0].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("outside", [0, 1])
def test_a_distributed_checkpoint_of_state_that_may_have_become_dense(tmp_path, outside):
    layer = square_layer()
    layer(torch.ones(64)).sum().backward()
    saved, state = layer.weight.grad.to_dense() + outside, torch.zeros_like(layer.weight.grad)
    distributed_checkpoint.save({"state": saved}, checkpoint_id=tmp_path, no_dist=True)
    distributed_checkpoint.load({"state": state}, checkpoint_id=tmp_path, no_dist=True)
    assert_same(state, saved)
    assert state.nbytes == (saved if outside else layer.weight).nbytes


def test_a_step_that_is_differentiated(storage):
    """As in meta-learning."""
    layer, x = square_layer(storage=storage, dtype=torch.float64, gate=True), torch.randn(3, 64, dtype=torch.float64)
    twin = Twin(layer)
    for each in (layer, twin):
        named = dict(each.named_parameters())
        gradients = torch.autograd.grad(each(x).square().mean(), list(named.values()), create_graph=True)
        stepped = {
            name: value - 0.1 * gradient for (name, value), gradient in zip(named.items(), gradients, strict=True)
        }
        torch.func.functional_call(each, stepped, x).square().mean().backward()
    twin.assert_gradients(layer)


def test_gradients_by_sample(storage):
    layer, x = square_layer(storage=storage), torch.randn(3, 64)
    found = []
    for each, inputs in ((layer, x), (Twin(layer), host(x))):

        def loss(named, row, module=each):
            return torch.func.functional_call(module, named, row).square().sum()

        named = {name: value.detach() for name, value in each.named_parameters()}
        found.append(torch.func.vmap(torch.func.grad(loss), (None, 0))(named, inputs)["weight"])
    assert_close(*found)


def test_a_jacobian(storage):
    layer = square_layer(storage=storage)
    assert_close(torch.func.jacrev(layer)(torch.ones(64)), Twin(layer).weight)
    assert_close(torch.func.jacfwd(layer)(torch.ones(64)), Twin(layer).weight)


def test_an_ensemble(storage):
    layers, x = [square_layer(seed, storage=storage) for seed in range(3)], torch.randn(5, 64)
    stacked, base = torch.func.stack_module_state(layers), copy.deepcopy(layers[0]).to("meta")
    found = torch.func.vmap(lambda *state: torch.func.functional_call(base, state, x))(*stacked)
    assert_close(found, torch.stack([Twin(each)(host(x)) for each in layers]))


def test_pytorchs_own_pruning(storage):
    layer = square_layer(storage=storage, dtype=torch.float64)
    twin, inside, x = linear_like(layer), elements_of(layer), torch.randn(64, dtype=torch.float64)
    twin.weight.register_hook(lambda gradient: gradient * inside)
    for each in (layer, twin):
        pruning.l1_unstructured(each, "weight", 0.75)
        train(each, torch.optim.SGD(each.parameters(), 1), 2)
        pruning.remove(each, "weight")
    assert_close(layer(x), twin(x))
    assert_same(layer.mask, square_layer().mask)


def test_a_parametrization_that_is_removed(storage):
    layer, x = square_layer(storage=storage), torch.randn(64)
    twin = linear_like(layer)
    for each in (layer, twin):
        parametrize.register_parametrization(each, "weight", nn.Tanh())
    assert_close(layer(x), twin(x))
    for each in (layer, twin):
        parametrize.remove_parametrizations(each, "weight")
    assert_close(layer(x), twin(x))
    regrow(layer, 0.5)
    check_against_twin(layer)


def test_activations_saved_on_the_host(device, storage):
    layer = square_layer(0, device, storage=storage, gate=True, activation="gelu")
    with torch.autograd.graph.save_on_cpu():
        check_against_twin(layer)


def test_what_loggers_read(device, storage):
    layer = square_layer(0, device, storage=storage)
    twin = linear_like(layer)
    for read in (
        lambda w: w.data.cpu().numpy(),
        lambda w: w.detach().flatten().histc(8),
        lambda w: torch.stack([w.mean(), w.std(), w.norm(), w.abs().max(), (w == 0).sum(), w.isfinite().all()]),
        lambda w: torch.linalg.svdvals(w),
        lambda w: w[3, 5:20].tolist(),
    ):
        assert_close(torch.tensor(read(layer.weight.detach())), torch.tensor(read(twin.weight.detach())))
    with FlopCounterMode(display=False):
        check_against_twin(layer)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_the_jits_tracer(storage):
    model, x = nn.Sequential(square_layer(storage=storage, activation="relu")), torch.randn(5, 64)
    assert_same(torch.jit.trace(model, x)(x), model(x))


def test_a_whole_module_in_a_file(storage):
    layer, x = square_layer(storage=storage, gate=True), torch.randn(64)
    torch.save(layer, file := io.BytesIO())
    assert_same(torch.load(io.BytesIO(file.getvalue()), "cpu", weights_only=False)(x), layer(x))


@pytest.mark.parametrize("to_disk", [False, True])
def test_offloading_with_accelerate(device, storage, to_disk, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model, x = nn.Sequential(*(square_layer(seed, storage=storage, gate=True) for seed in (0, 1))), torch.randn(3, 64)
    expected = model(x)
    accelerate.disk_offload(model, tmp_path, device) if to_disk else accelerate.cpu_offload(model, device)
    for _ in range(2):
        assert_close(model(x), expected)


def test_resuming_with_accelerate(storage, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    accelerator, model = accelerate.Accelerator(cpu=True), nn.Sequential(square_layer(storage=storage))
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 0.01))
    train(model, optimizer, 2)
    accelerator.save_state(tmp_path)
    train(model, optimizer)
    expected = copy.deepcopy(model.state_dict())
    regrow(model, 0.5, optimizer=optimizer)
    train(model, optimizer)
    accelerator.load_state(tmp_path)
    train(model, optimizer)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_the_trainer(storage, tmp_path):
    """It trains as a dense model with masked gradients does, and resumes under a mask that has changed."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes))
    sparsify(model, 4, 0.5, storage=storage)
    densify(twin := copy.deepcopy(model))
    for name, layer in model.named_modules():
        if isinstance(layer, Linear):
            twin.get_submodule(name).weight.register_hook(elements_of(layer).mul)
    tokens = torch.randint(20, (16, 6))
    data = [{"input_ids": each, "labels": each} for each in tokens]

    def logits_after_training(model, folder, **keywords):
        settings = transformers.TrainingArguments(
            tmp_path / folder, learning_rate=0.01, max_steps=4, save_steps=2, use_cpu=True, gradient_checkpointing=True
        )
        transformers.Trainer(model, settings, train_dataset=data).train(**keywords)
        return model.eval()(tokens).logits

    expected = logits_after_training(twin, "dense")
    assert_close(logits_after_training(model, "sparse"), expected, 1e-3)
    regrow(model, 0.5)
    resumed = logits_after_training(model, "resumed", resume_from_checkpoint=str(tmp_path / "sparse/checkpoint-2"))
    assert_close(resumed, expected, 1e-3)
