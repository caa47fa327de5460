# Arrays as the C interface's views.

"""
    DeviceView{T}(address, dims; device = BSGemm.cuda(), strides = column-major, owner = nothing)

An array at a raw address: an integer, a `Ptr` or a `CuPtr`. Strides are in elements. The view keeps `owner` alive.

Nothing checks the memory's bounds. A GPU call only queues work, so keep the memory until its stream has run the call.
"""
struct DeviceView{T,N}
    address::Ptr{Cvoid}
    dims::Dims{N}
    strides::Dims{N}
    device::Int
    owner::Any
end

function DeviceView{T}(
    address, dims::NTuple{N,Integer};
    device = cuda(), strides = ntuple(d -> prod(dims[1:d-1]; init = 1), N), owner = nothing,
) where {T,N}
    return DeviceView{T,N}(raw_pointer(address), dims, strides, device, owner)
end

raw_pointer(address) = Ptr{Cvoid}(UInt(address))

Base.eltype(::Type{<:DeviceView{T}}) where {T} = T
Base.size(view::DeviceView) = view.dims
Base.ndims(view::DeviceView) = length(view.dims)
Base.strides(view::DeviceView) = view.strides
Base.pointer(view::DeviceView{T}) where {T} = Ptr{T}(view.address)

function Base.transpose(view::DeviceView{T,2}) where {T}
    return DeviceView{T,2}(view.address, reverse(view.dims), reverse(view.strides), view.device, view.owner)
end

device(view::DeviceView) = view.device
device(::AbstractArray) = CPU

isstrided(::Any) = false
isstrided(::Union{DenseArray,DeviceView}) = true
isstrided(array::Union{Adjoint,Transpose,PermutedDimsArray}) = isstrided(parent(array))
isstrided(array::Union{Base.ReshapedArray,Base.ReinterpretArray}) = array isa StridedArray
function isstrided(array::SubArray)
    return isstrided(parent(array)) && all(index -> index isa Union{Integer,OrdinalRange}, parentindices(array))
end

"An input as the library can read it: itself if it has strides, and otherwise a copy."
strided(array) = isstrided(array) ? array : collect(array)
strided(::Nothing) = nothing

"""
The C view of an array, which the caller keeps alive. Julia's batch dimensions follow a matrix's two and C's precede
them, so `(rows, cols, a, b)` becomes `[b, a, rows, cols]`. Dimensions of 1 are appended up to `rank`, as in broadcasting.
With `inner = 1` it is a batch of vectors, and `(rows, a, b)` becomes `[b, a, rows]`.
"""
function tensor(@nospecialize(array), rank::Int = 0; inner = 2, codes = OPERAND_DTYPES)
    isstrided(array) || throw(ArgumentError("an output is a $(typeof(array)); expected an array with strides"))
    code = dtype(eltype(array), codes)
    address = pointer(array)
    address isa Ptr || throw(ArgumentError("a $(typeof(array)) is not in host memory; pass it as a DeviceView"))
    return tensor(Ptr{Cvoid}(address), code, device(array), Int[size(array)...], Int[strides(array)...], rank, inner)
end

function tensor(data::Ptr{Cvoid}, dtype::Int32, device::Int, dims::Vector{Int}, steps::Vector{Int}, rank::Int, inner::Int)
    ndim = max(length(dims), rank)
    ndim <= Raw.BSGEMM_MAX_DIMS || throw(ArgumentError("an array has $ndim dimensions; the most is $(Raw.BSGEMM_MAX_DIMS)"))
    order = [ndim:-1:inner+1; 1:min(ndim, inner)]
    in_c_order(values, absent) = ntuple(d -> get(values, get(order, d, 0), absent), Val(Int(Raw.BSGEMM_MAX_DIMS)))
    return Raw.bsgemm_tensor(; data, dtype, device, ndim, shape = in_c_order(dims, 1), strides = in_c_order(steps, 0))
end

"The address of an array's C view, or null for `nothing`. It is valid while `held` is preserved."
function hold_view!(held::Vector{Any}, @nospecialize(array), rank::Int; layout...)
    isnothing(array) && return Ptr{Raw.bsgemm_tensor}(C_NULL)
    view = Ref(tensor(array, rank; layout...))
    push!(held, array, view)
    return Base.unsafe_convert(Ptr{Raw.bsgemm_tensor}, view)
end
