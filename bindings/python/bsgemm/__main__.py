"""The `bsgemm` command, which is also `python -m bsgemm`."""

import argparse
import sys

import numpy as np

import bsgemm
from bsgemm import _bench, _inspect, _prune, raw
from bsgemm._codes import DTYPES, PRODUCTS
from bsgemm._workbench import Workbench

_SAMPLE_GRID, _SAMPLE_BLOCK, _SAMPLE_BATCH = 16, 64, 256
_CALLS = ", ".join([*PRODUCTS, "matmul", "chain"])


def _info(_: argparse.Namespace) -> None:
    print(f"bsgemm {bsgemm.__version__}")
    for device in bsgemm.devices():
        print(f"\n{device.device}: {device.name}, {device.processors} processors")
        if device.compute_capability is not None:
            print("  compute capability {}.{}".format(*device.compute_capability))
        print(f"  kernels for blocks of {_SAMPLE_BLOCK} and a batch of {_SAMPLE_BATCH} ({_CALLS}):")
        for dtype in DTYPES:
            print(f"    {dtype:9} {_kernels(device.device, dtype)}")
    if raw.bsgemm_query_device(raw.BSGEMM_CUDA, raw.bsgemm_device_info()):
        print(f"\nno GPU: {raw.bsgemm_last_error().partition(', as ')[2]}")


def _kernels(device: str, dtype: str) -> str:
    try:
        workbench = Workbench(device, dtype)
        plan = bsgemm.Plan(np.eye(_SAMPLE_GRID), _SAMPLE_BLOCK, dtype, device)
    except (TypeError, ValueError, bsgemm.UnsupportedError) as error:
        return f"({error})"
    operands = workbench.operands(plan, _SAMPLE_BATCH)
    calls = [plan.query(product, *operands[product]) for product in PRODUCTS]
    x, head = operands["forward"][0], workbench.random(_SAMPLE_BATCH, _SAMPLE_BLOCK)
    calls += bsgemm.query("matmul", x, workbench.random(*plan.shape)), bsgemm.query("chain", head, head, head)
    return ", ".join(call.kernel for call in calls)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bsgemm", description="Block-sparse matrix products.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="list the devices and their kernels").set_defaults(run=_info)
    for name, module, purpose in (
        ("bench", _bench, "time your shape and mask against the dense product"),
        ("prune", _prune, "prune a language model, and compare it with the original"),
        ("inspect", _inspect, "list a checkpoint's sparse layers, and draw their masks"),
    ):
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args()
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # As after `| head`.
        sys.stdout = None
    except (EOFError, ImportError, MemoryError, OSError, TypeError, ValueError, bsgemm.UnsupportedError) as error:
        sys.exit(f"bsgemm: {error}")


if __name__ == "__main__":
    main()
