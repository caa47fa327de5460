"""What a change to a model's layers did."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from bsgemm._display import table
from bsgemm._geometry import Pair

_UNCALIBRATED = (
    "These blocks were chosen by size alone, so the model needs training before it is used. "
    "To prune without training, pass calibration= to sparsify."
)


@dataclass(frozen=True)
class LayerReport:
    """One layer that is now sparse."""

    shape: Pair
    """(in, out)."""
    block: Pair
    block_count: int
    density: float
    """The fraction of blocks that are present."""
    retained: float | None
    """The fraction of the weights' sum of squares that the change kept. None if calibration has refitted them."""
    empty_outputs: int
    """The block columns that have no block, whose outputs are only the bias."""
    error: float | None = None
    """The relative L2 error in its output, or in its MLP's, on the calibration batches. None without those."""

    @classmethod
    def of(
        cls, shape: Pair, block: Pair, mask: Tensor, norms_before: Tensor | None = None, error: float | None = None
    ) -> "LayerReport":
        count, retained = int(mask.sum()), None
        if norms_before is not None:
            squares = norms_before.double().square()
            retained = float(squares[mask].sum() / squares.sum()) if squares.any() else 1.0
        return cls(shape, block, count, count / max(mask.numel(), 1), retained, int((~mask.any(0)).sum()), error)


@dataclass(frozen=True)
class Report:
    """Prints as a table."""

    layers: Mapping[str, LayerReport]
    """By the layers' names in the model."""
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Why each other layer that matched was left alone."""

    def __str__(self) -> str:
        is_calibrated = any(layer.error is not None for layer in self.layers.values())
        last = "output error" if is_calibrated else "empty outputs"
        rows: list[tuple[str, ...]] = [("layer", "in x out", "block", "blocks", "density", last)]
        for name, layer in self.layers.items():
            sizes = (f"{down} x {across}" for down, across in (layer.shape, layer.block))
            measure = f"{layer.error:.1%}" if is_calibrated else str(layer.empty_outputs)
            rows.append((name, *sizes, str(layer.block_count), f"{layer.density:.1%}", measure))
        notes = [f"{name} was left alone: {reason}" for name, reason in self.skipped.items()]
        if any(layer.retained is not None and layer.retained < 1 for layer in self.layers.values()):
            notes.append(_UNCALIBRATED)
        return "\n".join([table(rows), *notes])
