"""DDP and FSDP2 on two gloo ranks, and on one of NCCL. Starting ranks is slow, so they run all of ranks.py."""

import os
import subprocess
import sys

import pytest

import ranks


def test_ranks(device, tmp_path):
    backend, count = ("nccl", 1) if device == "cuda" else ("gloo", 2)
    local = {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    command = [sys.executable, ranks.__file__, backend, str(count)]
    processes = [subprocess.Popen([*command, str(rank), tmp_path], env=os.environ | local) for rank in range(count)]
    try:
        for process in processes:
            process.wait(600)
    finally:
        for process in processes:
            process.kill()
    files = [tmp_path / f"{scenario}.{rank}" for scenario in ranks.SCENARIOS for rank in range(count)]
    outcomes = {file.name: file.read_text() if file.exists() else "not reached" for file in files}
    if failures := [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome != "passed"]:
        pytest.fail("\n".join(failures), pytrace=False)
