"""bsgemm's attention through its C interface. The lists' preparation is inside each call."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import byref, pointer
from functools import partial

import torch
from torch import Tensor

import generated as c
from attention.problem import Problem, lists_of
from attention.suites import FORWARD, SELECT
from binding import Library, view_of


def in_pages(cache: Tensor, table: Tensor) -> Tensor:
    pages = cache.unflatten(2, (table.shape[1], -1)).transpose(1, 2).flatten(0, 1)
    return pages[table.flatten().argsort()]


class OurPass:
    """The backward pass needs the forward one's results as `saved`."""

    def __init__(self, library: Library, problem: Problem, which: str, form: str, saved: Sequence[Tensor]) -> None:
        case, q = problem.case, problem.q
        self.options = c.bsgemm_attention_options(ctypes.sizeof(c.bsgemm_attention_options), causal=case.causal)
        self.options.atomics = case.atomics
        self.options.block_queries = self.options.block_keys = case.block
        self.options.stream = torch.cuda.current_stream().cuda_stream if q.is_cuda else None
        self.pattern = {"mask": problem.mask}
        if form == "indices":
            counts, indices = lists_of(problem.mask)
            self.pattern = {"indices": indices[..., : int(counts.max())].contiguous(), "counts": counts}
        self.sets = problem.operand_sets()
        if case.page_size:
            table = torch.randperm(case.batch * case.keys // case.page_size, device=q.device).int().view(case.batch, -1)
            self.sets = [(q, in_pages(k, table), in_pages(v, table)) for _, k, v in self.sets]
            self.pattern["page_table"] = table
        for field, tensor in () if which == SELECT else self.pattern.items():
            setattr(self.options, field, pointer(view_of(tensor)))

        settings = [byref(self.options)]
        tensors: list[Sequence[Tensor | None]]
        if which == FORWARD:
            function = "attention"
            self.results = [torch.full_like(q, torch.nan)]
            self.saved = [*self.results, q.new_empty(q.shape[:3], dtype=torch.float32)]
            tensors = [(*operands, *self.saved) for operands in self.sets]
        elif which == SELECT:
            function, rows = "select_blocks", (case.batch, case.heads, case.grid[0])
            shapes = (*rows, math.ceil(case.density * case.grid[1])), rows
            self.results = [q.new_zeros(shape, dtype=torch.int32) for shape in shapes]
            tensors = [(q, problem.k, *self.results)]
            settings.insert(0, byref(c.bsgemm_selection(ctypes.sizeof(c.bsgemm_selection), case.density)))
        else:
            function = "attention_backward"
            self.results = [torch.full_like(each, torch.nan) for each in self.sets[0]]
            tensors = [(problem.dout, None, *operands, *saved, *self.results) for operands in self.sets]
        views = [[None if tensor is None else byref(view_of(tensor)) for tensor in each] for each in tensors]

        self.call = library.describe(f"query_{function}", *views[0], *settings)
        self.workspace = q.new_empty(int(self.call["workspace_bytes"]), dtype=torch.uint8)
        self.options.workspace, self.options.workspace_bytes = self.workspace.data_ptr(), len(self.workspace)
        self.calls = [partial(library.call, function, *each, *settings) for each in views]
