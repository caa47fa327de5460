"""All that this package takes from PyTorch beyond its documented interface. test_private.py tries each piece."""

import gc
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.optim import optimizer
from torch.utils import _foreach_utils, _python_dispatch, _pytree

# The public ways to these take microseconds, and a layer's call is a few of those.
is_any_autocast_enabled = torch._C._is_any_autocast_enabled
any_requires_grad = torch._C._any_requires_grad
is_transformed = torch._C._are_functorch_transforms_active
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)

make_wrapper = Tensor._make_wrapper_subclass
no_torch_function = torch._C._disabled_torch_function_impl
without_torch_functions = torch._C.DisableTorchFunctionSubclass
assert_on_device = torch._assert_async
without_modes = _python_dispatch._disable_current_modes
preserving_version = torch.autograd._unsafe_preserve_version_counter
never_compiled = torch._disable_dynamo  # The public one imports the compiler at once, which takes seconds.
tree_map_only = _pytree.tree_map_only
tree_leaves = _pytree.tree_leaves
TorchDispatchMode = _python_dispatch.TorchDispatchMode

current_node = torch._C._current_autograd_node
next_node_number = torch.autograd._get_sequence_nr
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


def is_watched() -> bool:
    """Whether a dispatch mode, a transform or the JIT's tracer needs to see operators."""
    return bool(torch._C._len_torch_dispatch_stack() or is_transformed() or torch._C._is_tracing())


def is_exporting_onnx() -> bool:
    """The public function is always false under Dynamo, which the exporter falls back on."""
    return "torch.onnx" in sys.modules and bool(torch.onnx.is_in_onnx_export())


is_exporting_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]  # Dynamo calls it, and does not trace it.


def is_symbolic(tensor: Tensor) -> bool:
    """Whether the tensor has no values to read."""
    return tensor.is_meta or isinstance(tensor, FakeTensor | FunctionalTensor)


def is_functional(tensor: Tensor) -> bool:
    return isinstance(tensor, FunctionalTensor)


def has_dual_level() -> bool:
    return bool(forward_ad._current_level >= 0)


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def users_of(tensor: Tensor) -> int:
    """How many hold the tensor's memory."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


def number_of(node: Any) -> int:
    """Each thread numbers its autograd nodes in the order of their making."""
    return int(node._sequence_nr())


def run_when_ready(node: Any) -> None:
    """Gives the node an accumulator's priority, where the engine would leave an old node to the last."""
    node._set_sequence_nr(2**64 - 1)


def schema_of(operator: Any) -> Any:
    return operator._schema


def is_composite(operator: Any) -> bool:
    return bool(operator._can_decompose())


def wait_for(work: Any) -> None:
    """For the work that a collective's operator returns."""
    unboxed = torch._C._distributed_c10d.Work.unbox(work)
    if unboxed is not None:
        unboxed.wait()


def allow_foreach(kind: type) -> None:
    """Optimisers and gradient clipping default to their foreach kernels only for the types on these lists."""
    for kinds in (_foreach_utils._foreach_supported_types, optimizer._foreach_supported_types):
        kinds.append(kind)


def check_swappable(tensor: Tensor, name: str) -> None:
    spare = torch.empty(0)
    try:
        torch._C._swap_tensor_impl(tensor, spare)
    except RuntimeError:
        raise ValueError(f"something holds a weak reference to {name}, so it cannot be converted in place") from None
    torch._C._swap_tensor_impl(tensor, spare)


def swap(first: Tensor, second: Tensor) -> None:
    """As `torch.utils.swap_tensors`, which refuses a tensor that a graph or a compiled function has seen."""
    torch._C._swap_tensor_impl(first, second)
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    for slot in vars(type(first)).get("__slots__", ()):  # Both are then of one class.
        mine, other = getattr(first, slot), getattr(second, slot)
        setattr(first, slot, other)
        setattr(second, slot, mine)


def hooks_of(tensor: Tensor) -> tuple[Any, Any]:
    """Those for its gradient, and those for after that is accumulated."""
    return tensor._backward_hooks, tensor._post_accumulate_grad_hooks


def set_hooks(tensor: Tensor, for_gradient: Any, after_accumulation: Any) -> None:
    """Takes the very dicts, so that the hooks' handles still remove them."""
    if for_gradient is not None:
        tensor._backward_hooks = for_gradient
        if tensor.grad_fn is not None:
            tensor.grad_fn._register_hook_dict(tensor)
    if after_accumulation is not None:
        tensor._post_accumulate_grad_hooks = after_accumulation


def hook_tables(module: nn.Module) -> dict[str, Any]:
    """The attributes in which a module keeps its hooks."""
    return {name: vars(module)[name] for name in vars(nn.Module()) if "hook" in name}


def give_reducer(ddp: Any, replace: Callable[[Tensor], Tensor]) -> None:
    """Makes a DistributedDataParallel that is being built reduce the gradient of `replace(p)` for each p."""

    def build_parameters() -> tuple[list[Tensor], list[bool]]:
        del ddp._build_params_for_reducer
        parameters, expect_sparse = ddp._build_params_for_reducer()

        def build_names(_: object) -> Any:
            del ddp._build_debug_param_to_name_mapping
            return ddp._build_debug_param_to_name_mapping(parameters)

        ddp._build_debug_param_to_name_mapping = build_names
        return [replace(each) for each in parameters], expect_sparse

    ddp._build_params_for_reducer = build_parameters


def callers() -> Iterator[str]:
    """The modules of the calling code, from the innermost out, for tools that give no other sign of themselves."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = frame.f_globals.get("__name__", "")
        if not name.startswith("bsgemm."):
            yield name
        frame = frame.f_back


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """As `never_compiled`, for a function that Dynamo never inlines, but with no import and no cost to a call."""
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))


def module_being_traced() -> str | None:
    """That of the function that Dynamo is in. It breaks its graph at an operator that raises NotImplementedError."""
    translator = getattr(getattr(sys.modules.get("torch._dynamo.symbolic_convert"), "tls", None), "current_tx", None)
    if translator is None or translator.output.should_exit:  # Then the back end is tracing the finished graph.
        return None
    return str(translator.output.current_tx.f_globals.get("__name__"))


def operators_caller() -> str:
    """The module that called the operator now running, past PyTorch's modes and wrappers."""
    if (traced := module_being_traced()) is not None:
        return traced
    return next((name for name in callers() if not name.startswith(("torch._", "torch.utils.", "torch.overrides"))), "")


def is_called_by(package: str) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for name in callers())


def instances_of(kind: type) -> list[Any]:
    """Those now alive. It looks through the whole heap, which takes tens of milliseconds."""
    kinds = [kind]
    for each in kinds:
        kinds += each.__subclasses__()
    return [each for each in gc.get_referrers(*kinds) if issubclass(type(each), kind)]
