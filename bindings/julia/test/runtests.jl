using BSGemm
using BSGemm: Raw
using LinearAlgebra, Mmap, Random, Serialization, SparseArrays, Test

Random.seed!(1)

# Small integers make every sum exact, so results are compared with `==` to Julia's own dense Float64 arithmetic.
integers(T, dims...) = T.(rand(-3:3, dims...))
poisoned(T, dims...) = fill(T(NaN), dims...)

"`dense` in Float64, with zeros outside the mask's blocks."
function masked(dense, mask, block)
    kept = kron(mask, trues(block))[axes(dense)...]
    return ifelse.(kept .!= 0, Float64.(dense), 0.0)
end

# An empty block row and block column. Over a 7 × 8 matrix with 2 × 3 blocks, both edges are partial.
const MASK = Bool[1 0 1; 0 0 0; 1 0 1; 1 0 0]

"A block-sparse matrix on `MASK`, and its dense reference."
function ragged(T)
    dense = integers(T, 7, 8)
    return BlockSparseMatrix(dense, MASK; block = (2, 3)), masked(dense, MASK, (2, 3))
end

@testset "BSGemm" begin
    include("plans.jl")
    include("matrix.jl")
    include("calls.jl")
    include("dense.jl")
    include("attention.jl")
    include("experts.jl")
    include("quantization.jl")
    include("checkpoints.jl")
    include("known_faults.jl")
    include("manual.jl")
end
