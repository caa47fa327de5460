"""Times attention in fp32 on the CPU, beside PyTorch's dense attention."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

from bsgemm.torch import attention, select_blocks


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096, help="%(default)s")
    parser.add_argument("--heads", type=int, default=2, help="%(default)s")
    parser.add_argument("--sizes", type=int, nargs="+", default=[64, 128], help="of a head: %(default)s")
    parser.add_argument("--blocks", type=int, nargs="+", default=[64], help="%(default)s")
    parser.add_argument("--density", type=float, default=0.25, help="%(default)s")
    parser.add_argument("--threads", type=int, default=1, help="%(default)s, which is timed by the CPU's clock")
    parser.add_argument("--rounds", type=int, default=5, help="%(default)s")
    return parser.parse_args()


def best_milliseconds(calls: list[Callable[[], object]], arguments: argparse.Namespace) -> list[float]:
    """The calls take turns, so that other work on the machine slows them alike."""
    clock = time.thread_time if arguments.threads == 1 else time.perf_counter
    best = [math.inf] * len(calls)
    for _ in range(arguments.rounds):
        for index, call in enumerate(calls):
            start = clock()
            call()
            best[index] = min(best[index], (clock() - start) * 1e3)
    return best


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    print(
        "| head size | block | forward, ms | dense | speed-up | backward, ms | dense | speed-up | select_blocks, ms |"
    )
    print("|" + " --- |" * 9)
    for size in arguments.sizes:
        *qkv, dout = (torch.randn(1, arguments.heads, arguments.tokens, size, requires_grad=True) for _ in range(4))
        for block in arguments.blocks:
            select = partial(select_blocks, qkv[0], qkv[1], block, arguments.density)
            forwards = [
                partial(attention, *qkv, indices=select()[0], block=block),
                partial(scaled_dot_product_attention, *qkv),
            ]
            backwards = [partial(torch.autograd.grad, each(), qkv, dout, retain_graph=True) for each in forwards]
            *times, selecting = best_milliseconds([*forwards, *backwards, select], arguments)
            cells = (f"{ours:.1f} | {dense:.1f} | {dense / ours:.2f}" for ours, dense in (times[:2], times[2:]))
            print(f"| {size} | {block} | {' | '.join(cells)} | {selecting:.2f} |", flush=True)


if __name__ == "__main__":
    main()
