"""Times and checks the contenders of one fp32 product."""

import os
import statistics
import time
from dataclasses import dataclass

import numpy as np

from abi import Functions
from cpu import mkl, ours, peers
from cpu.problem import Contender, Layer
from cpu.timing import median_seconds, time_warm

SPARSE_PEERS = ("oneMKL BSR", "oneMKL CSR", "SciPy BSR")


@dataclass
class Record:
    """Times are in seconds."""

    product: str
    rows: int
    block: int | None  # None for dense GEMM
    density: float
    kernel: str
    ours: float
    dense: dict[str, float]
    sparse: dict[str, float]
    two_threads: float | None  # how many times as fast as one

    def cells(self) -> list[str]:
        dense = min(self.dense.values())
        times = [self.ours, dense, *(self.sparse.get(name) for name in SPARSE_PEERS)]
        case = [self.product, str(self.rows), str(self.block or "dense"), f"{self.density:g}"]
        rate = self.density * dense / self.ours
        ratios = (f"{ratio:.2f}" if ratio else "n/a" for ratio in (rate, self.two_threads))
        return [*case, *(f"{seconds * 1e3:.3g}" if seconds else "n/a" for seconds in times), *ratios]


HEADINGS = ["product", "M", "block", "density", "bsgemm", "dense", *SPARSE_PEERS, "rate", "2 threads"]


class Race:
    def __init__(self, library: Functions, threads: int, rounds: int, with_sparse_peers: bool) -> None:
        self.library, self.mkl = library, mkl.load()
        self.threads, self.rounds, self.with_sparse_peers = threads, rounds, with_sparse_peers

    def medians(self, contenders: list[Contender]) -> dict[str, float]:
        times = median_seconds([contender.run for contender in contenders], self.threads, self.rounds)
        best: dict[str, float] = {}
        for contender, seconds in zip(contenders, times, strict=True):
            best[contender.name] = min(seconds, best.get(contender.name, float("inf")))
        return best

    def two_thread_gain(self, one: Contender, layer: Layer, product: str) -> float | None:
        """By the wall clock, so it needs two idle cores."""
        if self.threads > 1 or len(os.sched_getaffinity(0)) == 1:
            return None
        two = ours.contender(self.library, layer, product, 2)
        gains = [
            time_warm(one.run, time.perf_counter) / time_warm(two.run, time.perf_counter) for _ in range(self.rounds)
        ]
        if not np.array_equal(one.result(), two.result()):
            raise RuntimeError(f"two threads differ from one in {product}")
        return statistics.median(gains)

    def measure(self, layer: Layer, product: str) -> Record:
        bsgemm = ours.contender(self.library, layer, product, self.threads)
        dense = peers.dense(self.mkl, layer, product)
        sparse = peers.sparse(self.mkl, layer, product) if self.with_sparse_peers else []
        times = self.medians([bsgemm, *dense, *sparse])
        expected = layer.expected(product)
        sampled = expected * layer.element_mask if product == "backward_weights" else expected
        for contender in (bsgemm, *dense, *sparse):
            if not contender.is_correct(sampled if contender is bsgemm else expected):
                raise RuntimeError(
                    f"{contender.name} is wrong in {product}, block {layer.block}, density {layer.density}"
                )
        dense_times, sparse_times = ({peer.name: times[peer.name] for peer in group} for group in (dense, sparse))
        case = (product, layer.rows, None if layer.is_dense else layer.block, layer.density)
        gain = self.two_thread_gain(bsgemm, layer, product)
        return Record(*case, bsgemm.name, times[bsgemm.name], dense_times, sparse_times, gain)
