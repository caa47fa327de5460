"""Checks the public interface against the committed baseline, or rewrites the baseline.

abidiff needs debug information, which the library is built without. So the types come from a stub, which gives each of
the header's functions an empty body, and the library is compared by its symbols and soname. That is enough, since a C++
definition whose type differs from the header's either does not compile or is not exported.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
HEADER = HERE.parents[1] / "include/bsgemm.h"
TYPES = HERE / "baseline.abi"
CONSTANTS = HERE / "constants.txt"

SONAME = "libbsgemm.so.1"
UNFROZEN_MACROS = {"BSGEMM_API", "BSGEMM_H", "BSGEMM_VERSION"}
PORTABLE_DUMP = ["--no-architecture", "--no-comp-dir-path", "--no-corpus-path", "--no-elf-needed", "--no-show-locs"]


class IncompatibleError(Exception):
    """What a tool or a comparison found."""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise IncompatibleError(done.stdout + done.stderr)
    return done.stdout


def cc(*arguments: str | Path, cwd: Path | None = None) -> str:
    return run(os.environ.get("CC", "cc"), "-std=c99", *arguments, cwd=cwd)


def build_stub(header: Path, scratch: Path) -> Path:
    """Fails if a struct has implicit padding, whose bytes no caller could be trusted to zero."""
    declarations = re.findall(r"EXPORTED ([^;]*);", cc("-E", "-P", "-DBSGEMM_API=EXPORTED", header))
    (scratch / "stub.c").write_text("".join(f"{declaration} {{}}\n" for declaration in declarations))
    flags = ["-g", "-shared", "-fPIC", "-Werror=padded", "-Wno-return-type", f"-Wl,-soname,{SONAME}"]
    cc(*flags, "-include", header, "stub.c", "-o", SONAME, cwd=scratch)
    return scratch / SONAME


def dump_types(stub: Path) -> str:
    return run("abidw", *PORTABLE_DUMP, "--type-id-style", "hash", stub)


def dump_constants(header: Path, scratch: Path) -> str:
    """abidiff sees no macro, and no enum that is not a parameter's or a field's type."""
    names = sorted(set(re.findall(r"\bBSGEMM_\w+", cc("-E", "-dD", "-P", header))) - UNFROZEN_MACROS)
    prints = "".join(f'printf("{name} %lld\\n", (long long){name});\n' for name in names)
    (scratch / "constants.c").write_text(f"#include <stdio.h>\nint main(void) {{\n{prints}}}\n")
    cc("-include", header, "constants.c", "-o", "constants", cwd=scratch)
    return run(scratch / "constants")


def without_appended_fields(types: str) -> bytes:
    """Cuts each struct that starts with `size` back to its size in the baseline.

    A suppression rule for appended fields would also hide other changes to the same struct.
    """
    frozen_bits = {
        struct.attrib["name"]: int(struct.attrib["size-in-bits"])
        for struct in ElementTree.parse(TYPES).iter("class-decl")
        if struct.find("data-member[@layout-offset-in-bits='0']/var-decl[@name='size']") is not None
    }
    corpus = ElementTree.fromstring(types)
    for struct in corpus.iter("class-decl"):
        bits = frozen_bits.get(struct.attrib["name"])
        if bits is None:
            continue
        for field in struct.findall("data-member"):
            if int(field.attrib["layout-offset-in-bits"]) >= bits:
                struct.remove(field)
                struct.set("size-in-bits", str(bits))
    return bytes(ElementTree.tostring(corpus))


def abidiff(candidate: Path) -> None:
    # A renamed field counts as harmless, but it stops a program from compiling.
    run("abidiff", "--no-default-suppression", "--no-architecture", "--no-added-syms", "--harmless", TYPES, candidate)


def check_header(header: Path, scratch: Path) -> tuple[str, str]:
    """Returns its types and constants, in the baseline's form."""
    types, constants = dump_types(build_stub(header, scratch)), dump_constants(header, scratch)
    (scratch / "current.abi").write_bytes(without_appended_fields(types))
    abidiff(scratch / "current.abi")
    if lost := sorted(set(CONSTANTS.read_text().splitlines()) - set(constants.splitlines())):
        raise IncompatibleError(f"Constants changed or removed: {', '.join(lost)}")
    return types, constants


def check_library(library: Path, scratch: Path) -> None:
    # A debug build's C++ types would differ from the stub's in ways that no caller sees.
    run("strip", "--strip-debug", library, "-o", scratch / "stripped.so")
    abidiff(scratch / "stripped.so")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the built libbsgemm.so")
    parser.add_argument("--update", action="store_true", help="if the check passes, add what is new to the baseline")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            types, constants = check_header(HEADER, Path(scratch))
            check_library(arguments.library, Path(scratch))
        except IncompatibleError as error:
            sys.exit(f"{error}\nThe ABI check failed. docs/c-guide.md says what may change.")
    if arguments.update:
        TYPES.write_text(types)
        CONSTANTS.write_text(constants)
    print("The interface is compatible with the baseline.")


if __name__ == "__main__":
    main()
