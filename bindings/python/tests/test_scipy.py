import tracemalloc

import numpy as np
import pytest

import bsgemm
from kinds import MASK, Layer, assert_equal, integers

sparse = pytest.importorskip("scipy.sparse")
DENSE = integers(21, 34) * (np.random.default_rng(0).random((21, 34)) < 0.05)


@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("storage", ["packed", "dense"])
def test_every_format_both_ways(format, family, storage):
    matrix = getattr(sparse, f"{format}_{family}")(DENSE)
    plan, w = bsgemm.from_scipy(matrix, (4, 3), storage=storage)
    x, v = integers(5, 21), integers(34, 2)
    assert_equal(plan.forward(x, w), x @ matrix)
    assert_equal(plan.backward_input(v, w, axis=0), matrix @ v)
    back = bsgemm.to_scipy(plan, w, format)
    assert back.format == format
    assert_equal(back.toarray(), DENSE)


def test_weights_of_every_library_and_their_padding(kind):
    layer = Layer(kind, block=(2, 3), shape=(7, 8), dtype="float16")
    assert_equal(bsgemm.to_scipy(layer.plan, kind.array(layer.w, "float16")).toarray(), layer.dense)


def test_bsr_keeps_the_blocks():
    plan = bsgemm.Plan(sparse.csr_array(MASK), 2)
    w = np.arange(1, 21, dtype=np.float32).reshape(plan.weight_shape)
    assert_equal(bsgemm.to_scipy(plan, w, "bsr").sorted_indices().data, w)


def test_repeats_add_up_and_stored_zeros_make_no_block():
    matrix = sparse.coo_array(([1, 2, 0, 5], ([0, 0, 3, 1], [1, 1, 3, 1])), (4, 4))
    plan, w = bsgemm.from_scipy(matrix, 2)
    assert plan.dtype == "float64"
    assert_equal(w, [[[0, 3], [0, 5]]])
    assert matrix.nnz == 4
    assert str(bsgemm.blocking_fill(matrix, 2)) == "2 nonzeros in 1 blocks of 4 elements: 2.00x fill"


def test_repeated_integers_do_not_wrap():
    matrix = sparse.coo_array((np.full(2, 100, np.int8), ([0, 0], [0, 0])))
    plan, w = bsgemm.from_scipy(matrix, 1)
    assert_equal(plan.forward(np.ones(1), w), [200])


def test_empty_and_huge_matrices():
    plan, w = bsgemm.from_scipy(sparse.csr_array((3, 0), dtype=np.float32))
    assert (plan.dtype, bsgemm.to_scipy(plan, w).shape) == ("float32", (3, 0))
    last = 2**20 - 1
    plan, w = bsgemm.from_scipy(sparse.coo_array(([7.0], ([last], [last - 1]))), 8)
    assert dict(bsgemm.to_scipy(plan, w, "dok").items()) == {(last, last - 1): 7}


@pytest.mark.parametrize("shape", [(8, 6), (7, 6)])
def test_bsr_keeps_blocks_of_zeros(shape):
    plan = bsgemm.Plan(MASK, 2, shape=shape)
    back = bsgemm.to_scipy(plan, np.zeros(plan.weight_shape), "bsr")
    back.data[:] = 1
    assert_equal(back.toarray(), np.kron(MASK, np.ones((2, 2)))[: shape[0]])


@pytest.mark.parametrize("written", [DENSE, DENSE.astype(int), sparse.coo_array(DENSE)])
def test_whatever_mmread_returns(tmp_path, written):
    io = pytest.importorskip("scipy.io")
    io.mmwrite(tmp_path / "w.mtx", written)
    assert_equal(bsgemm.to_scipy(*bsgemm.from_scipy(io.mmread(tmp_path / "w.mtx"), 4)).toarray(), DENSE)


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_masks_are_never_made_dense():
    diagonal = sparse.eye(62500)
    plan, peak = peak_of(lambda: bsgemm.Plan(diagonal, 16))
    assert (plan.shape, peak < 2e7) == ((10**6, 10**6), True)
    assert_equal(np.array(plan.blocks), [np.arange(62500)] * 2)
    for choose in (bsgemm.masks.from_elements, lambda *arguments: bsgemm.masks.top_blocks(*arguments, 1 / 125)):
        assert_equal(choose(diagonal, 500), np.eye(125))


@pytest.mark.parametrize("format", ["bsr", "coo", "csr"])
def test_conversions_need_little_more_than_their_results(format):
    plan = bsgemm.Plan(bsgemm.masks.random(128, 0.25, seed=0), 32)
    w = np.random.default_rng(0).random(plan.weight_shape, np.float32) + 1
    matrix, peak = peak_of(lambda: bsgemm.to_scipy(plan, w, format))
    assert peak < 4 * w.nbytes
    (_, back), peak = peak_of(lambda: bsgemm.from_scipy(matrix, 32))
    assert peak < 4 * w.nbytes
    assert_equal(back, w)


def test_refusals():
    with pytest.raises(TypeError, match="Complex values are not supported"):
        bsgemm.from_scipy(sparse.csr_array(DENSE * 1j))
    with pytest.raises(ValueError, match=r"matrix\.shape is \[34\]"):
        bsgemm.from_scipy(DENSE[0])
    with pytest.raises(ValueError, match=r"w\.shape is"):
        bsgemm.to_scipy(bsgemm.Plan(MASK), DENSE)
