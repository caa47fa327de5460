"""One pass of one case: its operands, its work, and how far a result is from fp32's."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import silu

from experts.suites import TOKENS, TRAINING, Case

TOLERANCE = 0.03
POPULARITY = 0.3  # The spread of the experts' mean logits. It makes some several times as popular as others.


def quantized(weights: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The values, and a scale for each row."""
    scales = weights.abs().amax(-1).float() / (127 if dtype is torch.int8 else torch.finfo(dtype).max)
    values = weights / scales[..., None]
    return (values.round_() if dtype is torch.int8 else values).to(dtype), scales


class Problem:
    def __init__(self, case: Case, which: str, device: torch.device) -> None:
        self.case, self.trains, self.tokens = case, which == TRAINING, TOKENS[which]
        randn = functools.partial(torch.randn, device=device, generator=torch.Generator(device).manual_seed(0))
        weights, self.choice = (randn(self.tokens, case.experts) + POPULARITY * randn(case.experts)).topk(case.top)
        self.weights = weights.softmax(-1).bfloat16()
        self.x, self.dy = (randn(self.tokens, case.width, dtype=torch.bfloat16) for _ in range(2))
        shapes = (2 * case.inner, case.width), (case.width, case.inner)
        self.up, self.down = (randn(case.experts, *shape, dtype=torch.bfloat16).div_(50) for shape in shapes)
        self.scales: dict[str, Tensor] = {}
        if case.narrow:
            self.up, self.scales["up_scale"] = quantized(self.up, case.narrow)
            self.down, self.scales["down_scale"] = quantized(self.down, case.narrow)

    @property
    def leaves(self) -> tuple[Tensor, ...]:
        return self.x, self.up, self.down, self.weights

    @property
    def flops(self) -> float:
        return 6 * self.tokens * self.case.top * self.case.width * self.case.inner * (3 if self.trains else 1)

    @property
    def chosen_bytes(self) -> int:
        return len(self.choice.unique()) * int(self.up[0].nbytes + self.down[0].nbytes)

    @functools.cached_property
    def reference(self) -> list[Tensor]:
        """y and, in training, the leaves' gradients, by a loop over the experts in fp32."""
        shapes = [self.x.shape, *(leaf.shape for leaf in self.leaves if self.trains)]
        results = [self.x.new_zeros(shape, dtype=torch.float32) for shape in shapes]
        for expert in self.choice.unique().tolist():
            token, k = torch.where(self.choice == expert)
            places = token, expert, expert, (token, k)
            parts = [leaf[at].float().requires_grad_(self.trains) for leaf, at in zip(self.leaves, places, strict=True)]
            x, up, down, weights = parts
            if self.scales:
                up, down = (
                    up * self.scales["up_scale"][expert, :, None],
                    down * self.scales["down_scale"][expert, :, None],
                )
            gate, value = (x @ up.T).chunk(2, 1)
            y = silu(gate) * value @ down.T * weights[:, None]
            gradients = torch.autograd.grad(y, parts, self.dy[token].float()) if self.trains else ()
            for result, at, part in zip(results, (token, *places), (y.detach(), *gradients), strict=False):
                result[at] += part  # A token chooses an expert at most once.
        return results

    def error(self, results: Sequence[Tensor]) -> float:
        """The worst relative error, in the Frobenius or the maximum norm: that one sees a single bad tile."""
        errors = []
        for found, expected in zip(results, self.reference, strict=True):
            difference = found.detach() - expected
            errors += [
                torch.linalg.vector_norm(difference, p) / torch.linalg.vector_norm(expected, p) for p in (2, torch.inf)
            ]
        return float(torch.stack(errors).max())
