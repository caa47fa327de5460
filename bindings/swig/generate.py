"""Generates the Julia, Rust and ctypes declarations of the C interface. SWIG must be on the PATH."""

import argparse
import sys
from pathlib import Path

import ctypes_source
import julia_source
import rust_source
from declarations import ROOT, Interface, read_interface
from layout_probes import PROBES

NOTICE = "Generated from bsgemm.h by `./dev generate`. Do not edit."


def generated_files(interface: Interface) -> dict[str, str]:
    return {
        "bindings/julia/src/generated.jl": "\n".join([f"# {NOTICE}", *julia_source.lines(interface), ""]),
        "bindings/rust/bsgemm-sys/src/generated.rs": "\n".join([f"// {NOTICE}", *rust_source.lines(interface), ""]),
        "tests/bench/generated.py": "\n".join([f"# {NOTICE}", *ctypes_source.lines(interface), ""]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a generated file is stale, and leave it as it is")
    parser.add_argument("--probes", type=Path, metavar="FOLDER", help="also write the layout probes there")
    arguments = parser.parse_args()

    interface = read_interface()
    for name, text in generated_files(interface).items():
        path = ROOT / name
        if not arguments.check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"{name} is stale; run ./dev generate")
    if arguments.probes:
        arguments.probes.mkdir(parents=True, exist_ok=True)
        for probe in PROBES:
            (arguments.probes / probe.file).write_text(probe.source(interface), encoding="utf-8")


if __name__ == "__main__":
    main()
