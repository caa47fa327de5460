"""Writes the reference of the installed Python package, from its docstrings, into the given folder."""

import sys
from pathlib import Path

import pdoc


def own_members(cls: pdoc.doc.Class) -> list[pdoc.doc.Doc]:
    """What a class inherits from the package's private modules, as Plan does its products, counts as its own."""
    return [member for member in cls.members.values() if member.taken_from[0].startswith("bsgemm")]


if __name__ == "__main__":
    out = Path(sys.argv[1])
    pdoc.doc.Class.own_members = property(own_members)
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc("bsgemm", "!bsgemm.raw", "bsgemm.torch", output_directory=out)
    if 'id="Plan.forward"' not in (out / "bsgemm.html").read_text(encoding="utf-8"):
        sys.exit("The reference lacks Plan.forward.")
