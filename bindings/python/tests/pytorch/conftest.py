import pytest

torch = pytest.importorskip("torch")

import bsgemm  # noqa: E402

torch.set_num_threads(1)  # On a busy machine, PyTorch's spinning threads make small operations very slow.


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not (torch.cuda.is_available() and len(bsgemm.devices()) > 1):
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(params=["packed", "dense"])
def storage(request):
    return request.param


@pytest.fixture(autouse=True)
def repeatable_and_poisoned(monkeypatch):
    """The package makes its results with `new_empty`, so here they start as NaN."""
    torch.manual_seed(0)
    new_empty = torch.Tensor.new_empty

    def poisoned(tensor, *arguments, **keywords):
        made = new_empty(tensor, *arguments, **keywords)
        return made.fill_(torch.nan) if type(made) is torch.Tensor and made.is_floating_point() else made

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.fixture
def nothing_compiled(monkeypatch):
    monkeypatch.undo()  # The poison is no part of a traced graph.
    torch.compiler.reset()
    # These caches do not notice a change to an operator's derivative.
    settings = {"compile_threads": 1, "fx_graph_cache": False}
    with torch._functorch.config.patch(enable_autograd_cache=False), torch._inductor.config.patch(settings):
        yield
