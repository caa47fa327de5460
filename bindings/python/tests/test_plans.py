import copy
import gc
import importlib.metadata
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bsgemm
from kinds import MASK, Layer, assert_equal, dense_of


@pytest.mark.parametrize(
    "mask",
    [MASK.tolist(), MASK != 0, MASK * 256, MASK * -0.25, np.asfortranarray(MASK), MASK[::-1].copy()[::-1]],
    ids=["lists", "bool", "wide integers", "fractions", "column-major", "reversed"],
)
def test_mask_forms(mask):
    assert_equal(bsgemm.Plan(mask, 16).mask, MASK)


@pytest.mark.parametrize("dtype", ["bool", "int64", "bfloat16", "float32"])
def test_masks_of_every_library(kind, dtype):
    assert_equal(bsgemm.Plan(kind.array(MASK.T, dtype, lambda array: array.T), 16).mask, MASK)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"mask": np.ones((64, 48)), "shape": (64, 48)}, ValueError, r"expected \[4, 3\].*not each element"),
        ({"shape": (65, 48)}, ValueError, r"expected \[5, 3\]"),
        ({"mask": [1, 0]}, ValueError, "two dimensions"),
        ({"mask": [["1"]]}, TypeError, "mask.dtype"),
        ({"mask": [[1j]]}, TypeError, "mask.dtype is complex"),
        ({"block": 0}, ValueError, "block is 0"),
        ({"block": 2048}, ValueError, "block_rows is 2048"),
        ({"block": 1.5}, TypeError, "block is 1.5"),
        ({"block": (1, 2, 3)}, TypeError, "or a pair"),
        ({"dtype": np.int8}, TypeError, "dtype is int8"),
        ({"device": "tpu"}, ValueError, "device is 'tpu'"),
        ({"device": "cuda:99"}, ValueError, "device is 100"),
        ({"storage": "bsr"}, ValueError, "storage is 'bsr'"),
        ({"batch_hint": None}, TypeError, "batch_hint is None"),
        ({"batch_hint": np.int64(2**40)}, ValueError, "batch_hint is 1099511627776"),
        ({"kernel_hint": ["simt"]}, TypeError, "in one string"),
    ],
)
def test_bad_plans(keywords, error, message):
    with pytest.raises(error, match=message):
        bsgemm.Plan(**{"mask": MASK, "block": 16} | keywords)


def test_an_element_mask_is_recognised_at_first_use():
    plan, dense = bsgemm.Plan(np.ones((8, 4)), 4, "float64"), np.ones((8, 4))
    with pytest.raises(ValueError, match="not each element"):
        plan.pack(dense)
    with pytest.raises(ValueError, match="not each element"):
        plan.backward_weights(np.ones((5, 8)), np.ones((5, 4)))


@pytest.mark.parametrize(
    ("rows", "cols", "error", "message"),
    [
        ([0, 0], [1, 1], ValueError, "bsgemm_plan_create_from_blocks"),
        ([2], [0], ValueError, "bsgemm_plan_create_from_blocks"),
        ([2**32], [0], ValueError, "rows holds 4294967296"),
        ([0.5], [0], TypeError, "expected integers"),
        ([0, 1], [0], ValueError, "as many as rows"),
    ],
)
def test_bad_block_lists(rows, cols, error, message):
    with pytest.raises(error, match=message):
        bsgemm.Plan.from_blocks(rows, cols, (4, 4), 2)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda plan: pickle.loads(pickle.dumps(plan))])
def test_copies_outlive_the_original(kind, layer, duplicate):
    settings = {"dtype": "float32", "device": kind.device, "storage": "packed", "precision": "tf32"}
    settings |= {"batch_hint": 7, "kernel_hint": "unknown"}
    rows, cols = layer.plan.blocks
    original = bsgemm.Plan.from_blocks(rows[::-1], cols[::-1], (64, 48), 16, **settings)
    plan, gone = duplicate(original), weakref.ref(original)
    del original
    gc.collect()
    assert gone() is None
    assert plan.settings == settings
    assert_equal(plan.forward(*kind.arrays(layer.x, layer.w[::-1])), layer.y)


def test_replace():
    plan = bsgemm.Plan(MASK, (2, 3), shape=(7, 8)).replace(dtype=np.float64, storage="dense")
    assert (plan.dtype, plan.weight_shape, plan.block, plan.grid) == ("float64", (7, 8), (2, 3), (4, 3))
    assert_equal(plan.mask, MASK)


def test_threads_share_a_plan(kind):
    layer = Layer(kind, np.ones((64, 1)))
    w = kind.array(layer.w)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda scale: layer.plan.forward(kind.array(scale * layer.x), w), range(64))
    for scale, y in enumerate(results):
        assert_equal(y, scale * layer.x @ dense_of(layer.plan, layer.w))


def test_the_gil_is_released():
    plan = bsgemm.Plan(np.ones((16, 16)), 32)
    x, w, y = np.ones((2048, 512), np.float32), np.ones(plan.weight_shape, np.float32), np.zeros((2048, 512), "f")
    calls = []

    def work():
        while len(calls) < 20:
            calls.append(plan.forward(x, w, out=y, threads=1))

    interval, worker = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(100)  # Now this thread runs again only if the worker lets go, or ends.
    try:
        worker.start()
        finished = len(calls)
        calls.extend(range(20))
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert finished < 20


def test_summary():
    assert str(bsgemm.Plan(MASK, 16)).splitlines() == [
        "<Plan 64 x 48, 5 blocks of 16 x 16 (41.7%), float32 on cpu>",
        "  weights: [5, 16, 16] in packed storage, 5 KiB against 12 KiB dense",
        "  4 block rows: 0 to 2 blocks each, 1.2 on average, 1 empty",
        "  3 block columns: 0 to 3 blocks each, 1.7 on average, 1 empty",
    ]
    assert "0 block rows: no blocks" in str(bsgemm.Plan(np.zeros((0, 3))))


def test_plot():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    small, large = figure.subplots(2)
    assert_equal(bsgemm.Plan(MASK, 16).plot(small).images[0].get_array().data, MASK)
    diagonal = np.arange(2048)
    plan = bsgemm.Plan.from_blocks(diagonal, diagonal, (2048, 2048), 1)
    assert_equal(plan.plot(large).images[0].get_array().data, np.eye(1024) / 2)


def test_version_and_devices():
    assert bsgemm.__version__ == importlib.metadata.version("bsgemm")
    cpu, *gpus = bsgemm.devices()
    assert (cpu.device, cpu.compute_capability) == ("cpu", None)
    assert [gpu.device for gpu in gpus] == [f"cuda:{ordinal}" for ordinal in range(len(gpus))]
