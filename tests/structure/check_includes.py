"""Fails if a file in the given src/ includes against the order of its folders, or has assembly outside cuda/ptx."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

CUDA_LAYERS = ("cuda/schedule", "cuda/runtime", "cuda/ptx", "cuda/parts", "cuda/layer", "cuda/kernels", "cuda/dispatch")
# What each folder may include, besides itself.
BELOW = {
    "core": (),
    "io": ("core",),
    "cpu": ("core",),
    **{layer: ("core", *CUDA_LAYERS[:i]) for i, layer in enumerate(CUDA_LAYERS)},
    "api": ("core", "io", "cpu", "cuda/dispatch/backend.h"),
}


def lies_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def faults(path: str, text: str) -> Iterator[str]:
    folder = next((folder for folder in BELOW if lies_in(path, folder)), None)
    if folder is None:
        yield "its folder has no place in the order"
        return
    own = "/".join(path.split("/")[:3]) if folder == "cuda/kernels" else folder  # One operation, and no sibling.
    for header in re.findall(r'^\s*#\s*include "(.*)"', text, re.MULTILINE):
        allowed = any(lies_in(header, each) for each in (own, *BELOW[folder], "bsgemm.h"))
        if not allowed or ".." in header:
            yield f"it may not include {header}"
    if lies_in(path, "cuda") and folder != "cuda/ptx" and re.search(r"\basm\s*(volatile\s*)?\(", text):
        yield "inline assembly belongs in cuda/ptx"


if __name__ == "__main__":
    root = Path(sys.argv[1])
    sources = sorted(path for path in root.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu"))
    found = [
        f"{path}: {fault}"
        for path in sources
        for fault in faults(path.relative_to(root).as_posix(), path.read_text(encoding="utf-8"))
    ]
    sys.exit("\n".join(found) or (None if sources else f"{root} has no sources"))
