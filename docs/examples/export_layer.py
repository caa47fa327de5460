"""Trains one layer, and saves it for serve_layer.c, with some inputs and the outputs to expect."""

import argparse
from pathlib import Path

import torch
from safetensors.torch import save_file

import bsgemm.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder

torch.manual_seed(0)
mask = bsgemm.masks.random((8, 6), density=0.25, seed=0)
teacher, layer = (bsgemm.torch.Linear(120, 90, 16, mask, activation="gelu") for _ in range(2))
optimizer = torch.optim.Adam(layer.parameters(), lr=0.01)
for step in range(201):
    x = torch.randn(64, layer.in_features)
    loss = torch.nn.functional.mse_loss(layer(x), teacher(x).detach())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step:3}: loss {loss.item():.2e}")

folder.mkdir(parents=True, exist_ok=True)
save_file(layer.state_dict(), folder / "model.safetensors")
for name, array in {"x": x, "y": layer(x)}.items():
    array.numpy(force=True).tofile(folder / f"{name}.f32")
