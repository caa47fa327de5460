"""
Block-sparse matrix products on CPUs and NVIDIA GPUs.

[`BlockSparseMatrix`](@ref) is an `AbstractMatrix` in host memory. Under it, a [`Plan`](@ref) and functions such as
[`forward!`](@ref) reach every option and device, and `BSGemm.Raw` is the C interface itself.
"""
module BSGemm

using LinearAlgebra: LinearAlgebra, Adjoint, Transpose, mul!
using Serialization: Serialization, AbstractSerializer
using SparseArrays: SparseArrays, SparseMatrixCSC, findnz, sparse

export BlockSparseMatrix, Checkpoint, backward_weights
export Plan, blocksize, blockcount, blockindices, weightsize, DeviceView, BSGemmError
export forward!, backward_input!, backward_weights!, gemm!, chain!, pack!, unpack!
export backward_activation!, backward_bias!, backward_gate!, block_norms!
export quantize!, Float8E4M3, Float8E5M2
export attention!, attention_backward!, select_blocks!
export grouped_forward!, grouped_backward_input!, grouped_backward_weights!, experts!, experts_backward!

"The C interface, name for name. A struct's keyword constructor zeroes its other fields and sets `size`."
module Raw

using Libdl: dlopen

libbsgemm::String = "libbsgemm.so.1"

function __init__()
    global libbsgemm = get(ENV, "BSGEMM_LIBRARY", libbsgemm)
    try
        dlopen(libbsgemm)
    catch cause
        error(sprint(showerror, cause), "\nInstall bsgemm, or set BSGEMM_LIBRARY to the path of libbsgemm.so.")
    end
end

include("generated.jl")

end

include("float8.jl")
include("library.jl")
include("tensor.jl")
include("plan.jl")
include("calls.jl")
include("attention.jl")
include("experts.jl")
include("matrix.jl")
include("multiply.jl")
include("checkpoint.jl")

end
