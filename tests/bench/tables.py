"""Results as text: a progress line, and Markdown tables."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cases import SHORT_NAMES
from results import Record, Score


def number(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def our_time(record: Record) -> str:
    return "FAILED" if record.ours.failure else number(record.ours.us)


def peer_time(record: Record, peer: str) -> str:
    found = record.peers.get(peer)
    return "-" if found is None else "~" * found.probe_only + number(found.us)


def progress_line(record: Record, records: Sequence[Record]) -> str:
    start = f"{record.case} {SHORT_NAMES.get(record.operation, record.operation)} {our_time(record)}"
    if record.ours.failure:
        return f"{start} {record.ours.setting} ({number(record.ours.us)}): {record.ours.failure}"
    if record.teraflops:
        start += f" ({record.teraflops:.0f} TFLOP/s)"
    if record.baseline:
        return f"{start} {record.ours.setting} | {number(record.cost_over_baseline(records), 2)} of plain"
    fastest = [f"{peer} {peer_time(record, peer)}" for peer, t in record.peers.items() if t.us == record.fastest_us()]
    return f"{start} {record.ours.setting} | {' '.join(fastest[:1])} x{number(record.speedup, 2)}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def score_table(scores: Sequence[Score]) -> str:
    rows = (
        (
            s.suite,
            s.product,
            *(number(x, 2) for x in (s.score, s.floor_score, s.worst, s.over_tuned)),
            f"{s.counted} of {s.cases}",
        )
        for s in scores
    )
    return table(
        ("suite", "product", "score", "score at the floor", "worst case", "time over tuned", "cases counted"), rows
    )


def case_table(records: Sequence[Record]) -> str:
    peers = list(dict.fromkeys(peer for record in records for peer in record.peers))
    columns = {
        "case": [record.case for record in records],
        "mask density": [f"{record.mask_density:.3g}" for record in records],
        "bsgemm": [our_time(record) for record in records],
        **{peer: [peer_time(record, peer) for record in records] for peer in peers},
        "floor": [number(record.floor_us) for record in records],
        "TFLOP/s": [number(record.teraflops, 0) for record in records],
        "speed-up": [number(record.speedup, 2) for record in records],
        "time over plain": [number(record.cost_over_baseline(records), 2) for record in records],
        "time over tuned": [number(record.cost_over_tuned, 2) for record in records],
        "workspace over operands": [number(record.workspace_share, 2) for record in records],
        "kernel": [str(record.call.get("kernel", "-")) for record in records],
    }
    filled = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return table(list(filled), zip(*filled.values(), strict=True))


def markdown(setup: dict[str, str], records: Sequence[Record], scores: Sequence[Score]) -> str:
    parts = [
        "# bsgemm benchmark\n",
        "".join(f"- {name}: {value}\n" for name, value in setup.items()),
        (
            "Times are in µs. A speed-up is the fastest peer's time over bsgemm's, and a score is their geometric "
            "mean. The floor is an estimate for an H100. `~` marks a peer so far behind that it was only probed.\n"
        ),
    ]
    if scores:
        parts += ["## Scores\n", score_table(scores)]
    for key in dict.fromkeys((record.suite, record.operation) for record in records):
        parts += [f"## {': '.join(key)}\n", case_table([r for r in records if (r.suite, r.operation) == key])]
    refusals = Counter(refusal for record in records for refusal in record.refusals.items())
    if refusals:
        rows = ((setting, reason, str(count)) for (setting, reason), count in refusals.items())
        parts += ["## Peer settings left out\n", table(("setting", "reason", "times"), rows)]
    return "\n".join(parts)
