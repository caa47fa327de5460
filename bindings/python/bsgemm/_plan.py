"""Plans: making and copying them, and what they do beside the three products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bsgemm import _display, _raw, raw
from bsgemm._call import Call, Scalar, Stream
from bsgemm._codes import compute_code
from bsgemm._entries import Entries, is_sparse
from bsgemm._geometry import ELEMENT_MASK_ADVICE, Pair, block_sides, covered_shape, pair, read_coordinates, read_mask
from bsgemm._libraries import Array
from bsgemm._pattern import Settings
from bsgemm._products import Products
from bsgemm._quantization import quantized_outputs

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _from_coordinates(rows: object, cols: object) -> Callable[[object], Any]:
    down, across = read_coordinates(rows, "rows"), read_coordinates(cols, "cols")
    if len(down) != len(across):
        raise ValueError(f"cols has {len(across)} entries; expected as many as rows has, {len(down)}")

    def create(desc: object) -> Any:
        return raw.bsgemm_plan_create_from_blocks(desc, len(down), down.ctypes.data, across.ctypes.data)

    return create


class Plan(Products):
    """An immutable block pattern over a K x N matrix W, for one element type on one device.

    It holds no weights, is valid for every batch size, and can be shared between threads and streams.
    """

    def __init__(
        self,
        mask: object,
        block: int | Pair = 32,
        dtype: object = "float32",
        device: object = "cpu",
        *,
        shape: Pair | None = None,
        storage: str = "packed",
        precision: str = "exact",
        batch_hint: int = 0,
        kernel_hint: str | None = None,
        tuning: str = "none",
    ) -> None:
        """Makes a plan from a mask. Its blocks are numbered row by row.

        Args:
            mask: One entry for each block, nonzero where it is present: lists, or any array on any device.
            block: A block's side, or its (rows, columns); 1 to 1024.
            dtype: "float16", "bfloat16", "float32" or "float64", or such a type of NumPy or PyTorch.
            device: "cpu", "cuda" (the current GPU) or "cuda:N", or a device of PyTorch or CuPy.
            shape: (K, N), if the last blocks are partial.
            storage: "packed" for weights [blocks, block rows, block columns], or "dense" for [K, N].
            precision: "exact", or "tf32" to let a GPU round float32 inputs for speed.
            batch_hint: The M to prepare best for. Every M works.
            kernel_hint: Kernels to prefer, as names from `query` separated by commas.
            tuning: "measure" times the kernels for `batch_hint` rows now, and keeps the fastest in `kernel_hint`.
        """
        block = block_sides(block)
        if is_sparse(mask):
            entries = Entries(mask, "mask")
            shape, create = covered_shape(entries.shape, block, shape), _from_coordinates(*entries.coordinates())
        else:
            present, shape = read_mask(mask, block, shape)

            def create(desc: object) -> Any:
                return raw.bsgemm_plan_create(desc, present.ctypes.data)

        self._create(create, shape, block, dtype, device, storage, precision, batch_hint, kernel_hint, tuning)

    @classmethod
    def from_blocks(
        cls, rows: object, cols: object, shape: Pair, block: int | Pair = 32, **settings: Unpack[Settings]
    ) -> Plan:
        """Makes a plan from distinct block coordinates, whose order becomes that of the packed weights."""
        plan = cls.__new__(cls)
        plan._create(_from_coordinates(rows, cols), pair(shape, "shape"), block_sides(block), **settings)
        return plan

    @classmethod
    def dense(cls, shape: Pair, **settings: Unpack[Settings]) -> Plan:
        """Makes a plan for a dense K x N matrix. It runs the three products on weights [K, N], and has no gate."""
        plan = cls.__new__(cls)
        plan._create(raw.bsgemm_plan_create_dense, pair(shape, "shape"), (0, 0), **settings)
        return plan

    def replace(self, **settings: Unpack[Settings]) -> Plan:
        """Returns a plan with the same blocks in the same order, and another type, device or other setting."""
        make, pattern = self._recipe()
        return make(*pattern, **self.settings | settings)

    def __reduce__(self) -> tuple[Any, ...]:
        make, pattern = self._recipe()
        return functools.partial(make, **self.settings), pattern

    def _recipe(self) -> tuple[Callable[..., Plan], tuple[Any, ...]]:
        if self.is_dense:
            return self.dense, (self.shape,)
        return self.from_blocks, (*self.blocks, self.shape, self.block)

    def __repr__(self) -> str:
        return _display.headline(self)

    def __str__(self) -> str:
        return _display.summary(self)

    def plot(self, axes: Any = None) -> Any:
        """Draws the pattern on Matplotlib axes, the current ones by default, and returns them."""
        return _display.plot(self, axes)

    def pack(
        self,
        dense: Array,
        *,
        out: Array | None = None,
        out_dtype: object = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Copies the plan's blocks out of [..., K, N], converting them to the plan's type by default."""
        call = Call("dense", dense, stream, threads, self)
        given = _raw.shape_of(call.first)
        if not self.is_dense and given[-2:] == self.grid != self.shape:
            raise ValueError(f"dense.shape is {list(given)}; expected {list(self.shape)}. {ELEMENT_MASK_ADVICE}")
        out, packed = call.output(out, given[:-2] + self._packed_shape, self._dtype, out_dtype)
        call.finish(_raw.bsgemm_pack(self._handle, call.first, packed, call.options))
        return out

    def unpack(
        self,
        packed: Array,
        *,
        out: Array | None = None,
        out_dtype: object = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Spreads packed blocks over [..., K, N], of their own type by default, with zeros elsewhere."""
        call = Call("packed", packed, stream, threads, self)
        shape = _raw.shape_of(call.first)[:-3] + self._shape
        out, dense = call.output(out, shape, _raw.bsgemm_tensor_dtype_get(call.first), out_dtype)
        call.finish(_raw.bsgemm_unpack(self._handle, call.first, dense, call.options))
        return out

    def quantize(
        self,
        w: Array,
        dtype: object = "int8",
        *,
        per_tensor: bool = False,
        scale: Array | None = None,
        out: tuple[Array, Array | None] | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> tuple[Array, Array]:
        """Returns the weights as 8-bit values of the same shape, and float32 scales [..., N] for `w_scale`.

        New values have the strides that the plan's device is fastest with. The options are as in `bsgemm.quantize`.
        """
        call = Call("w", w, stream, threads, self, quantized=True)
        call.add_scales(None, scale)
        given = _raw.shape_of(call.first)
        lines = (*given[: -len(self._weight_shape)], self._shape[1])
        by_columns = self.device != "cpu" and len(given) >= 2
        values, scales, views = quantized_outputs(call, dtype, lines, per_tensor, scale, out, by_columns)
        call.finish(_raw.bsgemm_quantize_weights(self._handle, call.first, *views, call.options))
        return values.swapaxes(-1, -2) if by_columns and out is None else values, scales

    def backward_gate(
        self,
        dw: Array,
        w: Array,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        out: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns the gate's gradient: the sum of dw * w over each block, for a dw computed without the gate."""
        call = Call("dw", dw, stream, threads, self)
        call.scale(self._dtype, alpha)
        call.accumulate(self._dtype, beta, addend, out)
        out, dgate = call.output(out, (self.block_count,), compute_code(self._dtype), None)
        call.finish(_raw.bsgemm_backward_gate(self._handle, call.first, call.view("w", w), dgate, call.options))
        return out

    def block_norms(
        self, w: Array, *, out: Array | None = None, stream: Stream = None, threads: int | None = None
    ) -> Array:
        """Returns each block's Frobenius norm, over any leading dimensions too."""
        call = Call("w", w, stream, threads, self)
        out, norms = call.output(out, (self.block_count,), compute_code(self._dtype), None)
        call.finish(_raw.bsgemm_block_norms(self._handle, call.first, norms, call.options))
        return out
