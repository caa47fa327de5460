"""
    Checkpoint(path)

The sparse layers of a safetensors file, an index of shards, or a folder that `save_pretrained` wrote. `keys` lists them.

`checkpoint[name]` reads one, as `(; plan, weight, options)`, for `forward!(y, plan, x, weight; options...)`. The plan is
for the CPU, and the arrays are copies. The options are `bias`, `gate`, `w_scale`, `activation` and `slope`. Release 1.0
did not save the activation, which is then `:unknown` and must be overridden. A fourth field, `input_type`, is the plan's
type, or the 8-bit one that the model quantised each row of `x` to.
"""
mutable struct Checkpoint
    handle::Ptr{Raw.bsgemm_checkpoint}

    function Checkpoint(path::AbstractString)
        handle = Ref(Ptr{Raw.bsgemm_checkpoint}(C_NULL))
        check(Raw.bsgemm_checkpoint_open(handle, c_string(path)))
        return finalizer(close, new(handle[]))
    end
end

c_string(text) = '\0' in text ? throw(ArgumentError("$(repr(text)) holds a NUL")) : String(text)

function Base.close(checkpoint::Checkpoint)
    Raw.bsgemm_checkpoint_close(checkpoint.handle)
    checkpoint.handle = C_NULL
    return nothing
end

Base.unsafe_convert(::Type{Ptr{Raw.bsgemm_checkpoint}}, checkpoint::Checkpoint) = checkpoint.handle
Base.deepcopy_internal(checkpoint::Checkpoint, ::IdDict) = checkpoint

function Base.keys(checkpoint::Checkpoint)
    count, layer = Ref{Int64}(0), Ref(Raw.bsgemm_layer())
    check(Raw.bsgemm_checkpoint_layer_count(checkpoint, count))
    return GC.@preserve checkpoint map(0:count[]-1) do index
        check(Raw.bsgemm_checkpoint_describe_layer(checkpoint, index, layer))
        unsafe_string(layer[].name)
    end
end

"A copy of a layer's values, with the dimensions in the order that `tensor` expects."
function copy_of(pointer::Ptr{Raw.bsgemm_tensor})
    pointer == C_NULL && return nothing
    view = unsafe_load(pointer)
    T, dims = element_type(view.dtype), view.shape[1:view.ndim]
    # Packed blocks are row-major. A dense W is column-major already.
    view.ndim == 3 && return permutedims(unsafe_wrap(Array, Ptr{T}(view.data), reverse(dims)), (2, 1, 3))
    return copy(unsafe_wrap(Array, Ptr{T}(view.data), dims))
end

element_type(code) = @something decode(OPERAND_DTYPES, code) error("the layer is in bfloat16, which this Julia lacks")

function Base.getindex(checkpoint::Checkpoint, name::AbstractString)
    found = Ref(Raw.bsgemm_layer())
    GC.@preserve checkpoint begin
        check(Raw.bsgemm_checkpoint_read_layer(checkpoint, c_string(name), found))
        layer = found[]
        create(handle, desc) = Raw.bsgemm_plan_create(handle, desc, layer.mask)
        plan = Plan{element_type(layer.dtype)}(
            create, (layer.rows, layer.cols), (layer.block_rows, layer.block_cols); storage = decode(STORAGES, layer.storage))
        options = (
            bias = copy_of(layer.bias), gate = copy_of(layer.gate), w_scale = copy_of(layer.w_scale),
            activation = something(decode(ACTIVATIONS, layer.activation), :unknown),
            slope = layer.slope.source == Raw.BSGEMM_SCALAR_VALUE ? layer.slope.value : nothing,
        )
        return (; plan, weight = copy_of(layer.weight), options, input_type = element_type(layer.input_dtype))
    end
end
