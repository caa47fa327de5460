"""Defines operators under torch.ops.bsgemm, and tells when a call can do without one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bsgemm.torch import _private

_library = torch.library.Library("bsgemm", "DEF")
_PLAIN = (Tensor, nn.Parameter)


def is_plain(a: Tensor, b: Tensor) -> bool:
    """Whether a product's operands are tensors in memory, and no transform or tracer needs to see an operator."""
    return (
        not torch.compiler.is_compiling()
        and type(a) in _PLAIN
        and type(b) in _PLAIN
        and not (a.is_meta or a.is_neg() or b.is_neg())
        and not _private.is_watched()
    )


def are_plain(first: Tensor, *others: Tensor | None) -> bool:
    """Then the dispatcher, which takes longer than the rest of a call, can be skipped."""
    return is_plain(first, first) and all(
        each is None or (type(each) in _PLAIN and not each.is_neg()) for each in others
    )


def define(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Any:
    """Returns the operator. `save` and `backward` are its autograd formula."""
    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.bsgemm, name).default
    torch.library.register_fake(operator, functools.partial(_fake_call, fake), lib=_library)
    torch.library.register_autograd(operator, backward or _refusal(name), setup_context=save, lib=_library)
    return operator


def _fake_call(fake: Callable[..., Any], *arguments: object) -> Any:
    """One meta tensor brings a call here, and a result on another device would be left unwritten."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if any(each.is_meta for each in tensors) and not all(each.is_meta for each in tensors[:2]):
        raise ValueError("only some operands are on the meta device; expected all of them, or none")
    return fake(*arguments)


def _refusal(name: str) -> Callable[..., Any]:
    def backward(ctx: Any, *gradients: object) -> None:
        raise NotImplementedError(f"bsgemm::{name} has no derivative")

    return backward
