"""Block-sparse layers for PyTorch, tools that prune a model into them, and differentiable forms of the products."""

from bsgemm.torch import _dispatch  # noqa: F401 (It gives BlockSparseTensor its operators.)
from bsgemm.torch._attention import attention, select_blocks
from bsgemm.torch._block_mask import from_block_mask
from bsgemm.torch._checkpoint import CheckpointError
from bsgemm.torch._conversion import densify, sparsify
from bsgemm.torch._experts import experts, grouped
from bsgemm.torch._functional import addmm, backward_input, backward_weights, chain, forward, matmul
from bsgemm.torch._imports import import_after
from bsgemm.torch._linear import Linear
from bsgemm.torch._loading import load_checkpoint
from bsgemm.torch._model_attention import AttentionReport, densify_attention, sparsify_attention
from bsgemm.torch._pruning import prune, regrow
from bsgemm.torch._quantization import QuantizationReport, quantize
from bsgemm.torch._quantized_linear import QuantizedLinear
from bsgemm.torch._report import LayerReport, Report
from bsgemm.torch._tensor import BlockSparseTensor

import_after("transformers.modeling_utils", "bsgemm.torch._huggingface")
import_after("transformers.integrations.moe", "bsgemm.torch._model_experts")
import_after("peft.tuners.tuners_utils", "bsgemm.torch._peft")
import_after("peft.tuners.lora.dora", "bsgemm.torch._dora")

__all__ = [
    "AttentionReport",
    "BlockSparseTensor",
    "CheckpointError",
    "LayerReport",
    "Linear",
    "QuantizationReport",
    "QuantizedLinear",
    "Report",
    "addmm",
    "attention",
    "backward_input",
    "backward_weights",
    "chain",
    "densify",
    "densify_attention",
    "experts",
    "forward",
    "from_block_mask",
    "grouped",
    "load_checkpoint",
    "matmul",
    "prune",
    "quantize",
    "regrow",
    "select_blocks",
    "sparsify",
    "sparsify_attention",
]
