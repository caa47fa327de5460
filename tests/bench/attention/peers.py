"""What a user would pick instead. Each makes a differentiable function of q, k and v, with its pattern prepared."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from attention.problem import Problem, lists_of
from attention.suites import Case

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def partial_and_full(problem: Problem, *, transposed: bool = False) -> tuple[Tensor, ...]:
    """The lists of the blocks that a causal mask cuts, then of the others, for each query head."""
    mask = problem.mask.repeat_interleave(problem.case.heads // problem.mask.shape[1], 1)
    cut = torch.eye(*mask.shape[2:], dtype=torch.bool, device=mask.device) & problem.case.causal
    return tuple(each for part in (mask & cut, mask & ~cut) for each in lists_of(part.mT if transposed else part))


def sdpa(problem: Problem) -> Attend:
    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
            return scaled_dot_product_attention(q, k, v, is_causal=problem.case.causal, enable_gqa=True)

    return attend


def gather(problem: Problem) -> Attend:
    """For decoding: copies the chosen blocks, and attends to the copy."""
    counts, indices = lists_of(problem.mask)
    heads = torch.arange(counts.numel(), device=counts.device)[:, None]
    chosen = (heads * problem.case.grid[1] + indices.flatten(0, 2)[:, : int(counts.max())]).flatten()

    def copy(cache: Tensor) -> Tensor:
        blocks = cache.view(-1, problem.case.block * problem.case.size).index_select(0, chosen)
        return blocks.view(*cache.shape[:2], -1, problem.case.size)

    return lambda q, k, v: sdpa(problem)(q, copy(k), copy(v))


def flex(problem: Problem, inner: int) -> Attend:
    from torch._functorch import config
    from torch.nn.attention.flex_attention import BlockMask, flex_attention

    config.donated_buffer = False  # The backward pass runs many times.
    case, side = problem.case, problem.case.block
    blocks = BlockMask.from_kv_blocks(
        *partial_and_full(problem),
        BLOCK_SIZE=side,
        mask_mod=(lambda entry, head, query, key: query >= key) if case.causal else None,
        seq_lengths=(case.queries, case.keys),
    )
    options, mode = {}, None
    if side < 128 and not case.is_decoding:  # Its default tiles do not divide such blocks.
        options = dict.fromkeys(("BLOCK_M", "BLOCK_N", "BLOCK_N1", "BLOCK_M2"), side)
        options |= {"BLOCK_M1": inner, "BLOCK_N2": inner, "num_warps": side // 16, "num_stages": 3}
        mode = "max-autotune-no-cudagraphs" if side > 16 else None  # Only then has it a backward pass.
    compiled = torch.compile(flex_attention, dynamic=False, mode=mode)
    return partial(compiled, block_mask=blocks, kernel_options=options, enable_gqa=case.heads != case.kv_heads)


def flash4(problem: Problem) -> Attend:
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch
    from flash_attn.cute.interface import flash_attn_func

    options: dict[str, Any] = {"causal": problem.case.causal}
    if problem.case.density < 1:
        tensors = partial(BlockSparseTensorsTorch, block_size=(problem.case.block,) * 2)
        options["block_sparse_tensors"] = tensors(*partial_and_full(problem))
        options["block_sparse_tensors_bwd"] = tensors(*partial_and_full(problem, transposed=True))
    return lambda *qkv: flash_attn_func(*(each.transpose(1, 2) for each in qkv), **options)[0].transpose(1, 2)


def cudnn_sparse(problem: Problem) -> Attend:
    from cudnn.block_sparse_attention import api

    counts, indices = lists_of(problem.mask)
    indices = indices[..., : int(counts.max())].contiguous()
    pattern = {"q2k_block_index": indices, "sparse_block_size": problem.case.block}

    def forward(ctx: Any, *qkv: Tensor) -> Tensor:
        out, lse = api.block_sparse_attention_forward(*qkv, **pattern)
        ctx.save_for_backward(*qkv, out, lse)
        return out

    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, ...]:
        return tuple(api.block_sparse_attention_backward(dout, *ctx.saved_tensors, **pattern))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("CudnnSparse", (torch.autograd.Function,), methods)
    return partial(function.apply)


@dataclass(frozen=True)
class Setting:
    peer: str
    make: Callable[[Problem], Attend]
    label: str = ""
    is_dense: bool = False

    @property
    def column(self) -> str:
        return f"dense {self.peer}" if self.is_dense else self.peer


DENSE = Setting("sdpa", sdpa, is_dense=True)
MODULES = {"flash4": "flash_attn.cute", "cudnn_sparse": "cudnn", "flex": "triton", "gather": "torch"}


def is_installed(peer: str) -> bool:
    package = MODULES[peer].partition(".")[0]
    return all(importlib.util.find_spec(module) for module in (package, MODULES[peer]))


def settings(case: Case) -> list[Setting]:
    """Those that could serve the case, besides DENSE."""
    found = [Setting("flash4", flash4, is_dense=True)]
    if case.is_decoding:
        return [*found, Setting("gather", gather), Setting("flex", partial(flex, inner=case.block))]
    if case.block >= 64:
        found += [Setting("flash4", flash4), *[Setting("cudnn_sparse", cudnn_sparse)] * (not case.causal)]
    inners = (64, 32) if case.block == 64 else (case.block,)
    return found + [Setting("flex", partial(flex, inner=inner), f"inner {inner}") for inner in inners]
