"""How each of PyTorch's operators runs on block-sparse tensors. One without a rule gets the dense matrix."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from bsgemm.torch import _elementwise, _graphs, _layouts, _private, _traced
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._elementwise import describe
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._tensor import BlockSparseTensor, check_matrix, has_blocks, same_form, wrap

Arguments: TypeAlias = Sequence[Any]
Keywords: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[[Any, Arguments, Keywords], Any]
"""May return NotImplemented, for the dense matrix."""


def _dense_form(matrices: dict[Blocks, Tensor], tensor: BlockSparseTensor) -> Tensor:
    """Views of the same blocks become views of one matrix."""
    if tensor.blocks not in matrices:
        matrices[tensor.blocks] = tensor.blocks.dense()
    matrix = matrices[tensor.blocks]
    return _part_of(matrix, tensor) if tensor.is_view else matrix


def _part_of(matrix: Tensor, view: Tensor) -> Tensor:
    memory = matrix if view.dtype == matrix.dtype else matrix.view(-1).view(view.dtype)
    return memory.as_strided(view.shape, view.stride(), view.storage_offset())


def _densely(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Runs on dense copies, and writes back those that the operator changes."""
    about = describe(operator)
    matrices: dict[Blocks, Tensor] = {}
    originals: dict[int, BlockSparseTensor] = {}
    named = dict(zip(about.arguments, args, strict=False)) | kwargs
    dense = _private.tree_map_only(BlockSparseTensor, functools.partial(_dense_form, matrices), named)
    result = operator(*(dense[name] for name in about.arguments[: len(args)]), **{name: dense[name] for name in kwargs})
    for name in about.written & named.keys():
        pairs = (
            zip(named[name], dense[name], strict=True)
            if isinstance(named[name], list)
            else [(named[name], dense[name])]
        )
        originals |= {id(copy): tensor for tensor, copy in pairs if isinstance(tensor, BlockSparseTensor)}
    for blocks in {tensor.blocks for tensor in originals.values()}:
        blocks.write(matrices[blocks])
    return _private.tree_map_only(Tensor, lambda each: originals.get(id(each), each), result) if originals else result


def _alias(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    (tensor,) = args
    if tensor.is_view or torch.is_inference_mode_enabled() != tensor.is_inference():
        return _view(operator, args, kwargs)
    return wrap(tensor.blocks)


def _view(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A view shares the blocks, and notes which part of the dense matrix it stands for."""
    tensor, *rest = args
    if not isinstance(tensor, BlockSparseTensor):
        return NotImplemented
    size = _layouts.size_of(tensor.blocks.contents[1], tensor.blocks.is_gate)
    with _private.without_modes():
        matrix = torch.empty(size, dtype=tensor.blocks.values.dtype, device="meta")
        views = operator(_part_of(matrix, tensor), *rest, **kwargs)
    if isinstance(views, Tensor) and views.is_neg():
        return NotImplemented
    with torch.inference_mode(tensor.is_inference()):  # As PyTorch's own views take after their base.
        return _private.tree_map_only(
            Tensor,
            lambda view: wrap(tensor.blocks, view.shape, view.stride(), view.storage_offset(), view.dtype),
            views,
        )


def _like(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A copy, or a new tensor for the same blocks."""
    tensor, *rest = args
    name = describe(operator).name
    if not has_blocks(tensor) or not (kwargs.get("dtype") or tensor.dtype).is_floating_point:
        return NotImplemented
    values, pattern = tensor.blocks.current()
    role = Role.STATE if tensor.blocks.role is Role.STATE else Role.COPY
    if any(rest) or (role is Role.COPY and not isinstance(pattern, Pattern)):  # Traced code could not fill it later.
        return NotImplemented
    made = torch.zeros_like(values, **kwargs) if name == "empty_like" else operator(values, *rest, **kwargs)
    return wrap(Blocks(made, pattern, tensor.blocks.is_gate, role))


def _new(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Takes only the type and the device, except where autograd makes room for a gradient."""
    tensor, *rest = args
    is_alike = describe(operator).name == "new_empty_strided" and rest == [list(tensor.shape), list(tensor.stride())]
    if is_alike and has_blocks(tensor) and tensor.blocks.role is Role.STATE:
        return _like(torch.ops.aten.zeros_like.default, [tensor], kwargs)
    return operator(tensor.blocks.values, *rest, **kwargs | {"dtype": kwargs.get("dtype") or tensor.dtype})


def _of_values(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    return operator(args[0].blocks.values, *args[1:], **kwargs)


def _reduction(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Over all elements, where zeros add nothing."""
    named = dict(zip(describe(operator).arguments, args, strict=False)) | kwargs
    tensors = args[0] if isinstance(args[0], list) else [args[0]]
    sparse = [each for each in tensors if isinstance(each, BlockSparseTensor)]
    if named.get("dim") or named.get("keepdim") or "out" in named or not named.get("ord", 2) > 0:
        return NotImplemented
    if not all(has_blocks(each) and each.blocks.values.numel() for each in sparse):
        return NotImplemented
    values = [each.blocks.values if isinstance(each, BlockSparseTensor) else each for each in tensors]
    return operator(values if isinstance(args[0], list) else values[0], *args[1:], **kwargs)


def _copy(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A block-sparse source brings its mask."""
    target, source, *rest = args
    if has_blocks(target) and source.dim() > target.dim() and source.shape[0] != 1:
        check_matrix(target, source)
    if not (has_blocks(target) and has_blocks(source)):
        return NotImplemented
    blocks, pattern = target.blocks, target.blocks.current()[1]
    if not isinstance(pattern, Pattern):
        return _traced_copy(operator, target, source)
    if not same_form(blocks, source.blocks):
        if blocks.role is Role.COPY:
            return NotImplemented
        found, expected = ((list(each.shape), each.blocks.pattern.block) for each in (source, target))
        raise ValueError("the source is {} in blocks of {}; expected {} in blocks of {}".format(*found, *expected))
    if source.blocks.pattern.bytes != pattern.bytes:
        _adopt(blocks, source.blocks.pattern.present)
    given, given_pattern = source.blocks.current()
    if given_pattern.storage != pattern.storage:
        given = _layouts.from_dense(blocks.pattern, source.blocks.dense(), blocks.is_gate)
    operator(blocks.values, given, *rest, **kwargs)
    return target


def _traced_copy(operator: Any, target: BlockSparseTensor, source: BlockSparseTensor) -> Any:
    """Compiled code cannot change a mask."""
    (values, pattern), (given, other) = target.blocks.contents, source.blocks.contents
    if not same_form(target.blocks, source.blocks) or values.shape != given.shape:
        return NotImplemented
    if _private.is_functional(values) == _private.is_functional(given):  # Or the compiler is storing its own result.
        _graphs.assert_one_mask(pattern, other, values.device)
    operator(values, given)
    return target


def _adopt(blocks: Blocks, mask: object) -> None:
    blocks.move(blocks.pattern.with_mask(mask))


def _copy_each(operator: Any, args: Arguments, kwargs: Keywords) -> None:
    for target, source in zip(args[0], args[1], strict=True):
        target.copy_(source, *args[2:], **kwargs)


def _collective(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """The ranks first agree on a mask: the sender's, or for a reduction the blocks of all."""
    tensors, boxed_group, *rest = args
    if not all(has_blocks(each) for each in tensors):
        return _collective_densely(operator, args, kwargs)
    group = torch.distributed.ProcessGroup.unbox(boxed_group)
    for blocks in (each.blocks for each in tensors):
        mask = blocks.pattern.mask_on(blocks.values.device).to(torch.uint8)
        if describe(operator).name == "broadcast":
            torch.distributed.broadcast(mask, group=group, group_src=rest[0])
        else:
            torch.distributed.all_reduce(mask, torch.distributed.ReduceOp.MAX, group)
        _adopt(blocks, mask)
    return tensors, operator([each.blocks.values for each in tensors], boxed_group, *rest, **kwargs)[1]


def _collective_densely(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Waits, since the schema does not say what is written, and what has arrived must be written back."""
    matrices: dict[Blocks, Tensor] = {}
    plain = _private.tree_map_only(BlockSparseTensor, functools.partial(_dense_form, matrices), args)
    sent = {blocks: matrix.clone() for blocks, matrix in matrices.items()}
    result = operator(*plain, **kwargs)
    if (work := result[-1] if isinstance(result, tuple) else result) is not None:
        _private.wait_for(work)
    received = {blocks: matrix for blocks, matrix in matrices.items() if not torch.equal(matrix, sent[blocks])}
    for blocks, matrix in received.items():
        if not blocks.takes_any_write() and blocks.select(matrix).count_nonzero() != matrix.count_nonzero():
            raise ValueError(f"{operator} brought values outside a block-sparse tensor's mask; broadcast it whole")
    for blocks, matrix in received.items():
        blocks.write(matrix)
    return result


def _refuse_reshaping(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    raise NotImplementedError(
        f"{operator} would give a block-sparse tensor other memory or another shape; use to_dense()"
    )


def _decompose(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Autograd would have, but it is off in inference mode."""
    return operator.decompose(*args, **kwargs)


_RULES: dict[str, Rule] = {
    name: rule
    for rule, names in {
        _alias: "aten::detach aten::alias",
        _like: "aten::clone aten::_to_copy aten::zeros_like aten::empty_like aten::full_like aten::_pin_memory",
        _new: "aten::new_empty aten::new_zeros aten::new_ones aten::new_full aten::new_empty_strided",
        _of_values: "aten::is_pinned aten::record_stream prim::device",
        _reduction: "aten::sum aten::count_nonzero aten::linalg_vector_norm aten::_foreach_norm",
        _copy: "aten::copy_",
        _copy_each: "aten::_foreach_copy_",
        _collective: "c10d::broadcast_ c10d::allreduce_",
        _traced.dispatch_values: "bsgemm::_values",
        _traced.dispatch_wrap: "bsgemm::_wrap",
    }.items()
    for name in names.split()
}


@functools.cache
def _rule_for(operator: Any) -> Rule:
    name, about = _private.schema_of(operator).name, describe(operator)
    if name in _RULES:
        return _RULES[name]
    if operator.namespace == "c10d":
        return _collective_densely
    if torch.Tag.inplace_view in operator.tags:
        return _refuse_reshaping
    if _private.is_composite(operator):
        return _decompose
    if about.returns_views:
        return _view
    return _elementwise.run if about.is_elementwise else _densely


def _dispatch(cls: type, operator: Any, types: object, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
    result = _rule_for(operator)(operator, args, kwargs or {})
    return _densely(operator, args, kwargs or {}) if result is NotImplemented else result


_private.hide_from_compiler(_dispatch)  # After a graph break, it would take the rules for the program's own code.
BlockSparseTensor.__torch_dispatch__ = classmethod(_dispatch)
