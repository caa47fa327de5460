"""What the comparisons with dense PyTorch share: their arguments, the check of a result, and the table."""

import argparse

import torch
from torch import Tensor

import bsgemm
from cpu.timing import Call, median_seconds


def parser_with_timing(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--threads", type=positive, default=1, help="for both contenders: %(default)s")
    parser.add_argument("--rounds", type=positive, default=9, help="%(default)s")
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def require_close(what: str, result: Tensor, expected: Tensor, tolerance: float) -> None:
    """The tolerance is a share of the largest element."""
    error = float((result.double() - expected).abs().max() / expected.abs().max())
    if not error <= tolerance:
        raise RuntimeError(f"{what} is off by {error:.2g}; expected at most {tolerance:g}")


class Table:
    def __init__(self, arguments: argparse.Namespace, *headings: str) -> None:
        self.threads, self.rounds = arguments.threads, arguments.rounds
        torch.set_num_threads(self.threads)
        one = torch.ones(1, 1, dtype=torch.bfloat16)
        print(f"PyTorch {torch.__version__}, and the kernel {bsgemm.query('matmul', one, one).kernel}.\n")
        print(
            f"| {' | '.join(headings)} | bsgemm, ms | dense, ms | speed-up |\n" + "| --- " * (len(headings) + 3) + "|"
        )

    def race(self, ours: Call, dense: Call, *cells: object) -> None:
        mine, theirs = median_seconds([ours, dense], self.threads, self.rounds)
        figures = f"{mine * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / mine:.2f}"
        print(f"| {' | '.join(map(str, cells))} | {figures} |", flush=True)
