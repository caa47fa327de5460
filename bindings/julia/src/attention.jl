# Block-sparse softmax attention, and the choice of its blocks.

"""
    ZeroBased(array)

Numbers of blocks, pages, rows or experts that start at 0, as in C, and so are used where they lie. A `DeviceView` of them needs this.
"""
struct ZeroBased
    array::Any
end

from_zero(::Nothing) = nothing
from_zero(numbers::ZeroBased) = numbers.array
from_zero(numbers::AbstractArray) = numbers .- one(eltype(numbers))
from_zero(::DeviceView) = throw(ArgumentError("numbers in a DeviceView must start at 0; wrap it in ZeroBased"))

Base.@kwdef struct AttentionOptions
    mask = nothing
    indices = nothing
    counts = nothing
    lengths = nothing
    page_table = nothing
    block = 64
    scale = nothing
    causal = false
    window = (nothing, nothing)
    atomics = false
    kernel_hint = nothing
    threads = 0
    stream = C_NULL
    workspace = C_NULL
    workspace_bytes = 0
end

"Runs `entry(operands(matrices, vectors)..., options, trailing...)`, where the two functions view an array of heads."
function attend(@nospecialize(operands), @nospecialize(entry), options::AttentionOptions, trailing...)
    hint = isnothing(options.kernel_hint) ? nothing : String(options.kernel_hint)
    held = Any[hint]
    view_of(array, rank, inner) = hold_view!(held, array, rank; inner, codes = ALL_DTYPES)
    matrices(@nospecialize(array)) = view_of(array, 4, 2)
    vectors(@nospecialize(array)) = view_of(array, 3, 1)
    block_queries, block_keys = options.block isa Integer ? (options.block, options.block) : options.block
    min(block_queries, block_keys) > 0 || throw(ArgumentError("block is $(options.block); expected positive sides"))
    window_before, window_after = something.(options.window, Raw.BSGEMM_UNLIMITED)
    GC.@preserve held begin
        raw_options = Raw.bsgemm_attention_options(;
            mask = matrices(strided(options.mask)), indices = matrices(strided(from_zero(options.indices))),
            counts = vectors(strided(options.counts)), lengths = view_of(strided(options.lengths), 1, 1),
            page_table = view_of(strided(from_zero(options.page_table)), 2, 1), block_queries, block_keys,
            scale = scalar(options.scale), options.causal, windowed = 1, window_before, window_after,
            stream = raw_pointer(options.stream), workspace = raw_pointer(options.workspace),
            options.workspace_bytes, options.threads, options.atomics, kernel_hint = text_pointer(hint),
        )
        check(entry(operands(matrices, vectors)..., Ref(raw_options), trailing...))
    end
end

function forward_attention(entry, out, q, k, v, trailing...; lse = nothing, options...)
    attend(entry, AttentionOptions(; options...), trailing...) do matrices, vectors
        matrices.(strided.((q, k, v)))..., matrices(out), vectors(lse)
    end
end

function backward_attention(entry, dq, dk, dv, dout, q, k, v, out, lse, trailing...; dlse = nothing, options...)
    attend(entry, AttentionOptions(; options...), trailing...) do matrices, vectors
        inputs = matrices(strided(dout)), vectors(strided(dlse)), matrices.(strided.((q, k, v, out)))...
        inputs..., vectors(strided(lse)), matrices.((dq, dk, dv))...
    end
end

function select_lists(entry, indices, counts, q, k, trailing...; density = nothing, mass = nothing, nearby = 0, options...)
    0 in (density, mass) && throw(ArgumentError("density or mass is 0; expected a share above 0, up to 1"))
    selection = Raw.bsgemm_selection(; density = something(density, 0), mass = something(mass, 0), nearby)
    lists = indices isa AbstractArray ? indices : from_zero(indices)
    attend(entry, AttentionOptions(; options...), trailing...) do matrices, vectors
        matrices.(strided.((q, k)))..., matrices(lists), vectors(counts), Ref(selection)
    end
end

"""
    attention!(out, q, k, v; lse = nothing, options...)

`out = softmax(scale * q * k') * v`, over the keys that each query sees. The four have the size
`(tokens, head size, heads, batch)`, where k's heads divide q's. `lse`, `(queries, heads, batch)`, receives the
log-sum-exp that [`attention_backward!`](@ref) needs. Trailing sizes of 1 may be left out everywhere.

| option | meaning |
|:--|:--|
| `block` | a side, or `(queries, keys)`; 64 by default |
| `mask` | `Bool`s, `(query blocks, key blocks, heads, batch)` |
| `indices`, `counts` | in place of a mask, `(query blocks, most, heads, batch)`, and how many of each row to read |
| `causal`, `window` | `window = (before, after)` limits the keys on each side of a query; `nothing` is no limit |
| `lengths` | the valid keys of each batch entry |
| `page_table` | `(n, batch)`: the pages that hold each entry's keys, when k and v are `(page size, head size, heads, pages)` |
| `scale` | `1 / √(head size)` by default |

Blocks and pages are numbered from 1, unless they are [`ZeroBased`](@ref); a number that names none is skipped. It also
takes `kernel_hint`, `threads`, `stream` and a workspace.
"""
function attention!(out, q, k, v; options...)
    forward_attention(Raw.bsgemm_attention, out, q, k, v; options...)
    return out
end

"""
    attention_backward!(dq, dk, dv, dout, q, k, v, out, lse; dlse = nothing, options...)

Gives `(dq, dk, dv)`, from the gradients of `out` and of `lse`. The options are those of the [`attention!`](@ref) call.
`atomics = true` lets a GPU sum `dq` in no fixed order where that is faster.
"""
function attention_backward!(dq, dk, dv, dout, q, k, v, out, lse; options...)
    backward_attention(Raw.bsgemm_attention_backward, dq, dk, dv, dout, q, k, v, out, lse; options...)
    return dq, dk, dv
end

"""
    select_blocks!(indices, counts, q, k; density = 0.25, mass, nearby = 0, options...)

Gives `(indices, counts)` for [`attention!`](@ref) with the same options: each query block's best key blocks, either a
share of them or those that hold a `mass` of the estimated attention, and at most `size(indices, 2)`. Those within
`nearby` keys of its own positions are always kept, and with `causal` the first. `counts` may be `nothing`.
"""
function select_blocks!(indices, counts, q, k; options...)
    select_lists(Raw.bsgemm_select_blocks, indices, counts, q, k; options...)
    indices isa AbstractArray && (indices .+= 1)
    return indices, counts
end

for (product, pass, entry, count) in (
    (attention!, forward_attention, Raw.bsgemm_query_attention, 4),
    (attention_backward!, backward_attention, Raw.bsgemm_query_attention_backward, 9),
    (select_blocks!, select_lists, Raw.bsgemm_query_select_blocks, 4),
)
    @eval function query(::typeof($product), arguments::Vararg{Any,$count}; options...)
        info = Ref(Raw.bsgemm_call_info())
        $pass($entry, arguments..., info; options...)
        return readable_fields(info[])
    end
end
