"""Times every variant of the Hopper families, and refits the costs that choose among them. Writes timings.json."""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np

from cost_fit import FAMILIES, HEADER, Model, Sample, fit, read_costs, with_costs

SHAPES = ((4096, 4096, 4096), (512, 4096, 4096), (128, 8192, 2048), (16384, 768, 3072), (2048, 14336, 4096))
DENSE_SHAPES = (*SHAPES, *((side,) * 3 for side in (256, 512, 1024, 2048)), (16, 8192, 8192), (128, 16384, 128))
DENSITIES = (0.5, 0.15, 0.05)
# A hint that names no variant is passed over.
HINTS = {
    "forward": [
        f"spmm:{rows}x{cols}{shared}"
        for rows in (128, 256, 512)
        for cols in range(64, 513, 64)
        for shared in ("", "-x", "-w")
    ],
    "backward_weights": [f"sddmm:{side}{width}" for side in (16, 32, 64) for width in ("", "-narrow", "-large")],
    "gemm": [f"gemm:{rows}x{cols}" for rows in (64, 128, 256) for cols in (64, 128, 256)],
}


def measure(path: Path) -> Iterator[Sample]:
    # Late, since a fit to saved timings needs no PyTorch.
    import torch

    import timing
    from binding import Library, Plan
    from cases import random_case
    from dense_suite import Gemm
    from our_products import OurProduct
    from problem import Layer, Problem
    from suites import BLOCKS
    from sweep import sweep, with_plans
    from trial import Hinted

    device, library = timing.open_gpu(), Library(path)
    multiprocessors = torch.cuda.get_device_properties(device).multi_processor_count

    def samples(
        title: str, ours: Hinted, product: str, reference: torch.Tensor, shape: tuple[int, ...], mask: str = ""
    ) -> Iterator[Sample]:
        entries = list(sweep(ours, HINTS[product], reference, 1e-2))
        print(title, " | ".join(map(str, entries)), flush=True)
        for entry in entries:
            if entry.timing.failure or entry.timing.us is None:
                sys.exit(f"{title}: {entry}")
            kernel, splits = str(entry.call["kernel"]), int(entry.call["splits"])
            yield Sample(title, kernel, shape, mask, splits, multiprocessors, entry.timing.us)

    for shape, block, density in itertools.product(SHAPES, BLOCKS, DENSITIES):
        case = random_case(shape, (block, block), density, balanced=False)
        layer, plan_for = Layer(case, device), cache(partial(Plan, library, case, device))
        mask = np.packbits(case.mask.numpy()).tobytes().hex()
        for product in ("forward", "backward_weights"):
            problem = Problem(layer, product)
            ours, title = with_plans(OurProduct(problem), plan_for), f"{shape} {case.title(product)}"
            yield from samples(title, ours, product, problem.reference, (*shape, block, block), mask)
    for shape in DENSE_SHAPES:
        entrants = Gemm(shape).set_up(library, device)
        yield from samples(f"{shape} gemm", entrants.ours, "gemm", entrants.reference, shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, required=True, help="libbsgemm.so, beside libbsgemm_cost_model.so")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results: %(default)s")
    parser.add_argument("--timings", type=Path, help="fit to the timings.json of an earlier run, with no GPU")
    parser.add_argument("--write", action="store_true", help=f"put the costs in {HEADER.name}, if they choose better")
    arguments = parser.parse_args()
    if arguments.timings:
        samples = [Sample(**fields) for fields in json.loads(arguments.timings.read_text())]
    else:
        samples = list(measure(arguments.library))
        arguments.out.mkdir(parents=True, exist_ok=True)
        (arguments.out / "timings.json").write_text(json.dumps([asdict(sample) for sample in samples]) + "\n")

    header = HEADER.read_text(encoding="utf-8")
    for family in FAMILIES:
        own = [sample for sample in samples if sample.kernel.startswith(f"{family}:")]
        if not own:
            print(f"{family}: no timings; it runs on Hopper only")
            continue
        model, costs = Model(arguments.library.with_name("libbsgemm_cost_model.so"), own), read_costs(header, family)
        start = np.array(list(costs.values()))
        fitted = fit(model, start)
        before, after = model.loss(start), model.loss(fitted)
        print(f"{family}, {len(own)} timings: the choice loses {before:.2%} now, and {after:.2%} when refitted")
        for (name, old), new in zip(costs.items(), fitted, strict=True):
            print(f"  {name:28}{old:10g}{new:10g}")
        if after < before:
            header = with_costs(header, family, dict(zip(costs, fitted, strict=True)))
    if arguments.write:
        HEADER.write_text(header, encoding="utf-8")


if __name__ == "__main__":
    main()
