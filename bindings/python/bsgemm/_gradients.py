"""The gradients of a layer that need no plan."""

from bsgemm import _raw
from bsgemm._call import Call, Scalar, Stream
from bsgemm._libraries import Array


def backward_activation(
    dy: Array,
    preactivation: Array,
    activation: str | None,
    *,
    slope: Scalar | None = None,
    alpha: Scalar = 1.0,
    out: Array | None = None,
    out_dtype: object = None,
    stream: Stream = None,
    threads: int | None = None,
) -> Array:
    """Returns dz = alpha * dy * activation'(preactivation), the gradient of x @ W + bias. `out` may be either input."""
    call = Call("dy", dy, stream, threads)
    dtype = _raw.bsgemm_tensor_dtype_get(call.first)
    call.activate(dtype, activation, slope)
    call.scale(dtype, alpha)
    out, dz = call.output(out, _raw.shape_of(call.first), dtype, out_dtype)
    call.finish(
        _raw.bsgemm_backward_activation(call.first, call.view("preactivation", preactivation), dz, call.options)
    )
    return out


def backward_bias(
    dz: Array,
    *,
    alpha: Scalar = 1.0,
    beta: Scalar | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    out_dtype: object = None,
    stream: Stream = None,
    threads: int | None = None,
) -> Array:
    """Returns the bias's gradient: dz [..., N] summed over all but its last dimension."""
    call = Call("dz", dz, stream, threads)
    dtype = _raw.bsgemm_tensor_dtype_get(call.first)
    call.scale(dtype, alpha)
    call.accumulate(dtype, beta, addend, out)
    out, dbias = call.output(out, _raw.shape_of(call.first)[-1:], dtype, out_dtype)
    call.finish(_raw.bsgemm_backward_bias(call.first, dbias, call.options))
    return out
