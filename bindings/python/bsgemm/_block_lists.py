"""How many key blocks `select_blocks` keeps."""

import math
from typing import NamedTuple

from bsgemm import _raw
from bsgemm._codes import c_integer
from bsgemm._geometry import Pair

DEFAULT_DENSITY = 0.25


class Rule(NamedTuple):
    """The fields of bsgemm_selection, where 0 is a share that is not given."""

    density: float
    mass: float
    nearby: int

    def longest_list(self, queries: int, keys: int, block: Pair, causal: bool) -> int:
        """Never too short, wherever the lengths put the queries among the keys."""
        blocks = (keys + block[1] - 1) // block[1]
        near = min(block[0], queries) + self.nearby * (1 if causal else 2)
        forced = (near + block[1] - 2) // block[1] + 1 + (1 if causal else 0)
        return min(blocks, max(forced, math.ceil((self.density or 1) * blocks)))

    def struct(self) -> object:
        selection = _raw.new_bsgemm_selection()
        _raw.bsgemm_selection_density_set(selection, self.density)
        _raw.bsgemm_selection_mass_set(selection, self.mass)
        _raw.bsgemm_selection_nearby_set(selection, self.nearby)
        return selection


def read_rule(density: float | None, mass: float | None, nearby: int) -> Rule:
    if density is not None and mass is not None:
        raise ValueError("density and mass are both set; expected one of them")
    for name, share in (("density", density), ("mass", mass)):
        if share is not None and not 0 < share <= 1:
            raise ValueError(f"{name} is {share}; expected a share above 0, up to 1")
    return Rule(float(density or (0 if mass else DEFAULT_DENSITY)), float(mass or 0), read_count(nearby, "nearby"))


def read_count(count: int, name: str) -> int:
    count = c_integer(count, name)
    if count < 0:
        raise ValueError(f"{name} is {count}; expected at least 0")
    return count
