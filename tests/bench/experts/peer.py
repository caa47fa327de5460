"""What a user has without bsgemm: a layer around PyTorch's grouped product, under torch.compile."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import Tensor
from torch.nn.functional import silu

import timing
from experts.problem import Problem
from experts.suites import Case

NAME = "grouped_mm"


def layer(x: Tensor, up: Tensor, down: Tensor, weights: Tensor, choice: Tensor) -> Tensor:
    ordered, order = choice.flatten().sort()
    ends = torch.searchsorted(ordered, torch.arange(len(up), device=x.device), right=True).int()
    gate, value = torch._grouped_mm(x[order // choice.shape[1]], up.mT, ends).chunk(2, -1)
    rows = torch._grouped_mm(silu(gate) * value, down.mT, ends)
    return (rows[order.argsort()].view(*choice.shape, -1) * weights[..., None]).sum(1)


def compiled_pass(problem: Problem) -> Callable[[], Sequence[Tensor]]:
    """It is compiled at its first call."""
    torch.compiler.reset()  # Past a few shapes, the compiler would silently leave the function as it is.
    compiled = torch.compile(layer, dynamic=False, fullgraph=True)
    leaves = [leaf.detach().requires_grad_(problem.trains) for leaf in problem.leaves]

    def run() -> Sequence[Tensor]:
        y = compiled(*leaves, problem.choice)
        return (y, *torch.autograd.grad(y, leaves, problem.dy)) if problem.trains else (y,)

    return run


def _run_once(case: Case, which: str) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other processes have the other cores.
    compiled_pass(Problem(case, which, timing.open_gpu()))()
    torch.cuda.synchronize()


def compile_ahead(jobs: Sequence[tuple[Case, str]]) -> None:
    """Fills the compiler's disk cache, from a process for each case and pass."""
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(_run_once, *job) for job in jobs]:
            future.result()
