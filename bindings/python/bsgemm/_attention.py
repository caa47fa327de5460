"""Block-sparse softmax attention, its backward pass, and the choice of its blocks."""

import operator
from typing import Any, TypeAlias

from bsgemm import _raw
from bsgemm._block_lists import read_count, read_rule
from bsgemm._call import Call, Scalar, Stream
from bsgemm._call_info import CallInfo, describe
from bsgemm._codes import INTEGERS, compute_code
from bsgemm._geometry import Pair, block_sides
from bsgemm._libraries import Array

Window: TypeAlias = tuple[int | None, int | None]

UNLIMITED: int = _raw.BSGEMM_UNLIMITED
_LONGEST_WINDOW = 2**31


def window_sides(window: Window | None) -> Pair:
    """The keys that a query sees before and after its own position, as the library takes them."""
    if window is None:
        return UNLIMITED, UNLIMITED
    try:
        before, after = (UNLIMITED if side is None else min(operator.index(side), _LONGEST_WINDOW) for side in window)
    except (TypeError, ValueError):
        raise TypeError(f"window is {window!r}; expected (before, after), each an integer or None") from None
    if min(before, after) < UNLIMITED:
        raise ValueError(f"window is {window!r}; expected sides of at least 0, or None or -1 for no limit")
    return before, after


class AttentionCall(Call):
    """A call whose first operand is q."""

    __slots__ = ()

    def attention_options(
        self,
        mask: Array | None,
        indices: Array | None,
        counts: Array | None,
        lengths: Array | None,
        page_table: Array | None,
        block: Pair,
        scale: Scalar | None,
        causal: bool,
        window: Pair,
    ) -> object:
        """Takes over the options that have been set so far."""
        if scale is not None:
            self._set_scalar("scale", _raw.bsgemm_options_scale_get, scale, _raw.bsgemm_tensor_dtype_get(self.first))
        options = _raw.new_bsgemm_attention_options()
        _raw.fill_attention_options(
            options,
            self.options,
            None if mask is None else self.pattern("mask", mask, ("bool",), ". Lists of key blocks go in indices"),
            None if indices is None else self.pattern("indices", indices, INTEGERS, ". Booleans go in mask"),
            None if counts is None else self.pattern("counts", counts, INTEGERS),
            None if lengths is None else self.pattern("lengths", lengths, INTEGERS),
            None if page_table is None else self.pattern("page_table", page_table, INTEGERS),
            *block,
            1 if causal else 0,
            *window,
        )
        return options


def _start(
    q: Array, kernel_hint: str | None, workspace: Array | None, stream: Stream, threads: int | None
) -> AttentionCall:
    call = AttentionCall("q", q, stream, threads)
    call.prefer("exact", kernel_hint)
    if workspace is not None:
        call.use_workspace(workspace)
    return call


class _Attention:
    """They are methods so that `query` can read their arguments in the same way, and end differently."""

    def attention(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None = None,
        *,
        indices: Array | None = None,
        counts: Array | None = None,
        block: int | Pair = 64,
        scale: Scalar | None = None,
        causal: bool = False,
        window: Window | None = None,
        lengths: Array | None = None,
        page_table: Array | None = None,
        return_lse: bool = False,
        out: Array | None = None,
        lse: Array | None = None,
        kernel_hint: str | None = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Any:
        """Returns softmax(scale * q @ k.T) @ v, [B, Hq, Lq, Dv], over the keys that each query sees.

        The pattern and `lengths` lie on q's device. A pattern's B may be 1, its H may be 1, Hkv or Hq, and leading ones
        may be left out. With no pattern, every block is present. A query that sees no key gives zeros.

        Args:
            q: [B, Hq, Lq, D].
            k: [B, Hkv, Lk, D], where Hkv divides Hq.
            v: [B, Hkv, Lk, Dv].
            mask: Booleans [B, H, query blocks, key blocks].
            indices: Integers [B, H, query blocks, most], in place of `mask`: the key blocks, in any order. A repeated
                one counts once, and one that names no block, such as -1, is skipped.
            counts: Integers [B, H, query blocks]: how many of each row of `indices` to read.
            block: A side, or (queries, keys). The last blocks may be partial.
            scale: 1 / sqrt(D) by default.
            causal: Hides the keys past a query's position, which for query i is i + length - Lq.
            window: (before, after), the keys that a query sees on each side of its position; None or -1 is no limit.
            lengths: Integers [B]: the valid keys of each batch entry.
            page_table: Integers [B, n], for a paged cache. k and v are then [pages, Hkv, P, ...], and key j of entry b
                is row j % P of page page_table[b, j // P]. An entry that names no page hides its keys.
            return_lse: Also returns the log-sum-exp of each query's scores, [B, Hq, Lq] in float32 (float64 for
                float64), which `attention_backward` needs.
            out: Receives the result.
            lse: Receives the log-sum-exp.
        """
        call = _start(q, kernel_hint, workspace, stream, threads)
        settings = block_sides(block), scale, causal, window_sides(window)
        options = call.attention_options(mask, indices, counts, lengths, page_table, *settings)
        operands = call.first, call.view("k", k), call.view("v", v)
        dtype, rows = _raw.bsgemm_tensor_dtype_get(call.first), _raw.shape_of(call.first)[:-1]
        out, out_view = call.result("out", out, rows + _raw.shape_of(operands[2])[-1:], dtype)
        lse_view = None
        if return_lse or lse is not None:
            lse, lse_view = call.result("lse", lse, rows, compute_code(dtype))
        results = (out, lse) if return_lse else out
        return self._finish("attention", call, results, *operands, out_view, lse_view, options)

    def attention_backward(
        self,
        dout: Array,
        q: Array,
        k: Array,
        v: Array,
        out: Array,
        lse: Array,
        mask: Array | None = None,
        *,
        indices: Array | None = None,
        counts: Array | None = None,
        block: int | Pair = 64,
        scale: Scalar | None = None,
        causal: bool = False,
        window: Window | None = None,
        lengths: Array | None = None,
        dlse: Array | None = None,
        atomics: bool = False,
        dq: Array | None = None,
        dk: Array | None = None,
        dv: Array | None = None,
        kernel_hint: str | None = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Any:
        """Returns (dq, dk, dv), with the same bits every time. The other arguments are those of the `attention` call.

        Args:
            dout: The gradient of `out`.
            dlse: The gradient of `lse`, if the loss depends on it.
            atomics: Lets dq be summed in no fixed order where that is faster, so that its last bits vary.
            dq: Receives q's gradient; `dk` and `dv` likewise.
        """
        call = _start(q, kernel_hint, workspace, stream, threads)
        settings = block_sides(block), scale, causal, window_sides(window)
        options = call.attention_options(mask, indices, counts, lengths, None, *settings)
        _raw.bsgemm_attention_options_atomics_set(options, 1 if atomics else 0)
        upstream = call.view("dout", dout), None if dlse is None else call.view("dlse", dlse)
        operands = call.first, call.view("k", k), call.view("v", v)
        saved = call.view("out", out), call.view("lse", lse)
        dtype = _raw.bsgemm_tensor_dtype_get(call.first)
        wanted = zip(("dq", "dk", "dv"), (dq, dk, dv), map(_raw.shape_of, operands), strict=True)
        gradients, views = zip(*(call.result(*each, dtype) for each in wanted), strict=True)
        return self._finish("attention_backward", call, gradients, *upstream, *operands, *saved, *views, options)

    def select_blocks(
        self,
        q: Array,
        k: Array,
        block: int | Pair = 64,
        density: float | None = None,
        causal: bool = False,
        *,
        mass: float | None = None,
        nearby: int = 0,
        most: int | None = None,
        per_group: bool = False,
        scale: Scalar | None = None,
        window: Window | None = None,
        lengths: Array | None = None,
        page_table: Array | None = None,
        kernel_hint: str | None = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Any:
        """Returns int32 (indices, counts) for `attention`: each query block's best key blocks, by their mean q and k.

        The blocks at a query block's own positions are always kept, and with `causal` the first. No choice depends on
        keys past the last that its block sees. Each list is in ascending order, and is filled up with -1. The arguments
        that `attention` has too should be the same in both calls.

        Args:
            density: The share to keep of the key blocks that a query block may see, rounded up; 0.25 by default.
            mass: In place of `density`, keeps the fewest blocks that hold this share of the estimated attention.
            nearby: Also always keeps the blocks within this many keys of a query block's positions.
            most: The most blocks in a list, which bounds the memory that `mass` takes.
            per_group: Makes one list for the query heads that share a head of k, which then load each block once.
        """
        call, rule = _start(q, kernel_hint, workspace, stream, threads), read_rule(density, mass, nearby)
        sides = block_sides(block)
        options = call.attention_options(
            None, None, None, lengths, page_table, sides, scale, causal, window_sides(window)
        )
        k_view = call.view("k", k)
        # The library names an operand that has not four dimensions.
        batch, heads, queries, _ = (1, 1, 1, 1, *_raw.shape_of(call.first))[-4:]
        _, kv_heads, keys, _ = (1, 1, 1, 1, *_raw.shape_of(k_view))[-4:]
        if page_table is not None:
            keys *= (1, *_raw.shape_of(call.view("page_table", page_table, any_type=True)))[-1]
        rows = batch, kv_heads if per_group else heads, -(-queries // sides[0])
        width = rule.longest_list(queries, keys, sides, causal) if most is None else read_count(most, "most")
        lists, views = zip(
            *(call.output(None, shape, _raw.BSGEMM_I32, None) for shape in ((*rows, width), rows)), strict=True
        )
        return self._finish("select_blocks", call, lists, call.first, k_view, *views, rule.struct(), options)

    def _finish(self, function: str, call: Call, results: object, *arguments: object) -> Any:
        call.finish(getattr(_raw, f"bsgemm_{function}")(*arguments))
        return results


class AttentionQuery(_Attention):
    def _finish(self, function: str, call: Call, results: object, *arguments: object) -> CallInfo:
        return describe(getattr(_raw, f"bsgemm_query_{function}"), *arguments)


_functions = _Attention()
attention, attention_backward = _functions.attention, _functions.attention_backward
select_blocks = _functions.select_blocks
