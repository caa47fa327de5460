"""Suite "dense": bsgemm_gemm beside cuBLAS."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

import timing
from binding import Extras, Library, tuned_dense_hint
from blocks import in_order
from contender import Contender
from generated import BSGEMM_ACTIVATION_GELU_TANH
from trial import Entrants, Trial, size_in_bytes

CUBE = (4096, 4096, 4096)
SHAPES = (
    *((side,) * 3 for side in (512, 1024, 2048, 8192, 4000)),
    (8192, 768, 3072),
    (16, 8192, 8192),
    (128, 16384, 128),
)


@dataclass(frozen=True)
class Gemm:
    shape: tuple[int, int, int]  # M, K, N
    dtype: torch.dtype = torch.bfloat16
    transposes: str = "NN"  # T for an input that is column-major
    epilogue: bool = False  # bias, tanh GELU and a residual

    def trial(self, group: str) -> Trial:
        name = f"{'x'.join(map(str, self.shape))} {str(self.dtype).removeprefix('torch.')} {self.transposes}"
        return Trial(group, name, self.shape, 1e-4 if self.dtype == torch.float32 else 1e-2, self.set_up)

    def set_up(self, library: Library, device: torch.device) -> Entrants:
        torch.backends.cuda.matmul.allow_tf32 = False
        m, k, n = self.shape
        random = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device, dtype=self.dtype)
        a = in_order(random(m, k), self.transposes[0] == "T")
        b = in_order(random(k, n) * k**-0.5, self.transposes[1] == "T")
        residual, bias = random(m, n), random(n)
        operand_bytes = size_in_bytes(a, b, residual)
        sets = [(a.clone(), b.clone(), residual.clone()) for _ in range(timing.buffer_sets(operand_bytes))]
        residuals = [residual.clone() if self.epilogue else None for _ in sets]
        reference = a.double() @ b.double()
        if self.epilogue:
            reference = torch.nn.functional.gelu(reference + bias, approximate="tanh") + residual

        def ours(hint: str | None) -> tuple[Contender, dict[str, int | str]]:
            shared = Extras(BSGEMM_ACTIVATION_GELU_TANH, bias, hint=hint) if self.epilogue else Extras(hint=hint)
            extras = [replace(shared, addend=addend) for addend in residuals]
            calls = [
                library.bind("gemm", None, *tensors, extras=own) for tensors, own in zip(sets, extras, strict=True)
            ]
            call = library.query("query_gemm", tensors=sets[0], extras=extras[0])
            return Contender(str(call["kernel"]), calls, sets[0][2]), call

        def theirs(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor, addend: torch.Tensor | None) -> None:
            if addend is None:
                torch.mm(left, right, out=out)
            else:
                torch.add(torch.nn.functional.gelu(torch.addmm(bias, left, right), approximate="tanh"), addend, out=out)

        calls = [partial(theirs, *tensors, addend) for tensors, addend in zip(sets, residuals, strict=True)]
        peers = {"torch" if self.epilogue else "cublas": [Contender("", calls, sets[0][2])]}
        return Entrants(reference.float(), ours, peers, operand_bytes, partial(tuned_dense_hint, library, a, b))


def trials() -> Iterator[Trial]:
    for dtype, transposes in itertools.product((torch.float16, torch.bfloat16), ("NN", "NT", "TN", "TT")):
        yield Gemm(CUBE, dtype, transposes).trial("transposes")
    for shape in SHAPES:
        yield Gemm(shape).trial("shapes")
    yield Gemm(CUBE, torch.float32).trial("fp32")
    for shape in (CUBE, (8192, 768, 3072)):
        yield Gemm(shape, epilogue=True).trial("epilogue")
