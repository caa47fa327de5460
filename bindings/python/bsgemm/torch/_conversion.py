"""Turns a model's dense layers into sparse ones, and back."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from bsgemm._codes import STORAGES, code_of, dtype_code
from bsgemm._geometry import Pair
from bsgemm.torch._adapters import adapter_modules, check_densifiable, forget_origin
from bsgemm.torch._calibration import Calibrated, calibrate
from bsgemm.torch._dense_layers import (
    SPARSE_CLASSES,
    dense_classes,
    matrix_of,
    obstacle_to_replacing,
    owners_by_memory,
    replace,
    tied_to,
    to_dense,
    to_sparse,
)
from bsgemm.torch._distributed import is_held
from bsgemm.torch._heads import output_heads
from bsgemm.torch._kernels import sum_dtype
from bsgemm.torch._layouts import grid_of_blocks
from bsgemm.torch._loading import guard_loading, unguard_loading
from bsgemm.torch._pattern import Pattern, checked_block
from bsgemm.torch._report import LayerReport, Report
from bsgemm.torch._selection import Names, Selection, check_model, check_rankable, top_blocks


def sparsify(
    model: nn.Module,
    block: int | Pair = 32,
    density: float = 0.2,
    include: Names = "*",
    *,
    exclude: Names = (),
    scope: str = "layer",
    storage: str = "packed",
    gate: bool = False,
    calibration: Iterable[Any] | None = None,
    progress: bool = True,
) -> Report:
    """Replaces `nn.Linear` and Hugging Face `Conv1D` layers by sparse ones.

    Without `calibration` they keep their largest blocks, and a trained model then needs training again.

    Call it before DDP or FSDP2. The report lists what matched and was left alone: output heads that no pattern names,
    PEFT's adapters, matrices in other kinds of module, and, with a warning, layers with tied weights or hooks and those
    of subclasses.

    Args:
        density: The fraction of blocks to keep. Every layer keeps at least one.
        include: Shell-style patterns for the layers' names in `model.named_modules()`, such as "*.mlp.*". Each must
            match something. A head is taken only by a pattern other than "*".
        exclude: Likewise, for layers to leave out.
        scope: "layer" keeps that fraction of each layer; "global" ranks all their blocks together.
        calibration: Batches of the model's inputs, each a tensor, a tuple of arguments or a dict of keywords. Blocks
            are then chosen by their effect, the hidden units of MLPs are reordered, and what is kept is refitted. The
            model changes only once all of that has succeeded.
        progress: Whether calibration reports its progress on standard error.
        block, storage, gate: As in `Linear`.
    """
    check_model(model)
    block = checked_block(block)
    code_of(storage, STORAGES, "storage")
    if not 0 < density <= 1:
        raise ValueError(f"density is {density}; expected more than 0, and at most 1")
    layers, skipped = choose_layers(model, include, exclude)
    norms = {name: check_rankable(name, _block_norms(name, layer, block)) for name, layer in layers.items()}
    masks = top_blocks(norms, density, scope)
    if calibration is not None and layers:
        results = calibrate(model, layers, calibration, block, density, scope, storage, gate, progress)
        return _install(model, layers, results, skipped)
    shapes = {name: matrix_of(layer).T.shape for name, layer in layers.items()}
    patterns = {name: Pattern(masks[name], shapes[name], block, storage) for name in layers}
    replace(model, {layer: to_sparse(layer, patterns[name], gate) for name, layer in layers.items()})
    guard_loading(model)
    if layers:
        forget_origin(model)
    return Report(
        {name: LayerReport.of(patterns[name].shape, block, masks[name], norms[name]) for name in layers}, skipped
    )


def _install(
    model: nn.Module, layers: dict[str, nn.Module], results: dict[str, Calibrated], skipped: dict[str, str]
) -> Report:
    if unreached := [name for name in layers if name not in results]:
        skipped |= dict.fromkeys(unreached, "no calibration batch calls it")
        warnings.warn(f"sparsify left alone what no calibration batch calls: {', '.join(unreached)}", stacklevel=3)
    pairs = {layers[name]: result.layer for name, result in results.items()}
    replace(model, pairs)
    for dense, sparse in pairs.items():
        sparse.training = dense.training
        if dense.bias is not None:  # Optimisers know the old parameter.
            dense.bias.detach().copy_(sparse.bias)
            sparse.bias = dense.bias
    guard_loading(model)
    if pairs:
        forget_origin(model)
    found = ((name, *results[name]) for name in layers if name in results)
    return Report(
        {
            name: LayerReport.of(layer.pattern.shape, layer.block, layer.mask.cpu(), error=error)
            for name, layer, error in found
        },
        skipped,
    )


def choose_layers(model: nn.Module, include: Names, exclude: Names) -> tuple[dict[str, nn.Module], dict[str, str]]:
    """The layers to make sparse, and why each other module that matches is left alone."""
    out_of_reach = [module for module in model.modules() if isinstance(module, SPARSE_CLASSES) or _matrices_in(module)]
    selection = Selection(model, dense_classes(), "dense", include, exclude, out_of_reach)
    layers = {name: layer for name, layer in selection.layers.items() if not isinstance(layer, SPARSE_CLASSES)}
    check_replaceable(model, layers, "sparsify")

    owners, heads, adapters = owners_by_memory(model), output_heads(model), adapter_modules(model)
    obstacles = {name: reason for name, layer in layers.items() if (reason := _obstacle(name, layer, owners))}
    skipped = dict(obstacles)
    for name, layer in layers.items():
        if layer in adapters:
            skipped[name] = "it belongs to an adapter, which PEFT loads as dense matrices"
        elif layer in heads and not selection.is_named(layer):
            skipped.setdefault(name, "it is an output head; name it in `include` to prune it")
    for name, module in selection.others.items():
        held = f"it is a {type(module).__name__}, which holds {' and '.join(_matrices_in(module))} outside any Linear"
        skipped[name] = "it is already sparse" if isinstance(module, SPARSE_CLASSES) else held

    layers = {name: layer for name, layer in layers.items() if name not in skipped}
    if unexpected := obstacles if layers else skipped:  # Before any change, as warnings may be errors.
        reasons = "; ".join(f"{name}: {reason}" for name, reason in unexpected.items())
        warnings.warn(f"sparsify left these layers alone. {reasons}", stacklevel=3)
    return layers, skipped


def densify(model: nn.Module, include: Names = "*", *, exclude: Names = ()) -> list[str]:
    """Replaces sparse layers by dense ones that compute the same, and returns their names.

    Each becomes the `Conv1D` that it was made from, or else an `nn.Linear`, with zeros at absent blocks and any gates
    or scales multiplied in. One with a fused activation becomes an `nn.Sequential` of the two.
    """
    layers = Selection(model, SPARSE_CLASSES, "sparse", include, exclude).layers
    check_replaceable(model, layers, "densify")
    check_densifiable(model, layers)
    for name, layer in layers.items():
        if reason := obstacle_to_replacing(layer):
            raise ValueError(f"densify cannot replace {name!r}: {reason}")
    replace(model, {layer: to_dense(layer) for layer in layers.values()})
    unguard_loading(model)
    return list(layers)


def check_replaceable(model: nn.Module, layers: dict[str, nn.Module], function: str) -> None:
    if "" in layers:
        raise ValueError(f"the model is itself a layer, which {function} cannot replace; put it in an nn.Sequential")
    if any(is_held(layer, model) for layer in layers.values()):
        raise ValueError(f"DDP or FSDP2 holds the parameters that {function} would replace; call it on a bare model")


def _matrices_in(module: nn.Module) -> list[str]:
    """The names of weights that look like those of products, as experts' do, in a module that is not a layer."""
    if isinstance(module, (nn.Embedding, nn.EmbeddingBag, nn.utils.parametrize.ParametrizationList, *dense_classes())):
        return []
    own = module.named_parameters(recurse=False)
    return [name for name, each in own if not nn.parameter.is_lazy(each) and each.dim() > 1 and min(each.shape[:2]) > 1]


def _obstacle(name: str, layer: nn.Module, owners: dict[object, list[str]]) -> str | None:
    if type(layer) not in dense_classes():
        return f"it is a {type(layer).__name__}, which may do more than its base class"
    if any((layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)):
        return "it has hooks, which may depend on its being dense"
    tied = tied_to(name, layer, owners)
    return f"its weight is tied to {', '.join(tied)}" if tied else obstacle_to_replacing(layer)


def _block_norms(name: str, layer: nn.Module, block: Pair) -> Tensor:
    matrix = matrix_of(layer)
    dtype_code(matrix.dtype, f"{name}.weight.dtype")
    return torch.linalg.vector_norm(grid_of_blocks(matrix, block), dim=(2, 3), dtype=sum_dtype(matrix.dtype))
