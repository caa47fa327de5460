"""Teaches transformers to save and load sparse layers, as a quantisation method."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key, revert_weight_conversion
from transformers.modeling_utils import PreTrainedModel
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from bsgemm.torch._checkpoint import HEADER, CheckpointError
from bsgemm.torch._dense_layers import SPARSE_CLASSES, dense_classes, swap
from bsgemm.torch._loading import guard_loading
from bsgemm.torch._stored_layer import ENTRIES, VALUES, StoredLayer

_METHOD = "bsgemm"
_EXACT_TYPES = {"I8": torch.int8, "F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "F32": torch.float32}
"""Those that an 8-bit layer's entries must have, by their names in a file. Other floats pass as fp16."""


@register_quantization_config(_METHOD)
class SparseConfig(QuantizationConfigMixin):
    """Only a marker. The checkpoint's own entries say which layers are sparse, so the two cannot disagree."""

    def __init__(self, **_: object) -> None:
        self.quant_method = _METHOD


@register_quantizer(_METHOD)
class SparseLoader(HfQuantizer):
    """Gives transformers plain tensors to fill, and then makes sparse layers of them."""

    requires_calibration = True  # Its word for a method that cannot be applied while loading.
    is_trainable = True

    def is_serializable(self, *_: object, **__: object) -> bool:
        return True

    def _process_model_before_weight_loading(self, model: nn.Module, checkpoint_files: Any = None, **_: Any) -> None:
        if not checkpoint_files or not all(str(file).endswith(".safetensors") for file in checkpoint_files):
            raise CheckpointError("from_pretrained reads sparse layers from safetensors files; use load_checkpoint()")
        modules, stored = dict(model.named_modules(remove_duplicate=False)), {}
        saved = _saved_layers(checkpoint_files)
        for (prefix, entries), name in zip(saved.items(), _names_in(model, list(saved)), strict=True):
            dense = modules.get(name)
            if type(dense) in dense_classes():
                stored[dense] = StoredLayer(dense, entries, prefix)
            elif dense is not None:
                raise CheckpointError(f"the checkpoint has {prefix[:-1]!r} as sparse; it is a {type(dense).__name__}")
        swap(model, stored)
        self._shapes = {name: each.shape for name, each in model.named_parameters()}
        # Otherwise transformers ignores `dtype=` for every tensor whose key it renames.
        self.pre_quantized = False

    def postprocess_model(self, model: nn.Module, **_: Any) -> nn.Module:
        for name, each in model.named_parameters():  # transformers leaves this check to its plug-ins.
            if each.shape != (expected := self._shapes.get(name, each.shape)):
                raise CheckpointError(f"{name!r} has shape {list(each.shape)}; the model expects {list(expected)}")
        stored = [module for module in model.modules() if isinstance(module, StoredLayer)]
        swap(model, {each: _finished(each) for each in stored})
        guard_loading(model)
        self.remove_quantization_config(model)  # From here on it can be cast, trained and pruned like any model.
        return model


def _saved_layers(files: list[str]) -> dict[str, dict[str, Tensor]]:
    """Each sparse layer's entries, by the prefix of their keys. Its values are left unread, on the meta device."""
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(safe_open(file, "pt")) for file in files]
        holders = {key: file for file in opened for key in file.keys()}  # noqa: SIM118 (It is no dict.)

        def read(key: str) -> Tensor:
            if key.endswith(VALUES):
                stored = holders[key].get_slice(key)
                dtype = _EXACT_TYPES.get(stored.get_dtype(), torch.float16)
                return torch.empty(stored.get_shape(), dtype=dtype, device="meta")
            with torch.device("cpu"):
                return holders[key].get_tensor(key).clone()

        prefixes = [key.removesuffix(HEADER) for key in holders if key.endswith(f".{HEADER}")]
        return {
            each: {each + name: read(each + name) for name in ENTRIES if each + name in holders} for each in prefixes
        }


def _names_in(model: nn.Module, prefixes: list[str]) -> list[str]:
    """A file can name a layer as an older transformers did, or as part of a model with another head."""
    mapping, own = get_model_conversion_mapping(model), model.state_dict()
    rules = [[each for each in mapping if isinstance(each, kind)] for kind in (WeightRenaming, WeightConverter)]
    names = []
    for key in (f"{prefix}weight" for prefix in prefixes):
        renamed, _ = rename_source_key(key, *rules, model.base_model_prefix, own)
        names.append((key if renamed not in own and key in own else renamed).removesuffix(".weight"))
    return names


def _finished(stored: StoredLayer) -> nn.Module:
    stored.restore_pattern()
    if stored.weight.is_meta:  # Offloaded: accelerate brings in plain tensors for each call.
        return stored
    layer = stored.to_layer()
    if hasattr(stored, "_hf_hook"):  # It moves the inputs to this layer's device.
        from accelerate.hooks import AlignDevicesHook, add_hook_to_module

        add_hook_to_module(layer, AlignDevicesHook())  # With a device, it would place the weights a second time.
        vars(layer._hf_hook).update(vars(stored._hf_hook))
    return layer


def _survive_renaming(model: nn.Module, names: list[str]) -> bool:
    """Whether saving under the publisher's names would keep each layer's entries whole and together."""
    modules = dict(model.named_modules())
    keys = [f"{name}.{role}" for name in names for role in ("weight", HEADER)]
    probes: Mapping[str, Tensor] = {key: torch.empty(modules[key.rpartition(".")[0]].in_features, 1, 1) for key in keys}
    try:
        renamed = {id(probe): key for key, probe in revert_weight_conversion(model, dict(probes)).items()}
        weights, headers = ([renamed[id(probes[key])] for key in keys[start::2]] for start in (0, 1))
    except (KeyError, IndexError, RuntimeError, ValueError):
        return False
    return [key.removesuffix("weight") + HEADER for key in weights] == headers


@contextlib.contextmanager
def _marked(config: Any) -> Iterator[None]:
    config.quantization_config = {"quant_method": _METHOD}
    try:
        yield
    finally:
        del config.quantization_config


_save_pretrained = PreTrainedModel.save_pretrained


@functools.wraps(_save_pretrained)
def _save_marked(model: PreTrainedModel, save_directory: Any, *arguments: Any, **keywords: Any) -> Any:
    """The marker is set here, as a layer can become sparse or dense without the model's knowing."""
    names = [name for name, module in model.named_modules() if isinstance(module, (*SPARSE_CLASSES, StoredLayer))]
    if not names or getattr(model, "_hf_peft_config_loaded", False):  # The latter saves only its adapter.
        return _save_pretrained(model, save_directory, *arguments, **keywords)
    if getattr(model.config, "quantization_config", None) is not None:
        raise ValueError("transformers cannot load a model that is both quantised by another library and sparse")
    if not _survive_renaming(model, names):
        keywords["save_original_format"] = False
    with _marked(model.config):
        saved = _save_pretrained(model, save_directory, *arguments, **keywords)
    model.name_or_path = str(save_directory)  # Adapters that are added from here on name it as their base.
    return saved


PreTrainedModel.save_pretrained = _save_marked
