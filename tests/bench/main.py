"""Times bsgemm beside its peers and checks every result. Writes results.json, results.md and plots."""

import argparse
import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import command_line
import peers
import tables
import timing
from attention import peers as attention_peers
from attention.race import Race
from binding import Library, Plan
from cases import Case
from contender import DeviceLostError
from experts import peer as experts_peer
from experts.race import Race as ExpertsRace
from precompile import precompile
from problem import Layer
from race import run_operation, run_trial
from results import Record, Score, scores
from suites import SUITES
from trial import Trial


def parse_arguments() -> argparse.Namespace:
    parser = command_line.parser_with_library(__doc__)
    command_line.add_selection(parser, default_suites=["square", "real"])
    sparse = [*peers.SPARSE, *attention_peers.MODULES]
    parser.add_argument("--sparse-peers", nargs="+", choices=sparse, default=sparse, help="default: all")
    parser.add_argument(
        "--no-sparse-peers", dest="sparse_peers", action="store_const", const=(), help="quick: only dense PyTorch"
    )
    parser.add_argument("--tuned", action="store_true", help="also time plans that are tuned for each case")
    attention = parser.add_argument_group("attention and experts")
    attention.add_argument("--alone", action="store_true", help="quickest: no peer at all")
    attention.add_argument("--form", choices=("indices", "mask"), default="indices", help="of our pattern: %(default)s")
    attention.add_argument("--kernels", action="store_true", help="also time each kernel of our calls")
    experts = parser.add_argument_group("experts")
    experts.add_argument("--hints", nargs="+", default=(), help="also time our calls with each of these kernel hints")
    experts.add_argument("--compile-only", action="store_true", help="compile the peer on all cores, for later runs")
    return parser.parse_args()


class Run:
    """The records so far. They are saved after every case, so that a run that is cut short still leaves them."""

    def __init__(self, arguments: argparse.Namespace, device: torch.device) -> None:
        self.library, self.device = Library(arguments.library), device
        self.sparse_peers: list[str] = [peer for peer in arguments.sparse_peers if peer in peers.SPARSE]
        self.tuned: bool = arguments.tuned
        self.out: Path = arguments.out
        self.out.mkdir(parents=True, exist_ok=True)
        self.records: list[Record] = []
        self.told: set[tuple[str, str]] = set()
        self.setup = {
            "device": torch.cuda.get_device_name(device),
            "software": f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}",
        }

    def scores(self) -> list[Score]:
        return scores(self.records)

    def measure(self, suite: str, case: Case, operations: list[str]) -> None:
        layer = Layer(case, self.device)
        peer_names = [] if case.baseline else [peers.DENSE, *(self.sparse_peers if SUITES[suite].scored else [])]
        tuned = Plan(self.library, case, self.device, tuned=True) if self.tuned else None
        for operation in operations:
            shape = (case.m, case.k, case.n)
            record = Record(suite, case.name, operation, shape, case.block, case.mask_density, case.baseline)
            with self.recording(record):
                run_operation(record, self.library, layer, peer_names, tuned)

    def measure_trial(self, suite: str, trial: Trial) -> None:
        with self.recording(record := Record(suite, trial.name, trial.group, trial.shape)):
            run_trial(record, self.library, self.device, trial, tuned=self.tuned)

    def measure_attention(self, arguments: argparse.Namespace) -> None:
        chosen = command_line.selected_attention(arguments)
        race = Race(self.library, self.device, arguments.form, lists_kernels=arguments.kernels)
        if chosen and not arguments.alone:
            names = [peer for peer in arguments.sparse_peers if peer in attention_peers.MODULES]
            if missing := [peer for peer in names if not attention_peers.is_installed(peer)]:
                print(f"  left out: {', '.join(missing)}: not installed", flush=True)
            race.time_peers([case for _, case, _ in chosen], [peer for peer in names if peer not in missing])
        for selection in chosen:
            for record in race.measure(*selection, alone=arguments.alone):
                self.add(record)
            self.save()

    def measure_experts(self, arguments: argparse.Namespace) -> None:
        race = ExpertsRace(self.library, self.device, arguments.hints, lists_kernels=arguments.kernels)
        for selection in command_line.selected_experts(arguments):
            for record in race.measure(*selection, alone=arguments.alone):
                self.add(record)
            self.save()

    @contextlib.contextmanager
    def recording(self, record: Record) -> Iterator[None]:
        try:
            yield
        except DeviceLostError as fault:
            raise DeviceLostError(f"{record.case} {record.operation}: {fault}") from fault
        self.add(record)

    def add(self, record: Record) -> None:
        self.records.append(record)
        print(tables.progress_line(record, self.records), flush=True)
        for name, us in record.kernels:
            print(f"  {us:9.1f} {name[:100]}", flush=True)
        self.tell_new_refusals(record)

    def tell_new_refusals(self, record: Record) -> None:
        for setting, reason in record.refusals.items():
            kind = (setting.split()[0], reason[:20])
            if kind not in self.told:
                self.told.add(kind)
                print(f"  left out: {setting}: {reason}", flush=True)

    def save(self) -> None:
        self.setup["peers"] = ", ".join(dict.fromkeys(peer for record in self.records for peer in record.peers))
        data = {"setup": self.setup, "scores": self.scores(), "records": self.records}
        (self.out / "results.json").write_text(json.dumps(data, default=vars) + "\n")
        (self.out / "results.md").write_text(tables.markdown(self.setup, self.records, self.scores()), "utf-8")

    def summarise(self) -> None:
        if self.scores():
            print(f"\nAgainst the fastest peer of each case:\n{tables.score_table(self.scores())}", flush=True)
        layers = [record for record in self.records if record.suite in SUITES and SUITES[record.suite].scored]
        attention = [record for record in self.records if record.suite == "attention" and len(record.peers) > 1]
        for records, dense, name in ((layers, "cuBLAS", "speedup.png"), (attention, "attention", "attention.png")):
            if records:
                from plot import plot_speedups  # late, so that the figures are safe if matplotlib is missing

                plot_speedups(records, self.setup["device"], dense, self.out / name)


def main() -> None:
    arguments = parse_arguments()
    if arguments.compile_only:
        layers = command_line.selected_experts(arguments)
        experts_peer.compile_ahead([(case, which) for _, case, which in layers if not case.baseline])
        return
    start = time.monotonic()
    run = Run(arguments, timing.open_gpu())
    chosen = command_line.selected(arguments)
    jobs = [(case, operation) for suite, case, operations in chosen if SUITES[suite].scored for operation in operations]
    precompile(jobs, run.sparse_peers)
    print(f"{run.setup['device']}, ready after {time.monotonic() - start:.0f} s. Times are in us.", flush=True)
    failure = None
    try:
        for selection in chosen:
            run.measure(*selection)
            run.save()
        for suite, trial in command_line.selected_trials(arguments):
            run.measure_trial(suite, trial)
            run.save()
        run.measure_attention(arguments)
        run.measure_experts(arguments)
    except DeviceLostError as fault:
        failure = f"Stopped early. {fault}"
        run.save()
    run.summarise()
    print(f"Results are in {run.out}, after {time.monotonic() - start:.0f} s.", flush=True)
    if failed := sum(record.ours.failure is not None for record in run.records):
        failure = failure or f"bsgemm failed in {failed} of {len(run.records)} measurements."
    sys.exit(failure)


if __name__ == "__main__":
    main()
