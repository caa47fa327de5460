"""Times bsgemm's layer of experts through its C interface, beside the peer, and checks every result."""

from collections.abc import Iterator, Sequence
from ctypes import byref, pointer
from dataclasses import replace
from functools import partial

import torch

import generated as c
import timing
from attention.problem import PEAK_BYTES_PER_US, PEAK_FLOPS_PER_US
from binding import Extras, Library, view_of
from contender import Timing, recording_failure
from experts import peer
from experts.problem import TOLERANCE, Problem
from experts.suites import DECODE, Case
from results import Record
from trial import size_in_bytes


class OurPass:
    """The sorting of the choices is inside each call. Training is a forward call and a backward one."""

    def __init__(self, library: Library, problem: Problem, hint: str | None) -> None:
        x, up, down, weights = problem.leaves
        self.results = [torch.full_like(each, torch.nan) for each in (x, *(problem.leaves if problem.trains else ()))]
        inputs = x, up, down, problem.choice, weights
        arguments, extras = {"experts": [*inputs, self.results[0]]}, dict(problem.scales)
        if problem.trains:
            self.saved = extras["preactivation"] = x.new_empty(problem.choice.numel(), up.shape[1])
            arguments["experts_backward"] = [problem.dy, *inputs, self.saved, *self.results[1:]]

        self.calls, all_options, queries = [], [], []
        for function, tensors in arguments.items():
            options = Extras(c.BSGEMM_ACTIVATION_SILU, hint=hint).options(x.device)
            options.gated = 1
            for field, tensor in extras.items() if function == "experts" else ():
                setattr(options, field, pointer(view_of(tensor)))
            views = [*(byref(view_of(tensor)) for tensor in tensors), byref(options)]
            queries.append(library.describe(f"query_{function}", *views))
            self.calls.append(partial(library.call, function, *views))
            all_options.append(options)
        self.call = max(queries, key=lambda query: int(query["workspace_bytes"]))
        self.workspace = x.new_empty(int(self.call["workspace_bytes"]), dtype=torch.uint8)
        for options in all_options:
            options.workspace, options.workspace_bytes = self.workspace.data_ptr(), len(self.workspace)

    def __call__(self) -> None:
        for call in self.calls:
            call()


class Race:
    def __init__(self, library: Library, device: torch.device, hints: Sequence[str], *, lists_kernels: bool) -> None:
        self.library, self.device, self.hints, self.lists_kernels = library, device, hints, lists_kernels

    def measure(self, suite: str, case: Case, which: str, *, alone: bool) -> Iterator[Record]:
        problem = Problem(case, which, self.device)
        record = Record(suite, case.name, which, (problem.tokens, case.width, case.inner), baseline=case.baseline)
        record.operand_bytes = size_in_bytes(*problem.leaves)
        record.floor_us = max(problem.flops / PEAK_FLOPS_PER_US, problem.chosen_bytes / PEAK_BYTES_PER_US)
        record.flops = None if which == DECODE else problem.flops
        self.time_ours(record, problem, None)
        if not (alone or case.baseline):
            self.time_peer(record, problem)
        yield record
        for hint in self.hints:
            hinted = replace(
                record, case=f"{case.name} {hint}", baseline=case.name, ours=Timing(), peers={}, refusals={}
            )
            self.time_ours(hinted, problem, hint)
            yield hinted

    def time_ours(self, record: Record, problem: Problem, hint: str | None) -> None:
        with recording_failure(record.ours):
            ours = OurPass(self.library, problem, hint)
            record.call, record.ours.setting = ours.call, str(ours.call["kernel"])
            ours()
            record.ours.us = timing.queued_us(ours)
            record.ours.judge(problem.error(ours.results), TOLERANCE)
            if self.lists_kernels:
                record.kernels = timing.kernel_times(ours)

    @staticmethod
    def time_peer(record: Record, problem: Problem) -> None:
        with recording_failure(result := Timing(peer.NAME)):
            run = peer.compiled_pass(problem)
            result.judge(problem.error(run()), TOLERANCE)
            run()  # So that the allocator has all its blocks again.
            result.us = timing.queued_us(run)
        if result.failure:
            record.refusals[peer.NAME] = result.failure
        else:
            record.peers[peer.NAME] = result
