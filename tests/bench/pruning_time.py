"""Times the calibrated pruning of one transformer layer with random weights, by default of a 7B model's shape."""

import argparse
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

import bsgemm.torch


class Layer(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(features, features, False) for _ in range(4))
        self.gate, self.up = (nn.Linear(features, hidden, False) for _ in range(2))
        self.down = nn.Linear(hidden, features, False)

    def forward(self, x: Tensor) -> Tensor:
        normed = rms_norm(x, x.shape[-1:])
        heads = (each(normed).unflatten(-1, (-1, 128)).transpose(1, 2) for each in (self.q, self.k, self.v))
        x = x + self.o(scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2))
        normed = rms_norm(x, x.shape[-1:])
        return x + self.down(silu(self.gate(normed)) * self.up(normed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"features": 4096, "hidden": 11008, "layers": 32, "tokens": 8192, "block": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="%(default)s")
    parser.add_argument("--density", type=float, default=0.5, help="%(default)s")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    batches = torch.randn(arguments.tokens // 256, 256, arguments.features).bfloat16().split(4)
    mlp = ["gate", "up", "down"]
    for label, include in (("MLP, with start-up", mlp), ("MLP", mlp), ("MLP and attention", ["?*"])):
        with torch.device(arguments.device):
            layer = Layer(arguments.features, arguments.hidden).bfloat16()
        start = time.perf_counter()
        report = bsgemm.torch.sparsify(layer, arguments.block, arguments.density, include, calibration=batches)
        seconds = time.perf_counter() - start
        print(
            f"{report}\n{label}: {seconds:.1f} s, so {seconds * arguments.layers / 60:.1f} min for the model",
            flush=True,
        )


if __name__ == "__main__":
    main()
