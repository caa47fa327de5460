"""bsgemm.Checkpoint without PyTorch. The C tests cover damaged files."""

import gc
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import bsgemm

FORMAT_1 = Path(__file__).parent / "pytorch/version_1.safetensors"


def test_format_1():
    checkpoint = bsgemm.Checkpoint(FORMAT_1)
    assert list(checkpoint) == ["0", "1"]
    for layer, y in zip(checkpoint.values(), ([601, 802, 1003, 25], [31, 42, 3250]), strict=True):
        x = np.float32([1, 10, 100, 1000])[: layer.plan.shape[0]]
        assert layer.plan.forward(x, layer.weight, layer.bias, gate=layer.gate).tolist() == y
        with pytest.raises(ValueError, match="activation is 'unknown'"):
            layer.plan.forward(x, layer.weight, layer.bias, layer.activation)


def test_the_manuals_code(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_1.with_stem("version_1_activations"), "model.safetensors")
    page = (Path(__file__).parents[3] / "docs/checkpoints.md").read_text("utf-8")
    names = {"x": np.float32([1, 10, -100])}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["y"].tolist() == [-149.75, -199.5, -249.25, 25]


def test_values_outlive_their_checkpoint():
    bias = bsgemm.Checkpoint(FORMAT_1)["0"].bias
    gc.collect()
    others = [bsgemm.Checkpoint(FORMAT_1)["1"].weight for _ in range(20)]
    assert bias.tolist() == [1, 2, 3, 4]
    assert others[0].shape == (4, 3)


def test_paths(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    with pytest.raises(ValueError, match=r"model\.safetensors: No such file"):
        bsgemm.Checkpoint(folder)
    shutil.copy(FORMAT_1, folder / "model.safetensors")
    assert len(bsgemm.Checkpoint(folder)) == 2
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        bsgemm.Checkpoint(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"0.mask": "../a"}, "expected a file in its own folder"),
        ({"0.mask": "missing"}, "No such file"),
        ({"2.mask": "a"}, "puts '2.mask' in a, which lacks it"),
        ({"0.mask": "a", "1.mask": "b"}, "as another shard does"),
        ({"0.mask": 1}, "'weight_map' wrongly"),
        ({}, "no weight_map"),
    ],
)
def test_a_wrong_index(tmp_path, files, cause):
    for shard in "ab":
        shutil.copy(FORMAT_1, tmp_path / shard)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    with pytest.raises(ValueError, match=cause):
        bsgemm.Checkpoint(tmp_path)
