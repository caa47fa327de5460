"""bsgemm's attention through its C interface. The lists' preparation is inside each call."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, pointer
from functools import partial

import torch
from torch import Tensor

from abi import AttentionOptions
from attention.problem import Problem, lists_of
from attention.suites import FORWARD
from binding import Library, view_of


class OurPass:
    """The backward pass needs the forward one's results as `saved`."""

    def __init__(self, library: Library, problem: Problem, which: str, form: str, saved: Sequence[Tensor]) -> None:
        case, q = problem.case, problem.q
        self.options = AttentionOptions(ctypes.sizeof(AttentionOptions), causal=case.causal)
        self.options.block_queries = self.options.block_keys = case.block
        self.options.stream = torch.cuda.current_stream().cuda_stream if q.is_cuda else None
        self.pattern = {"mask": problem.mask}
        if form == "indices":
            counts, indices = lists_of(problem.mask)
            self.pattern = {"indices": indices[..., : int(counts.max())].contiguous(), "counts": counts}
        for field, tensor in self.pattern.items():
            setattr(self.options, field, pointer(view_of(tensor)))

        self.sets = problem.operand_sets()
        tensors: list[Sequence[Tensor | None]]
        if which == FORWARD:
            function = "attention"
            self.results = [torch.full_like(q, torch.nan)]
            self.saved = [*self.results, q.new_empty(q.shape[:3], dtype=torch.float32)]
            tensors = [(*operands, *self.saved) for operands in self.sets]
        else:
            function = "attention_backward"
            self.results = [torch.full_like(each, torch.nan) for each in self.sets[0]]
            tensors = [(problem.dout, None, *operands, *saved, *self.results) for operands in self.sets]
        views = [[None if tensor is None else byref(view_of(tensor)) for tensor in each] for each in tensors]

        self.call = library.describe(f"query_{function}", *views[0], byref(self.options))
        self.workspace = q.new_empty(int(self.call["workspace_bytes"]), dtype=torch.uint8)
        self.options.workspace, self.options.workspace_bytes = self.workspace.data_ptr(), len(self.workspace)
        self.calls = [partial(library.call, function, *each, byref(self.options)) for each in views]
