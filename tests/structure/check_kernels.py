"""Fails if ptxas's report on one of the given CUDA objects shows a spill or serialised wgmma.

Neither changes a result. 64 spilled bytes a thread cost the SpMM kernel 2 us a call, and serialised wgmma far more.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Bytes of stack, by a part of the mangled name. The SpMM kernel for 16 x 16 subblocks was tuned with these.
ALLOWED = {"spmm_kernelILi16E": 8}
FRAME = re.compile(r"Function properties for (\S+)\s+(\d+) bytes stack frame")


def faults(report: str) -> Iterator[str]:
    frames = FRAME.findall(report)
    if "Compiling entry function" in report and not frames:
        yield "the report has a form that this check cannot read"
    for kernel, stack in frames:
        # The frame also holds an array that was indexed at run time, which is as slow as a spill.
        if int(stack) > max((size for name, size in ALLOWED.items() if name in kernel), default=0):
            yield f"{kernel} keeps {stack} bytes a thread in local memory"
    yield from (line for line in report.splitlines() if "Potential Performance Loss" in line)


if __name__ == "__main__":
    reports = {name: Path(f"{name}.report").read_text() for name in sys.argv[1:] if name.endswith(".cu.o")}
    found = [f"{name}: {fault}" for name, report in reports.items() for fault in faults(report)]
    if not any(FRAME.search(report) for report in reports.values()):
        found.append("no report names a kernel")
    sys.exit("\n".join(found) or None)
