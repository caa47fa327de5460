"""The tensor that a layer's weight and gate are. Its operators are in _dispatch.py."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Sequence
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from bsgemm._geometry import Pair
from bsgemm.torch import _layouts, _private
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._pattern import AnyPattern, Pattern, TracedPattern, owner_of, rebuild_pattern
from bsgemm.torch._sparsity import Sparsity

_stored_gradient = Tensor.grad.__get__
_FULL = Role.FULL  # An enum's attributes are slow to read.


class BlockSparseTensor(Tensor):
    """Acts as a dense matrix that is zero outside a mask, and holds only the blocks, with their mask.

    A layer's weight is one, as are its gate, their gradients and an optimiser's state for them. Elementwise operations
    run on the blocks. All others run on a dense copy.
    """

    blocks: Blocks
    is_view: bool
    wrapper: weakref.ref[Any] | None = None  # The DistributedDataParallel that holds this parameter.
    assigned_gradient: Tensor | None = None  # A dense one stays as it is, since its owner may go on using its memory.

    __torch_function__ = _private.no_torch_function

    def __new__(cls, data: Tensor, requires_grad: bool = True, **_: object) -> Any:
        """As `nn.Parameter`, since loaders make a parameter anew by calling its class."""
        if data.dim() != 2:
            raise TypeError("a sparse layer's weights cannot be set without their mask; use load_state_dict()")
        return nn.Parameter(data, requires_grad)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def values(self) -> Tensor:
        """The memory behind the tensor, laid out as in a checkpoint. It is differentiable."""
        if not has_blocks(self):
            raise ValueError("this tensor is a view of a block-sparse one, or has been filled; use to_dense()")
        if torch.is_grad_enabled() and self.requires_grad:
            return linked(self, *self.blocks.current())
        return self.blocks.current()[0].detach()

    def to_dense(self) -> Tensor:
        """A plain copy. It is differentiable."""
        return torch.cat([self[None]])[0]

    def follow(self, gradient: Any) -> Any:
        """A gradient under this tensor's present mask."""
        if gradient is None or not has_blocks(self):
            return gradient
        pattern, is_gate = self.blocks.current()[1], self.blocks.is_gate
        if not isinstance(pattern, Pattern):
            return gradient
        if has_blocks(gradient) and gradient.blocks.current()[1] is pattern:
            gradient.blocks.is_gradient = True
            return gradient
        with torch.inference_mode(False), torch.set_grad_enabled(gradient.requires_grad):
            if has_blocks(gradient) and not gradient.requires_grad and gradient.blocks.pattern.block == pattern.block:
                return _as_gradient(gradient.blocks.under(pattern), pattern, is_gate)
            return _as_gradient(_layouts.from_dense(pattern, gradient.to_dense(), is_gate), pattern, is_gate)

    @property
    def grad(self) -> Tensor | None:
        """A parent that multiplies by the weight leaves a dense gradient, and a change of mask an outdated one."""
        if torch.compiler.is_compiling():  # Its own way to the stored gradient would be this property.
            return _gradient_outside_compiler(self)
        stored, own = _stored_gradient(self), self.blocks
        if stored is None or stored is self.assigned_gradient:
            return stored
        if own.loan is None and has_blocks(stored) and stored.blocks.contents[1] is own.contents[1]:
            stored.blocks.is_gradient = True  # Autograd may have stored a copy of the one that it was given.
            return stored
        gradient = self.follow(stored)
        if gradient is not stored:
            Tensor.grad.__set__(self, gradient)
        return gradient

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        old = _stored_gradient(self)
        Tensor.grad.__set__(self, gradient)
        for each, is_gradient in ((old, False), (gradient, True)):
            if has_blocks(each):
                each.blocks.is_gradient = is_gradient
        self.assigned_gradient = None if has_blocks(gradient) else gradient

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    @property
    def data(self) -> Tensor:
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, new: Tensor) -> None:
        """PyTorch's own would take the type and the device, and leave the values."""
        own = self.blocks
        check_matrix(self, new)
        if has_blocks(new) and same_form(own, new.blocks) and new.blocks.pattern.storage == own.pattern.storage:
            blocks = new.blocks
        else:
            blocks, dense = Blocks(*own.current(), own.is_gate, own.role, own.is_gradient), new.detach().to_dense()
            if own.takes_any_write():
                blocks.fill(dense.contiguous())
            else:
                blocks.contents = own.select(dense), own.pattern
        Tensor.data.__set__(self, wrap(blocks))
        self.blocks, self.is_view = blocks, False
        if own.role is Role.PARAMETER:
            _make_parameter(blocks)
            own.owners -= self._is_param
            own.role = Role.PARAMETER if own.owners else Role.COPY
            if not own.is_gate and own.pattern.bytes != blocks.pattern.bytes:
                own.pattern.is_outdated = lambda: True

    @property
    def _is_param(self) -> bool:
        """Set by `nn.Parameter`, and read by `isinstance`."""
        return bool(vars(self).get("is_parameter", False))

    @_is_param.setter
    def _is_param(self, value: bool) -> None:
        self.is_parameter = value
        if value and has_blocks(self):
            _make_parameter(self.blocks)

    def release(self) -> None:
        """Ends what a DistributedDataParallel has done to this parameter."""
        self.wrapper = None

    # ---- What PyTorch would look for in memory

    def data_ptr(self) -> int:
        raise TypeError("a block-sparse tensor's memory is not a matrix; use its values() or to_dense()")

    def untyped_storage(self) -> Any:
        """That of the values, for whoever counts memory. PyTorch's tracers need the wrapper's own, which is empty."""
        is_internal = next(_private.callers(), "").startswith("torch.")
        return Tensor.untyped_storage(self if is_internal else self.blocks.values)

    @property
    def nbytes(self) -> int:
        return int(self.blocks.values.nbytes)

    def share_memory_(self) -> Tensor:
        self.blocks.values.share_memory_()
        return self

    def is_shared(self) -> bool:
        return bool(self.blocks.values.is_shared())

    def numpy(self, *, force: bool = False) -> Any:
        """A copy, and read-only so that a write is not lost."""
        array = self.to_dense().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        return self.detach().to_dense().tolist()

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.data_ptr()

    def __repr__(self, *, tensor_contents: object = None) -> str:
        values, pattern = self.blocks.contents
        settings = f"size={tuple(self.shape)}, block={pattern.block}, dtype={self.dtype}, device='{self.device}'"
        if not _private.is_symbolic(values):
            settings = f"{self.detach().to_dense()!r}, {settings}"
        return f"BlockSparseTensor({settings}{', requires_grad=True' * self.requires_grad})"

    # ---- Copies

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not has_blocks(self):
            return copy.deepcopy(self.detach().to_dense().requires_grad_(self.requires_grad), memo)
        own = self.blocks
        pattern = copy.deepcopy(own.pattern, memo)
        twin = wrap(Blocks(own.values.clone(), pattern, own.is_gate, self._role_of_copy()))
        return nn.Parameter(twin, self.requires_grad) if self._is_param else twin.requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not has_blocks(self):
            return self.detach().to_dense().requires_grad_(self.requires_grad).__reduce_ex__(protocol)
        own = self.blocks
        return rebuild_tensor, (*own.current(), own.is_gate, self._role_of_copy().name, self.requires_grad)

    def _role_of_copy(self) -> Role:
        return Role.COPY if self.blocks.role is Role.PARAMETER and not self._is_param else self.blocks.role

    # ---- The compiler's view. The mask is a tensor, so that a new one of the same size needs no new code.

    @property
    def _stored(self) -> Tensor:
        return self.blocks.values

    @property
    def _mask(self) -> Tensor:
        values, pattern = self.blocks.current()
        mask = pattern.mask_on(values.device)
        # An exported program that is lowered makes a parameter of it, and that needs a floating type.
        return mask.float() if next(_private.callers(), "").endswith(".subclass_parametrization") else mask

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        blocks, pattern = self.blocks, self.blocks.contents[1]
        view = (self.storage_offset(), self.dtype) if self.is_view else None
        return ["_stored", "_mask"], (
            pattern.shape,
            pattern.block,
            pattern.storage,
            blocks.is_gate,
            blocks.role.name,
            blocks.is_gradient,
            view,
        )

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], settings: tuple[Any, ...], size: Any, stride: Any) -> Tensor:
        shape, block, storage, is_gate, role, is_gradient, view = settings
        pattern = pattern_of(inner["_stored"], inner["_mask"].bool(), shape, block, storage)
        blocks = Blocks(inner["_stored"], pattern, is_gate, Role[role], is_gradient)
        return wrap(blocks) if view is None else wrap(blocks, size, stride, *view)


@_private.never_compiled
def _gradient_outside_compiler(tensor: BlockSparseTensor) -> Tensor | None:
    stored = _stored_gradient(tensor)
    return stored if stored is tensor.assigned_gradient else tensor.follow(stored)


def wrap(
    blocks: Blocks,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
    dtype: torch.dtype | None = None,
) -> BlockSparseTensor:
    """The whole tensor, or the view that a size, strides, an offset and a type make of its row-major dense form."""
    values, pattern = blocks.contents
    whole = _layouts.size_of(pattern, blocks.is_gate)
    geometry = (whole,) if size is None else (size, stride, offset)
    tensor: BlockSparseTensor = _private.make_wrapper(
        BlockSparseTensor, *geometry, dtype=dtype or values.dtype, device=values.device
    )
    tensor.blocks = blocks
    tensor.is_view = size is not None and (
        tuple(size) != whole or offset != 0 or not tensor.is_contiguous() or tensor.dtype != values.dtype
    )
    return tensor


def parameter(values: Tensor, pattern: Pattern, is_gate: bool, requires_grad: bool = True) -> BlockSparseTensor:
    made: BlockSparseTensor = nn.Parameter(wrap(Blocks(values, pattern, is_gate, Role.COPY)), requires_grad)
    return made


def has_blocks(tensor: object) -> TypeGuard[BlockSparseTensor]:
    """Whether it is a whole block-sparse tensor."""
    return isinstance(tensor, BlockSparseTensor) and not tensor.is_view and tensor.blocks.role is not _FULL


def check_matrix(target: Tensor, source: Tensor) -> None:
    if source.shape != target.shape:
        raise ValueError(
            f"a block-sparse tensor of shape {list(target.shape)} cannot take values of shape {list(source.shape)}. "
            "Packed blocks go with their mask: load them with load_state_dict(), or write to the tensor's values()"
        )


def pattern_of(values: Tensor, mask: Tensor, shape: Pair, block: Pair, storage: str) -> AnyPattern:
    """The way back from the two tensors that the compiler knows."""
    if _private.is_symbolic(mask):
        owner = owner_of(mask) if type(mask) is Tensor else None
        return owner or TracedPattern(mask, shape, block, storage, values.shape[0])
    return Sparsity(mask, shape, block, storage).pattern()


def rebuild_tensor(values: Tensor, pattern: Pattern, is_gate: bool, role: str, requires_grad: bool) -> Tensor:
    """Saved optimisers name this function and its arguments, so both must stay."""
    if values.shape != (expected := pattern.gate_shape if is_gate else pattern.weight_shape):
        raise ValueError(f"a saved block-sparse tensor has values of {list(values.shape)}; expected {list(expected)}")
    if Role[role] is Role.PARAMETER:
        return parameter(values, pattern, is_gate, requires_grad)
    return wrap(Blocks(values, pattern, is_gate, Role[role])).requires_grad_(requires_grad)


torch.serialization.add_safe_globals([rebuild_pattern, rebuild_tensor])


def same_form(first: Blocks, second: Blocks) -> bool:
    """Whether the two differ at most in their masks and storage."""
    one, other = first.contents[1], second.contents[1]
    return (first.is_gate, one.shape, one.block) == (second.is_gate, other.shape, other.block)


def _make_parameter(blocks: Blocks) -> None:
    blocks.role, (values, pattern) = Role.PARAMETER, blocks.contents
    blocks.owners += 1
    if isinstance(pattern, Pattern):
        pattern.adopt(values.device)


def linked(tensor: Tensor, values: Tensor, pattern: AnyPattern) -> Tensor:
    """Ties values that the tensor has or had to it, for autograd."""
    return _Values.apply(tensor, (values, pattern))


def gradient_for(blocks: Blocks, gradient: Tensor, pattern: Pattern) -> Tensor:
    """From that of values under `pattern`, which the blocks may have left since."""
    values, now = blocks.contents
    if now is not pattern and isinstance(now, Pattern):
        gradient, pattern = _layouts.carry(gradient, pattern, now, blocks.is_gate), now
    if gradient.dtype is not values.dtype:
        gradient = gradient.to(values.dtype)
    return _as_gradient(gradient.contiguous(), pattern, blocks.is_gate)


class _Values(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: BlockSparseTensor, contents: tuple[Tensor, Pattern]) -> Tensor:
        ctx.blocks, ctx.pattern = tensor.blocks, contents[1]
        return contents[0].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient_for(ctx.blocks, gradient, ctx.pattern), None


class _Wrapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Pattern, is_gate: bool) -> Tensor:
        ctx.pattern, ctx.is_gate = pattern, is_gate
        return wrap(Blocks(values.detach(), pattern, is_gate, Role.STATE, is_gradient=True))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _layouts.from_dense(ctx.pattern, gradient.to_dense(), ctx.is_gate), None, None


def _as_gradient(values: Tensor, pattern: Pattern, is_gate: bool) -> Tensor:
    if values.requires_grad:
        return _Wrapped.apply(values, pattern, is_gate)
    return wrap(Blocks(values, pattern, is_gate, Role.STATE, is_gradient=True))
