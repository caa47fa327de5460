"""Attention beside PyTorch's own, and under autograd, autocast, the compiler and CUDA graphs."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from bsgemm.torch import attention, select_blocks
from dense_attention import random_mask, visible

on_cuda = pytest.mark.parametrize("device", ["cuda"], indirect=True)
NAMES = ("out", "dq", "dk", "dv")


def operands(device, dtype=torch.float32, batch=1, heads=2, kv_heads=None, queries=200, keys=None, size=64):
    """q, k, v and dout."""
    shapes = (batch, heads, queries, size), (batch, kv_heads or heads, keys or queries, size)
    return [torch.randn(shapes[index]).to(device, dtype) for index in (0, 1, 1, 0)]


def both_passes(attend, q, k, v, dout):
    leaves = [each.detach().requires_grad_() for each in (q, k, v)]
    out = attend(*leaves)
    return out.detach(), *torch.autograd.grad(out, leaves, dout.to(out.dtype))


def pytorchs(q, k, mask=None, **options):
    """PyTorch's attention under the same mask, with the heads repeated, which its fused kernels need with one."""
    on_host = {name: value.cpu() if torch.is_tensor(value) else value for name, value in options.items()}
    seen = visible((*q.shape[:3], k.shape[2]), None if mask is None else mask.cpu(), **on_host)
    # With any other strides, PyTorch passes over its fused kernels on a GPU, and computes in fp32.
    seen = torch.tensor(np.asarray(seen), device=q.device).contiguous()
    sees_any, group = seen.any(-1, keepdim=True), q.shape[1] // k.shape[1]

    def attend(q, k, v):
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        return scaled_dot_product_attention(q, k, v, seen | ~sees_any) * sees_any

    return attend


def check(tensors, mask=None, attend=attention, **options):
    """Our largest and mean errors against fp64 are at most twice those of PyTorch in the same type."""
    theirs = pytorchs(*tensors[:2], mask, **options)
    exact = both_passes(theirs, *(each.double() for each in tensors))
    found = both_passes(lambda *qkv: attend(*qkv, mask, **options), *tensors)
    faults = []
    for name, ours, fused, wanted in zip(NAMES, found, both_passes(theirs, *tensors), exact, strict=True):
        for measure in (torch.max, torch.mean):
            our_error, their_error = (float(measure((each - wanted).abs())) for each in (ours, fused))
            # In fp32 an error is a few last bits, and so varies by more than a factor of two.
            if not our_error <= 2 * their_error + 4 * torch.finfo(torch.float32).eps * float(measure(wanted.abs())):
                worst = np.unravel_index(int((ours - wanted).abs().nan_to_num(1e9).argmax()), ours.shape)
                faults.append(f"{name} {measure.__name__}: {our_error:.3g} against {their_error:.3g}, worst at {worst}")
    assert not faults, "\n".join(faults)
    return found


def block_mask(device, *shape, density=0.5):
    return torch.tensor(random_mask(*shape, density=density) | np.eye(*shape[-2:], dtype=bool), device=device)


def top_k(q, k, block, count):
    pooled_q, pooled_k = (each.unflatten(2, (-1, block)).mean(3) for each in (q, k))
    return (pooled_q @ pooled_k.mT).topk(count).indices


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("block", "size", "causal"), [(16, 64, 0), (32, 128, 1), (64, 64, 1), (128, 128, 0)])
def test_error_beside_pytorchs(device, dtype, block, size, causal):
    tokens = 2048 if device == "cuda" else 384
    mask = block_mask(device, 2, tokens // block, tokens // block, density=0.3)
    check(operands(device, dtype, queries=tokens, size=size), mask, block=block, causal=causal)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
class TestFaultsThatOthersShipped:
    def test_a_last_block_of_one_token(self, device, dtype):
        check(operands(device, dtype, heads=1, queries=1025), block_mask(device, 17, 17, density=0.2))

    def test_causal_with_more_queries_than_keys(self, device, dtype):
        tensors = operands(device, dtype, queries=200, keys=70)
        out, dq, *_ = check(tensors, causal=True)
        lse = attention(*tensors[:3], causal=True, return_lse=True)[1]
        assert not out[:, :, :130].any() and not dq[:, :, :130].any()
        assert lse[..., :130].isneginf().all() and lse[..., 130:].isfinite().all()

    def test_nan_past_lengths_that_include_0_and_1(self, device, dtype):
        tensors = operands(device, dtype, batch=4, heads=4, kv_heads=2, queries=70, keys=200)
        lengths = torch.tensor([0, 1, 131, 200], device=device)
        clean = check(tensors, lengths=lengths)
        for cache in tensors[1:3]:
            cache.masked_fill_((torch.arange(200, device=device) >= lengths[:, None])[:, None, :, None], torch.nan)
        torch.testing.assert_close(
            both_passes(lambda *qkv: attention(*qkv, lengths=lengths), *tensors), clean, rtol=0, atol=0
        )

    def test_the_same_backward_pass_twice(self, device, dtype):
        tensors, mask = operands(device, dtype, heads=4, kv_heads=1, queries=640), block_mask(device, 4, 10, 10)
        first, second = (both_passes(lambda *qkv: attention(*qkv, mask), *tensors) for _ in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)

    def test_a_mask_at_a_size_with_no_kernel_of_its_own(self, device, dtype):
        check(operands(device, dtype, size=200), block_mask(device, 29, 9), block=(7, 24), window=(90, 50))


def test_atomics_are_as_accurate_and_yield_to_deterministic_algorithms(device):
    blocks = 16 if device == "cuda" else 3
    tensors = operands(device, torch.bfloat16, queries=128 * blocks, size=128)
    mask = block_mask(device, blocks, blocks)
    exact = check(tensors, mask, block=128)
    with_atomics = functools.partial(attention, atomics=True)
    check(tensors, mask, with_atomics, block=128)
    torch.use_deterministic_algorithms(True)
    try:
        found = both_passes(lambda *qkv: with_atomics(*qkv, mask, block=128), *tensors)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(found, exact, rtol=0, atol=0)


def test_gradcheck_through_both_results(device):
    q, k, v, _ = operands(device, torch.float64, heads=2, kv_heads=1, queries=7, keys=9, size=3)
    mask = block_mask(device, 2, 4, 3) | torch.tensor([True, False, False], device=device)
    leaves = [each.requires_grad_() for each in (q, k, v)]
    assert torch.autograd.gradcheck(
        lambda *qkv: attention(*qkv, mask, block=(2, 3), causal=True, return_lse=True), leaves
    )


def test_two_halves_merge_by_their_lse(device):
    def merged(q, k, v, mask):
        (a, a_lse), (b, b_lse) = (attention(q, k, v, half, return_lse=True) for half in (mask, ~mask))
        shares = torch.stack([a_lse, b_lse]).softmax(0)[..., None]
        return shares[0] * a + shares[1] * b

    tensors, mask = operands(device), block_mask(device, 2, 4, 4)
    mask[0, 1] = True  # The other half sees nothing there.
    expected = both_passes(pytorchs(*tensors[:2]), *tensors)
    torch.testing.assert_close(both_passes(lambda *qkv: merged(*qkv, mask), *tensors), expected, rtol=1e-4, atol=1e-5)


def test_tokens_before_heads_stay_so(device):
    q, k, v = torch.randn(2, 200, 3, 4, 64, device=device, dtype=torch.bfloat16).permute(2, 0, 3, 1, 4)
    for result in check([q, k, v, torch.randn_like(q)], block_mask(device, 4, 4)):
        assert result.transpose(1, 2).is_contiguous()


def test_the_gradient_of_a_sum_and_checkpointing(device):
    q, k, v, dout = operands(device)
    check([q, k, v, dout.new_ones(()).expand_as(dout)], causal=True)
    check([q, k, v, dout], attend=lambda *given: checkpoint(attention, *given, use_reentrant=False))


def test_autocast(device):
    tensors = operands(device)
    found = both_passes(torch.autocast(device, torch.bfloat16)(attention), *tensors)
    assert [each.dtype for each in found] == [torch.bfloat16, *[torch.float32] * 3]
    expected = both_passes(attention, *(each.bfloat16() for each in tensors))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_dtype=False)


def test_opcheck(device, nothing_compiled):
    q, k, v = (each.requires_grad_() for each in operands(device, kv_heads=1, queries=40, size=8)[:3])
    arguments = q, k, v, block_mask(device, 3, 3), None, None, None, None, (16, 16), None, True, -1, -1
    torch.library.opcheck(torch.ops.bsgemm.attention.default, (*arguments, False))
    arguments = q.detach(), k.detach(), 2, 3, 0.5, 0.0, 0, *arguments[6:]
    torch.library.opcheck(torch.ops.bsgemm.select_blocks.default, arguments)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_with_its_choice_of_blocks(device, backend, nothing_compiled):
    def attend(q, k, v):
        indices, counts = select_blocks(q, k, 32, 0.4, window=(100, None), nearby=3)
        return attention(q, k, v, indices=indices, counts=counts, block=32, window=(100, None))

    compiled = torch.compile(attend, fullgraph=True, backend=backend)
    for tokens in (128, 192, 256):
        tensors = operands(device, queries=tokens)
        torch.testing.assert_close(both_passes(compiled, *tensors), both_passes(attend, *tensors))


def test_a_choice_is_the_top_k_of_the_pooled_scores(device):
    q, k, *_ = (each.requires_grad_() for each in operands(device, queries=640))
    scores = q.unflatten(2, (-1, 32)).mean(3) @ k.unflatten(2, (-1, 32)).mean(3).mT
    expected = (scores + 1e3 * torch.eye(20, device=device)).topk(5).indices.sort().values.int()
    indices, counts = select_blocks(q, k, block=32)
    assert torch.equal(indices, expected) and (counts == 5).all()


def test_decoding_from_a_paged_cache(device):
    q, k, v, _ = operands(device, torch.bfloat16, batch=2, heads=8, kv_heads=2, queries=1, keys=1024)
    table = torch.randperm(64, device=device).view(2, 32)
    pools = [each.transpose(1, 2).reshape(64, 32, 2, 64)[table.flatten().argsort()].transpose(1, 2) for each in (k, v)]

    def decode(k, v, **options):
        options["lengths"] = torch.tensor([1000, 333], device=device)
        indices, counts = select_blocks(q, k, per_group=True, causal=True, **options)
        return indices, attention(q, k, v, indices=indices, counts=counts, causal=True, **options)

    torch.testing.assert_close(decode(*pools, page_table=table), decode(k, v), rtol=2e-2, atol=2e-3)
    with pytest.raises(NotImplementedError, match="paged cache has no backward"):
        attention(q.requires_grad_(), *pools, page_table=table).sum().backward()


def test_each_token_has_its_own_list_in_training(device):
    tensors = operands(device, torch.bfloat16, heads=8, kv_heads=2, queries=400)
    indices, _ = select_blocks(*tensors[:2], (1, 64), 0.5, causal=True, per_group=True)
    mask = (indices[..., None] == torch.arange(7, device=device)).any(-2)

    def listed(q, k, v, mask, **options):
        return attention(q, k, v, indices=indices, **options)

    check(tensors, mask, listed, block=(1, 64), causal=True)


def test_refusals(device):
    q, k, v, _ = operands(device)
    with pytest.raises(ValueError, match=r"q\.shape .* expected \[batch, heads"):
        attention(q[0], k, v)
    with pytest.raises(TypeError, match="mask is a list"):
        attention(q, k, v, [[True]])
    with pytest.raises(TypeError, match="scale is a tensor"):
        attention(q, k, v, scale=q.new_ones(()))
    with pytest.raises(ValueError, match=r"k\.dtype"):
        attention(q, k.double(), v)
    (dq,) = torch.autograd.grad(attention(q.requires_grad_(), k, v).square().sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="no derivative"):
        dq.sum().backward()


@on_cuda
def test_a_pattern_on_the_host_is_refused(device):
    with pytest.raises(ValueError, match=r"mask\.device"):
        attention(*operands(device)[:3], block_mask("cpu", 4, 4))


class Learner:
    """One attention layer that learns to copy its input, on each query block's four best key blocks."""

    def __init__(self, device, block):
        torch.manual_seed(0)
        self.project, self.block = nn.Linear(128, 3 * 128, device=device), block
        self.optimizer = torch.optim.SGD(self.project.parameters(), lr=0.3)

    def step(self, x):
        self.optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            q, k, v = self.project(x).unflatten(2, (3, 2, 64)).permute(2, 0, 3, 1, 4)
            indices = top_k(q, k, self.block, 4)
            out = attention(q, k, v, indices=indices, block=self.block)
        loss = (out.transpose(1, 2).flatten(2) - x).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach(), indices


@on_cuda
@pytest.mark.parametrize("block", [16, 64, 128])
def test_training_in_a_graph_with_a_new_pattern_at_every_step(device, block):
    batches = torch.randn(12, 2, 1024, 128, device=device) + torch.randn(128, device=device)
    eager, graphed, x = Learner(device, block), Learner(device, block), batches[0].clone()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        first_loss, last_indices = graphed.step(x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        results = graphed.step(x)
    eager.step(x)
    for batch in batches[1:]:
        x.copy_(batch)
        graph.replay()
        torch.testing.assert_close(results, eager.step(batch), rtol=0, atol=0)
        assert not torch.equal(results[1], last_indices)
        last_indices = results[1].clone()
    assert results[0] < 0.8 * first_loss
