"""Measures what a plan takes to make and to keep, and the host time of a call. Writes costs.md."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_void_p
from functools import partial
from pathlib import Path

import torch

import command_line
import generated as c
import timing
from binding import Extras, Library, Plan, views_and_options
from cases import PRODUCTS, random_case
from our_products import OurProduct
from problem import Layer, Problem
from tables import table

BLOCK_COUNTS = (65_536, 655_360)
EMPTY_KERNEL = b".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry empty(.param .b8 a[%d]) { ret; }\n"
LARGEST_ARGUMENTS = 4096


class HeapStatistics(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = tuple((name, c_size_t) for name in ("a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h"))


def heap_bytes() -> int:
    read = ctypes.CDLL(None).mallinfo2
    read.restype = HeapStatistics
    heap = read()
    return int(heap.used + heap.mapped)


def plan_rows(library: Library, device: torch.device) -> Iterator[list[str]]:
    """The plans are kept, so that none frees another's tables. The driver counts its memory in units of 2 MiB."""
    kept = []
    for blocks, block, density in ((n, b, d) for n in BLOCK_COUNTS for b, d in ((16, 0.25), (32, 0.1), (64, 0.5))):
        side = round((blocks / density) ** 0.5)
        case = random_case((4096, side * block, side * block), (block, block), density, balanced=False)
        kept.append(Plan(library, case, device))
        host, free = heap_bytes(), torch.cuda.mem_get_info()[0]
        plans = [Plan(library, case, device) for _ in range(7)]
        sizes = (heap_bytes() - host, free - torch.cuda.mem_get_info()[0])
        kept += plans
        milliseconds = statistics.median(plan.creation_us for plan in plans) / 1e3
        yield [
            str(int(case.mask.sum())),
            case.name,
            f"{milliseconds:.1f}",
            *(f"{size / len(plans) / 1e6:.1f}" for size in sizes),
        ]


def host_us(call: Callable[[], object]) -> float:
    """Few enough calls at a time that the stream's queue never fills."""
    calls, times = 100, []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        times.append((time.perf_counter() - start) * 1e6 / calls)
    return statistics.median(times)


def bare_launch_us(library: Library, argument_bytes: int) -> float:
    """Of an empty kernel, straight through the driver."""
    driver, module, kernel = ctypes.CDLL("libcuda.so.1"), c_void_p(), c_void_p()
    argument = ctypes.create_string_buffer(argument_bytes)
    pointers = (c_void_p * 1)(ctypes.addressof(argument))
    arguments = (kernel, 1, 1, 1, 32, 1, 1, 0, c_void_p(torch.cuda.current_stream().cuda_stream), pointers, None)
    if (
        driver.cuModuleLoadData(byref(module), EMPTY_KERNEL % argument_bytes)
        or driver.cuModuleGetFunction(byref(kernel), module, b"empty")
        or driver.cuLaunchKernel(*arguments)
    ):
        raise RuntimeError("the driver could not run an empty kernel")
    return net_us(library, driver.cuLaunchKernel, *arguments)


def net_us(library: Library, function: Callable[..., object], *arguments: object) -> float:
    """Less what ctypes takes to pass the same arguments to a function that does nothing."""
    return host_us(partial(function, *arguments)) - host_us(partial(library.functions.bsgemm_version, *arguments))


def call_rows(library: Library, device: torch.device) -> Iterator[list[str]]:
    launch_us, largest_us = bare_launch_us(library, 4), bare_launch_us(library, LARGEST_ARGUMENTS)
    yield ["an empty kernel", "-", "1", f"{launch_us:.1f}", "-", "-"]
    yield [
        f"with {LARGEST_ARGUMENTS} bytes of arguments",
        "-",
        "1",
        f"{largest_us:.1f}",
        f"{largest_us - launch_us:.1f}",
        "-",
    ]

    def row(label: str, name: str, call: dict[str, int | str], *arguments: object) -> list[str]:
        library.call(name, *arguments)
        total = net_us(library, getattr(library.functions, f"bsgemm_{name}"), *arguments)
        beyond = total - int(call["launches"]) * launch_us
        query = ("product", PRODUCTS.index(name) + 1) if name in PRODUCTS else (name,)
        info = byref(c.bsgemm_call_info(size=ctypes.sizeof(c.bsgemm_call_info)))
        checks = net_us(library, getattr(library.functions, f"bsgemm_query_{query[0]}"), *query[1:], *arguments, info)
        return [label, str(call["kernel"]), str(call["launches"]), *(f"{us:.1f}" for us in (total, beyond, checks))]

    for rows in (16, 4096):
        layer = Layer(random_case((rows, 4096, 4096), (32, 32), 0.1, balanced=False), device)
        plan = Plan(library, layer.case, device)
        for name in PRODUCTS:
            product = OurProduct(Problem(layer, name))
            arguments = views_and_options(product.sets[0], Extras())
            yield row(f"{name}, M = {rows}", name, product.describe(plan), plan.handle, *arguments)
        tensors = (layer.x, layer.w, layer.dy)
        call = library.query("query_gemm", tensors=tensors, extras=Extras())
        yield row(f"gemm, M = {rows}", "gemm", call, *views_and_options(tensors, Extras()))


def main() -> None:
    parser = command_line.parser_with_library(__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="folder for results: %(default)s")
    arguments = parser.parse_args()
    device, library = timing.open_gpu(), Library(arguments.library)
    parts = (
        f"# Costs on {torch.cuda.get_device_name(device)}\n",
        table(("blocks", "case", "ms to create", "host MB", "device MB"), plan_rows(library, device)),
        table(
            ("call", "kernel", "launches", "host µs", "beyond empty launches", "of that, checks and choice"),
            call_rows(library, device),
        ),
    )
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "costs.md").write_text("\n".join(parts), "utf-8")
    print(*parts, sep="\n")


if __name__ == "__main__":
    main()
