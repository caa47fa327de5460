"""The command line, the example and the manual's code."""

import re
import runpy
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bsgemm

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", np.eye(64))
    Path("empty.npy").touch()

    def run(line):
        monkeypatch.setattr(sys, "argv", ["bsgemm", *line.split()])
        runpy.run_module("bsgemm", run_name="__main__")
        return capsys.readouterr().out

    return run


def test_info(command):
    printed = command("info")
    assert all(f"{device.device}: {device.name}" in printed for device in bsgemm.devices())
    assert re.search(r"float32 +(cpu\S*, ){4}cpu", printed)


@pytest.mark.parametrize(
    ("arguments", "densities"),
    [
        ("--shape 64x32 --density 0.5", [50, 50]),
        ("w.npy", [25, 50]),
        ("w.npy --density 0.75", [75, 75]),
        ("w.npy --block-mask", [1.6, 1.6]),
        ("w.mtx", [25, 50]),
        ("W.MTX", [25, 50]),
    ],
)
def test_bench(command, arguments, densities):
    if "mtx" in arguments.lower():
        with Path(arguments).open("wb") as file:
            pytest.importorskip("scipy.io").mmwrite(file, pytest.importorskip("scipy.sparse").eye(64))
    printed = command(f"bench {arguments} --block 16 32x16 --batch 2 --seconds 0.001")
    rows = re.findall(r"^(\d+x\d+) +([\d.]+)%(?: +[\d.]+ ms +[\d.]+x){3}$", printed, re.MULTILINE)
    assert [(block, float(density)) for block, density in rows] == list(zip(["16x16", "32x16"], densities, strict=True))


def test_bench_does_not_race_numpys_slow_float16(command):
    printed = command("bench --shape 32 --block 16 --dtype float16 --device cpu --seconds 0.001")
    assert re.search("numpy's dense float32|torch's dense float16", printed)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npy", "No such file"),
        ("empty.npy", "No data"),
        ("w.txt", "neither a .mtx nor"),
        ("--block 0", "block is"),
        ("--batch 0", "must be positive"),
        ("w.npy --shape 8", "does not apply"),
        ("w.npy --block-mask --shape 64", "not each element"),
    ],
)
def test_bench_explains_bad_input(command, arguments, message):
    with pytest.raises(SystemExit, match=message):
        command(f"bench {arguments}")


def test_the_example_learns(capsys):
    runpy.run_path(str(DOCS / "examples/train_layer.py"))
    first, *_, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < first / 1000


def test_the_manuals_code() -> None:
    pytest.importorskip("scipy")
    names: dict[str, Any] = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text("utf-8"), re.DOTALL):
        exec(code, names)
    assert [np.unique(names[name]).tolist() for name in "cxe"] == [[65], [129], [64 * 64]]
    np.testing.assert_array_equal(names["plan"].unpack(names["w"]), np.eye(64))


def test_inspect(command):
    shutil.copy(Path(__file__).parent / "pytorch/version_1_activations.safetensors", "model.safetensors")
    printed = command("inspect .")
    for name, layer in bsgemm.Checkpoint(".").items():
        lines = ("".join(".#"[int(present)] for present in row) for row in layer.plan.mask)
        assert f"{name}, inputs down and outputs across:\n" + "\n".join(lines) in printed
    assert re.search(r"\n0 +3 x 4 .* leaky_relu 0.25\n1 +4 x 3 .* none\n", printed)
    for line, cause in (("inspect . 2", "no sparse layer matches '2'"), ("inspect w.npy", "expected a safetensors")):
        with pytest.raises(SystemExit, match=cause):
            command(line)
