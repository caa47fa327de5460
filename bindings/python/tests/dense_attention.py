"""Attention in fp64 NumPy, with every score stored: the reference of the attention tests."""

import numpy as np


def normal(*shape, seed=0):
    """Multiples of 1/32 below 4, which every type holds exactly."""
    return np.round(np.random.default_rng([seed, *shape]).normal(size=shape).clip(-3.9, 3.9) * 32) / 32


def random_mask(*shape, density=0.5, seed=0):
    return np.random.default_rng([seed, *shape]).random(shape) < density


def lists_of(mask):
    """Indices with the present blocks first and the absent ones after them, and counts."""
    return np.argsort(~mask, axis=-1, kind="stable"), mask.sum(-1)


def visible(shape, mask=None, block=64, causal=False, window=None, lengths=None):
    """Booleans [batch, heads, queries, keys]."""
    batch, heads, queries, keys = shape
    length = np.asarray(keys if lengths is None else lengths).reshape(-1, 1, 1, 1)
    query, key = np.arange(queries)[:, None], np.arange(keys)
    distance = key - (query + length - queries)
    before, after = (np.inf if side is None else side for side in window or (None, None))
    seen = (key < length) & (distance >= -before) & (distance <= (0 if causal else after))
    if mask is not None:
        down, across = np.broadcast_to(block, 2)
        mask = np.asarray(mask)[(None,) * (4 - np.ndim(mask))]
        seen = seen & mask.repeat(heads // mask.shape[1], 1)[..., query // down, key // across]
    return np.broadcast_to(seen, (batch, heads, queries, keys))


class Dense:
    def __init__(self, q, k, v, mask=None, scale=None, **options):
        self.group, self.scale = q.shape[1] // k.shape[1], q.shape[3] ** -0.5 if scale is None else scale
        self.q, self.k, self.v = q, k.repeat(self.group, 1), v.repeat(self.group, 1)
        seen = visible((*q.shape[:3], k.shape[2]), mask, **options)
        scores = np.where(seen, self.scale * q @ self.k.swapaxes(2, 3), -np.inf)
        self.lse = np.logaddexp.reduce(scores, -1)
        self.weights = np.exp(scores - np.where(seen.any(-1), self.lse, 0)[..., None])
        self.out = self.weights @ self.v

    def gradients(self, dout, dlse=0):
        delta = (dout * self.out).sum(-1) - dlse
        dscores = self.scale * self.weights * (dout @ self.v.swapaxes(2, 3) - delta[..., None])
        by_head = dscores.swapaxes(2, 3) @ self.q, self.weights.swapaxes(2, 3) @ dout
        return dscores @ self.k, *(each.reshape(len(each), -1, self.group, *each.shape[2:]).sum(2) for each in by_head)
