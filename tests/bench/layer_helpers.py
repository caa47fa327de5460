"""The calls that surround a layer's products, each beside its PyTorch equivalent on the same tensors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

import blocks
import timing
from binding import Extras, Plan
from contender import Contender
from generated import BSGEMM_ACTIVATION_GELU_TANH
from problem import Layer


@dataclass(frozen=True)
class Helper:
    inputs: tuple[torch.Tensor, ...]
    out: torch.Tensor  # a model of the output
    in_torch: Callable[..., object]  # takes the inputs, then the output
    takes_plan: bool = True
    extras: Extras = field(default_factory=Extras)

    def reference(self) -> torch.Tensor:
        out = torch.empty_like(self.out, dtype=torch.float64)
        self.in_torch(*(tensor.double() for tensor in self.inputs), out)
        return out.float()

    def rotated(self, setting: str, bind: Callable[..., Callable[[], object]]) -> Contender:
        tensors = (*self.inputs, self.out)
        count = timing.buffer_sets(sum(tensor.nbytes for tensor in tensors))
        sets = [[tensor.clone() for tensor in tensors] for _ in range(count)]
        return Contender(setting, [bind(*buffers) for buffers in sets], out=sets[0][-1])

    def ours(self, name: str, plan: Plan) -> Contender:
        bind = partial(plan.library.bind, name, plan if self.takes_plan else None, extras=self.extras)
        return self.rotated("bsgemm", bind)

    def theirs(self) -> Contender:
        return self.rotated("", lambda *buffers: partial(self.in_torch, *buffers))


def pack(layer: Layer) -> Helper:
    where = list(layer.mask.nonzero(as_tuple=True))

    def gather(dense: torch.Tensor, out: torch.Tensor) -> None:
        torch.ops.aten.index.Tensor_out(blocks.tiled(dense, layer.case.block), where, out=out)

    return Helper((layer.w,), layer.pack(layer.w), gather)


def unpack(layer: Layer) -> Helper:
    where = layer.mask.nonzero(as_tuple=True)

    def scatter(packed: torch.Tensor, out: torch.Tensor) -> None:
        blocks.tiled(out.zero_(), layer.case.block)[where] = packed

    return Helper((layer.pack(layer.w),), layer.w, scatter)


def backward_activation(layer: Layer) -> Helper:
    def gelu_backward(dy: torch.Tensor, z: torch.Tensor, out: torch.Tensor) -> None:
        torch.ops.aten.gelu_backward.grad_input(dy, z, approximate="tanh", grad_input=out)

    inputs = (layer.dy, layer.random(*layer.dy.shape, seed=6))
    return Helper(inputs, layer.dy, gelu_backward, takes_plan=False, extras=Extras(BSGEMM_ACTIVATION_GELU_TANH))


def backward_bias(layer: Layer) -> Helper:
    return Helper((layer.dy,), layer.bias, lambda dz, out: torch.sum(dz, 0, out=out), takes_plan=False)


def backward_gate(layer: Layer) -> Helper:
    def block_sums(dw: torch.Tensor, w: torch.Tensor, out: torch.Tensor) -> None:
        torch.sum(dw * w, (1, 2), dtype=out.dtype, out=out)

    w = layer.pack(layer.w)
    return Helper((layer.random(*w.shape, seed=7), w), layer.gate, block_sums)


def block_norms(layer: Layer) -> Helper:
    def norms(w: torch.Tensor, out: torch.Tensor) -> None:
        torch.linalg.vector_norm(w, dim=(1, 2), dtype=out.dtype, out=out)

    return Helper((layer.pack(layer.w),), layer.gate, norms)


# By the name of the bsgemm function.
HELPERS: dict[str, Callable[[Layer], Helper]] = {
    make.__name__: make for make in (pack, unpack, backward_activation, backward_bias, backward_gate, block_norms)
}
