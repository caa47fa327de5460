"""Every optimiser of PyTorch, and what goes with training, beside a dense twin."""

import copy
import inspect
import io
import pickle

import pytest
import torch
from torch import nn

from bsgemm.torch import regrow
from twins import Twin, assert_close, assert_same, elements_of, host, square_layer, stored, train

KINDS = [each for each in vars(torch.optim).values() if isinstance(each, type) and each.__name__ != "Optimizer"]
SETTINGS = [
    pytest.param(kind, {option: True} if option else {}, id=f"{kind.__name__}-{option}")
    for kind in KINDS
    for option in ("", "foreach", "fused", "maximize")
    if kind is not torch.optim.SparseAdam and (not option or option in inspect.signature(kind).parameters)
]


def pair(device="cpu", **keywords):
    layer = square_layer(0, device, dtype=torch.float64, **keywords)
    return layer, Twin(layer)


@pytest.mark.parametrize(("kind", "options"), SETTINGS)
def test_every_optimiser(device, storage, kind, options):
    """The mask changes, and then training resumes from a file."""
    if (kind, device) == (torch.optim.Adagrad, "cuda") and "fused" in options:
        pytest.skip("PyTorch has no such kernel")
    layer, twin = pair(device, storage=storage, bias=kind is not torch.optim.Muon, gate=True)
    options = options | {torch.optim.SGD: {"momentum": 0.9}, torch.optim.LBFGS: {"max_iter": 2}}.get(kind, {})
    ours, theirs = (kind(each.parameters(), **options) for each in (layer, twin))
    tolerance = 2e-2 if kind is torch.optim.Muon else 1e-7  # Muon works in bf16.

    def train_both():
        for _ in range(2):
            train(layer, ours)
            train(twin, theirs)
            twin.set_mask(twin.mask)
        twin.assert_weights(layer, tolerance)

    train_both()
    regrow(layer, 0.25)
    twin.set_mask(layer.mask, theirs)
    train_both()
    torch.save((layer.state_dict(), ours.state_dict()), file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))
    layer = square_layer(1, device, dtype=torch.float64, storage=storage, bias=layer.bias is not None, gate=True)
    ours = kind(layer.parameters(), **options)
    layer.load_state_dict(saved[0])
    ours.load_state_dict(saved[1])
    train_both()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
def test_the_state_holds_only_the_blocks(device, options):
    layer = square_layer(0, device)
    train(layer, optimizer := torch.optim.AdamW(layer.parameters(), **options), 2)
    state = optimizer.state[layer.weight]
    for tensor in (layer.weight, layer.weight.grad, state["exp_avg"], state["exp_avg_sq"]):
        assert stored(tensor).shape == (32, 8, 8)


def test_an_optimiser_saved_with_plain_blocks(storage):
    """As bsgemm 1.0 and FSDP2 save it."""
    layer, twin = pair(storage=storage, gate=True)
    ours, theirs = (torch.optim.Adam(each.parameters(), 0.01) for each in (layer, twin))
    train(layer, ours)
    saved = ours.state_dict()
    saved["state"] = {
        index: {key: stored(each) for key, each in state.items()} for index, state in saved["state"].items()
    }
    layer.load_state_dict(layer.state_dict())
    ours = torch.optim.Adam(layer.parameters(), 0.01)
    ours.load_state_dict(saved)
    train(twin, theirs)
    regrow(layer, 0.25)
    twin.set_mask(layer.mask, theirs)
    train(layer, ours)
    train(twin, theirs)
    twin.assert_weights(layer)


@pytest.mark.parametrize("foreach", [None, True, False])
@pytest.mark.parametrize("order", [1, 2, torch.inf])
def test_clipping(device, storage, foreach, order):
    layer, twin = pair(device, storage=storage, gate=True)
    norms = []
    for each, x in ((layer, torch.ones(64, device=device)), (twin, torch.ones(64))):
        each(x.double()).square().sum().backward()
        norms.append(nn.utils.clip_grad_norm_(each.parameters(), 0.5, order, True, foreach))
        nn.utils.clip_grad_value_(each.parameters(), 1e-4, foreach)
    assert_close(*norms)
    twin.assert_gradients(layer)


@pytest.mark.parametrize("fused", [False, True])
def test_the_gradient_scaler(device, storage, fused):
    layer = square_layer(0, device, storage=storage)
    twin, scaler, x = Twin(layer), torch.amp.GradScaler(device), torch.randn(5, 64)
    ours, theirs = torch.optim.SGD(layer.parameters(), 1, fused=fused), torch.optim.SGD(twin.parameters(), 1)
    layer.bias.requires_grad = twin.bias.requires_grad = False  # So that only the blocks can show the overflow.
    for factor in (1, torch.inf, 1):
        ours.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = layer(x.to(device)).float().square().mean()
        scaler.scale(factor * loss).backward()
        scaler.step(ours)
        scaler.update()
    for _ in range(2):
        theirs.zero_grad()
        twin(x.double()).square().mean().backward()
        theirs.step()
    assert scaler.get_scale() == 2**15
    twin.assert_weights(layer, 4e-3)


def test_steps_written_by_hand(device, storage):
    layer, twin = pair(device, storage=storage, gate=True)
    for each in (layer, twin):
        parameters = list(each.parameters())
        x, average = torch.ones(64).to(each.bias), [p.detach().clone() for p in parameters]
        for _ in range(2):
            each.zero_grad(set_to_none=False)
            penalty = sum(p.square().sum() + p.abs().mean() + p.norm() for p in parameters[:2])
            (each(x).square().sum() + penalty).backward()
            for p, mean in zip(parameters, average, strict=True):
                p.data -= 0.01 * p.grad
                p.data.add_(p.grad.data.sign(), alpha=-0.01)
                p.data = p.data - 0.001 * p.grad / (p.grad.abs() + 1e-3)
                mean.mul_(0.5).add_(p.detach(), alpha=0.5)
        with torch.no_grad():
            for p, mean in zip(parameters, average, strict=True):
                p.copy_(mean)
    twin.assert_weights(layer)


def test_parameters_as_one_vector(storage):
    layer, twin = pair(storage=storage, gate=True)
    vector = nn.utils.parameters_to_vector(layer.parameters())
    assert_same(vector, nn.utils.parameters_to_vector(twin.parameters()))
    for each in (layer, twin):
        nn.utils.vector_to_parameters(vector.detach() + 1, each.parameters())
    twin.assert_weights(layer)


def test_a_copied_optimiser_trains_the_copied_layer(storage):
    layer, twin = pair(storage=storage)
    ours, theirs = (torch.optim.Adam(each.parameters(), 0.01) for each in (layer, twin))
    train(layer, ours)
    train(twin, theirs)
    layer, ours = copy.deepcopy((layer, ours))
    regrow(layer, 0.5)
    twin.set_mask(layer.mask, theirs)
    train(layer, ours)
    train(twin, theirs)
    twin.assert_weights(layer)


def test_a_compiled_step(nothing_compiled):
    layer, twin = pair()
    ours, theirs = (torch.optim.Adam(each.parameters(), 0.01) for each in (layer, twin))
    ours.step = torch.compile(ours.step, backend="aot_eager")
    for _ in range(2):
        for each, optimizer in ((layer, ours), (twin, theirs)):
            optimizer.zero_grad()
            each(torch.ones(64).double()).square().sum().backward()
            optimizer.step()
        twin.assert_weights(layer, 1e-6)
        regrow(layer, 0.5)
        twin.set_mask(layer.mask, theirs)


def test_a_preconditioner_of_the_weights_shape(storage):
    class Preconditioned(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, closure):
            torch.enable_grad()(closure)()
            (weight,) = self.param_groups[0]["params"]
            left = self.state[weight].setdefault("left", torch.eye(64, dtype=torch.float64))
            weight -= torch.linalg.solve(left.addmm_(weight.grad, weight.grad.T), weight.grad)

    layer, twin = pair(storage=storage, bias=False)
    for each in (layer, twin):
        train(each, Preconditioned(each.parameters(), {}), 3)
    twin.assert_weights(layer)


class HandWrittenAdam(torch.optim.Optimizer):
    """With its step scaled to a fixed length, and like SOAP's in another basis if given one."""

    @torch.no_grad()
    def step(self, closure):
        torch.enable_grad()(closure)()
        (weight,), basis = self.param_groups[0]["params"], self.defaults["basis"]
        gradient = weight.grad if basis is None else basis @ weight.grad
        state = self.state[weight]
        first, second = (state.setdefault(name, torch.zeros_like(weight.grad)) for name in ("first", "second"))
        first.lerp_(gradient, 0.1)
        second.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        step = first.to_dense() / second.sqrt().add_(1e-8)
        weight -= (step if basis is None else basis.T @ step) / step.norm()


@pytest.mark.parametrize("rotated", [False, True])
def test_state_is_dense_only_where_another_librarys_optimiser_fills_it(storage, rotated):
    layer, twin = pair(storage=storage, bias=False)
    basis = torch.linalg.qr(torch.randn(64, 64, dtype=torch.float64)).Q if rotated else None
    ours, theirs = (HandWrittenAdam(each.parameters(), {"basis": basis}) for each in (layer, twin))
    train(layer, ours, 3)
    train(twin, theirs, 3)
    twin.assert_weights(layer)
    assert (ours.state[layer.weight]["second"].nbytes == layer.weight.nbytes) == (storage == "dense" or not rotated)


def test_pytorchs_state_holds_only_the_blocks_under_a_default_device():
    layer = square_layer(0)
    with torch.device("cpu"):
        train(layer, optimizer := torch.optim.Rprop(layer.parameters()), 2)
        assert optimizer.state[layer.weight]["prev"].nbytes == layer.weight.nbytes
        train(layer, optimizer := torch.optim.Adamax(layer.parameters(), foreach=True), 2)
        assert optimizer.state[layer.weight]["exp_inf"].nbytes == layer.weight.nbytes


def test_a_compiled_step_keeps_what_it_writes_outside_the_blocks(nothing_compiled):
    def step(weight, gradient, second):
        second.mul_(0.9).add_(gradient * gradient + 1e-3)
        centred = gradient.clone().sub_(gradient.mean(1, keepdim=True))
        weight.sub_(gradient / second.mean(0).sqrt() / centred.norm())

    layer, twin = pair(bias=False)
    for each, run in ((layer, torch.compile(step, backend="aot_eager")), (twin, step)):
        each(torch.ones(64).double()).square().sum().backward()
        second = each.weight.grad.square()
        with torch.no_grad():
            for _ in range(2):
                run(each.weight, each.weight.grad, second)
    twin.assert_weights(layer)


def test_pytorchs_compiled_step_has_no_break_at_its_epsilon(nothing_compiled):
    graphs, layer = [], square_layer(0)
    optimizer = torch.optim.Adam(layer.parameters(), foreach=False)
    layer(torch.ones(64)).sum().backward()
    torch.compile(optimizer.step, backend=lambda graph, _: graphs.append(graph) or graph)()
    assert sum("sqrt" in graph.code and "addcdiv" in graph.code for graph in graphs) == 1


@pytest.mark.parametrize("interruption", ["resume", "roll back"])
def test_momentum_kept_by_hand_reaches_every_block(storage, interruption):
    """Its mask is not the layer's, and was made after it."""
    layer = square_layer(0, storage=storage)
    momentum, best = torch.zeros_like(layer.weight), layer.weight.detach().clone()

    def step():
        layer.zero_grad()
        layer(torch.ones(64)).sum().backward()
        layer.weight.data.sub_(momentum.mul_(0.9).add_(2 * layer.weight.grad))

    step()
    regrow(layer, 0.5)
    if interruption == "resume":
        momentum = pickle.loads(pickle.dumps(momentum))
    else:
        step()
        layer.weight.data = best
    before = host(layer.weight)
    step()
    assert torch.equal(host(layer.weight) != before, elements_of(layer))


def test_a_gradient_that_lies_in_the_callers_buffer(device, storage):
    layer, twin = pair(device, storage=storage, bias=False)
    for each in (layer, twin):
        flat, optimizer = each.weight.new_zeros(64 * 64), torch.optim.Adam(each.parameters(), 0.01)
        each.weight.grad = flat.view(64, 64)
        for _ in range(3):
            flat.zero_()
            each(flat.new_ones(64)).square().sum().backward()
            optimizer.step()
        assert_same(flat.view(64, 64), each.weight.grad)
        assert optimizer.state[each.weight]["exp_avg"].nbytes == each.weight.nbytes
    twin.assert_weights(layer)
