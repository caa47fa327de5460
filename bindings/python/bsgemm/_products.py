"""The three products, and the query that describes them."""

import operator
from typing import Any

from bsgemm import _raw
from bsgemm._call import Call, Scalar, Stream, batched_rows
from bsgemm._call_info import CallInfo, describe
from bsgemm._codes import PRODUCTS, code_of
from bsgemm._geometry import ELEMENT_MASK_ADVICE
from bsgemm._libraries import Array, View
from bsgemm._pattern import Pattern

_FUNCTIONS = {product: getattr(_raw, f"bsgemm_{product}") for product in PRODUCTS}


def _axis_from_end(axis: int, activation: View) -> int:
    """Counted from the end, an axis means the same in every operand, whatever they broadcast to."""
    axis, ndim = operator.index(axis), int(_raw.bsgemm_tensor_ndim_get(activation))
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis is {axis}; expected one of the input's {ndim} dimensions")
    return axis if axis < 0 else axis - ndim


class Products(Pattern):
    """The part of a `Plan` that multiplies."""

    def forward(
        self,
        x: Array,
        w: Array,
        bias: Array | None = None,
        activation: str | None = None,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        gate: Array | None = None,
        axis: int = -1,
        out: Array | None = None,
        *,
        slope: Scalar | None = None,
        preactivation: Array | None = None,
        x_scale: Array | None = None,
        w_scale: Array | None = None,
        out_dtype: object = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns y = alpha * activation(x @ W + bias) + beta * addend, as an array of x's kind.

        Args:
            x: [..., M, K], or [K] for one row.
            w: Of `weight_shape`, with any leading dimensions, which broadcast against those before M.
            bias: [N].
            activation: "relu", "leaky_relu", "gelu", "gelu_tanh" or "silu".
            alpha: A number, or an array of one float32 (float64 in a float64 plan) on the plan's device.
            beta: Likewise. It is 1 by default with an addend; with none, it accumulates into `out`.
            addend: Broadcasts against the result, and may be `out` itself.
            gate: [blocks] in float32 (float64 in a float64 plan). Scales each block; 0 removes it.
            axis: Where the features lie in x and in the result.
            out: Receives the result, in place of a new array.
            slope: Of the leaky ReLU; 0.01 by default.
            preactivation: Receives x @ W + bias, for `backward_activation`.
            x_scale: For an 8-bit x: float32 [..., M], or [] for all rows, as `bsgemm.quantize` gives.
            w_scale: For an 8-bit w: float32 [..., N], or [] for all outputs, as `quantize` gives.
            out_dtype: The plan's type by default; a 16-bit plan can also write float32.
            workspace: A vector of uint8 as large as `query` says, in place of the library's pool.
            stream: By default, the current one of x's library.
            threads: The most CPU threads to use; by default, all.
        """
        call = Call("x", x, stream, threads, self, True)
        if axis != -1:
            axis = _axis_from_end(axis, call.first)
        if bias is not None or preactivation is not None:
            call.add_bias(bias, preactivation, axis)
        if activation is not None or slope is not None:
            call.activate(self._dtype, activation, slope)
        if w_scale is not None or x_scale is not None:
            call.add_scales(x_scale, w_scale)
        self._set_shared_options(call, alpha, beta, addend, gate, workspace, out, axis)
        return self._multiply("forward", call, w, self._shape[1], axis, out, out_dtype)

    def backward_input(
        self,
        dy: Array,
        w: Array,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        gate: Array | None = None,
        x_scale: Array | None = None,
        w_scale: Array | None = None,
        axis: int = -1,
        out: Array | None = None,
        out_dtype: object = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns dx = alpha * dy @ W.T + beta * addend, for dy [..., M, N]. The options are those of `forward`.

        With `axis=0` this is W @ dy, a sparse matrix times a dense one. `x_scale` is for an 8-bit dy.
        """
        call = Call("dy", dy, stream, threads, self, True)
        if axis != -1:
            axis = _axis_from_end(axis, call.first)
        if w_scale is not None or x_scale is not None:
            call.add_scales(x_scale, w_scale)
        self._set_shared_options(call, alpha, beta, addend, gate, workspace, out, axis)
        return self._multiply("backward_input", call, w, self._shape[0], axis, out, out_dtype)

    def backward_weights(
        self,
        x: Array,
        dy: Array,
        *,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        gate: Array | None = None,
        axis: int = -1,
        out: Array | None = None,
        out_dtype: object = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns dw = alpha * x.T @ dy + beta * addend, at the plan's blocks. The options are those of `forward`.

        It sums over M and over the leading dimensions, except those that `out` has too. `axis` applies to x and dy.
        """
        call = Call("x", x, stream, threads, self)
        if axis != -1:
            axis = _axis_from_end(axis, call.first)
            _raw.move_axis_last(call.first, axis)
        self._set_shared_options(call, alpha, beta, addend, gate, workspace, out, -1)
        upstream = call.view("dy", dy, False, axis)
        out, result = call.output(out, self._weight_shape, self._dtype, out_dtype)
        return self._finish("backward_weights", call, upstream, result, out)

    def query(self, product: str, a: Array, b: Array, **options: Any) -> CallInfo:
        """Checks a call of "forward", "backward_input" or "backward_weights", and describes it without running it."""
        code_of(product, PRODUCTS, "product")
        info: CallInfo = getattr(_Query(self), product)(a, b, **options)
        return info

    def _set_shared_options(
        self,
        call: Call,
        alpha: Scalar,
        beta: Scalar | None,
        addend: Array | None,
        gate: Array | None,
        workspace: Array | None,
        out: Array | None,
        addend_axis: int,
    ) -> None:
        call.scale(self._dtype, alpha)
        if beta is not None or addend is not None:
            call.accumulate(self._dtype, beta, addend, out, addend_axis)
        if gate is not None:
            _raw.bsgemm_options_gate_set(call.options, call.view("gate", gate))
        if workspace is not None:
            call.use_workspace(workspace)

    def _multiply(
        self, product: str, call: Call, w: Array, features: int, axis: int, out: Array | None, out_dtype: object
    ) -> Array:
        if axis != -1:
            _raw.move_axis_last(call.first, axis)
        weights = call.view("w", w)
        shape = self._result_shape(call.first, weights, features, axis) if out is None else ()
        out, result = call.output(out, shape, self._dtype, out_dtype, axis)
        return self._finish(product, call, weights, result, out)

    def _result_shape(self, activation: View, weights: View, features: int, axis: int) -> tuple[int, ...]:
        given, rank = _raw.shape_of(activation), len(self._weight_shape)
        if axis == -1 and _raw.bsgemm_tensor_ndim_get(weights) == rank:  # The usual call, with nothing to work out.
            return (*given[:-1], features)
        rows = batched_rows(given, _raw.shape_of(weights)[:-rank])
        position = len(rows) + 1 + axis
        return (*rows[:position], features, *rows[position:])

    def _finish(self, product: str, call: Call, second: View, result: View, out: Array) -> Any:
        try:
            call.finish(_FUNCTIONS[product](self._handle, call.first, second, result, call.options))
        except ValueError as error:
            side = 1 if product == "backward_input" else 0
            if not self.is_dense and _raw.shape_of(call.first)[-1:] == (self.grid[side],) != (self._shape[side],):
                raise ValueError(f"{error}. {ELEMENT_MASK_ADVICE}") from None
            raise
        return out


class _Query(Products):
    """A plan's twin, which reads a product's arguments in the same way and then describes it."""

    def __init__(self, plan: Products) -> None:
        vars(self).update(vars(plan))

    def _finish(self, product: str, call: Call, second: View, result: View, out: Array) -> CallInfo:
        arguments = self._handle, call.first, second, result, call.options
        return describe(_raw.bsgemm_query_product, PRODUCTS[product], *arguments)
