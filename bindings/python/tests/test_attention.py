"""Attention on each kind of array. The kernels' own tests are in tests/api."""

import numpy as np
import pytest

import bsgemm
from dense_attention import Dense, lists_of, normal, random_mask
from kinds import host

TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-12}
Q, K, V, DOUT = normal(2, 4, 70, 64), normal(2, 2, 100, 64), normal(2, 2, 100, 64, seed=1), normal(2, 4, 70, 64, seed=1)
BLOCK, MASK = (16, 32), random_mask(2, 4, 5, 4)


def assert_near(found, expected, dtype="float32"):
    for array, values in zip(found, expected, strict=True):
        assert host(array).shape == values.shape
        np.testing.assert_allclose(host(array), values, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_both_passes(kind, dtype):
    dense, dlse = Dense(Q, K, V, MASK, block=BLOCK), normal(2, 4, 70)
    dout, *operands = kind.arrays(DOUT, Q, K, V, dtype=dtype)
    mask = kind.array(MASK, "bool")
    out, lse = bsgemm.attention(*operands, mask, block=BLOCK, return_lse=True)
    assert isinstance(out, kind.result_type)
    assert_near((out, lse), (dense.out, dense.lse), dtype)
    upstream = kind.array(dlse, "float64" if dtype == "float64" else "float32")
    gradients = bsgemm.attention_backward(dout, *operands, out, lse, mask, block=BLOCK, dlse=upstream)
    assert_near(gradients, dense.gradients(DOUT, dlse), dtype)


@pytest.mark.parametrize("integers", ["int32", "int64"])
@pytest.mark.parametrize("mask", [MASK, MASK[:, :2], MASK[0], MASK[0, 0]], ids=np.shape)
def test_lists(kind, mask, integers):
    operands, expected = kind.arrays(Q, K, V), [Dense(Q, K, V, mask, block=BLOCK).out] * 2
    indices, counts = lists_of(mask)
    padded = np.where(np.arange(4) < counts[..., None], indices, -1)[..., [3, 0, 2, 1, 0]]
    indices, counts, padded = kind.arrays(indices, counts, padded, dtype=integers)
    patterns = {"indices": indices, "counts": counts}, {"indices": padded}
    assert_near([bsgemm.attention(*operands, block=BLOCK, **pattern) for pattern in patterns], expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"scale": -0.3},
        {"window": (9, 0)},
        {"window": (None, 4)},
        {"window": (2**70, None), "causal": True},
        {"lengths": [0, 41], "causal": True},
    ],
    ids=str,
)
def test_options(kind, options):
    dense, (dout, *operands) = Dense(Q, K, V, **options), kind.arrays(DOUT, Q, K, V)
    if "lengths" in options:
        options = options | {"lengths": kind.array(options["lengths"], "int64")}
    results = bsgemm.attention(*operands, return_lse=True, **options)
    assert_near(results, (dense.out, dense.lse))
    assert_near(bsgemm.attention_backward(dout, *operands, *results, **options), dense.gradients(DOUT))


def test_the_callers_outputs_and_workspace(kind):
    dense, (dout, *operands) = Dense(Q, K, V, scale=0.2), kind.arrays(DOUT, Q, K, V)
    out, lse, dq, dk, dv = kind.arrays(*(np.full_like(like, np.nan) for like in (Q, dense.lse, Q, K, V)))
    needed = max(
        bsgemm.query("attention", *operands).workspace_bytes,
        bsgemm.query("attention_backward", dout, *operands, out, lse).workspace_bytes,
    )
    options = {"scale": kind.array([0.2]), "workspace": kind.array(np.zeros(needed), "uint8") if needed else None}
    assert bsgemm.attention(*operands, out=out, lse=lse, **options) is out
    bsgemm.attention_backward(dout, *operands, out, lse, dq=dq, dk=dk, dv=dv, **options)
    assert_near((out, lse, dq, dk, dv), (dense.out, dense.lse, *dense.gradients(DOUT)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mask": (MASK, "int32")}, TypeError, "mask.dtype .* go in indices"),
        ({"mask": (MASK, "float32")}, TypeError, "mask.dtype"),
        ({"indices": (MASK, "bool")}, TypeError, "indices.dtype .* go in mask"),
        ({"mask": (np.ones((70, 100)), "bool")}, ValueError, r"mask.shape .* end in \[5, 4\]"),
        ({"mask": (MASK[:, :3], "bool")}, ValueError, "mask.shape"),
        ({"mask": (MASK, "bool"), "indices": (MASK, "int32")}, ValueError, "both set"),
        ({"counts": (MASK[..., 0], "int32")}, ValueError, "counts is set"),
        ({"lengths": ([1, 2, 3], "int32")}, ValueError, "lengths.shape"),
        ({"lengths": [1, 2]}, TypeError, "lengths is a list"),
        ({"window": 5}, TypeError, r"expected \(before, after\)"),
        ({"window": [-2, 0]}, ValueError, "window is"),
        ({"block": 0}, ValueError, "block is"),
    ],
)
def test_refusals(kind, options, error, message):
    options = {name: kind.array(*value) if type(value) is tuple else value for name, value in options.items()}
    out = kind.array(np.full_like(Q, 7))
    with pytest.raises(error, match=message):
        bsgemm.attention(*kind.arrays(Q, K, V), out=out, **{"block": BLOCK} | options)
    assert (host(out) == 7).all()


def test_a_paged_cache(kind):
    table = np.random.default_rng(0).permutation(10).reshape(2, 5)
    pools = (each.reshape(2, 2, 5, 20, 64).swapaxes(1, 2).reshape(10, 2, 20, 64) for each in (K, V))
    q, *pools = kind.arrays(Q, *(pool[table.ravel().argsort()] for pool in pools))
    paging = {"block": BLOCK, "page_table": kind.array(table, "int32")}
    out = bsgemm.attention(q, *pools, kind.array(MASK, "bool"), **paging)
    assert_near([out], [Dense(Q, K, V, MASK, block=BLOCK).out])
    expected = map(host, bsgemm.select_blocks(q, kind.array(K), BLOCK, 0.75))
    assert_near(bsgemm.select_blocks(q, pools[0], density=0.75, **paging), expected)


@pytest.mark.parametrize("rule", [{"density": 0.2}, {"mass": 0.9}], ids=str)
def test_a_choice_finds_the_keys_that_matter(kind, rule):
    q, k = normal(1, 2, 320, 16) / 8 + 2, normal(1, 1, 320, 16)
    k[:, :, 96:128] += 2
    indices, counts = bsgemm.select_blocks(*kind.arrays(q, k), 32, **rule)
    assert isinstance(indices, kind.result_type)
    for row in range(10):
        assert {3, row} <= set(host(indices)[0, 1, row]) and host(counts)[0, 1, row] <= 2


@pytest.mark.parametrize("rule", [{"density": 0.3}, {"mass": 0.7}], ids=str)
@pytest.mark.parametrize(("block", "kept"), [((32, 32), 320), ((1, 16), 327)])
def test_no_choice_depends_on_later_tokens(kind, rule, block, kept):
    q, k = 8 * normal(1, 2, 500, 16), normal(1, 1, 500, 16)
    whole, start = (
        bsgemm.select_blocks(*kind.arrays(q[:, :, :end], k[:, :, :end]), block, causal=True, most=32, **rule)
        for end in (500, kept)
    )
    assert_near(start, [host(each)[:, :, : kept // block[0]] for each in whole])


def test_the_default_width_cuts_no_list():
    generator = np.random.default_rng(0)
    for _ in range(300):
        queries, keys, length, down, across = generator.integers(1, (60, 200, 200, 40, 40)).tolist()
        operands = normal(1, 1, queries, 2), normal(1, 1, keys, 2), (down, across), generator.choice([0.01, 0.1, 0.5])
        options = {"causal": keys % 2, "nearby": generator.choice([0, 1, 30]), "lengths": np.array([length])}
        counts = (bsgemm.select_blocks(*operands, most=most, **options)[1] for most in (None, keys))
        np.testing.assert_array_equal(*counts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"density": 0}, "density is 0"),
        ({"mass": 95}, "mass is 95"),
        ({"density": 0.5, "mass": 0.5}, "both set"),
        ({"nearby": -1}, "nearby is -1"),
        ({"most": -1}, "most is -1"),
        ({"k": K[0]}, "k.shape"),
    ],
)
def test_refused_choices(options, message):
    with pytest.raises(ValueError, match=message):
        bsgemm.select_blocks(**{"q": Q, "k": K} | options)
