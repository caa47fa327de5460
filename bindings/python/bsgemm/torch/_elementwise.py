"""Elementwise operators on block-sparse tensors' blocks: one at a time, in lists, or as fused optimiser steps."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsgemm.torch import _graphs, _layouts, _private
from bsgemm.torch._blocks import Blocks, Role, is_stepped_by_pytorch
from bsgemm.torch._pattern import AnyPattern, Pattern, latest, union
from bsgemm.torch._tensor import BlockSparseTensor, has_blocks, same_form, wrap

# These give zero where their first operand is zero, and those where all of their tensor operands are.
_SCALINGS = {"mul", "div", "neg", "abs", "sqrt", "sign", "sgn", "tanh", "trunc", "round", "relu", "zero", "nan_to_num"}
_SUMS = {"add", "sub", "lerp", "addcmul", "addcdiv", "maximum", "minimum"}
_STEPS = {"fused_adam", "fused_adamw", "fused_sgd", "fused_adagrad", "amp_foreach_non_finite_check_and_unscale"}
_NOT_ELEMENTWISE = {"norm", "max", "powsum", "copy", "clone"}
_DROPPING = (Role.PARAMETER, Role.STATE)


class Operator:
    """What the rules need to know of an operator's schema."""

    def __init__(self, operator: Any) -> None:
        schema = _private.schema_of(operator)
        name = operator.overloadpacket.__name__.strip("_")
        self.name = name.removeprefix("foreach_")
        self.takes_lists = name.startswith("foreach_") or name in _STEPS
        self.is_elementwise = (
            self.takes_lists or torch.Tag.pointwise in operator.tags or name in ("zero", "fill")
        ) and self.name not in _NOT_ELEMENTWISE
        self.arguments = [argument.name for argument in schema.arguments]
        self.written = {each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write}
        self.results = len(schema.returns)
        keeps_zeros = self.name in _SCALINGS and self.arguments[:1] == ["self"] and not self.written
        takes_first = self.arguments[:1] == ["self"] and "self" in self.written
        has_first_list = str(schema.arguments[0].type).startswith("List") if schema.arguments else False
        self.is_simple = (keeps_zeros or takes_first) and self.takes_lists == has_first_list and self.results < 2
        self.returns_views = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)


describe = functools.cache(Operator)


def _run_alike(operator: Any, about: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The quick way, for optimisers: the operands that meet have one pattern, which stores nothing unused."""
    if not about.is_simple or any(isinstance(each, BlockSparseTensor) for each in kwargs.values()):
        return NotImplemented
    leads = [each.blocks if isinstance(each, BlockSparseTensor) else None for each in _as_list(args[0])]
    if not all(lead is None or getattr(lead.contents[1], "is_tight", False) for lead in leads):
        return NotImplemented
    plain = []
    for argument in args:
        tensors = _as_list(argument)
        is_shared = about.takes_lists and tensors is not argument
        for index, each in enumerate(tensors):
            lead = None if is_shared else leads[index]
            if isinstance(each, BlockSparseTensor):
                blocks = each.blocks
                if lead is None or each.is_view or blocks.loan or blocks.role not in _DROPPING:
                    return NotImplemented
                if blocks.contents[1] is not lead.contents[1] or blocks.is_gate is not lead.is_gate:
                    return NotImplemented
            elif (lead is not None or is_shared) and isinstance(each, Tensor) and each.ndim:
                return NotImplemented
        values = [each.blocks.contents[0] if isinstance(each, BlockSparseTensor) else each for each in tensors]
        plain.append(values if tensors is argument else values[0])
    if not about.written and any(lead is not None and lead.role is not Role.STATE for lead in leads):
        return NotImplemented
    may_fill = about.written and about.name not in _SCALINGS and not is_stepped_by_pytorch()
    if may_fill and any(lead is not None and lead.takes_any_write() for lead in leads):
        return NotImplemented

    result = operator(*plain, **kwargs)
    if about.written:
        return args[0] if about.results else None
    results = [
        each if lead is None else wrap(Blocks(each, lead.contents[1], lead.is_gate, Role.STATE))
        for lead, each in zip(leads, _as_list(result), strict=True)
    ]
    return results if about.takes_lists else results[0]


def _as_list(argument: Any) -> list[Any]:
    return argument if type(argument) is list else [argument]


def run(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Returns NotImplemented, with nothing changed, if the operands need the dense matrix."""
    about = describe(operator)
    if (result := _run_alike(operator, about, args, kwargs)) is not NotImplemented:
        return result
    named = dict(zip(about.arguments, args, strict=False)) | kwargs
    if about.takes_lists:
        names = [name for name, each in named.items() if isinstance(each, list) and each and torch.is_tensor(each[0])]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*(named[name] for name in names), strict=True)]
    else:
        names = [name for name, each in named.items() if torch.is_tensor(each)]
        rows = [{name: named[name] for name in names}]
    if about.results > 1 or any(
        isinstance(each, BlockSparseTensor) for name, each in named.items() if name not in names
    ):
        return NotImplemented
    groups = [_Group(about, row, named) for row in rows]
    if not all(group.can_stay_sparse() for group in groups):
        return NotImplemented

    unwrapped = [group.unwrap() for group in groups]
    plain = named | {
        name: [row[name] for row in unwrapped] if about.takes_lists else unwrapped[0][name] for name in names
    }
    result = operator(*(plain[name] for name in about.arguments[: len(args)]), **{name: plain[name] for name in kwargs})
    if about.written:
        for group in groups:
            group.finish()
        return named[next(iter(about.written))] if about.results else None
    if about.takes_lists:
        return [group.wrap(each) for group, each in zip(groups, result, strict=True)]
    return groups[0].wrap(result)


def _is_filled(tensor: Tensor) -> bool:
    """Outside compiled code, which must see a write on the tensor itself."""
    if not isinstance(tensor, BlockSparseTensor) or tensor.is_view:
        return False
    return tensor.blocks.role is Role.FULL and isinstance(tensor.blocks.contents[1], Pattern)


class _Group:
    """The tensors that meet element by element."""

    def __init__(self, about: Operator, tensors: dict[str, Tensor], named: dict[str, Any]) -> None:
        tensors = {name: each.blocks.values if _is_filled(each) else each for name, each in tensors.items()}
        self._about, self._tensors, self._named = about, tensors, named
        self._sparse = {name: each.blocks for name, each in tensors.items() if isinstance(each, BlockSparseTensor)}
        self._written = [blocks for name, blocks in self._sparse.items() if name in about.written]

    def can_stay_sparse(self) -> bool:
        if not self._sparse:
            return True
        first = next(iter(self._sparse))
        lead, size = self._sparse[first], self._tensors[first].shape
        if not all(has_blocks(self._tensors[name]) and same_form(lead, each) for name, each in self._sparse.items()):
            return False
        dense = {name: each for name, each in self._tensors.items() if name not in self._sparse and each.dim()}
        gives_zero = self._gives_zero()
        self._keeps_zeros = gives_zero and not dense
        if not self._about.written:
            # Traced code could not fill such a result later, as a COPY allows.
            is_traced = not isinstance(lead.contents[1], Pattern)
            return self._keeps_zeros and not (is_traced and self._role() is Role.COPY)
        if not self._written or dense.keys() & self._about.written:
            return False
        if not gives_zero and any(each.takes_any_write() for each in self._written):
            return False
        return all(torch.broadcast_shapes(each.shape, size) == size for each in dense.values())

    def _gives_zero(self) -> bool:
        """Where every block-sparse operand is zero. A quotient of two counts, as if its divisor had an epsilon."""
        name, named = self._about.name, self._named
        if name in _STEPS:
            return True
        if name in _SUMS:
            terms = named.keys() & {"self", "other", "end", "tensors1", "tensor1"}
            return terms <= self._sparse.keys() and not named.keys() & {"scalar", "scalars"} - self._factors()
        if name == "pow":
            return "self" in self._sparse and isinstance(named["exponent"], int | float) and named["exponent"] > 0
        if name == "clamp" and not self._tensors.keys() & {"min", "max"}:
            return "self" in self._sparse and (named.get("min") or 0) <= 0 <= (named.get("max") or 0)
        return name in _SCALINGS and ("self" in self._sparse or (name == "mul" and "other" in self._sparse))

    def _factors(self) -> set[str]:
        return {"scalars"} if self._about.name in ("addcmul", "addcdiv") else set()

    def _role(self) -> Role:
        return Role.STATE if any(each.role is Role.STATE for each in self._sparse.values()) else Role.COPY

    def unwrap(self) -> dict[str, Tensor]:
        if not self._sparse:
            return self._tensors
        self._pattern = pattern = self._common_pattern()
        if isinstance(pattern, Pattern):
            for blocks in self._written:
                blocks.move(pattern, forgets=blocks.role is not Role.COPY)
                if blocks.role is Role.COPY:  # An optimiser's new moments become state.
                    blocks.role = self._role()
        lead = self._written[0] if self._written else next(iter(self._sparse.values()))
        size = _layouts.size_of(pattern, lead.is_gate)

        def values_of(name: str, tensor: Tensor) -> Tensor:
            if name not in self._sparse:
                return lead.select(tensor.expand(size)) if tensor.dim() else tensor
            blocks = self._sparse[name]
            if isinstance(pattern, Pattern) or blocks.contents[1] is pattern:
                return blocks.under(pattern, forgets=blocks.role is Role.STATE)
            _graphs.assert_one_mask(blocks.contents[1], pattern, tensor.device)
            return blocks.values

        return {name: values_of(name, tensor) for name, tensor in self._tensors.items()}

    def _common_pattern(self) -> AnyPattern:
        """It has every operand's blocks, except that state follows its layer, and what drops writes keeps its own."""
        operands = [*self._written, *self._sparse.values()]
        first = operands[0].current()[1]
        if not isinstance(first, Pattern) or all(each.current()[1] is first for each in operands[1:]):
            return first
        if (updated := next((each for each in self._written if each.role is Role.PARAMETER), None)) is not None:
            # It gains another layer's blocks, and not those that it has dropped.
            own, weights = updated.pattern, [each.pattern for each in operands if each.role is not Role.STATE]
            others = [each for each in weights if each.origin != own.origin and self._about.name in _SUMS]
            return own.with_mask(union([own, *others]).present) if others else own

        def followed(state: Pattern) -> Pattern:
            return latest(each.pattern for each in operands if each.pattern.origin == state.origin)

        terms = [followed(each.pattern) if each.role is Role.STATE else each.pattern for each in operands]
        return terms[0] if self._written and self._written[0].is_gradient else union(terms)

    def finish(self) -> None:
        for blocks in self._written:
            self._clear(blocks)

    def wrap(self, values: Tensor) -> Tensor:
        if not self._sparse:
            return values
        blocks = Blocks(values, self._pattern, next(iter(self._sparse.values())).is_gate, self._role())
        self._clear(blocks)
        return wrap(blocks)

    def _clear(self, blocks: Blocks) -> None:
        divides_by_zero = self._about.name == "addcdiv" or (self._about.name == "div" and "other" in self._sparse)
        if divides_by_zero or not self._keeps_zeros:
            _layouts.clear_unused(blocks.contents[1], blocks.values, blocks.is_gate)
