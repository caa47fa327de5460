"""The products that need no plan: the dense product and the chain."""

from typing import Any

from bsgemm import _raw
from bsgemm._attention import AttentionQuery
from bsgemm._call import Call, Scalar, Stream, batched_rows
from bsgemm._call_info import CallInfo, describe
from bsgemm._codes import ASSOCIATIONS, DTYPE_NAMES, code_of
from bsgemm._experts import FUNCTIONS, ExpertsQuery
from bsgemm._libraries import Array
from bsgemm._plan import Plan

_FUNCTIONS = {"gemm": _raw.bsgemm_gemm, "chain": _raw.bsgemm_chain}
_QUERIES = {"gemm": _raw.bsgemm_query_gemm, "chain": _raw.bsgemm_query_chain}


class _Products:
    """They are methods so that `query` can read their arguments in the same way, and end differently."""

    def matmul(
        self,
        a: Array,
        b: Array,
        activation: str | None = None,
        *,
        bias: Array | None = None,
        alpha: Scalar = 1.0,
        beta: Scalar | None = None,
        addend: Array | None = None,
        slope: Scalar | None = None,
        preactivation: Array | None = None,
        x_scale: Array | None = None,
        w_scale: Array | None = None,
        precision: str = "exact",
        kernel_hint: str | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns alpha * activation(a @ b + bias) + beta * addend, for a [..., M, K] or [K], and b [..., K, N].

        Leading dimensions broadcast. `precision` and `kernel_hint` are as in `Plan`, and the rest as in `Plan.forward`.
        `x_scale` goes with an 8-bit a, and `w_scale` with an 8-bit b. The result of two is float32 by default.
        """
        call = Call("a", a, stream, threads, quantized=True)
        second = call.view("b", b)
        dtype = _raw.bsgemm_tensor_dtype_get(call.first)
        if dtype not in DTYPE_NAMES:
            dtype = other if (other := _raw.bsgemm_tensor_dtype_get(second)) in DTYPE_NAMES else _raw.BSGEMM_F32
        call.add_bias(bias, preactivation)
        call.add_scales(x_scale, w_scale)
        call.activate(dtype, activation, slope)
        call.scale(dtype, alpha)
        call.accumulate(dtype, beta, addend, out)
        call.prefer(precision, kernel_hint)
        if workspace is not None:
            call.use_workspace(workspace)
        given = _raw.shape_of(second)
        out, result = call.output(
            out, batched_rows(_raw.shape_of(call.first), given[:-2]) + given[-1:], dtype, out_dtype
        )
        return self._finish("gemm", call, out, call.first, second, result, call.options)

    def addmm(
        self,
        x: Array,
        a: Array,
        b: Array,
        alpha: Scalar = 1.0,
        beta: Scalar = 1.0,
        inplace: bool = False,
        **options: Any,
    ) -> Array:
        """Returns alpha * a @ b + beta * x, with the other options of `matmul`.

        x broadcasts against the product, and is not read if beta is 0. With `inplace`, x receives the result.
        """
        if inplace:
            if options.get("out") is not None:
                raise ValueError("out is set; expected it unset, as inplace makes x the output")
            options["out"] = x
        return self.matmul(a, b, alpha=alpha, beta=beta, addend=x, **options)

    def chain(
        self,
        a: Array,
        b: Array,
        c: Array,
        scale: Scalar = 1.0,
        activation: str | None = None,
        plan: Plan | None = None,
        *,
        slope: Scalar | None = None,
        association: str = "left",
        precision: str = "exact",
        kernel_hint: str | None = None,
        out: Array | None = None,
        out_dtype: object = None,
        workspace: Array | None = None,
        stream: Stream = None,
        threads: int | None = None,
    ) -> Array:
        """Returns activation(scale * a @ b.T) @ c, without storing the M x N middle matrix whole.

        The middle matrix is rounded to the inputs' type after the activation. The other options are those of `matmul`.

        Args:
            a: [..., M, K].
            b: [..., N, K].
            c: [..., N, L]. The leading dimensions of all three broadcast.
            scale: A number, or an array of one float32 (float64 for float64) on the operands' device.
            plan: An M x N plan of the operands' type and device, outside whose blocks the middle matrix is zero.
            association: "right" computes a @ (scale * b.T @ c), which is far less work for long b, but rounds and
                overflows differently. It takes no activation and no plan.
        """
        if plan is not None and not isinstance(plan, Plan):
            raise TypeError(f"plan is a {type(plan).__name__}; expected a Plan or None")
        call = Call("a", a, stream, threads, plan)
        dtype = _raw.bsgemm_tensor_dtype_get(call.first)
        call.scale_middle(dtype, scale)
        call.activate(dtype, activation, slope)
        call.prefer(precision, kernel_hint)
        if association != "left":
            _raw.bsgemm_options_association_set(call.options, code_of(association, ASSOCIATIONS, "association"))
        if workspace is not None:
            call.use_workspace(workspace)
        second, third = call.view("b", b), call.view("c", c)
        given = _raw.shape_of(third)
        rows = batched_rows(_raw.shape_of(call.first), _raw.shape_of(second)[:-2], given[:-2])
        out, result = call.output(out, rows + given[-1:], dtype, out_dtype)
        mask = None if plan is None else plan._handle
        return self._finish("chain", call, out, mask, call.first, second, third, result, call.options)

    def _finish(self, function: str, call: Call, out: Array, *arguments: object) -> Any:
        call.finish(_FUNCTIONS[function](*arguments))
        return out


class _Query(_Products):
    def _finish(self, function: str, call: Call, out: Array, *arguments: object) -> CallInfo:
        return describe(_QUERIES[function], *arguments)


_products = _Products()
matmul, addmm, chain = _products.matmul, _products.addmm, _products.chain
_QUERIED = {
    **dict.fromkeys(("matmul", "addmm", "chain"), _Query()),
    **dict.fromkeys(("attention", "attention_backward", "select_blocks"), AttentionQuery()),
    **dict.fromkeys(FUNCTIONS, ExpertsQuery()),
}


def query(product: str, *arguments: Any, **options: Any) -> CallInfo:
    """Checks and describes a call of the function named, such as "matmul", "chain" or "attention", and runs nothing."""
    if product not in _QUERIED:
        raise ValueError(f"product is {product!r}; expected one of {', '.join(_QUERIED)}")
    info: CallInfo = getattr(_QUERIED[product], product)(*arguments, **options)
    return info
