"""The block-sparse layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bsgemm._codes import ACTIVATIONS, code_of, dtype_code
from bsgemm._geometry import Pair
from bsgemm.torch import _eager, _functional, _layouts, _private
from bsgemm.torch._activations import activation_module
from bsgemm.torch._distributed import assign, whole
from bsgemm.torch._kernels import sum_dtype
from bsgemm.torch._mask_copy import MaskCopy
from bsgemm.torch._masked_module import change_masks, new_parameter
from bsgemm.torch._optimizers import Optimizers
from bsgemm.torch._pattern import Pattern, constant
from bsgemm.torch._registry import is_plain
from bsgemm.torch._saved_module import SavedModule
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks
from bsgemm.torch._traced import values_and_mask

_MOST_DIMENSIONS = 8
_FUNCTIONAL_CALL = "torch.nn.utils._named_member_accessor"


class Linear(SavedModule):
    """y = activation(x @ W + bias): an `nn.Linear` whose W has only the blocks of a mask.

    Attributes:
        weight: [out, in], as in `nn.Linear`. It is a `BlockSparseTensor`, which holds the blocks and the mask.
        bias: [out], or None.
        gate: A factor for each block, in the mask's shape, or None. It too is a `BlockSparseTensor`.
    """

    _given_mask: Tensor | None = None  # While torch.func.functional_call has swapped a state dict in.

    def __init__(
        self,
        in_features: int,
        out_features: int,
        block: int | Pair,
        mask: object,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        activation: str | None = None,
        slope: float | None = None,
        gate: bool = False,
        storage: str = "packed",
    ) -> None:
        """Makes a layer with new weights.

        Args:
            block: A block's side, or its (in, out) sides. They need not divide the features.
            mask: [in blocks, out blocks], nonzero where a block is present: lists, or any array on any device.
            activation: "relu", "leaky_relu", "gelu", "gelu_tanh" or "silu", fused into the product.
            slope: Of the leaky ReLU; 0.01 by default.
            gate: Whether each block has a trainable factor, which starts at 1.
            storage: "packed" holds only the blocks. "dense" holds the whole matrix, whatever the mask.
        """
        if isinstance(mask, Tensor) and mask.is_meta:
            raise ValueError("mask is on the meta device; expected one with values, such as a NumPy array")
        pattern = Pattern(mask, (in_features, out_features), block, storage)
        if activation is not None:
            code_of(activation, ACTIVATIONS, "activation")
        if slope is not None and activation != "leaky_relu":
            raise ValueError(f"slope is {slope}; expected it unset, as the activation is {activation!r}")
        dtype_code(dtype or torch.get_default_dtype())
        super().__init__(pattern)
        self.activation, self.slope = activation, None if slope is None else float(slope)

        like = torch.empty(out_features, device=device, dtype=dtype)
        self.register_parameter("weight", new_parameter(pattern, False, like))
        self.register_parameter("bias", nn.Parameter(like) if bias else None)
        self.register_parameter("gate", new_parameter(pattern, True, like) if gate else None)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws as `nn.Linear` does, but by each output's real fan-in: the inputs that its blocks connect."""
        pattern, own = self.pattern, self._own_parameters()
        if "weight" not in own:
            raise ValueError("the layer's weight is parametrized, so it cannot be drawn again")
        if own["weight"].is_meta:
            return
        self._align_gate()
        stored = {name: each.values() if has_blocks(each) else each for name, each in own.items()}
        heights = np.diff(np.r_[0 : self.in_features : self.block[0], self.in_features])
        fan_in = np.repeat(heights @ pattern.present, self.block[1])[: self.out_features]
        like = {"device": own["weight"].device, "dtype": own["weight"].dtype}
        bound = torch.from_numpy((fan_in > 0) / np.sqrt(np.maximum(fan_in, 1))).to(**like)

        def uniform(shape: tuple[int, ...]) -> Tensor:
            return torch.empty(shape, **like).uniform_(-1, 1)

        assign(stored["weight"], uniform(pattern.weight_shape).mul_(_layouts.by_output(pattern, bound)))
        if self.bias is not None:
            assign(self.bias, uniform(self.bias.shape).mul_(bound))
        if "gate" in stored:
            assign(stored["gate"], new_parameter(pattern, True, bound).values())

    def forward(self, input: Tensor) -> Tensor:
        """From [..., in] to [..., out]."""
        try:  # Module.__getattr__ would take a sixth of the call's time on the host.
            parameters = self._parameters
            weight, bias, gate = parameters["weight"], parameters["bias"], parameters["gate"]
        except KeyError:  # One is parametrized.
            weight, bias, gate = self.weight, self.bias, self.gate
        if input.is_nested and input.layout is torch.strided:  # As nn.TransformerEncoder makes for its layers.
            parts = input.unbind()
            return torch.nested.as_nested_tensor(list(self.forward(torch.cat(parts)).split(list(map(len, parts)))))
        if input.ndim > _MOST_DIMENSIONS:
            return self.forward(input.flatten(0, -2)).unflatten(0, input.shape[:-1])
        if is_plain(input, input) and has_blocks(weight) and (gate is None or has_blocks(gate)):
            return _eager.call(input, weight, bias, gate, self.activation, self.slope)

        if _private.is_exporting_onnx():
            raise NotImplementedError("ONNX has no block-sparse product; call bsgemm.torch.densify(model) first")
        if _is_sparse(weight) and (gate is None or _is_sparse(gate)) and not _private.is_transformed():
            values, mask = values_and_mask(weight, weight)
            gate = None if gate is None else values_and_mask(gate, weight)[0]
            return self._through_operator(input, values, bias, gate, mask)
        if self._given_mask is not None:
            return self._through_operator(input, weight, bias, gate, self._given_mask)
        if (holder := self._holder) is None:
            return self._densely(input, weight, bias, gate)
        if not is_plain(input, weight):
            return self._through_operator(input, weight, bias, gate, values_and_mask(holder, holder)[1])
        settings = holder.blocks.pattern, self.activation, self.slope, self._handover
        return _eager.call_gathered(input, weight, bias, gate, *settings)

    def _through_operator(self, x: Tensor, w: Tensor, bias: Tensor | None, gate: Tensor | None, mask: Tensor) -> Tensor:
        return _functional.forward(
            x,
            w,
            mask,
            self.block,
            shape=(self.in_features, self.out_features),
            storage="packed" if w.dim() == 3 else "dense",
            bias=bias,
            gate=gate,
            activation=self.activation,
            slope=self.slope,
        )

    def _densely(self, x: Tensor, weight: Tensor, bias: Tensor | None, gate: Tensor | None) -> Tensor:
        """For torch.func, and for a matrix with no mask, as a parametrization gives. All of that one counts."""
        weight, gate = _masked(weight), None if gate is None else _masked(gate)
        y = nn.functional.linear(x, self._gated(weight, gate), bias)
        return y if self.activation is None else activation_module(self.activation, self.slope)(y)

    def _gated(self, weight: Tensor, gate: Tensor | None) -> Tensor:
        if weight.dim() != 2:
            raise ValueError("the layer has been given packed blocks without their mask; pass the whole state dict")
        if gate is None:
            return weight
        return weight * _layouts.spread(gate, (self.in_features, self.out_features), self.block, "dense")

    @property
    def mask(self) -> Tensor:
        """A copy of the mask: [in blocks, out blocks], true where a block is present."""
        if torch.compiler.is_compiling():
            carrier = self.weight if self._holder is None else self._holder
            return values_and_mask(carrier, carrier)[1].clone()
        device = next(self.parameters()).device
        with torch.inference_mode(False):
            return constant(self.pattern.present, "cpu" if device.type == "meta" else device).as_subclass(MaskCopy)

    @mask.setter
    def mask(self, mask: Tensor) -> None:
        if next((name for name in _private.callers() if name != "torch.nn.modules.module"), "") != _FUNCTIONAL_CALL:
            raise ValueError("a layer's mask cannot be assigned; pass the new one to layer.set_mask()")
        given = mask if self._given_mask is None else None  # The second call puts ours back.
        object.__setattr__(self, "_given_mask", given)

    @property
    def block_count(self) -> int:
        """How many blocks are present."""
        return self.pattern.count

    @property
    def density(self) -> float:
        """The fraction of blocks that are present."""
        return self.block_count / max(self.pattern.present.size, 1)

    def set_mask(self, mask: object, optimizer: Optimizers = None) -> None:
        """Changes the mask. Kept blocks keep their weights, gates, gradients and optimiser state.

        New ones start at zero, with gate 1. Under DDP or FSDP2 every rank must call this, and all take the first
        rank's mask.

        Args:
            optimizer: One or several, whose state then moves at once. Any other's moves at its next step.
        """
        change_masks({"the layer": (self, mask)}, optimizer)

    def dense_weight(self) -> Tensor:
        """The [out, in] matrix that the layer multiplies by, gates included, as a plain, differentiable tensor."""
        if not self.is_sharded and (torch.compiler.is_compiling() or not self._has_own_blocks()):
            return self._gated(self.weight.to_dense(), self.gate).clone()
        return _layouts.to_dense(self.pattern, self._gated_values())

    @torch.no_grad()
    def block_norms(self) -> Tensor:
        """The Frobenius norm of each block, gates included, in the mask's shape. Absent blocks have 0."""
        pattern = self.pattern
        if self.storage == "packed" and (self.is_sharded or self._has_own_blocks()):
            _layouts.clear_unused(pattern, blocks := self._gated_values().clone())
        else:
            blocks = _layouts.from_grid(pattern, _layouts.grid_of_blocks(self.dense_weight(), self.block))
        return _layouts.to_grid(pattern, torch.linalg.vector_norm(blocks, dim=(1, 2), dtype=sum_dtype(blocks.dtype)))

    def _has_own_blocks(self) -> bool:
        return (
            has_blocks(self.weight)
            and self.weight.blocks is self._carrier()
            and (self.gate is None or has_blocks(self.gate))
        )

    def _gated_values(self) -> Tensor:
        self._align_gate()
        weight, gate = (self._parameters["weight"], self.gate) if self.is_sharded else (self.weight, self.gate)
        weight, gate = (each.values() if has_blocks(each) else whole(each) for each in (weight, gate))
        if gate is None:
            return weight
        return weight * _layouts.spread(gate, (self.in_features, self.out_features), self.block, self.storage)

    def extra_repr(self) -> str:
        settings = {
            "in_features": self.in_features,
            "out_features": self.out_features,
            "block": self.block,
            "density": round(self.density, 4),
            "bias": self.bias is not None,
            "activation": self.activation,
            "slope": self.slope,
            "gate": self.gate is not None or None,
            "storage": self.storage,
        }
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def _is_sparse(tensor: Tensor) -> bool:
    return isinstance(tensor, BlockSparseTensor) and (torch.compiler.is_compiling() or has_blocks(tensor))


def _masked(tensor: Tensor) -> Tensor:
    """The same values, but with no gradient outside the mask, even where a transform has wrapped the tensor."""
    if torch.compiler.is_compiling() or not has_blocks(inner := torch.func.debug_unwrap(tensor)):
        return tensor
    pattern = inner.blocks.pattern
    mask = pattern.mask_on(tensor.device)
    return tensor * (mask if inner.blocks.is_gate else _layouts.spread(mask, pattern.shape, pattern.block, "dense"))
