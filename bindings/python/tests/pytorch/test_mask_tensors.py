"""The operators take a mask as a tensor, whose memory may hold another mask a moment later."""

import gc

import pytest
import torch

import bsgemm.torch as sparse
from bsgemm.torch._pattern import Pattern
from twins import assert_close, assert_same, by_elements, host, on_cuda


def test_inductor_reuses_a_masks_memory(device, nothing_compiled):
    def three(x, w, scores):
        for each in scores:
            x = sparse.forward(x, w, each > 0, 16, storage="dense")
        return x

    compiled = torch.compile(three, fullgraph=True)
    x, w = torch.randn(2, 64, 64, device=device)
    for scores in torch.randn(2, 3, 4, 4, device=device):
        expected = host(x)
        for each in scores:
            expected = expected @ (host(w) * by_elements(each.cpu() > 0, (16, 16), (64, 64))).T
        assert_close(compiled(x, w, scores.unbind()), expected)


def ones_through(mask):
    ones = torch.ones(4, 4, device=mask.device)
    return sparse.forward(ones[0], ones, mask, 2, storage="dense")


@pytest.mark.parametrize("way", [lambda mask: mask, lambda mask: mask.data, torch.Tensor.numpy])
@pytest.mark.parametrize("inference", [False, True])
def test_a_mask_changed_in_place_is_read_again(device, way, inference):
    if device == "cuda" and way is torch.Tensor.numpy:
        way = torch.from_dlpack
    with torch.inference_mode(inference):
        mask = torch.ones(2, 2, device=device)
        assert_same(ones_through(mask), [4, 4, 4, 4])
        way(mask)[0, 1] = 0
        assert_same(ones_through(mask), [4, 4, 2, 2])
        assert_same(ones_through(mask.T), [2, 2, 4, 4])


@pytest.mark.parametrize("chained", [False, True])
def test_a_mask_changed_between_forward_and_backward(device, chained):
    mask, ones = torch.ones(2, 2, device=device), torch.ones(4, 4, device=device)
    x = ones.clone().requires_grad_()
    y = (
        sparse.chain(x, ones, ones, mask=mask, block=2)
        if chained
        else sparse.forward(x, ones, mask, 2, storage="dense")
    )
    mask[0, 1] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


@on_cuda
def test_a_graph_refuses_a_mask_that_has_changed(device):
    mask, graph = torch.ones(2, 2, device=device), torch.cuda.CUDAGraph()
    ones_through(mask)
    with torch.cuda.graph(graph):
        y = ones_through(mask)
    mask.fill_(1)
    graph.replay()
    assert_same(y, [4, 4, 4, 4])
    mask[0, 1] = 0
    with pytest.raises(RuntimeError, match="capture it again"):
        graph.replay()


@on_cuda
def test_a_graph_that_the_compiler_recorded_refuses_it_too(device, nothing_compiled):
    class Masked(torch.nn.Module):
        def forward(self, x):
            return sparse.forward(x[0], x, self.mask, 2, storage="dense")

    module, x = Masked(), torch.ones(4, 4, device=device)
    module.mask = torch.nn.Buffer(torch.ones(2, 2, device=device))
    compiled = torch.compile(module, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        assert_same(compiled(x), [4, 4, 4, 4])
    module.mask[0, 1] = 0
    with pytest.raises(RuntimeError, match="capture it again"):
        compiled(x)


def test_slices_of_one_mask_keep_few_plans():
    def elements_held():
        gc.collect()
        return sum(each.present.size for each in gc.get_referrers(Pattern) if type(each) is Pattern)

    causal, x, before = torch.ones(300, 300).tril().bool(), torch.ones(300, 1), elements_held()
    for length in range(150, 300):
        rows = x[:length]
        e = sparse.chain(rows, rows, rows, mask=causal[:length, :length], block=1)
        assert_same(e[:, 0], torch.arange(1, length + 1))
    assert elements_held() - before <= 12 * causal.numel()
