"""Times bsgemm's attention and its peers, and checks every result."""

import contextlib
import multiprocessing
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch import Tensor

import timing
from attention import peers
from attention.ours import OurPass
from attention.problem import TOLERANCE, Problem
from attention.suites import BACKWARD, FORWARD, PASSES, SELECT, Case
from binding import Library
from contender import Timing, recording_failure
from results import Record
from trial import size_in_bytes

MOST_PROCESSES = 16
COMPILING_SECONDS = 300

Timings = dict[tuple[Case, str], Timing]  # by case and pass


def time_us(case: Case, calls: timing.Calls) -> float:
    """A decoding step is so short that it needs a graph. Not every peer's training can be captured in one."""
    return timing.median_us(calls, timing.probe_us(calls)) if case.is_decoding else timing.queued_us(calls[0])


def run_peer(setting: peers.Setting, case: Case, device: torch.device, *, timed: bool) -> Timings:
    """Untimed, it only compiles."""
    found = {which: Timing(f"{setting.column} {setting.label}".strip()) for which in PASSES if which in case.passes}
    with recording_failure(found[FORWARD]):
        problem = Problem(case, device)
        attend, sets = setting.make(problem), problem.operand_sets()
        out = attend(*(each.requires_grad_(BACKWARD in found) for each in sets[0]))
        if timed:
            found[FORWARD].judge(problem.error(FORWARD, [out]), TOLERANCE)
            found[FORWARD].us = time_us(case, [partial(attend, *each) for each in sets])
    if BACKWARD in found and not found[FORWARD].failure:
        with recording_failure(found[BACKWARD]):
            backward = partial(torch.autograd.grad, out, sets[0], problem.dout, retain_graph=True)
            gradients = backward()
            if timed:
                found[BACKWARD].judge(problem.error(BACKWARD, gradients), TOLERANCE)
                found[BACKWARD].us = time_us(case, [backward])
    elif BACKWARD in found:
        found[BACKWARD].failure = found[FORWARD].failure
    return {(case, which): result for which, result in found.items()}


def contend(setting: peers.Setting, cases: Sequence[Case], ready: threading.Barrier, turn: threading.Lock) -> Timings:
    """In a process of its own: compiles beside the others, and then has the GPU to itself."""
    device = timing.open_gpu()
    found: Timings = {}
    try:
        for case in cases:
            run_peer(setting, case, device, timed=False)
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
    finally:
        ready.wait()
    with turn:
        for case in cases:
            found |= run_peer(setting, case, device, timed=True)
        torch.cuda.empty_cache()
    return found


class Race:
    def __init__(self, library: Library, device: torch.device, form: str, *, lists_kernels: bool) -> None:
        self.library, self.device, self.form, self.lists_kernels = library, device, form, lists_kernels
        self.peer_timings: dict[tuple[Case, str], list[tuple[str, Timing]]] = defaultdict(list)

    def keep(self, setting: peers.Setting, found: Timings) -> None:
        for key, result in found.items():
            self.peer_timings[key].append((setting.column, result))

    def time_peers(self, cases: Sequence[Case], names: Sequence[str]) -> None:
        """One process takes the cases that differ only in their patterns, and so share their compiled code."""
        jobs: dict[object, tuple[peers.Setting, dict[Case, None]]] = {}
        for case in cases:
            for setting in peers.settings(case):
                if setting.peer in names and not case.baseline and SELECT not in case.passes:
                    run = case.dense() if setting.is_dense else case
                    key = setting.column, setting.label, run.block, run.dense()
                    jobs.setdefault(key, (setting, {}))[1][run] = None
        waiting = list(jobs.values())
        for first in range(0, len(waiting), MOST_PROCESSES):
            self.run_side_by_side([(setting, list(runs)) for setting, runs in waiting[first : first + MOST_PROCESSES]])

    def run_side_by_side(self, jobs: Sequence[tuple[peers.Setting, list[Case]]]) -> None:
        context = multiprocessing.get_context("spawn")
        with context.Manager() as manager, contextlib.ExitStack() as pools:
            ready, turn = manager.Barrier(len(jobs), timeout=COMPILING_SECONDS), manager.Lock()
            # A pool each, since a process that dies takes its pool along.
            futures = [
                pools.enter_context(ProcessPoolExecutor(1, context)).submit(contend, *job, ready, turn) for job in jobs
            ]
            for (setting, cases), future in zip(jobs, futures, strict=True):
                if error := future.exception():
                    lost = Timing(setting.column, failure=repr(error)[:200])
                    self.keep(setting, {(case, which): lost for case in cases for which in case.passes})
                else:
                    self.keep(setting, future.result())

    def measure(self, suite: str, case: Case, passes: Sequence[str], *, alone: bool) -> Iterator[Record]:
        if not (alone or case.baseline or self.has_dense_time(case)):
            self.keep(peers.DENSE, run_peer(peers.DENSE, case.dense(), self.device, timed=True))
        problem, saved = Problem(case, self.device), list[Tensor]()
        shape = case.queries, case.size, case.keys
        for which in dict.fromkeys((FORWARD, *passes)):
            record = Record(suite, case.name, which, shape, (case.block,) * 2, problem.density, case.baseline)
            if which != SELECT:
                record.flops, record.floor_us = problem.flops(which), problem.floor_us(which)
            record.operand_bytes = size_in_bytes(problem.q, problem.k, problem.v, problem.dout)
            with recording_failure(record.ours):
                ours = OurPass(self.library, problem, which, self.form, saved)
                record.call, record.ours.setting = ours.call, str(ours.call["kernel"])
                ours.calls[0]()
                saved = saved or ours.saved
                if which in passes:
                    self.time_ours(record, problem, ours)
            if which in passes or not saved:
                self.add_peers(record, case)
                yield record
            if not saved:
                return

    def has_dense_time(self, case: Case) -> bool:
        return any(column == peers.DENSE.column for column, _ in self.peer_timings[case.dense(), FORWARD])

    def time_ours(self, record: Record, problem: Problem, ours: OurPass) -> None:
        record.ours.us = time_us(problem.case, ours.calls)
        record.ours.judge(problem.error(record.operation, ours.results), TOLERANCE)
        if self.lists_kernels:
            record.kernels = timing.kernel_times(ours.calls[0])

    def add_peers(self, record: Record, case: Case) -> None:
        for run in () if case.baseline else (case.dense(), case):
            for column, result in self.peer_timings[run, record.operation]:
                if result.failure:
                    record.refusals[result.setting] = result.failure
                elif (result.us or 0) < (record.fastest_us([column]) or float("inf")):
                    record.peers[column] = result
