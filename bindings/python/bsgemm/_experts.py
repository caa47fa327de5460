"""Grouped products, and the layer of experts that is made of them."""

from collections.abc import Collection
from typing import Any

from bsgemm import _raw
from bsgemm._call import Call, Scalar, Stream
from bsgemm._call_info import CallInfo, describe
from bsgemm._codes import INTEGERS, PRODUCTS
from bsgemm._libraries import Array, View

GRADIENTS = ("dx", "dup", "ddown", "dweights")


def _extents(view: View, count: int) -> tuple[int, ...]:
    """The last so many. The library names an operand that has more or fewer."""
    return (*[1] * count, *_raw.shape_of(view))[-count:]


class ExpertsCall(Call):
    __slots__ = ("dtype",)

    def __init__(
        self,
        name: str,
        first: Array,
        *,
        precision: str = "exact",
        kernel_hint: str | None = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> None:
        super().__init__(name, first, stream, threads, quantized=True)
        self.dtype: int = _raw.bsgemm_tensor_dtype_get(self.first)
        self.prefer(precision, kernel_hint)
        if workspace is not None:
            self.use_workspace(workspace)

    def gate(self, activation: str | None, gated: bool, slope: Scalar | None) -> None:
        self.activate(self.dtype, activation, slope)
        if gated:
            _raw.bsgemm_options_gated_set(self.options, 1)

    def weights(self, name: str, array: Array, scale_name: str, scales: Array | None) -> View:
        """Views weights that may have 8 bits, and their scales."""
        if scales is not None:
            getattr(_raw, f"bsgemm_options_{scale_name}_set")(self.options, self.view(scale_name, scales))
        return self.view(name, array)


class Experts:
    """They are methods so that `query` and PyTorch can read their arguments in the same way, and end differently."""

    def grouped(
        self,
        x: Array,
        w: Array,
        ends: Array,
        activation: str | None = None,
        gated: bool = False,
        *,
        gather: Array | None = None,
        bias: Array | None = None,
        w_scale: Array | None = None,
        slope: Scalar | None = None,
        preactivation: Array | None = None,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        **options: Any,
    ) -> Any:
        """Returns alpha * activation(x @ w[g] + bias[g]) + beta * addend, in the rows of each group g.

        Rows past the last group have no product and no bias. The other options are those of `matmul`: `precision`,
        `kernel_hint`, `workspace`, `stream` and `threads`.

        Args:
            x: [rows, K], sorted by group.
            w: [G, K, N].
            ends: Integers [G] on x's device. A group starts where the one before it ends.
            gated: The activation is activation(z[:, :N // 2]) * z[:, N // 2:], so the result has N // 2 columns.
            gather: Integers [rows]. The product is then of x[gather], with zeros for an index that names no row.
            bias: [G, N] or [N].
            w_scale: float32 [G, N], if w has 8 bits.
        """
        call = ExpertsCall("x", x, **options)
        call.gate(activation, gated, slope)
        call.add_bias(bias, preactivation)
        second = call.weights("w", w, "w_scale", w_scale)
        return self._product("forward", call, second, ends, gather, (alpha, beta, addend), out, out_dtype, gated)

    def grouped_backward_input(
        self,
        dy: Array,
        w: Array,
        ends: Array,
        *,
        gather: Array | None = None,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        **options: Any,
    ) -> Any:
        """Returns dy @ w[g].T in the rows of each group g. The options are as in `grouped`; dy is what is gathered."""
        call = ExpertsCall("dy", dy, **options)
        second = call.view("w", w)
        return self._product("backward_input", call, second, ends, gather, (alpha, beta, addend), out, out_dtype)

    def grouped_backward_weights(
        self,
        x: Array,
        dy: Array,
        ends: Array,
        *,
        gather: Array | None = None,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        **options: Any,
    ) -> Any:
        """Returns [G, K, N]: x.T @ dy within each group. The options are as in `grouped`; x is what is gathered."""
        call = ExpertsCall("x", x, **options)
        second = call.view("dy", dy)
        return self._product("backward_weights", call, second, ends, gather, (alpha, beta, addend), out, out_dtype)

    def experts(
        self,
        x: Array,
        up: Array,
        down: Array,
        choice: Array,
        weights: Array,
        activation: str | None = "silu",
        gated: bool = True,
        *,
        slope: Scalar | None = None,
        up_scale: Array | None = None,
        down_scale: Array | None = None,
        return_preactivation: bool = False,
        preactivation: Array | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        **options: Any,
    ) -> Any:
        """Returns, for each token t, the sum over k of weights[t, k] * down[e] @ activation(up[e] @ x[t]).

        Here e is choice[t, k]. No token is dropped. The other options are those of `matmul`: `precision`,
        `kernel_hint`, `workspace`, `stream` and `threads`.

        Args:
            x: [tokens, d].
            up: [E, 2f, d] with the gate's rows first, or [E, f, d] if not `gated`.
            down: [E, d, f].
            choice: Integers [tokens, top] on x's device. One that names no expert, such as -1, is skipped.
            weights: [tokens, top], of x's type, or float32 if that has 16 bits.
            up_scale: float32, one for each of up's rows, if it has 8 bits; `down_scale` likewise.
            return_preactivation: Also returns what `experts_backward` needs, [tokens * top, 2f or f].
            preactivation: Receives the same.
        """
        call = ExpertsCall("x", x, **options)
        call.gate(activation, gated, slope)
        matrices = call.weights("up", up, "up_scale", up_scale), call.weights("down", down, "down_scale", down_scale)
        routing = call.pattern("choice", choice, INTEGERS), call.view("weights", weights)
        out, result = call.output(out, _extents(call.first, 2), call.dtype, out_dtype)
        if return_preactivation or preactivation is not None:
            (tokens, top), (features, _) = _extents(routing[0], 2), _extents(matrices[0], 2)
            preactivation, saved = call.result("preactivation", preactivation, (tokens * top, features), call.dtype)
            _raw.bsgemm_options_preactivation_set(call.options, saved)
        results = (out, preactivation) if return_preactivation else out
        return self._finish("experts", call, results, call.first, *matrices, *routing, result)

    def experts_backward(
        self,
        dy: Array,
        x: Array,
        up: Array,
        down: Array,
        choice: Array,
        weights: Array,
        preactivation: Array,
        activation: str | None = "silu",
        gated: bool = True,
        *,
        slope: Scalar | None = None,
        wanted: Collection[str] = GRADIENTS,
        dx: Array | None = None,
        dup: Array | None = None,
        ddown: Array | None = None,
        dweights: Array | None = None,
        **options: Any,
    ) -> Any:
        """Returns (dx, dup, ddown, dweights). The other arguments are those of the `experts` call.

        Args:
            dy: The gradient of its result.
            preactivation: What it returned with `return_preactivation`.
            wanted: The names of the gradients to compute. The others are None, unless an array is given for them.
            dx: Receives x's gradient; `dup`, `ddown` and `dweights` likewise.
        """
        if isinstance(wanted, str) or not set(wanted) <= set(GRADIENTS):
            raise ValueError(f"wanted is {wanted!r}; expected a collection of names from {', '.join(GRADIENTS)}")
        call = ExpertsCall("x", x, **options)
        call.gate(activation, gated, slope)
        leaves = call.first, call.view("up", up), call.view("down", down), call.view("weights", weights)
        inputs = call.view("dy", dy), *leaves[:3], call.pattern("choice", choice, INTEGERS), leaves[3]
        outputs = [
            call.result(name, given, _raw.shape_of(leaf), _raw.bsgemm_tensor_dtype_get(leaf))
            if name in wanted or given is not None
            else (None, None)
            for name, given, leaf in zip(GRADIENTS, (dx, dup, ddown, dweights), leaves, strict=True)
        ]
        gradients, views = zip(*outputs, strict=True)
        saved = call.view("preactivation", preactivation)
        return self._finish("experts_backward", call, gradients, *inputs, saved, *views)

    def _product(
        self,
        product: str,
        call: ExpertsCall,
        second: View,
        ends: Array,
        gather: Array | None,
        scaling: tuple[Scalar, Scalar | None, Array | None],
        out: Array | None,
        out_dtype: object,
        gated: bool = False,
    ) -> Any:
        alpha, beta, addend = scaling
        call.scale(call.dtype, alpha)
        call.accumulate(call.dtype, beta, addend, out)
        groups = call.pattern("ends", ends, INTEGERS)
        (rows, features), (inner, cols) = _extents(call.first, 2), _extents(second, 2)
        if gather is not None:
            indices = call.pattern("gather", gather, INTEGERS)
            _raw.bsgemm_options_gather_set(call.options, indices)
            (rows,) = _extents(indices, 1)
        shape = {
            "forward": (rows, cols // 2 if gated else cols),
            "backward_input": (rows, inner),
            "backward_weights": (*_extents(groups, 1), features, cols),
        }[product]
        out, result = call.output(out, shape, call.dtype, out_dtype)
        return self._finish(f"grouped_{product}", call, out, call.first, second, groups, result)

    def _finish(self, function: str, call: Call, results: object, *arguments: object) -> Any:
        call.finish(getattr(_raw, f"bsgemm_{function}")(*arguments, call.options))
        return results


def query_of(function: str) -> tuple[Any, ...]:
    """A C function's query, and the arguments that come before its own."""
    if function.startswith("grouped_"):
        return _raw.bsgemm_query_grouped, PRODUCTS[function.removeprefix("grouped_")]
    return (getattr(_raw, f"bsgemm_query_{function}"),)


class ExpertsQuery(Experts):
    def _finish(self, function: str, call: Call, results: object, *arguments: object) -> CallInfo:
        return describe(*query_of(function), *arguments, call.options)


FUNCTIONS = ("grouped", "grouped_backward_input", "grouped_backward_weights", "experts", "experts_backward")
_functions = Experts()
grouped, experts, experts_backward = _functions.grouped, _functions.experts, _functions.experts_backward
grouped_backward_input = _functions.grouped_backward_input
grouped_backward_weights = _functions.grouped_backward_weights
