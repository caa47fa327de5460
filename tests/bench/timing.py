"""The timing method: the median replay of a CUDA graph whose launches rotate over buffers that together exceed L2."""

import itertools
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

Calls = Sequence[Callable[[], object]]  # the same work on different buffers

LAUNCHES, REPLAYS = 12, 7
FEWEST_REPLAYS = 3
BUDGET_US = 100_000
LONG_LAUNCH_US = 500  # beside this, the cost of starting a graph is noise
REST_SECONDS = 0.02
L2_BYTES = 64 << 20  # at least that of an H100 or H200
FEWEST_SETS, MOST_SETS = 3, 24
QUEUED_CALLS, SPIN_CLOCKS = 5, 20_000_000


def open_gpu() -> torch.device:
    """Moves all later work off the default stream, which cannot be captured. Exits if there is no GPU."""
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU and a CUDA build of PyTorch, and PyTorch finds no GPU here.")
    torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call, unused-ignore]
    return torch.device("cuda", torch.cuda.current_device())


def buffer_sets(touched_bytes: int) -> int:
    """How many copies of a call's buffers push each other out of L2. The cap binds only on nearly empty masks."""
    return min(MOST_SETS, max(FEWEST_SETS, 1 + -(-2 * L2_BYTES // touched_bytes)))


class Graph:
    def __init__(self, calls: Calls, launches: int) -> None:
        self.launches = launches
        self.graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph() would empty the allocator's cache each time, which takes longer than most timings.
        self.graph.capture_begin(capture_error_mode="relaxed")
        try:
            for call in itertools.islice(itertools.cycle(calls), launches):
                call()
        finally:
            self.graph.capture_end()

    def replay_us(self) -> float:
        event = partial(torch.cuda.Event, enable_timing=True)
        start, end = event(), event()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / self.launches


def probe_us(calls: Calls) -> float:
    """A quick estimate of one launch, for choosing what to time. The first call must have run before."""
    single = Graph(calls, 1).replay_us()
    if single > LONG_LAUNCH_US:
        # Only a second look tells a slow kernel from a stall of the host.
        return min(single, Graph(calls, 1).replay_us())
    graph = Graph(calls, 2 * FEWEST_SETS)
    return min(graph.replay_us() for _ in range(2))


def median_us(calls: Calls, estimate_us: float, budget_us: float = BUDGET_US) -> float:
    """The time of one launch. Slow calls get fewer replays, then fewer launches, to keep near the budget."""
    affordable = int(budget_us / estimate_us)
    rounds = -(-min(LAUNCHES, max(1, affordable // (FEWEST_REPLAYS + 1))) // len(calls))
    graph = Graph(calls, rounds * len(calls) if affordable >= len(calls) else 1)
    graph.replay_us()
    time.sleep(REST_SECONDS)  # every contender starts from a card that is not power-throttled
    replays = min(REPLAYS, max(FEWEST_REPLAYS, affordable // graph.launches - 1))
    return statistics.median(graph.replay_us() for _ in range(replays))


def queued_us(call: Callable[[], object]) -> float:
    """The median time of a long call, without a graph. The calls queue behind a spin, so the host's time is hidden."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(QUEUED_CALLS + 1)]
    torch.cuda.synchronize()
    time.sleep(2 * REST_SECONDS)
    torch.cuda._sleep(SPIN_CLOCKS)
    events[0].record()
    for event in events[1:]:
        call()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in itertools.pairwise(events)) * 1e3


def kernel_times(call: Callable[[], object]) -> list[tuple[str, float]]:
    """Each kernel of one call, with its time in us."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return [(re.sub(r"^void |(\w+|\(anonymous namespace\))::|\([^()]*\)$", "", k.name), k.device_time) for k in kernels]
