"""What the benchmark records, and the scores that follow from it."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from contender import Timing


@dataclass
class Record:
    """One operation of one case."""

    suite: str
    case: str
    operation: str
    shape: tuple[int, int, int]
    block: tuple[int, int] = (0, 0)
    mask_density: float = 1.0
    baseline: str | None = None
    operand_bytes: int = 0
    floor_us: float | None = None
    flops: float | None = None  # useful ones
    plan_creation_us: float | None = None
    kernels: list[tuple[str, float]] = field(default_factory=list)  # each launch's name and time
    call: dict[str, int | str] = field(default_factory=dict)
    ours: Timing = field(default_factory=lambda: Timing("bsgemm"))
    tuned: Timing = field(default_factory=Timing)
    peers: dict[str, Timing] = field(default_factory=dict)  # each at its best setting
    refusals: dict[str, str] = field(default_factory=dict)  # by peer and setting

    @property
    def our_us(self) -> float | None:
        return None if self.ours.failure else self.ours.us

    def fastest_us(self, among: Iterable[str] | None = None) -> float | None:
        names = self.peers if among is None else among
        return min((us for name in names if name in self.peers and (us := self.peers[name].us)), default=None)

    @property
    def speedup(self) -> float | None:
        return ratio(self.fastest_us(), self.our_us)

    @property
    def teraflops(self) -> float | None:
        return ratio(self.flops, (self.our_us or 0) * 1e6)

    @property
    def cost_over_tuned(self) -> float | None:
        return None if self.tuned.failure else ratio(self.our_us, self.tuned.us)

    @property
    def workspace_share(self) -> float | None:
        return ratio(int(self.call.get("workspace_bytes", 0)), self.operand_bytes)

    def cost_over_baseline(self, records: Sequence["Record"]) -> float | None:
        wanted = (self.suite, self.baseline, self.operation)
        plain = next((other.our_us for other in records if (other.suite, other.case, other.operation) == wanted), None)
        return ratio(self.our_us, plain)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


@dataclass(frozen=True)
class Score:
    suite: str
    product: str
    score: float  # the geometric mean of the fastest peer's time over ours
    floor_score: float | None  # the same, had we reached the floor
    over_tuned: float | None  # the geometric mean of our time over a tuned plan's
    worst: float
    counted: int
    cases: int  # more than `counted` if some failed


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def scores(records: Sequence[Record]) -> list[Score]:
    found = []
    for key in dict.fromkeys((record.suite, record.operation) for record in records):
        group = [record for record in records if (record.suite, record.operation) == key]
        if speedups := [record.speedup for record in group if record.speedup]:
            floor = mean_of_known(ratio(record.fastest_us(), record.floor_us) for record in group)
            tuned = mean_of_known(record.cost_over_tuned for record in group)
            score = statistics.geometric_mean(speedups)
            found.append(Score(*key, score, floor, tuned, min(speedups), len(speedups), len(group)))
    return found
