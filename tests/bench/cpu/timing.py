"""Times calls in turn, again and again, so that all meet the same noise."""

import statistics
import time
from collections.abc import Callable, Sequence

Call = Callable[[], object]

SAMPLE_SECONDS = 0.02
SETTLING_SECONDS = 0.25  # for a peer's idle threads to stop spinning
SLOW_SECONDS, SLOW_ROUNDS = 0.3, 2


def time_calls(call: Call, count: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(count):
        call()
    return (clock() - start) / count


def time_warm(call: Call, clock: Callable[[], float]) -> float:
    """Short calls are repeated after the first has warmed the caches."""
    first = time_calls(call, 1, clock)
    count = int(SAMPLE_SECONDS / max(first, 1e-6))
    return time_calls(call, count, clock) if count else first


def median_seconds(calls: Sequence[Call], threads: int, rounds: int) -> list[float]:
    # One thread's CPU time leaves out the waits that other programs cause.
    clock = time.thread_time if threads == 1 else time.perf_counter
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, samples, strict=True):
            if len(taken) < SLOW_ROUNDS or min(taken) < SLOW_SECONDS:
                if threads > 1:
                    time.sleep(SETTLING_SECONDS)
                taken.append(time_warm(call, clock))
    return [statistics.median(taken) for taken in samples]
