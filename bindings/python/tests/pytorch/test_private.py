"""Each piece of PyTorch's private interface that the package uses. A failure here means that PyTorch has changed it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from bsgemm.torch import _private
from twins import on_cuda, square_layer


def test_no_other_file_uses_it():
    sources = set(Path(_private.__file__).parent.rglob("*.py")) - {Path(_private.__file__)}
    assert [each.name for each in sources if re.search(r"(?<![.\w])torch\._(?!_)", each.read_text())] == []


def test_importing_the_package_sets_no_hook():
    program = """
import torch
from torch.optim.optimizer import _foreach_supported_types, _global_optimizer_pre_hooks
def hooks():
    tables = [each for name, each in vars(torch.nn.modules.module).items() if name.endswith("_hooks")]
    return [len(each) for each in (*tables, _foreach_supported_types, _global_optimizer_pre_hooks)]
before = hooks()
import bsgemm.torch
assert hooks() == before
bsgemm.torch.Linear(1, 1, 1, [[1]])
assert hooks() != before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("is_on", "context"),
    [
        (_private.is_any_autocast_enabled, lambda: torch.autocast("cpu")),
        (_private.is_watched, lambda: FlopCounterMode(display=False)),
        (_private.has_dual_level, forward_ad.dual_level),
    ],
)
def test_modes_are_seen(is_on, context):
    assert not is_on()
    with context():
        assert is_on()


def test_transforms_are_seen_and_modes_can_be_left():
    seen = [_private.is_transformed()]
    torch.func.vmap(lambda x: seen.append(_private.is_transformed()) or x)(torch.ones(2))
    with FlopCounterMode(display=False), _private.without_modes():
        assert (seen, _private.is_watched()) == ([False, True], False)


def test_what_is_read_from_a_tensor():
    tensor = torch.ones(2)
    assert (_private.any_requires_grad(tensor, None), _private.any_requires_grad(nn.Parameter(tensor))) == (False, True)
    users = _private.users_of(tensor)
    alias = tensor.detach().add_(1)
    assert (_private.version_of(tensor), _private.users_of(alias)) == (1, users + 1)
    with _private.preserving_version(tensor):
        tensor.add_(1)
    assert _private.version_of(tensor) == 1
    assert (_private.is_symbolic(tensor), _private.is_symbolic(tensor.to("meta"))) == (False, True)
    with pytest.raises(RuntimeError, match="the message"):
        _private.assert_on_device(torch.tensor(False), "the message")


def test_what_is_read_from_an_operator():
    aten = torch.ops.aten
    assert _private.schema_of(aten.add_.Tensor).arguments[0].alias_info.is_write
    assert (_private.is_composite(aten.linear.default), _private.is_composite(aten.mm.default)) == (True, False)


@pytest.mark.parametrize("retained", [False, True])
def test_autograds_nodes(retained):
    number, seen = _private.next_node_number(), []
    y = 2 * torch.ones(1, requires_grad=True)
    y.grad_fn.register_hook(
        lambda *_: seen.extend([_private.number_of(_private.current_node()), _private.keeps_graph()])
    )
    y.backward(retain_graph=retained)
    assert (seen, _private.current_node()) == ([number, retained], None)
    _private.run_when_ready(y.grad_fn)
    assert _private.number_of(y.grad_fn) > _private.next_node_number()


def test_the_module_that_is_being_compiled(nothing_compiled):
    seen = []

    @torch.compiler.allow_in_graph
    def probe(x):
        seen.append(_private.module_being_traced())
        return x + 1

    torch.compile(lambda x: probe(x), backend="aot_eager", fullgraph=True)(torch.ones(2))
    assert (seen[0], seen[-1], _private.module_being_traced()) == (__name__, None, None)


def test_a_function_is_hidden_from_the_compiler(nothing_compiled):
    def inner(x):
        return x + torch.compiler.is_compiling()

    def hidden(x):
        return inner(x)

    _private.hide_from_compiler(hidden)
    calling = torch.compiler.disable(lambda x: hidden(x), recursive=False)
    assert torch.compile(lambda x: calling(x), backend="eager")(torch.zeros(1)) == 0


def test_swapping_and_hooks():
    first, second, calls = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(2)), []
    first.register_hook(calls.append)
    first.register_post_accumulate_grad_hook(calls.append)
    hooks = _private.hooks_of(first)
    _private.check_swappable(first, "it")
    _private.swap(first, second)
    _private.set_hooks(first, *hooks)
    first.sum().backward()
    assert [each.tolist() for each in calls] == [[1, 1], [0, 0]]
    assert {"_forward_hooks", "_backward_hooks"} <= _private.hook_tables(nn.ReLU()).keys()


def test_optimisers_take_the_weight_for_a_foreach_kernel():
    weight = square_layer().weight
    assert type(weight) in sys.modules["torch.optim.optimizer"]._foreach_supported_types
    assert type(weight) in torch.utils._foreach_utils._foreach_supported_types


@on_cuda
def test_the_current_stream(device):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert _private.current_stream(0) == stream.cuda_stream
