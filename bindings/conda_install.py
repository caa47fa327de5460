"""Installs conda-forge packages where there is no conda client: conda_install.py PREFIX PACKAGE..."""

import asyncio
import sys

import rattler


async def install(prefix: str, *packages: str) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
