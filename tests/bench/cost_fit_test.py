"""The fitter learns a made-up GPU, whose timings are the cost model's own with other costs. Takes the model's path."""

import itertools
import sys
import unittest
from dataclasses import replace
from pathlib import Path

import numpy as np

from cost_fit import FAMILIES, HEADER, Model, Sample, fit, read_costs, with_costs

LIBRARY = Path(sys.argv.pop(1))
VARIANTS = {
    "spmm": ("128x64", "128x256", "128x512", "256x128"),
    "sddmm": ("32", "32-narrow", "64"),
    "gemm": ("64x64", "128x128", "128x256", "256x256"),
}


class Fit(unittest.TestCase):
    def test_finds_the_costs_of_another_gpu(self) -> None:
        random = np.random.default_rng(0)
        for family in FAMILIES:
            samples = []
            for m, side, density in itertools.product((256, 8192), (512, 2048), (0.1, 0.5)):
                mask = np.packbits(random.random((side // 32) ** 2) < density).tobytes().hex()
                for variant in VARIANTS[family]:
                    shape = (m, side, side, 32, 32)
                    samples.append(Sample(f"{shape} {density}", f"{family}:{variant}", shape, mask, 1, 132, 1.0))
            start = np.array(list(read_costs(HEADER.read_text(encoding="utf-8"), family).values()))
            clocks = Model(LIBRARY, samples).clocks(start * np.exp(random.normal(0, 0.5, len(start))))
            model = Model(LIBRARY, [replace(s, us=each / 1700) for s, each in zip(samples, clocks, strict=True)])
            fitted = fit(model, start)
            self.assertLess(model.errors(fitted).std(), model.errors(start).std() / 3, family)
            self.assertLess(model.loss(fitted), 0.005, family)

    def test_rewrites_only_one_family(self) -> None:
        header = HEADER.read_text(encoding="utf-8")
        doubled = {name: 2 * value for name, value in read_costs(header, "sddmm").items()}
        rewritten = with_costs(header, "sddmm", doubled)
        self.assertEqual(read_costs(rewritten, "sddmm"), doubled)
        self.assertEqual(read_costs(rewritten, "spmm"), read_costs(header, "spmm"))


if __name__ == "__main__":
    unittest.main()
