"""Speed-up over the dense peers against sparsity: a row for each suite, a column for each product."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

import peers
from results import Record, ratio


def draw(axes: Axes, records: Sequence[Record], blocks: Sequence[tuple[int, int]]) -> None:
    # Joining the points makes sense only where nothing but the density varies.
    joined = len({record.shape for record in records}) == 1
    names = {peer for record in records for peer in record.peers}
    dense = {peer for peer in names if peer == peers.DENSE or peer.startswith("dense")}
    for color, block in enumerate(blocks):
        series = sorted((r for r in records if r.block == block), key=lambda record: record.mask_density)
        for name, times, marker, line in (
            ("bsgemm", [record.our_us for record in series], "o", "-"),
            ("best sparse peer", [record.fastest_us(names - dense) for record in series], "x", ":"),
        ):
            points = [
                (100 * (1 - record.mask_density), speedup)
                for record, us in zip(series, times, strict=True)
                if (speedup := ratio(record.fastest_us(dense), us))
            ]
            if points:
                style = f"C{color}{marker}{line * joined}"
                axes.plot(*zip(*points, strict=True), style, markersize=5, label=f"{name}, block {block[0]}")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("sparsity (%)")
    axes.grid(alpha=0.3)


def plot_speedups(records: Sequence[Record], title: str, dense: str, path: Path) -> None:
    suites = list(dict.fromkeys(record.suite for record in records))
    products = list(dict.fromkeys(record.operation for record in records))
    blocks = sorted({record.block for record in records})
    figure = Figure(figsize=(4 * len(products) + 2.5, 3.6 * len(suites)), layout="constrained")
    grid = figure.subplots(len(suites), len(products), sharey="row", squeeze=False)
    for suite, row in zip(suites, grid, strict=True):
        row[0].set_ylabel(f"speed-up over dense {dense}")
        for product, axes in zip(products, row, strict=True):
            axes.set_title(f"{suite}: {product}")
            draw(axes, [r for r in records if (r.suite, r.operation) == (suite, product)], blocks)
    lines = {line.get_label(): line for axes in reversed(figure.axes) for line in axes.get_legend_handles_labels()[0]}
    figure.legend(handles=list(lines.values()), loc="outside right center", frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=130)
