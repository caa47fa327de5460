"""Finds a model's output heads. Each of their outputs is an answer, so none may lose its blocks."""

from torch import nn

from bsgemm.torch._adapters import adapter_modules
from bsgemm.torch._dense_layers import dense_classes

_NAMES = ("head", "classifier", "score", "logits", "qa_outputs")


def _features(layer: nn.Module) -> tuple[int, int]:
    return (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else tuple(layer.weight.shape)


def _layers_of(module: nn.Module) -> list[nn.Module]:
    adapters = adapter_modules(module)
    return [each for each in module.modules() if isinstance(each, dense_classes()) and each not in adapters]


def output_heads(model: nn.Module) -> set[nn.Module]:
    """Those that the model names as such, and its last layers unless they return to a width that it works in."""
    named = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    heads = set(_layers_of(named)[-1:] if isinstance(named, nn.Module) else ())
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        if name in _NAMES or name.endswith(("_head", "_classifier")):
            heads.update(_layers_of(module)[-1:])

    layers = _layers_of(model)
    widths = {_features(layer)[0] for layer in layers}
    for layer in reversed(layers):  # Several heads can read the same features.
        inputs, outputs = _features(layer)
        is_whole_model = len(list(model.parameters())) == len(list(layer.parameters())) and 2 * outputs > inputs
        if outputs in widths or inputs != _features(layers[-1])[0] or is_whole_model:
            break
        heads.add(layer)
    return heads
