"""The arguments that the tools share, and the cases that they select."""

import argparse
import sys
from pathlib import Path

from attention import suites as attention
from cases import SHORT_NAMES, Case
from experts import suites as experts
from layer_helpers import HELPERS
from suites import SUITES, TRIAL_SUITES
from trial import Trial


def parser_with_library(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--library", type=Path, required=True, help="libbsgemm.so")
    return parser


def add_selection(parser: argparse.ArgumentParser, default_suites: list[str]) -> None:
    suites = [*SUITES, *TRIAL_SUITES, *attention.SUITES, *experts.SUITES]
    parser.add_argument("--suites", "--suite", nargs="+", choices=suites, default=default_suites, help="%(default)s")
    products = [*SHORT_NAMES, *SHORT_NAMES.values(), attention.BACKWARD, attention.SELECT, *HELPERS]
    products += [experts.TRAINING, experts.DECODE]
    parser.add_argument("--products", nargs="+", choices=products)
    parser.add_argument("--blocks", nargs="+", type=int, help="block heights")
    parser.add_argument("--densities", nargs="+", type=float)
    parser.add_argument("--match", default="", help="only the cases whose name contains this")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results: %(default)s")


def selected_trials(arguments: argparse.Namespace) -> list[tuple[str, Trial]]:
    suites = [suite for suite in arguments.suites if suite in TRIAL_SUITES]
    return [(suite, trial) for suite in suites for trial in TRIAL_SUITES[suite]() if arguments.match in trial.name]


def chosen_operations(
    arguments: argparse.Namespace, case: Case | attention.Case, block: int, operations: tuple[str, ...]
) -> list[str]:
    def wanted(choices: list[object] | None, *names: object) -> bool:
        return choices is None or any(name in choices for name in names)

    if wanted(arguments.blocks, block) and wanted(arguments.densities, case.density) and arguments.match in case.name:
        return [name for name in operations if wanted(arguments.products, name, SHORT_NAMES.get(name))]
    return []


def selected_attention(arguments: argparse.Namespace) -> list[tuple[str, attention.Case, list[str]]]:
    return [
        (suite, case, passes)
        for suite in arguments.suites
        if suite in attention.SUITES
        for case in attention.SUITES[suite]()
        if (passes := chosen_operations(arguments, case, case.block, case.passes))
    ]


def selected_experts(arguments: argparse.Namespace) -> list[tuple[str, experts.Case, str]]:
    return [
        (suite, case, which)
        for suite in arguments.suites
        if suite in experts.SUITES
        for case in experts.SUITES[suite]()
        for which in case.passes
        if arguments.match in case.name
        and (arguments.products is None or {which, SHORT_NAMES.get(which)} & set(arguments.products))
    ]


def selected(arguments: argparse.Namespace) -> list[tuple[str, Case, list[str]]]:
    """Each chosen case of a layer, with its suite and its chosen operations."""
    chosen = [
        (suite, case, operations)
        for suite in arguments.suites
        if suite in SUITES
        for case in SUITES[suite].cases()
        if (operations := chosen_operations(arguments, case, case.block[0], case.operations))
    ]
    if not (chosen or selected_trials(arguments) or selected_attention(arguments) or selected_experts(arguments)):
        sys.exit("No case matches these arguments.")
    return chosen
