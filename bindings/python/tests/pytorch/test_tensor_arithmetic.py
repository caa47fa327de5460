"""Seeded random programs on a weight, its gradient and what is computed from them, beside plain matrices."""

import copy
import itertools
import random

import pytest
import torch

from bsgemm.torch import regrow
from twins import assert_close, elements_of, host, square_layer

NEW = [
    lambda a, b: a.clone(),
    lambda a, b: copy.deepcopy(a.data),
    lambda a, b: torch.zeros_like(a),
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: torch.lerp(a, b, 0.25),
    lambda a, b: torch.maximum(a, b),
    lambda a, b: torch.addcmul(a, b, b),
    lambda a, b: a / (b.abs().add_(1)),
    lambda a, b: a.clamp(-0.5, 0.5),
    lambda a, b: a.clamp(min=0.5),
    lambda a, b: a @ b / 8,
    lambda a, b: torch.mm(a, b, out=torch.empty_like(a)) / 8,
    lambda a, b: torch.mul(a.T, b.T, out=torch.empty_like(a)),
    lambda a, b: torch._foreach_add([a], [b])[0],
]
IN_PLACE = [
    lambda a, b: a.add_(b, alpha=0.5),
    lambda a, b: a.sub_(a - b, alpha=0.25),
    lambda a, b: a.lerp_(b, 0.25),
    lambda a, b: a.mul_(b.tanh()),
    lambda a, b: a.mul_(b.mean(0)),
    lambda a, b: a.addcmul_(b.T.tanh(), b.T.tanh()),
    lambda a, b: a.addcdiv_(b.tanh(), b.abs().add_(1)),
    lambda a, b: a.add_(0.5),
    lambda a, b: a.cos_(),
    lambda a, b: torch.mul(b, 2, out=a),
    lambda a, b: a.clamp_(0.1, 0.5),
    lambda a, b: a.copy_(b.T.clone()),
    lambda a, b: a[3:20].fill_(1),
    lambda a, b: a.view(torch.uint8)[:, 7::8].bitwise_xor_(128),
    lambda a, b: a.view(torch.int64)[5].zero_(),
    lambda a, b: setattr(a, "data", b.T.contiguous() + 1),
    lambda a, b: torch._foreach_add_([a], 0.25),
    lambda a, b: torch._foreach_addcmul_([a], [b.tanh()], [b.tanh()]),
]


def step(draw, pool, first_written):
    """Returns the place of the pair that it has changed or added."""
    second = draw.choice(pool)
    if draw.random() < 0.5:
        pool.append(tuple(map(draw.choice(NEW), draw.choice(pool), second)))
        return len(pool) - 1
    place, write = draw.randrange(first_written, len(pool)), draw.choice(IN_PLACE)
    for target, source in zip(pool[place], second, strict=True):
        write(target, source)
    return place


@pytest.mark.parametrize("seed", range(12))
def test_only_a_parameter_and_its_gradient_drop_what_is_written_outside(device, storage, seed):
    draw, layer = random.Random(seed), square_layer(seed, device, dtype=torch.float64, storage=storage)
    layer(torch.randn(5, 64).to(layer.bias)).sum().backward()
    with torch.no_grad():
        for _ in range(10):
            pool = [(each, host(each)) for each in (layer.weight, layer.weight.grad)]
            for _ in range(8):
                place = step(draw, pool, 0)
                found, expected = pool[place]
                assert_close(found, expected.mul_(elements_of(layer)) if place < 2 else expected, 1e-9)
            for each in (layer.weight, layer.weight.grad):
                each.tanh_()


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_copies_from_before_and_after_changes_of_mask(device, storage, seed):
    draw, layer = random.Random(seed), square_layer(seed, device, dtype=torch.float64, storage=storage)
    copies = []
    for _ in range(6):
        copies.append((layer.weight.clone(), host(layer.weight)))
        regrow(layer, 0.5)
        layer.weight.add_(0.25)
        for _ in range(3):
            pool = [(layer.weight, host(layer.weight))] + [(a.clone(), b.clone()) for a, b in copies]
            for _ in range(4):
                assert_close(*pool[step(draw, pool, 1)], 1e-9)


@pytest.mark.parametrize("operation", [torch.add, torch.sub, torch.mul, lambda a, b: a.clone().add_(b)])
def test_a_gradient_meets_an_older_copy_and_another_layers_gradient(storage, operation):
    layer, other = (square_layer(seed, storage=storage) for seed in (0, 1))
    old = layer.weight.detach().clone()
    regrow(layer, 0.5)
    for each in (layer, other):
        each(torch.randn(5, 64)).sum().backward()
    for operands in itertools.permutations([old, layer.weight.grad, other.weight.grad], 2):
        assert_close(operation(*operands), operation(*map(host, operands)))


def test_a_copy_that_has_been_a_parameter_or_a_gradient_takes_any_write_again():
    weight = square_layer().weight
    own, first, second = weight.data, torch.zeros_like(weight), torch.zeros_like(weight)
    weight.data, weight.grad = first, second
    weight.data, weight.grad = own, None
    assert [int(each.add_(1).count_nonzero()) for each in (first, second, weight.data)] == [4096, 4096, 2048]
