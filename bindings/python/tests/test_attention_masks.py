"""Attention's static patterns, each against its definition over single tokens."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bsgemm
from bsgemm import masks
from dense_attention import Dense, lists_of, normal, random_mask, visible


def test_a_window_is_the_blocks_of_its_scores():
    generator = np.random.default_rng(0)
    for _ in range(200):
        queries, keys, down, across = generator.integers(1, (40, 40, 9, 9)).tolist()
        window = tuple(generator.choice([None, 0, 1, 7], 2))
        expected = masks.from_elements(visible((1, 1, queries, keys), window=window)[0, 0], (down, across))
        assert_array_equal(masks.sliding_window((queries, keys), (down, across), window), expected)


def test_global_blocks():
    assert_array_equal(masks.sliding_window(7, 2, (0, 0), 1), [[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]])


def test_packed_documents_give_what_each_gives_alone():
    lengths, block = [5, 0, 24, 13, 1], (4, 6)
    x = normal(1, 2, sum(lengths), 8)
    positions, padded = masks.align_documents(lengths, block)
    packed = normal(1, 2, padded.sum(), 8, seed=1)
    packed[:, :, positions] = x
    out = bsgemm.attention(packed, packed, packed, masks.documents(padded, block), block=block, causal=True)
    alone = [Dense(each, each, each, causal=True).out for each in np.split(x, np.cumsum(lengths), 2) if each.size]
    assert_allclose(out[:, :, positions], np.concatenate(alone, 2), atol=1e-12)


def test_documents_never_share_a_block():
    assert_array_equal(masks.documents([2, 3], 2), [[1, 0, 0], [0, 1, 1], [0, 1, 1]])
    with pytest.raises(ValueError, match=r"document 1 ends at token 5.*align_documents"):
        masks.documents([2, 3, 4], 2)


@pytest.mark.parametrize(("shape", "tile", "window"), [((8, 15), (2, 3), (3, 2)), ((2, 10, 8), (2, 2, 2), (5, 3, 1))])
def test_tiles_see_their_neighbours(shape, tile, window):
    order, block = masks.tile_order(shape, tile), np.prod(tile)
    assert sorted(order) == list(range(np.prod(shape)))
    tiles = (np.stack(np.unravel_index(order, shape), 1) // tile).reshape(-1, block, len(shape))
    assert (tiles == tiles[:, :1]).all()
    mask, counts = masks.tile_window(shape, tile, window), np.array(shape) // tile
    for place, row in zip(tiles[:, 0], mask, strict=True):
        nearest = (
            sorted(range(count), key=lambda other, own=own: abs(other - own))[:side]
            for count, own, side in zip(counts, place, window, strict=True)
        )
        assert set(map(tuple, tiles[row, 0])) == set(itertools.product(*nearest))


def test_lists_become_a_mask():
    mask = random_mask(2, 3, 5)
    assert_array_equal(masks.from_lists(*lists_of(mask), 5), mask)
    assert_array_equal(masks.from_lists([[2, -1, 2], [0, 9, 1]], key_blocks=3), [[0, 0, 1], [1, 1, 0]])
    assert masks.from_lists([[3, -1]]).shape == (1, 4)


def test_a_plot_shades_the_heads():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    (image,) = masks.plot(np.array([[[1, 1, 0]], [[1, 0, 0]]], bool), (8, 16), axes).images
    assert_array_equal(image.get_array(), [[1, 0.5, 0]])
    assert list(image.get_extent()) == [0, 48, 8, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: masks.tile_order((9, 8), (2, 2)), "tile is"),
        (lambda: masks.tile_window((8, 8), (2, 2), (3,)), "window is"),
        (lambda: masks.documents([4, -4], 2), "lengths is"),
        (lambda: masks.documents([1.5], 2), "lengths is"),
        (lambda: masks.sliding_window(8, 2, (0, 0), -1), "global_blocks is"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
