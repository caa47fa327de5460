"""The cases of attention, and their patterns."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

PASSES = FORWARD, BACKWARD = ("forward", "backward")
SELECT = "select"
BLOCKS, DENSITIES = (128, 64, 32, 16), (0.5, 0.25, 0.1, 0.05)
VIDEO_TILES = (4, 8, 8)  # of 4 x 4 x 4 tokens


@dataclass(frozen=True)
class Case:
    block: int
    density: float
    label: str = ""
    pattern: str = "random"  # a key of PATTERNS
    batch: int = 1
    heads: int = 16
    kv_heads: int = 16
    queries: int = 16384
    keys: int = 16384
    size: int = 128
    causal: bool = False
    page_size: int = 0  # if the cache is paged
    passes: tuple[str, ...] = PASSES
    atomics: bool = False
    baseline: str | None = None  # the name of the case that this one is compared with, in place of peers

    @property
    def name(self) -> str:
        return f"b{self.block} d{self.density:.3g} {self.label}".strip()

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.queries // self.block), -(-self.keys // self.block)

    @property
    def is_decoding(self) -> bool:
        return self.queries == 1

    def dense(self) -> "Case":
        """What a dense peer runs, which is the same for every pattern."""
        return replace(self, block=128, density=1.0, label="", pattern="random")

    def mask(self, device: torch.device) -> torch.Tensor:
        """[batch, heads, query blocks, key blocks]. In decoding, the heads of a group share a list."""
        shape = (self.batch, self.kv_heads if self.is_decoding else self.heads, *self.grid)
        noise = torch.rand(shape, device=device, generator=torch.Generator(device).manual_seed(0))
        return PATTERNS[self.pattern](self, noise)


def best(scores: torch.Tensor, counts: torch.Tensor | int) -> torch.Tensor:
    return scores.argsort(-1, descending=True).argsort(-1) < counts


def distances(noise: torch.Tensor) -> torch.Tensor:
    """Of each block from the diagonal, which ends in the last block."""
    rows, columns = (torch.arange(-extent, 0, device=noise.device) for extent in noise.shape[2:])
    return columns - rows[:, None]


def random(case: Case, noise: torch.Tensor) -> torch.Tensor:
    """The diagonal and random others, as a top-k choice gives."""
    allowed = distances(noise) <= (0 if case.causal else case.keys)
    counts = (case.density * allowed.sum(-1, keepdim=True)).round().clamp(min=1)
    return best((noise + (distances(noise) == 0)).masked_fill(~allowed, -1), counts)


def local(case: Case, noise: torch.Tensor) -> torch.Tensor:
    """Half of each list lies around the diagonal."""
    return random(case, noise + (distances(noise).abs() <= case.density * case.grid[1] / 4))


def full_columns(case: Case, noise: torch.Tensor) -> torch.Tensor:
    noise[..., :2] += 1
    return random(case, noise)


def full_rows(case: Case, noise: torch.Tensor) -> torch.Tensor:
    """Two in each head. The other rows pay for them, so that there are as many blocks as in an even pattern."""
    rows, columns = case.grid
    left = rows * round(case.density * columns) - 2 * columns
    counts = left // (rows - 2) + (torch.arange(rows, device=noise.device) - 2 < left % (rows - 2))
    counts[:2] = columns
    return best(noise + (distances(noise) == 0), counts[:, None])


def uneven_heads(case: Case, noise: torch.Tensor) -> torch.Tensor:
    """Every fourth head has nine times as many blocks as the others."""
    even = round(case.density * case.grid[1])
    few = max(1, even // 3)
    counts = torch.tensor([few, few, few, 4 * even - 3 * few], device=noise.device).repeat(case.heads // 4)
    return best(noise + (distances(noise) == 0), counts[:, None, None])


def tile_window(*sides: int) -> Callable[[Case, torch.Tensor], torch.Tensor]:
    def pattern(case: Case, noise: torch.Tensor) -> torch.Tensor:
        mask = torch.ones(1, 1)
        for tiles, side in zip(VIDEO_TILES, sides, strict=True):
            places = torch.arange(tiles)
            centres = places.clamp(side // 2, tiles - 1 - side // 2)  # At an edge, the window stays whole.
            mask = torch.kron(mask, ((places - centres[:, None]).abs() <= side // 2).float())
        return mask.bool().to(noise.device).expand(noise.shape).contiguous()

    return pattern


PATTERNS = {
    "random": random,
    "local": local,
    "full columns": full_columns,
    "full rows": full_rows,
    "uneven heads": uneven_heads,
    "3x3x3": tile_window(3, 3, 3),
    "3x5x5": tile_window(3, 5, 5),
}


def attention() -> Iterator[Case]:
    return itertools.starmap(Case, itertools.product(BLOCKS, DENSITIES))


def video() -> Iterator[Case]:
    for window, tiles in (("3x3x3", 27), ("3x5x5", 75)):
        yield Case(64, tiles / 256, window, window)


def decode() -> Iterator[Case]:
    for batch in (32, 8, 1):
        yield (plain := Case(64, 0.125, f"batch {batch}", "random", batch, 32, 8, 1, 32768, passes=(FORWARD,)))
        for size in (16, 64):
            yield replace(plain, label=f"{plain.label}, pages of {size}", page_size=size, baseline=plain.name)


def selection() -> Iterator[Case]:
    yield (plain := Case(64, 0.1, queries=32768, keys=32768, passes=(FORWARD, SELECT)))
    yield replace(plain, label="causal, grouped", heads=32, kv_heads=8, causal=True)


def skewed() -> Iterator[Case]:
    for block in BLOCKS:
        yield (even := Case(block, 0.05, "even"))
        for pattern in ("full rows", "full columns", "uneven heads"):
            yield replace(even, label=pattern, pattern=pattern, baseline=even.name)


def atomics() -> Iterator[Case]:
    for density in DENSITIES:
        yield (plain := Case(128, density, "in order", passes=(BACKWARD,)))
        yield replace(plain, label="atomics", atomics=True, baseline=plain.name)


def shapes() -> Iterator[Case]:
    for block in (128, 64):
        yield Case(block, 0.25, "head size 64", size=64)
        yield Case(block, 0.25, "local", "local")
        yield Case(block, 0.15, "causal, grouped", "local", 1, 32, 8, 32768, 32768, causal=True)
        yield Case(block, 0.15, "32760 tokens", "local", 1, 12, 12, 32760, 32760)
        yield Case(block, 0.25, "8 x 2048 tokens", batch=8, queries=2048, keys=2048)


SUITES = {
    "attention": attention,
    "video": video,
    "attention-decode": decode,
    "attention-select": selection,
    "attention-skewed": skewed,
    "attention-atomics": atomics,
    "attention-shapes": shapes,
}
