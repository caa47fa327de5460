"""The suites for 8-bit operands. A sparse product's peer is bsgemm's own in bf16, and a dense one's is cuBLAS."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

import timing
from binding import Extras, Library, Plan
from cases import FORWARD, Case, random_case
from contender import Contender
from our_products import OurProduct
from problem import Layer, Problem
from trial import Entrants, Trial, size_in_bytes

FP8, INT8 = torch.float8_e4m3fn, torch.int8
CUBE, DECODE = (4096, 4096, 4096), (16, 8192, 8192)
DENSITIES = (0.5, 0.25, 0.1)
TOLERANCE = 1e-2


def quantized_rows(matrix: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """Values that `dtype` holds exactly, in fp32, and a scale for each row."""
    scales = matrix.float().abs().amax(1).clamp(min=1e-30) / (127 if dtype == INT8 else 448)
    values = matrix.float() / scales[:, None]
    return (values.round() if dtype == INT8 else values).to(dtype).float(), scales


def copies(count: int, *tensors: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
    return [tuple(tensor.clone() for tensor in tensors) for _ in range(count)]


@dataclass(frozen=True)
class Sparse:
    case: Case
    weights: torch.dtype
    activations: torch.dtype = torch.bfloat16

    def trial(self, group: str) -> Trial:
        case = self.case
        name = f"{case.name} M={case.m} {str(self.weights).removeprefix('torch.')}"
        return Trial(group, name, (case.m, case.k, case.n), TOLERANCE, self.set_up)

    def set_up(self, library: Library, device: torch.device) -> Entrants:
        layer = Layer(self.case, device)
        w, w_scale = quantized_rows(layer.w.T, self.weights)
        x, x_scale = quantized_rows(layer.x, FP8) if self.activations == FP8 else (layer.x, None)
        values = layer.pack(w.T.contiguous()).mT.contiguous().to(self.weights).mT
        operands = (x.to(self.activations), values, torch.empty_like(layer.dy))
        operand_bytes = size_in_bytes(*operands)
        sets = copies(timing.buffer_sets(operand_bytes), *operands)
        extras = Extras(x_scale=x_scale, w_scale=w_scale)

        # The peer multiplies what the values stand for, so one reference serves both.
        wide_w, wide_x = w.T.double() * w_scale, x.double() * (1 if x_scale is None else x_scale[:, None])
        layer.w, layer.x = wide_w.bfloat16().contiguous(), wide_x.bfloat16()
        plans: dict[str | None, Plan] = {None: Plan(library, self.case, device)}

        def ours(hint: str | None) -> tuple[Contender, dict[str, int | str]]:
            plan = plans[hint] = plans.get(hint) or Plan(library, self.case, device, hint)
            call = plan.query(FORWARD, *sets[0], extras=extras)
            calls = [library.bind(FORWARD, plan, *tensors, extras=extras) for tensors in sets]
            return Contender(str(call["kernel"]), calls, sets[0][2]), call

        def in_bf16() -> Iterator[Contender]:
            yield OurProduct(Problem(layer, FORWARD)).contender(plans[None])

        return Entrants((wide_x @ wide_w).float(), ours, {"bf16": in_bf16()}, operand_bytes)


def dense_entrants(shape: tuple[int, int, int], dtype: torch.dtype, library: Library, device: torch.device) -> Entrants:
    """fp8 by fp8, or bf16 by int8, which cuBLAS multiplies in bf16."""
    m, k, n = shape
    random = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    (a, a_scale), (b, b_scale) = quantized_rows(random(m, k), FP8), quantized_rows(random(n, k) * k**-0.5, dtype)
    reference = a.double() @ b.double().T * a_scale[:, None] * b_scale
    left = a.to(FP8) if dtype == FP8 else (a * a_scale[:, None]).bfloat16()
    operands = (left, b.to(dtype).T, torch.empty(m, n, dtype=torch.bfloat16, device=device))
    operand_bytes = size_in_bytes(*operands)
    sets = copies(timing.buffer_sets(operand_bytes), *operands)

    def ours(hint: str | None) -> tuple[Contender, dict[str, int | str]]:
        extras = Extras(hint=hint, x_scale=a_scale if dtype == FP8 else None, w_scale=b_scale)
        call = library.query("query_gemm", tensors=sets[0], extras=extras)
        calls = [library.bind("gemm", None, *tensors, extras=extras) for tensors in sets]
        return Contender(str(call["kernel"]), calls, sets[0][2]), call

    if dtype == FP8:
        scaled_mm = partial(torch._scaled_mm, scale_a=a_scale[:, None], scale_b=b_scale[None], out_dtype=torch.bfloat16)
        calls = [partial(scaled_mm, x, w, out=out) for x, w, out in sets]
    else:
        calls = [partial(torch.mm, x, (w * b_scale).bfloat16(), out=out) for x, w, out in sets]
    return Entrants(reference.float(), ours, {"cublas": [Contender("", calls, sets[0][2])]}, operand_bytes)


def dense_trial(shape: tuple[int, int, int], dtype: torch.dtype) -> Trial:
    return Trial("dense", "x".join(map(str, shape)), shape, TOLERANCE, partial(dense_entrants, shape, dtype))


def quantize_entrants(rows: int, cols: int, library: Library, device: torch.device) -> Entrants:
    x = torch.randn(rows, cols, generator=torch.Generator(device).manual_seed(0), device=device, dtype=torch.bfloat16)
    operands = (x, x.to(FP8), torch.empty(rows, device=device))
    operand_bytes = size_in_bytes(*operands)
    sets = copies(timing.buffer_sets(operand_bytes), *operands)
    calls = [library.bind("quantize", None, *tensors, extras=Extras()) for tensors in sets]
    ours = Contender("quantize", calls, sets[0][2], lambda scales: sets[0][1].float() * scales[:, None])
    return Entrants(x.float(), lambda _: (ours, {"splits": 1}), {}, operand_bytes)


def fp8() -> Iterator[Trial]:
    for block, density in itertools.product((32, 64, 128), DENSITIES):
        yield Sparse(random_case(CUBE, (block, block), density, balanced=True), FP8, FP8).trial("sparse")
    for shape in (CUBE, (2048, 2048, 2048), (8192, 4096, 14336), DECODE):
        yield dense_trial(shape, FP8)
    for rows, cols, _ in (CUBE, DECODE):
        rounding = 2**-4
        yield Trial("quantize", f"{rows}x{cols}", (rows, cols, 1), rounding, partial(quantize_entrants, rows, cols))


def decode() -> Iterator[Trial]:
    for dtype, block, density in itertools.product((INT8, FP8), (16, 32, 64, 128), DENSITIES):
        case = random_case(DECODE, (block, block), density, balanced=True)
        yield Sparse(case, dtype).trial(str(dtype).removeprefix("torch."))


def batch() -> Iterator[Trial]:
    for block in (16, 32, 64):
        case = random_case(DECODE, (block, block), 0.25, balanced=False)
        for rows in (1, 32, 64, 256, 2048):
            yield Sparse(replace(case, m=rows), INT8).trial("int8")
    for rows in (1, 16, 64, 256):
        yield dense_trial((rows, *DECODE[1:]), INT8)
