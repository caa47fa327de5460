# Grouped products, and the layer of experts that is made of them.

"Runs `entry(leading..., operands..., options, trailing...)`. An operand is an array or `nothing`, and its rank in C."
function route(@nospecialize(entry), leading::Vector, operands::Vector, options::Options, trailing...)
    held = Any[]
    GC.@preserve held begin
        views = [hold_view!(held, array, rank; codes = ALL_DTYPES) for (array, rank) in operands]
        check(entry(leading..., views..., raw_options!(held, options, last(operands)[2]), trailing...))
    end
end

function grouped_operands(product, out, a, b, ends)
    b_rank, out_rank = product === grouped_backward_weights! ? (2, 3) : (3, 2)
    return Any[(strided(a), 2), (strided(b), b_rank), (strided(ends), 1), (out, out_rank)]
end

function layer_operands(x, up, down, choice, weights)
    return Any[zip(strided.((x, up, down, from_zero(choice), weights)), (2, 3, 3, 2, 2))...]
end

experts_operands(y, inputs...) = Any[layer_operands(inputs...)..., (y, 2)]

function gradient_operands(dx, dup, ddown, dweights, dy, x, up, down, choice, weights, preactivation)
    gradients = zip((dx, dup, ddown, dweights), (2, 3, 3, 2))
    return Any[(strided(dy), 2), layer_operands(x, up, down, choice, weights)..., (strided(preactivation), 2), gradients...]
end

layer_options(; activation = :silu, gated = true, options...) = Options(; activation, gated, options...)

"""
    grouped_forward!(y, x, w, ends; gather = nothing, gated = false, options...)

`y = x * w[:, :, g]` in the rows of each group `g`, whose last row is `ends[g]`. Rows past the last group are zero.

With `gather`, the product is of `x[gather, :]`; it counts from 1 unless it is [`ZeroBased`](@ref), and a number that
names no row gives zeros. With `gated`, the first half of the columns is activated and multiplies the second. `bias` is
`(N, G)` or `(N,)`, and the other options are those of [`gemm!`](@ref).
"""
function grouped_forward! end

"`dx = dy * w[:, :, g]'` in each group's rows. Takes `gather`, which indexes `dy`, and `alpha`, `beta` and `addend`."
function grouped_backward_input! end

"`dw[:, :, g] = x' * dy` over each group's rows. Takes `gather`, which indexes `x`, and `alpha`, `beta` and `addend`."
function grouped_backward_weights! end

for (product, entry, code) in (
    (:grouped_forward!, Raw.bsgemm_grouped_forward, Raw.BSGEMM_PRODUCT_FORWARD),
    (:grouped_backward_input!, Raw.bsgemm_grouped_backward_input, Raw.BSGEMM_PRODUCT_BACKWARD_INPUT),
    (:grouped_backward_weights!, Raw.bsgemm_grouped_backward_weights, Raw.BSGEMM_PRODUCT_BACKWARD_WEIGHTS),
)
    @eval function $product(out, a, b, ends; options...)
        route($entry, Any[], grouped_operands($product, out, a, b, ends), Options(; options...))
        return out
    end
    @eval function query(::typeof($product), out, a, b, ends; options...)
        operands = grouped_operands($product, out, a, b, ends)
        return describe_route(Raw.bsgemm_query_grouped, Any[$code], operands, Options(; options...))
    end
end

"""
    experts!(y, x, up, down, choice, weights; activation = :silu, gated = true, options...)

A mixture of experts: row `t` of `y` is the sum over `k` of `weights[t, k] * down[:, :, e] * activation(up[:, :, e] * x[t, :])`,
where `e = choice[t, k]`. `up` is `(2f, d, E)` with the gate's rows first, or `(f, d, E)` if not `gated`, and `down` is
`(d, f, E)`. Experts count from 1, unless `choice` is [`ZeroBased`](@ref); a number that names none is skipped.

`preactivation`, `(tokens * top, size(up, 1))`, receives what [`experts_backward!`](@ref) needs. 8-bit weights take
`up_scale`, `(size(up, 1), E)`, and `down_scale`, `(d, E)`. It also takes `slope`, `precision`, `kernel_hint` and a workspace.
"""
function experts!(y, x, up, down, choice, weights; options...)
    route(Raw.bsgemm_experts, Any[], experts_operands(y, x, up, down, choice, weights), layer_options(; options...))
    return y
end

"""
    experts_backward!(dx, dup, ddown, dweights, dy, x, up, down, choice, weights, preactivation; options...)

Gives `(dx, dup, ddown, dweights)`, of which any may be `nothing`. The rest is as in the [`experts!`](@ref) call.
"""
function experts_backward!(arguments::Vararg{Any,11}; options...)
    route(Raw.bsgemm_experts_backward, Any[], gradient_operands(arguments...), layer_options(; options...))
    return arguments[1:4]
end

query(::typeof(experts!), arguments::Vararg{Any,6}; options...) =
    describe_route(Raw.bsgemm_query_experts, Any[], experts_operands(arguments...), layer_options(; options...))
query(::typeof(experts_backward!), arguments::Vararg{Any,11}; options...) =
    describe_route(Raw.bsgemm_query_experts_backward, Any[], gradient_operands(arguments...), layer_options(; options...))

function describe_route(@nospecialize(entry), leading::Vector, operands::Vector, options::Options)
    info = Ref(Raw.bsgemm_call_info())
    route(entry, leading, operands, options, info)
    return readable_fields(info[])
end
