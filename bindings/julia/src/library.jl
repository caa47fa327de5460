# Errors, enumerations, the version and the devices.

"A call that the library refused or failed. `status` is one of `BSGemm.Raw`'s, such as `BSGEMM_INVALID`."
struct BSGemmError <: Exception
    status::Int32
    message::String
end

function Base.showerror(io::IO, error::BSGemmError)
    print(io, "BSGemmError (", unsafe_string(Raw.bsgemm_status_name(error.status)), "): ", error.message)
end

# The message belongs to the thread, so nothing that yields may come between a call and its check.
function check(status)
    status == Raw.BSGEMM_OK || throw(BSGemmError(status, unsafe_string(Raw.bsgemm_last_error())))
    return nothing
end

"The C constants that start with `prefix`, by the rest of their names in lower case."
function enumeration(prefix)
    members = filter(startswith(prefix), string.(names(Raw; all = true)))
    return Dict(Symbol(lowercase(chopprefix(name, prefix))) => getfield(Raw, Symbol(name)) for name in members)
end

const ACTIVATIONS = enumeration("BSGEMM_ACTIVATION_")
const ASSOCIATIONS = enumeration("BSGEMM_ASSOCIATION_")
const PRECISIONS = enumeration("BSGEMM_PRECISION_")
const STORAGES = enumeration("BSGEMM_STORAGE_")
const TUNINGS = enumeration("BSGEMM_TUNING_")

const DTYPES = Dict{DataType,Int32}(Float16 => Raw.BSGEMM_F16, Float32 => Raw.BSGEMM_F32, Float64 => Raw.BSGEMM_F64)
isdefined(Core, :BFloat16) && (DTYPES[Core.BFloat16] = Raw.BSGEMM_BF16)
const Element = Union{keys(DTYPES)...}
const OPERAND_DTYPES =
    merge(DTYPES, Dict(Int8 => Raw.BSGEMM_I8, Float8E4M3 => Raw.BSGEMM_F8_E4M3, Float8E5M2 => Raw.BSGEMM_F8_E5M2))
const ALL_DTYPES = merge(OPERAND_DTYPES, Dict(Int32 => Raw.BSGEMM_I32, Int64 => Raw.BSGEMM_I64, Bool => Raw.BSGEMM_BOOL))

function encode(codes, choice, what)
    haskey(codes, choice) && return codes[choice]
    throw(ArgumentError("$what is $(repr(choice)); expected one of $(join(sort!(repr.(keys(codes))), ", "))"))
end

"A C string, valid while `text` is preserved."
text_pointer(text::String) = pointer(text)
text_pointer(::Nothing) = C_NULL

decode(codes, code) = findfirst(==(code), codes)
dtype(T, codes = DTYPES) = encode(codes, T, "the element type")

"The device number of the CPU."
const CPU = Int(Raw.BSGEMM_CPU)

"The device number of a GPU, from CUDA's ordinal, which starts at 0."
function cuda(ordinal::Integer = 0)
    ordinal >= 0 || throw(ArgumentError("ordinal is $ordinal; expected 0 or more"))
    return Int(Raw.BSGEMM_CUDA + ordinal)
end

"The loaded library's version."
function version()
    number = Raw.bsgemm_version()
    return VersionNumber(number ÷ 10000, number ÷ 100 % 100, number % 100)
end

readable(number::Integer) = Int(number)
readable(text::NTuple{N,Cchar}) where {N} = String(UInt8[c % UInt8 for c in Iterators.takewhile(!iszero, text)])

"What the library wrote into an info struct, as a named tuple."
readable_fields(info::T) where {T} = (; (f => readable(getfield(info, f)) for f in fieldnames(T) if f != :size)...)

"Each device's `device` number, `name`, `processors` and `compute_capability`. The CPU is first."
function devices()
    return map(0:Raw.bsgemm_device_count()-1) do device
        info = Ref(Raw.bsgemm_device_info())
        check(Raw.bsgemm_query_device(device, info))
        (; device, readable_fields(info[])...)
    end
end
