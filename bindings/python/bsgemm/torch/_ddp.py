"""What DistributedDataParallel and `replicate` need: one mask on all ranks, and buckets that hold only the blocks."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bsgemm.torch import _layouts, _private
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._distributed import agreed
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks, wrap


class _Sink:
    """A plain leaf with the shape of a parameter's values. It collects the gradient, and is what the reducer sees."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self.pattern = blocks, blocks.pattern
        self.leaf = blocks.values.new_zeros(()).expand(blocks.values.shape).detach().requires_grad_()

    def update(self) -> Pattern:
        """Moves the gradient to the parameter's present mask: in place, as it may be a view of a bucket."""
        now, gradient = self.blocks.pattern, self.leaf.grad
        if self.blocks.values.shape != self.leaf.shape:
            raise RuntimeError(
                'a weight that DDP holds has taken another number of blocks, which needs storage="dense"'
            )
        if now is not self.pattern and gradient is not None:
            gradient.detach().copy_(_layouts.carry(gradient.detach(), self.pattern, now, self.blocks.is_gate))
        self.pattern = now
        return now


class _ToSink(torch.autograd.Function):
    """Stays the parameter's `grad_fn`, so that the gradient from every use of it reaches the sink."""

    @staticmethod
    def forward(ctx: Any, parameter: Tensor, leaf: Tensor, sink: _Sink) -> Tensor:
        ctx.sink = sink
        ctx.mark_dirty(parameter)
        ctx.set_materialize_grads(False)
        return parameter

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[None, Tensor | None, None]:
        ctx.sink.update()
        return None, None if gradient is None else wrap(ctx.sink.blocks).follow(gradient).values(), None


class Replicated(BlockSparseTensor):
    """A parameter whose gradient lives in a sink. To everything but autograd it is the leaf that it was."""

    sink: _Sink
    is_leaf = True

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], settings: tuple[Any, ...], size: Any, stride: Any) -> Tensor:
        """The compiler checks each input's class against that of its stand-in, which has no sink."""
        stand_in = BlockSparseTensor.__tensor_unflatten__(inner, settings, size, stride)
        stand_in.__class__ = Replicated
        return stand_in

    @property
    def grad(self) -> Tensor | None:
        if not hasattr(self, "sink"):
            return super().grad
        pattern, values = self.sink.update(), self.sink.leaf.grad
        if values is None:
            return None
        return wrap(Blocks(values.detach(), pattern, self.blocks.is_gate, Role.STATE, is_gradient=True))

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if not hasattr(self, "sink"):
            Tensor.grad.__set__(self, gradient)
            return
        self.sink.update()
        self.sink.leaf.grad = None if gradient is None else self.follow(gradient.detach()).values()

    @property
    def data(self) -> Tensor:
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, new: Tensor) -> None:
        if (new.dtype, new.device) != (self.dtype, self.device):
            self.release()
        BlockSparseTensor.data.__set__(self, new)  # type: ignore[attr-defined]
        if isinstance(self, Replicated):
            self.sink.blocks = self.blocks

    @property
    def requires_grad(self) -> bool:
        return bool(Tensor.requires_grad.__get__(self))

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if not hasattr(self, "sink"):
            Tensor.requires_grad_(self, requires_grad)
        elif requires_grad and not self.requires_grad:
            self.connect()
        elif not requires_grad:
            self.detach_()
        return self

    def connect(self) -> None:
        hooks = _private.hooks_of(self)[0]
        with torch.inference_mode(False), torch.enable_grad(), _private.preserving_version(self):
            _ToSink.apply(self, self.sink.leaf, self.sink)
        _private.run_when_ready(self.grad_fn)  # Or no bucket would be ready before the backward pass ends.
        _private.set_hooks(self, hooks, None)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> Any:
        parameter = weakref.ref(self)
        return self.sink.leaf.register_post_accumulate_grad_hook(lambda _: hook(parameter()))

    def release(self) -> None:
        gradient, trained, hooks = self.grad, self.requires_grad, _private.hooks_of(self)
        self.detach_()
        del self.sink
        self.__class__, self.wrapper = BlockSparseTensor, None
        self.requires_grad_(trained).grad = gradient
        _private.set_hooks(self, *hooks)


def _leaf_for(parameter: Tensor) -> Tensor:
    if not has_blocks(parameter):
        return parameter
    if not isinstance(parameter, Replicated):
        gradient, hooks = parameter.grad, _private.hooks_of(parameter)[1]
        parameter.requires_grad_(False).grad = None
        parameter.sink, parameter.__class__ = _Sink(parameter.blocks), Replicated
        parameter.connect()
        parameter.grad = gradient
        if hooks is not None:
            parameter.register_post_accumulate_grad_hook(lambda self: [each(self) for each in hooks.values()] and None)
    return parameter.sink.leaf


def notice_ddp(parent: nn.Module, name: str, model: nn.Module) -> None:
    """A hook for when any module gets a child, which is the only sign that a model is being wrapped."""
    if not isinstance(parent, DistributedDataParallel) or name != "module":
        return
    for path, layer in model.named_modules():  # DDP would send 8-bit weights again before every forward pass.
        if hasattr(layer, "follow_first_rank"):
            buffers = {name for name, _ in layer.named_buffers(path)}
            if not buffers & parent.parameters_to_ignore:
                layer.follow_first_rank(parent.process_group)
                parent.parameters_to_ignore |= buffers
    named = model.named_parameters()
    sparse = [each for path, each in named if has_blocks(each) and path not in parent.parameters_to_ignore]
    for parameter in sparse:  # DDP is about to send the first rank's weights, through each rank's mask.
        blocks = parameter.blocks
        if parameter.wrapper is not None and parameter.wrapper() is None:
            parameter.release()
        blocks.move(agreed(blocks.pattern, blocks.pattern.present, [parent.process_group], parameter.device))
        parameter.wrapper = weakref.ref(parent)
    if sparse:
        _private.give_reducer(parent, _leaf_for)
