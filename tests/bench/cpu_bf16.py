"""Times a sparse bf16 layer's forward pass on the CPU, beside PyTorch's dense bf16 layer, and checks both."""

import copy
import itertools
from functools import partial

import torch
from torch import nn

import bsgemm.torch
from cpu.beside_torch import Table, parser_with_timing, positive, require_close

TOLERANCE = 1e-2


def main() -> None:
    parser = parser_with_timing(__doc__)
    parser.add_argument("--rows", nargs="+", type=positive, default=[256, 1], help="M: %(default)s")
    parser.add_argument("--features", type=positive, default=2048, help="K and N: %(default)s")
    parser.add_argument("--blocks", nargs="+", type=positive, default=[16, 32, 64], help="%(default)s")
    parser.add_argument("--densities", nargs="+", type=float, default=[0.75, 0.5, 0.25], help="%(default)s")
    arguments = parser.parse_args()
    table, features = Table(arguments, "M", "block", "density"), arguments.features
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for rows, density, block in itertools.product(arguments.rows, arguments.densities, arguments.blocks):
        sparse = nn.Sequential(nn.Linear(features, features, dtype=torch.bfloat16))
        bsgemm.torch.sparsify(sparse, block, density)
        bsgemm.torch.densify(dense := copy.deepcopy(sparse))
        x = torch.randn(rows, features, dtype=torch.bfloat16)
        expected = copy.deepcopy(dense).double()(x.double())
        for name, layer in (("bsgemm", sparse), ("PyTorch", dense)):
            require_close(name, layer(x), expected, TOLERANCE)
        table.race(partial(sparse, x), partial(dense, x), rows, block, density)


if __name__ == "__main__":
    main()
