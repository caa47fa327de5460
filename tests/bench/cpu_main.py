"""Times the CPU back end in fp32 beside its peers, and in 8 bits beside bf16, and checks every result.

Writes cpu.json.
"""

import argparse
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from abi import PRODUCTS, Functions

if TYPE_CHECKING:
    from cpu.race import Race


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, required=True, help="libbsgemm.so")
    parser.add_argument("--products", nargs="*", choices=PRODUCTS, default=PRODUCTS)
    parser.add_argument("--rows", nargs="+", type=int, default=[512, 1], help="M: %(default)s")
    parser.add_argument("--features", type=int, default=2048, help="K and N: %(default)s")
    parser.add_argument(
        "--blocks", nargs="*", type=int, default=[16, 32, 64], help="%(default)s; none for dense GEMM alone"
    )
    parser.add_argument("--densities", nargs="+", type=float, default=[0.5, 0.1], help="%(default)s")
    parser.add_argument("--decode-rows", nargs="*", type=int, default=[1, 4], help="M with 8-bit weights: %(default)s")
    parser.add_argument("--threads", type=int, default=1, help="for every contender: %(default)s")
    parser.add_argument("--rounds", type=int, default=9, help="%(default)s")
    parser.add_argument("--no-sparse-peers", action="store_true", help="quick: only the dense BLAS")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results: %(default)s")
    arguments = parser.parse_args()
    sizes = *arguments.rows, *arguments.decode_rows, *arguments.blocks
    if min(arguments.threads, arguments.rounds, arguments.features, *sizes) < 1:
        parser.error("counts and sizes must be positive")
    if any(arguments.features % block for block in arguments.blocks):
        parser.error("every block must divide --features")
    return arguments


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_headings(headings: list[str]) -> None:
    print_row(headings)
    print_row(["---"] * len(headings))


def race_products(race: "Race", arguments: argparse.Namespace) -> Iterator[object]:
    from cpu.problem import Layer
    from cpu.race import HEADINGS

    if not race.mkl:
        print("oneMKL is left out, as this Python's environment lacks it.")
    print("Times are in ms. The rate is of useful FLOPs, relative to the fastest dense BLAS.")
    print("The last column is bsgemm's gain from a second thread, by the wall clock: it needs two idle cores.\n")
    print_headings(HEADINGS)
    patterns = [*itertools.product(arguments.densities, arguments.blocks), (1.0, None)]
    for rows, product, (density, block) in itertools.product(arguments.rows, arguments.products, patterns):
        record = race.measure(Layer(rows, arguments.features, block, density), product)
        print_row(record.cells())
        yield record
    print(f"\nThe kernel was {record.kernel}.\n")


def race_decoding(race: "Race", arguments: argparse.Namespace) -> Iterator[object]:
    from cpu.decode import FEATURES, HEADINGS, Layers

    print(f"Decoding bf16 rows, with weights larger than the caches. Times are in ms, for K = N = {FEATURES}.\n")
    print_headings(HEADINGS)
    for density, block in itertools.product(arguments.densities, arguments.blocks):
        if FEATURES % block == 0:
            layers = Layers(race.library, block, density, arguments.threads)
            for rows in arguments.decode_rows:
                record = layers.measure(race, rows)
                print_row(record.cells())
                yield record


def main() -> None:
    arguments = parse_arguments()
    for library in ("OPENBLAS", "MKL", "OMP"):
        os.environ[f"{library}_NUM_THREADS"] = str(arguments.threads)
    # Late, here and above, as a BLAS reads those variables when it is loaded.
    from cpu.race import Race

    race = Race(Functions(arguments.library), arguments.threads, arguments.rounds, not arguments.no_sparse_peers)
    data = {"threads": arguments.threads, "features": arguments.features}
    data["records"] = list(race_products(race, arguments)) if arguments.products else []
    data["decoding"] = list(race_decoding(race, arguments)) if arguments.decode_rows else []
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "cpu.json").write_text(json.dumps(data, default=vars) + "\n")
    print(f"\nResults are in {arguments.out}.")


if __name__ == "__main__":
    main()
