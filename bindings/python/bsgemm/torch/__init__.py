"""Block-sparse layers for PyTorch, tools that prune a model into them, and differentiable forms of the products."""

from bsgemm.torch._attention import attention, select_blocks
from bsgemm.torch._checkpoint import CheckpointError
from bsgemm.torch._conversion import densify, sparsify
from bsgemm.torch._ddp import watch_for_ddp
from bsgemm.torch._functional import addmm, backward_input, backward_weights, chain, forward, matmul
from bsgemm.torch._linear import Linear
from bsgemm.torch._loading import load_checkpoint
from bsgemm.torch._pruning import prune, regrow
from bsgemm.torch._report import LayerReport, Report

__all__ = [
    "CheckpointError",
    "LayerReport",
    "Linear",
    "Report",
    "addmm",
    "attention",
    "backward_input",
    "backward_weights",
    "chain",
    "densify",
    "forward",
    "load_checkpoint",
    "matmul",
    "prune",
    "regrow",
    "select_blocks",
    "sparsify",
]

watch_for_ddp()
