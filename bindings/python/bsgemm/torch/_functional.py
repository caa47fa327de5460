"""The operators as functions, with defaults and autocast."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm._geometry import Pair
from bsgemm.torch import _chain_op, _dense_ops, _graphs, _sparse_ops
from bsgemm.torch._activations import needs_preactivation
from bsgemm.torch._operands import autocast, refuse_tangents
from bsgemm.torch._sparsity import Sparsity
from bsgemm.torch._tensor import BlockSparseTensor
from bsgemm.torch._traced import values_and_mask


def _sides(block: int | Pair) -> Pair:
    return (block, block) if isinstance(block, int) else block


def _check_mask(mask: Tensor) -> None:
    if not isinstance(mask, Tensor):
        raise TypeError(f"mask is a {type(mask).__name__}; expected a tensor")
    if mask.dim() != 2:
        raise ValueError(f"mask.shape is {list(mask.shape)}; expected two dimensions")


def _sparsity(mask: Tensor, block: int | Pair, shape: Pair | None, storage: str) -> Sparsity:
    _check_mask(mask)
    sides = _sides(block)
    return Sparsity(mask, shape or (mask.shape[0] * sides[0], mask.shape[1] * sides[1]), sides, storage)


def _packed(operand: Any, sparsity: Sparsity) -> Any:
    """A layer's own weight or gate is given as its blocks, which mean something only under its own mask."""
    if not isinstance(operand, BlockSparseTensor) or sparsity.storage != "packed":
        return operand
    values, own = values_and_mask(operand, operand)
    mask, message = sparsity.mask.to(own.device), "mask is not that of the layer whose weight or gate goes with it"
    if torch.compiler.is_compiling() or _graphs.is_captured(own):
        _graphs.assert_equal_on_device(mask, own, message)
    elif not own.is_meta and not torch.equal(mask.bool(), own):
        raise ValueError(message)
    return values


def _keeps_preactivation(activation: str | None, *operands: Tensor | None) -> bool:
    differentiated = torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in operands)
    return differentiated and needs_preactivation(activation)


def forward(
    x: Tensor,
    w: Tensor,
    mask: Tensor,
    block: int | Pair,
    *,
    shape: Pair | None = None,
    storage: str = "packed",
    bias: Tensor | None = None,
    gate: Tensor | None = None,
    activation: str | None = None,
    slope: float | None = None,
) -> Tensor:
    """Returns y = activation(x @ W + bias), for a block-sparse W of [in, out].

    Args:
        x: [..., M, in], or [in] for one row.
        w: [blocks, block rows, block columns] in packed storage, and [out, in] in dense. Any leading dimensions
            broadcast against those before M.
        mask: [in blocks, out blocks], nonzero where a block is present. It is read at every call, which waits for the
            GPU if it is there. Its plans are made when its values are first seen.
        block: A block's side, or its (in, out) sides.
        shape: (in, out), if the last blocks are partial.
        storage: "packed" or "dense".
        bias: [out].
        gate: Scales each block: [blocks] in packed storage, and the mask's shape in dense.
        activation: "relu", "leaky_relu", "gelu", "gelu_tanh" or "silu".
        slope: Of the leaky ReLU; 0.01 by default.
    """
    refuse_tangents(x, w, bias, gate)
    sparsity = _sparsity(mask, block, shape, storage)
    operands = *autocast(x, _packed(w, sparsity), bias), _packed(gate, sparsity)
    keep = _keeps_preactivation(activation, *operands)
    return _sparse_ops.forward(*operands, *sparsity, activation, slope, keep)[0]


def backward_input(
    dy: Tensor,
    w: Tensor,
    mask: Tensor,
    block: int | Pair,
    *,
    shape: Pair | None = None,
    storage: str = "packed",
    gate: Tensor | None = None,
) -> Tensor:
    """Returns dx = dy @ W.T, for dy [..., M, out]. The other arguments are those of `forward`."""
    refuse_tangents(dy, w, gate)
    sparsity = _sparsity(mask, block, shape, storage)
    return _sparse_ops.backward_input(*autocast(dy, _packed(w, sparsity)), _packed(gate, sparsity), *sparsity)


def backward_weights(
    x: Tensor,
    dy: Tensor,
    mask: Tensor,
    block: int | Pair,
    *,
    shape: Pair | None = None,
    storage: str = "packed",
    gate: Tensor | None = None,
    weight_shape: Sequence[int] | None = None,
) -> Tensor:
    """Returns dW = x.T @ dy at the mask's blocks, laid out as `forward`'s w.

    It sums over M, and over the leading dimensions that `weight_shape` lacks: by default, all. In packed storage,
    torch.compile needs `weight_shape`, as it cannot count the blocks.
    """
    refuse_tangents(x, dy, gate)
    sparsity = _sparsity(mask, block, shape, storage)
    if weight_shape is None:
        weight_shape = sparsity.pattern(x).weight_shape if storage == "packed" else sparsity.shape[::-1]
    return _sparse_ops.backward_weights(*autocast(x, dy), _packed(gate, sparsity), *sparsity, weight_shape)


def matmul(
    a: Tensor, b: Tensor, activation: str | None = None, *, bias: Tensor | None = None, slope: float | None = None
) -> Tensor:
    """Returns activation(a @ b + bias), for a [..., M, K] or [K], and b [..., K, N]."""
    if a.dim() == 1:
        return matmul(a[None], b, activation, bias=bias, slope=slope).squeeze(-2)
    refuse_tangents(a, b, bias)
    operands = autocast(a, b, bias)
    return _dense_ops.matmul(*operands, activation, slope, _keeps_preactivation(activation, *operands))[0]


def addmm(x: Tensor, a: Tensor, b: Tensor, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    """Returns alpha * a @ b + beta * x, for a [..., M, K] and b [..., K, N]. x broadcasts against the product."""
    refuse_tangents(x, a, b)
    return _dense_ops.addmm(*autocast(x, a, b), alpha, beta)


def chain(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    scale: float = 1.0,
    activation: str | None = None,
    *,
    mask: Tensor | None = None,
    block: int | Pair | None = None,
    slope: float | None = None,
    association: str = "left",
) -> Tensor:
    """Returns activation(scale * a @ b.T) @ c, as `bsgemm.chain` does.

    The M x N middle matrix is zero outside the blocks of `mask`, which is as in `forward`. It is not saved: the
    backward pass computes it again, and holds it whole, or its blocks if there is a mask.
    """
    if (mask is None) != (block is None):
        raise ValueError("only one of mask and block is set; expected both or neither")
    if mask is not None:
        _check_mask(mask)
    refuse_tangents(a, b, c)
    sides = () if block is None else _sides(block)
    return _chain_op.chain(*autocast(a, b, c), mask, sides, scale, activation, slope, association)
