"""Random sequences of all that can be done to a layer in training. It must end as its dense twin does."""

import copy
import io
import pickle
import random

import pytest
import torch

import bsgemm
from bsgemm.torch import Linear, prune, regrow
from twins import Twin, assert_close, host, train

OPTIMIZERS = [
    (torch.optim.AdamW, {"lr": 0.01, "fused": True}),
    (torch.optim.Adam, {"lr": 0.01, "amsgrad": True, "foreach": True}),
    (torch.optim.RMSprop, {"lr": 0.001, "momentum": 0.5}),
    (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
]


class Run:
    """Each public method is one thing that is done to both."""

    def __init__(self, seed, device):
        self._draw = draw = random.Random(seed)
        block, self._device = draw.choice([(8, 8), (16, 4), (24, 7)]), device
        self._grid = -(-64 // block[0]), -(-20 // block[1])
        options = {"activation": "silu", "gate": draw.random() < 0.5, "storage": draw.choice(["packed", "dense"])}
        self._layer = Linear(64, 20, block, self._mask(), True, device, torch.float64, **options)
        self._twin, (kind, settings) = Twin(self._layer), draw.choice(OPTIMIZERS)
        self._ours, self._theirs = (kind(each.parameters(), **settings) for each in (self._layer, self._twin))
        self.save()

    def _mask(self):
        return bsgemm.masks.random(self._grid, self._draw.choice([0.2, 0.5, 0.5, 1]), self._draw.randrange(1000))

    def _named(self):
        return self._draw.choice([None, self._ours])

    def _follow(self):
        self._twin.set_mask(self._layer.mask, self._theirs)

    def step(self):
        train(self._layer, self._ours)
        train(self._twin, self._theirs)

    def step_with_the_last_gradients(self):
        self._ours.step()
        self._theirs.step()

    def prune(self):
        prune(self._layer, self._draw.random(), optimizer=self._named())
        self._follow()

    def regrow(self):
        regrow(self._layer, self._draw.random(), optimizer=self._named())
        self._follow()

    def set_mask(self):
        self._layer.set_mask(mask := self._mask(), self._named())
        self._twin.set_mask(mask, self._theirs)

    def save(self):
        torch.save((self._layer.state_dict(), self._ours.state_dict()), file := io.BytesIO())
        self._file, self._snapshot = file.getvalue(), copy.deepcopy(self._layer)
        self._saved = copy.deepcopy((self._twin, self._theirs.state_dict()))

    def _load_twin(self):
        self._twin.set_mask(self._saved[0].mask, self._theirs)
        self._twin.load_state_dict(self._saved[0].state_dict())

    def load_weights(self):
        self._layer.load_state_dict(torch.load(io.BytesIO(self._file))[0])
        self._load_twin()

    def load_all(self):
        self.load_weights()
        self._ours.load_state_dict(torch.load(io.BytesIO(self._file))[1])
        self._theirs.load_state_dict(copy.deepcopy(self._saved[1]))

    @torch.no_grad()
    def load_by_copying(self):
        for own, saved in zip(self._layer.parameters(), self._snapshot.parameters(), strict=True):
            own.copy_(saved)
        self._load_twin()

    def copy(self):
        duplicate = self._draw.choice([copy.deepcopy, lambda objects: pickle.loads(pickle.dumps(objects))])
        self._layer, self._ours = duplicate((self._layer, self._ours))
        self._layer.zero_grad()
        self._twin.zero_grad()

    @torch.no_grad()
    def average(self):
        """Into a copy of the last saved layer, as an EMA is kept."""
        average, expected = copy.deepcopy(self._snapshot), copy.deepcopy(self._saved[0])
        for each, other in ((average, self._layer), (expected, self._twin)):
            for mean, new in zip(each.parameters(), other.parameters(), strict=True):
                mean.lerp_(new, 0.25)
        assert_close(average.weight, expected.weight, 1e-7)

    def cast(self):
        for each in (self._layer, self._twin):
            each.to(torch.float32).double()
        self._layer.cpu().to(self._device)

    def _check(self):
        x = torch.randn(3, 64, dtype=torch.float64, device=self._device)
        self._twin.assert_weights(self._layer, 1e-6)
        assert_close(self._layer(x), self._twin(host(x)), 1e-6)


ACTIONS = [name for name in vars(Run) if not name.startswith("_")] + ["step"] * 3


@pytest.mark.parametrize("seed", range(30))
def test_a_random_sequence(device, seed):
    run = Run(seed, device)
    for action in random.Random(seed).choices(ACTIONS, k=30):
        print(action)
        getattr(run, action)()
        run._check()
