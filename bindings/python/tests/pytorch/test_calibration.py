"""sparsify(calibration=...)."""

import copy
import threading

import pytest
import torch
from torch import nn

import bsgemm.torch
from bsgemm.torch._calibration import mlp_layers
from twins import assert_close


def correlated(tokens, features, device="cpu"):
    mixing = torch.randn(features, features, generator=torch.Generator().manual_seed(1))
    return (torch.randn(tokens, features) * 0.8 ** torch.arange(features) @ mixing + 0.5).to(device)


def error(model, dense, x):
    with torch.no_grad():
        return ((model(x) - dense(x)).norm() / dense(x).norm()).item()


def mlp(features=32, hidden=128, bias=True):
    return nn.Sequential(nn.Linear(features, hidden, bias), nn.GELU(), nn.Linear(hidden, features, bias))


def calibrated(dense, x, *arguments, **keywords):
    model = copy.deepcopy(dense)
    return model, bsgemm.torch.sparsify(model, *arguments, calibration=x.split(256), **keywords)


class Block(nn.Module):
    def __init__(self, body, **layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleDict({name: nn.Linear(*sizes) for name, sizes in layers.items()})

    def forward(self, x):
        return self.body(x, *self.layers.values())


def fused(x, both, down):
    gate, value = both(x).chunk(2, -1)
    return down(nn.functional.silu(gate) * value)


MLPS = {
    "plain": mlp,
    "no bias": lambda: mlp(bias=False),
    "ragged": lambda: mlp(hidden=100),
    "in place": lambda: nn.Sequential(nn.Linear(32, 128), nn.ReLU(True), nn.Dropout(), nn.Linear(128, 32)).eval(),
    "gated": lambda: Block(lambda x, a, b, c: c(a(x).sigmoid() * b(x)), a=(32, 128), b=(32, 128), c=(128, 32)),
    "fused": lambda: Block(fused, both=(32, 200), down=(100, 32)),
}


@pytest.mark.parametrize(("block", "density"), [(16, 0.5), ((8, 12), 0.3), (16, 0.1)])
@pytest.mark.parametrize("kind", MLPS)
def test_an_mlp_keeps_its_function(kind, block, density, device):
    dense, x = MLPS[kind]().to(device), correlated(1024, 32, device)
    model, report = calibrated(dense, x, block, density, "?*")
    assert len(mlp_layers(dense, x)) == len(report.layers)
    by_size = copy.deepcopy(dense)
    for name, line in bsgemm.torch.sparsify(by_size, block, density, "?*").layers.items():
        assert report.layers[name].block_count == line.block_count
        assert report.layers[name].error == pytest.approx(error(model, dense, x), rel=0.01)
    new = correlated(1024, 32, device)
    assert error(model, dense, new) < (0.9 if density < 0.2 else 0.65) * error(by_size, dense, new)


def test_it_beats_dropping_the_least_active_units():
    dense, x = mlp().double(), correlated(4096, 32).double()
    with torch.no_grad():
        hidden, y = dense[:2](x), dense(x)
        kept = (hidden.square().mean(0) * dense[2].weight.square().sum(0)).topk(32).indices
        inputs = nn.functional.pad(hidden[:, kept], (0, 1), value=1)
        least = (inputs @ torch.linalg.lstsq(inputs, y).solution - y).norm() / y.norm()
    assert error(calibrated(dense, x, 8, 0.25)[0], dense, x) < least


def test_a_lone_layer_is_near_the_least_squares_fit_of_its_mask(storage, device):
    dense, x = nn.Sequential(nn.Linear(50, 44)).to(device), torch.randn(2048, 50, device=device)
    x += x.roll(8, 1) + 1
    model, _ = calibrated(dense, x, 8, 0.5, "0", storage=storage, gate=True)
    inputs, y, squares = nn.functional.pad(x, (0, 1), value=1).double().cpu(), dense(x).detach().double().cpu(), 0
    for column, present in zip(y.split(8, 1), model[0].mask.cpu().T, strict=True):
        kept = inputs[:, nn.functional.pad(present.repeat_interleave(8)[:50], (0, 1), value=True)]
        squares += (kept @ torch.linalg.lstsq(kept, column).solution - column).square().sum()
    assert error(model, dense, x) == pytest.approx(float(squares.sqrt() / y.norm()), rel=0.01)


def test_a_block_that_others_can_replace_goes_however_large_it_is():
    dense, x = nn.Sequential(nn.Linear(24, 8)), torch.randn(1024, 24)
    x[:, 8:16] = x[:, :8]
    dense[0].weight.data[:, :16] *= 2
    model, _ = calibrated(dense, x, 8, 2 / 3, "0")
    assert model[0].mask[2, 0]
    assert error(model, dense, x) < 0.03


@pytest.mark.parametrize(
    "body",
    [
        lambda x, a, b: b(a(x).relu()) + a(x)[:, :32],
        lambda x, a, b: b(a(x).softmax(-1)),
        lambda x, a, b: b(a(x) * torch.arange(64)),
        lambda x, a, b: b(a(x).flip(-1)),
        lambda x, a, b: (b(hidden := a(x).relu()), hidden),
        lambda x, a, b: b((hidden := a(x), hidden[:, :8].mul_(3))[0]),
    ],
)
def test_units_whose_order_matters_are_no_mlp(body):
    assert mlp_layers(Block(body, a=(32, 64), b=(64, 32)), torch.randn(16, 32)) == []


@pytest.mark.parametrize("kind", ["gpt2", "llama", "phi3", "opt", "gpt_neox", "bert"])
def test_transformers_mlps_are_found_and_pruned(kind, device):
    tiny_models = pytest.importorskip("tiny_models")
    dense = (tiny_models.bert() if kind == "bert" else tiny_models.language_model(kind)).to(device)
    x, model = tiny_models.tokens(64), copy.deepcopy(dense)
    names = mlp_layers(dense, x[:1])
    assert len(names) == (6 if kind == "llama" else 4)
    assert all(128 in (shape := dense.get_submodule(name).weight.shape) or 256 in shape for name in names)
    bsgemm.torch.sparsify(model, 16, 0.5, names, calibration=[{"input_ids": each} for each in x.split(16)])
    bsgemm.torch.sparsify(by_size := copy.deepcopy(dense), 16, 0.5, names)
    new = tiny_models.tokens(16).to(device)
    errors = [error(lambda x, each=each: each(x)[0], lambda x: dense(x)[0], new) for each in (model, by_size)]
    assert errors[0] < 0.8 * errors[1]


def test_padding_is_ignored():
    tiny_models = pytest.importorskip("tiny_models")
    dense, x, outputs = tiny_models.bert(), tiny_models.tokens(32), []
    mask = (torch.arange(16) < 10).expand(32, -1)
    for padding in (0, 1):
        batch = {"input_ids": x.where(mask, padding), "attention_mask": mask}
        bsgemm.torch.sparsify(model := copy.deepcopy(dense), 16, 0.5, "*.1.output.dense", calibration=[batch])
        outputs.append(model(x)[0])
    assert_close(*outputs, 1e-3)


def test_the_encoder_layer_and_half_precision(device):
    dense = nn.TransformerEncoderLayer(32, 2, 128, batch_first=True).to(device, torch.bfloat16).eval()
    x = correlated(2048, 32, device).view(-1, 8, 32).bfloat16()
    model = copy.deepcopy(dense)
    with torch.inference_mode():
        report = bsgemm.torch.sparsify(model, 16, 0.5, "linear*", calibration=[x.clone()])
    assert list(report.layers) == ["linear1", "linear2"]
    assert error(model, dense, x) < 0.06


def test_the_global_scope_spends_blocks_where_they_matter():
    def body(x, a, b, c, d):
        x = x + 0.01 * b(a(x).relu())
        return x + d(c(x).relu())

    dense, x = Block(body, a=(32, 128), b=(128, 32), c=(32, 128), d=(128, 32)), torch.randn(2048, 32)
    model, report = calibrated(dense, x, 8, 0.5, scope="global")
    assert sum(line.block_count for line in report.layers.values()) == 128
    assert error(model, dense, x) < 0.5 * error(calibrated(dense, x, 8, 0.5)[0], dense, x)


def test_shared_routed_and_unused_layers():
    def body(x, shared, first, second, unused):
        x = shared(shared(x))
        return first(x) if len(x) == 256 else second(x)

    dense, x = Block(body, **dict.fromkeys(["shared", "first", "second", "unused"], (32, 32))), correlated(456, 32)
    with pytest.warns(UserWarning, match="no calibration batch calls: layers.unused"):
        model, report = calibrated(dense, x, 8, 0.75)
    assert list(report.skipped) == ["layers.unused"]
    assert max(error(model, dense, part) for part in x.split(256)) < 0.15


def test_each_batch_runs_twice_whatever_the_depth_and_many_batches_work():
    model, calls = nn.Sequential(*(mlp() for _ in range(5))), []
    dense, x = copy.deepcopy(model), correlated(700, 32)
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    bsgemm.torch.sparsify(model, 16, 0.5, calibration=iter([(x[:300],), [x[300:]]]))
    assert len(calls) == 1 + 2 * 2
    bsgemm.torch.sparsify(many := copy.deepcopy(dense), 16, 0.5, calibration=x.split(10))
    assert error(many, dense, x) < 0.05


def test_it_repeats_and_leaves_the_rest_alone(capsys):
    dense, x = mlp(), correlated(512, 32)
    optimizer, random = torch.optim.SGD((model := copy.deepcopy(dense)).parameters(), 0.1), torch.get_rng_state()
    report = bsgemm.torch.sparsify(model, 16, 0.5, calibration=x.split(256))
    assert torch.equal(random, torch.get_rng_state())
    assert "pruning layer 1 of 1" in capsys.readouterr().err
    assert torch.equal(model(x), calibrated(dense, x, 16, 0.5, progress=False)[0](x))
    assert not capsys.readouterr().err
    assert set(model.parameters()) == set(optimizer.param_groups[0]["params"])
    assert all(each.grad is None and each.requires_grad for each in model.parameters())
    assert all(module.training for module in model.modules())
    assert "output error" in str(report)
    assert "needs training" not in str(report)
    assert "needs training" in str(bsgemm.torch.sparsify(dense, 16, 0.5))


def test_a_model_without_gradients():
    dense, x = Block(lambda x, a, b: b(a(x).relu()).detach(), a=(32, 128), b=(128, 32)), correlated(512, 32)
    with pytest.warns(UserWarning, match="backward pass failed"):
        assert error(calibrated(dense, x, 16, 0.5, scope="global")[0], dense, x) < 0.2


@pytest.mark.parametrize(
    ("batches", "kind", "cause"),
    [
        ([], ValueError, "calibration is empty"),
        (torch.ones(4, 32), TypeError, "a list of one"),
        (["some text"], TypeError, "is a str"),
        ([torch.ones(4, 32), torch.full((4, 32), torch.nan)], ValueError, "NaN"),
        ([torch.ones(4, 32), torch.ones(4, 31)], ValueError, "31 features"),
        ([torch.ones(4, 32), torch.ones(4, 32)], KeyboardInterrupt, None),
    ],
)
@pytest.mark.filterwarnings("ignore:sparsify will judge")
def test_a_failure_changes_nothing(batches, kind, cause):
    def interrupt(*_):
        if threading.current_thread() is not threading.main_thread():  # The first MLP is done by then.
            raise KeyboardInterrupt

    model = nn.Sequential(mlp(), nn.Tanh(), mlp())
    model[2].register_forward_pre_hook(interrupt)
    state, threads = copy.deepcopy(model.state_dict()), threading.active_count()
    attributes = [(module, dict(vars(module))) for module in model.modules()]
    with pytest.raises(kind, match=cause):
        bsgemm.torch.sparsify(model, 16, 0.5, calibration=batches)
    assert [(module, vars(module)) for module in model.modules()] == attributes
    assert all(torch.equal(each, state[key]) for key, each in model.state_dict().items())
    assert threading.active_count() == threads
