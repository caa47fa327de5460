# The library's calls on arrays. Each takes its output first and returns it.

scalar(::Nothing) = Raw.bsgemm_scalar()
scalar(value::Real) = Raw.bsgemm_scalar(; source = Raw.BSGEMM_SCALAR_VALUE, value)
scalar(pointer::Ptr) = Raw.bsgemm_scalar(; source = Raw.BSGEMM_SCALAR_POINTER, pointer)

"The keywords of every call. Untyped, so that `call` is compiled once instead of for each mix of array types."
Base.@kwdef struct Options
    alpha = nothing
    beta = nothing
    slope = nothing
    scale = nothing
    activation = :none
    addend = nothing
    bias = nothing
    preactivation = nothing
    gate = nothing
    gather = nothing
    gated = false
    x_scale = nothing
    w_scale = nothing
    up_scale = nothing
    down_scale = nothing
    association = :left
    precision = :exact
    kernel_hint = nothing
    threads = 0
    stream = C_NULL
    workspace = C_NULL
    workspace_bytes = 0
end

"The C options of a call whose output has this `rank`. They are valid while `held` is preserved."
function raw_options!(held::Vector{Any}, options::Options, rank::Int)
    hint = isnothing(options.kernel_hint) ? nothing : String(options.kernel_hint)
    push!(held, hint)
    vectors(@nospecialize(array)) = hold_view!(held, strided(array), 0; inner = 1, codes = ALL_DTYPES)
    return Ref(Raw.bsgemm_options(;
        alpha = scalar(options.alpha), beta = scalar(options.beta), slope = scalar(options.slope),
        scale = scalar(options.scale), activation = encode(ACTIVATIONS, options.activation, "activation"),
        association = encode(ASSOCIATIONS, options.association, "association"),
        precision = encode(PRECISIONS, options.precision, "precision"), kernel_hint = text_pointer(hint),
        addend = hold_view!(held, strided(options.addend), rank), bias = vectors(options.bias),
        preactivation = hold_view!(held, options.preactivation, 0), gate = vectors(options.gate),
        gather = vectors(from_zero(options.gather)), options.gated,
        x_scale = vectors(options.x_scale), w_scale = vectors(options.w_scale),
        up_scale = vectors(options.up_scale), down_scale = vectors(options.down_scale),
        stream = raw_pointer(options.stream), workspace = raw_pointer(options.workspace),
        options.workspace_bytes, options.threads,
    ))
end

"Runs `entry(leading..., inputs..., out, options, trailing...)`, and keeps every array alive until it returns."
function call(@nospecialize(entry), leading::Vector, inputs::Vector, @nospecialize(out), options::Options, trailing...)
    held = Any[]
    GC.@preserve held begin
        views = [hold_view!(held, strided(input), 0) for input in inputs]
        check(entry(leading..., views..., hold_view!(held, out, 0), raw_options!(held, options, ndims(out)), trailing...))
    end
    return out
end

"""
    forward!(y, plan, x, w; options...)

`y = alpha * activation(x * W + bias) + beta * addend`, with `x` of size `(M, K, batch...)` or `(K,)`, and `w` of size
`(weightsize(plan)..., batch...)`.

| option | meaning |
|:--|:--|
| `alpha`, `beta`, `slope` | a number, or a `Ptr` to one on the call's device; with no addend, `beta` scales the output |
| `activation` | `:none`, `:relu`, `:leaky_relu`, `:gelu`, `:gelu_tanh` or `:silu` |
| `addend` | broadcasts against the output |
| `bias`, `gate` | one entry for each column, and for each block |
| `preactivation` | receives `x * W + bias` |
| `x_scale`, `w_scale` | the `Float32` scales of an 8-bit `x` or `w`; see [`quantize!`](@ref) |
| `threads`, `stream` | the most CPU threads, and the address of a `cudaStream_t`; every call takes these |
| `workspace`, `workspace_bytes` | the address and size of scratch memory; see [`query`](@ref) |
"""
forward!(y, plan::Plan, x, w; options...) = call(Raw.bsgemm_forward, Any[plan], Any[x, w], y, Options(; options...))

"`dx = dy * W'`. Takes `alpha`, `beta`, `addend`, `gate`, the scales and a workspace, as [`forward!`](@ref) does."
backward_input!(dx, plan::Plan, dy, w; options...) =
    call(Raw.bsgemm_backward_input, Any[plan], Any[dy, w], dx, Options(; options...))

"`dW = x' * dy` at the plan's blocks, summed over the batches that `dw` lacks. Options as [`backward_input!`](@ref)."
backward_weights!(dw, plan::Plan, x, dy; options...) =
    call(Raw.bsgemm_backward_weights, Any[plan], Any[x, dy], dw, Options(; options...))

"""
    gemm!(c, a, b; options...)

`c = alpha * activation(a * b + bias) + beta * addend`, for dense `a` and `b` whose batches broadcast. Takes the options
of [`forward!`](@ref) but `gate`, and `precision` and `kernel_hint` as a [`Plan`](@ref) does.
"""
gemm!(c, a, b; options...) = call(Raw.bsgemm_gemm, Any[], Any[a, b], c, Options(; options...))

"""
    chain!(e, a, b, c; mask = nothing, options...)

`e = activation(scale * a * b') * c`, without storing the middle matrix whole. That is rounded to the inputs' type, and is
zero outside the blocks of `mask`, a [`Plan`](@ref) of its size. `association = :right` computes `a * (scale * b' * c)`,
which is far less work for long `b` but rounds and overflows differently; it takes no activation and no mask. Also takes
`slope`, `precision`, `kernel_hint` and a workspace.
"""
chain!(e, a, b, c; mask::Union{Plan,Nothing} = nothing, options...) =
    call(Raw.bsgemm_chain, Any[mask_argument(mask)], Any[a, b, c], e, Options(; options...))

mask_argument(::Nothing) = C_NULL
function mask_argument(mask::Plan)
    # The library would take a null handle for no mask at all.
    mask.handle == C_NULL && throw(ArgumentError("mask has been finalized; expected a live plan"))
    return mask
end

"Copies the plan's blocks out of a matrix, with zeros past its edge. The two may have any element types."
pack!(packed, plan::Plan, dense; options...) = call(Raw.bsgemm_pack, Any[plan], Any[dense], packed, Options(; options...))

"The reverse of [`pack!`](@ref), with zeros at absent blocks."
unpack!(dense, plan::Plan, packed; options...) =
    call(Raw.bsgemm_unpack, Any[plan], Any[packed], dense, Options(; options...))

"""
    quantize!(values, scales, x; options...)
    quantize!(values, scales, plan, w; options...)

Rounds to `values` of the same size, which are `Int8`, [`Float8E4M3`](@ref) or [`Float8E5M2`](@ref), and gives
`(values, scales)`. A value stands for itself times its scale. The scales are `Float32`: `(M, batch...)` for the rows of
`x`, `(N, batch...)` for the columns of W, or one in an array of no dimensions. If `scales` is `nothing`, they are read from
the option `x_scale` or `w_scale`.
"""
quantize!(values, scales, x; options...) = round_into(Raw.bsgemm_quantize, Any[], x, values, scales, Options(; options...))
quantize!(values, scales, plan::Plan, w; options...) =
    round_into(Raw.bsgemm_quantize_weights, Any[plan], w, values, scales, Options(; options...))

function round_into(@nospecialize(entry), leading::Vector, @nospecialize(from), @nospecialize(values), @nospecialize(scales),
                    options::Options)
    held = Any[]
    GC.@preserve held begin
        views = hold_view!(held, strided(from), 0), hold_view!(held, values, 0), hold_view!(held, scales, 0; inner = 1)
        check(entry(leading..., views..., raw_options!(held, options, 0)))
    end
    return values, scales
end

"`dz = alpha * dy .* activation'.(preactivation)`. `dz` may be either input. Takes `activation`, `slope` and `alpha`."
backward_activation!(dz, dy, preactivation; options...) =
    call(Raw.bsgemm_backward_activation, Any[], Any[dy, preactivation], dz, Options(; options...))

"Sums `dz` over its rows and batches. Takes `alpha`, `beta` and `addend`."
backward_bias!(dbias, dz; options...) = call(Raw.bsgemm_backward_bias, Any[], Any[dz], dbias, Options(; options...))

"Sums `dw .* w` over each block, from the ungated `dw`. Takes `alpha`, `beta` and `addend`."
backward_gate!(dgate, plan::Plan, dw, w; options...) =
    call(Raw.bsgemm_backward_gate, Any[plan], Any[dw, w], dgate, Options(; options...))

"Each block's Frobenius norm."
block_norms!(norms, plan::Plan, w; options...) =
    call(Raw.bsgemm_block_norms, Any[plan], Any[w], norms, Options(; options...))

const Product = Union{typeof(forward!),typeof(backward_input!),typeof(backward_weights!)}

product_code(::typeof(forward!)) = Raw.BSGEMM_PRODUCT_FORWARD
product_code(::typeof(backward_input!)) = Raw.BSGEMM_PRODUCT_BACKWARD_INPUT
product_code(::typeof(backward_weights!)) = Raw.BSGEMM_PRODUCT_BACKWARD_WEIGHTS

"""
    query(product, arguments...; options...)

Checks `product(arguments...; options...)` without running it, and gives its `kernel`, `workspace_bytes` and the other
fields of `bsgemm_call_info`. `product` is `forward!`, `backward_input!`, `backward_weights!`, `gemm!`, `chain!` or a
function of attention or of the experts.
"""
query(product::Product, out, plan::Plan, a, b; options...) =
    describe(Raw.bsgemm_query_product, Any[product_code(product), plan], Any[a, b], out, Options(; options...))
query(::typeof(gemm!), c, a, b; options...) = describe(Raw.bsgemm_query_gemm, Any[], Any[a, b], c, Options(; options...))
query(::typeof(chain!), e, a, b, c; mask::Union{Plan,Nothing} = nothing, options...) =
    describe(Raw.bsgemm_query_chain, Any[mask_argument(mask)], Any[a, b, c], e, Options(; options...))

function describe(@nospecialize(entry), leading::Vector, inputs::Vector, @nospecialize(out), options::Options)
    info = Ref(Raw.bsgemm_call_info())
    call(entry, leading, inputs, out, options, info)
    return readable_fields(info[])
end
