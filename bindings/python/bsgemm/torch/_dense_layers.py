"""The dense layers that can be made sparse, nn.Linear and Hugging Face's Conv1D, and replacing them in a model."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from bsgemm.torch import _optimizers, _private
from bsgemm.torch._activations import activation_module
from bsgemm.torch._adapters import note_layout
from bsgemm.torch._blocks import Blocks, Role
from bsgemm.torch._hooks import is_sparse_layer
from bsgemm.torch._layouts import from_dense
from bsgemm.torch._linear import Linear
from bsgemm.torch._masked_module import new_parameter
from bsgemm.torch._parameters import exchange
from bsgemm.torch._pattern import Pattern
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._tensor import parameter, wrap

SPARSE_CLASSES = Linear, QuantizedLinear


def dense_classes() -> tuple[type, ...]:
    """A model that has a Conv1D has imported it. Sparse layers are of a subclass of the first."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    return (nn.Linear,) if conv1d is None else (nn.Linear, conv1d)


def matrix_of(dense: nn.Module) -> Tensor:
    """As [out, in]."""
    return dense.weight.detach() if isinstance(dense, nn.Linear) else dense.weight.detach().T


def to_sparse(
    dense: nn.Module,
    pattern: Pattern,
    gate: bool,
    activation: str | None = None,
    slope: float | None = None,
    matrix: Tensor | None = None,
) -> Linear:
    """A layer with the dense one's values, or the matrix's, at the pattern's blocks. It draws no random number."""
    matrix = matrix_of(dense) if matrix is None else matrix
    settings = {"activation": activation, "slope": slope, "storage": pattern.storage}
    layer = Linear(*pattern.shape, pattern.block, pattern.present, False, "meta", matrix.dtype, **settings)  # type: ignore[arg-type]
    layer.weight = parameter(from_dense(pattern, matrix), pattern, False, dense.weight.requires_grad)
    layer.bias = dense.bias
    if gate:
        layer.gate = new_parameter(pattern, True, matrix)
    layer.was_conv1d = not isinstance(dense, nn.Linear)
    layer.training = dense.training
    return layer


@torch.no_grad()
def to_dense(layer: Linear | QuantizedLinear) -> nn.Module:
    """The kind of layer that this one was made from, followed by its activation if it has one."""
    matrix = layer.dense_weight()
    with torch.device("meta"):
        if layer.was_conv1d:
            from transformers.pytorch_utils import Conv1D

            dense, matrix = Conv1D(layer.out_features, layer.in_features), matrix.T.contiguous()
        else:
            dense = nn.Linear(layer.in_features, layer.out_features)
    dense.weight = nn.Parameter(matrix, layer.weight.requires_grad)
    dense.bias = layer.bias
    if layer.activation is not None:
        dense = nn.Sequential(dense, activation_module(layer.activation, layer.slope))
    return dense.train(layer.training)


def obstacle_to_replacing(layer: nn.Module) -> str | None:
    if "forward" in vars(layer):
        return "a tool has replaced its forward method, which would be lost"
    parameters = (layer.bias,) if isinstance(layer, QuantizedLinear) else (layer.weight, layer.bias)
    if any(each is not None and not isinstance(each, nn.Parameter) for each in parameters):
        return "its parameters are computed by a hook or a parametrization, which would be lost"
    return None


def _memory_of(tensor: Tensor) -> object:
    is_in_memory = type(tensor) in (Tensor, nn.Parameter) and tensor.data_ptr()
    return (tensor.device, tensor.data_ptr()) if is_in_memory else id(tensor)


def owners_by_memory(model: nn.Module) -> dict[object, list[str]]:
    owners = defaultdict(list)
    for path, module in model.named_modules():
        for name, tensor in itertools.chain(module._parameters.items(), module._buffers.items()):
            if tensor is not None:
                owners[_memory_of(tensor)].append(f"{path}.{name}".removeprefix("."))
    return owners


def tied_to(name: str, layer: nn.Module, owners: Mapping[object, list[str]]) -> list[str]:
    return [owner for owner in owners[_memory_of(layer.weight)] if owner != f"{name}.weight"]


def swap(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    """Exchanges modules wherever the model has them, and nothing else."""
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                parent._modules[name] = replacements[child]
    for old, new in replacements.items():
        _keep_initialized(old, new)


def _keep_initialized(old: nn.Module, new: nn.Module) -> None:
    """transformers draws new weights for any module without this mark, whenever a model is built around it."""
    if getattr(old, "_is_hf_initialized", False):
        for module in new.modules():
            module._is_hf_initialized = True


def replace(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    """Puts layers in for good. Each takes the old one's hooks, and its weight's identity, which optimisers know."""
    for old in (old for old, new in replacements.items() if QuantizedLinear not in (type(old), type(new))):
        _private.check_swappable(old.weight, "a layer's weight")
    optimizers = _optimizers.all_optimizers() if replacements else []
    staying = {
        id(each) for module in model.modules() if module not in replacements for each in module.parameters(False)
    }
    taken: dict[int, nn.Module] = {}
    for old, new in replacements.items():
        layer, weight = new[0] if isinstance(new, nn.Sequential) else new, old.weight
        if QuantizedLinear in (type(old), type(new)):
            pass  # No optimiser has a use for such a weight.
        elif id(weight) in taken:  # Shared, and so it stays unless gates have set the two apart.
            if isinstance(layer, Linear) or torch.equal(layer.weight, weight):
                layer.weight = weight
        elif id(weight) not in staying:
            taken[id(weight)] = layer
            _take_weight(old, layer, optimizers)
        if isinstance(layer, Linear) and layer.gate is not None:
            _optimizers.add_beside(optimizers, weight, layer.gate)
        vars(new).update(_private.hook_tables(old))
        _keep_initialized(old, new)
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])
                if name == "base_layer":
                    note_layout(parent, is_transposed=not isinstance(replacements[child], nn.Linear))
    for module in model.modules():  # Nested tensors would cost each sparse layer two copies.
        if isinstance(module, nn.TransformerEncoder) and any(map(is_sparse_layer, module.modules())):
            module.use_nested_tensor = False


@torch.no_grad()
def _take_weight(old: nn.Module, new: nn.Module, optimizers: list[torch.optim.Optimizer]) -> None:
    known, fresh, size = old.weight, new.weight, old.weight.shape
    exchange(known, fresh)
    old._parameters["weight"], new._parameters["weight"] = fresh, known

    def converted(tensor: Tensor) -> Tensor:
        matrix = tensor.to_dense() if isinstance(old, nn.Linear) else tensor.T
        if isinstance(new, Linear):
            return wrap(Blocks(from_dense(new.pattern, matrix), new.pattern, False, Role.STATE))
        return matrix if isinstance(new, nn.Linear) else matrix.T.contiguous()

    known.grad = None if fresh.grad is None else converted(fresh.grad)
    _optimizers.convert_state(optimizers, known, size, converted)
