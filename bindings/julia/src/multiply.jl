# `mul!`, on which LinearAlgebra builds `*`, and the weight gradient.

const Flipped{T,P} = Union{Adjoint{T,P},Transpose{T,P}}
const SparseFactor = Union{BlockSparseMatrix,Flipped{<:Any,<:BlockSparseMatrix}}

# Wider unions would be ambiguous with LinearAlgebra's methods for its structured matrices.
const DenseMatrixLike{T} = Union{StridedMatrix{T},Flipped{T,<:StridedVecOrMat},PermutedDimsArray{T,2}}
const Convertible = Union{Element,Integer}

stored(W::BlockSparseMatrix) = W
stored(W::Flipped) = parent(W)
flip(vector::AbstractVector) = vector
flip(matrix::AbstractMatrix) = transpose(matrix)

with_eltype(::Type{T}, array) where {T} = eltype(array) == T ? array : Array{T}(array)
with_eltype(::Type{T}, W::BlockSparseMatrix) where {T} = eltype(W) == T ? W : BlockSparseMatrix{T}(W)

function check_product_sizes(C, A, B)
    size(A, 2) == size(B, 1) && (size(C, 1), size(C, 2)) == (size(A, 1), size(B, 2)) && return
    throw(DimensionMismatch("cannot multiply $(size(A)) by $(size(B)) into $(size(C))"))
end

"`out = alpha * x * W + beta * out`, or with `W'` if `transposed`, in the type to which the factors promote."
function multiply!(out, x, W::BlockSparseMatrix, transposed::Bool, alpha, beta)
    T = promote_type(eltype(x), eltype(W))
    promoted = with_eltype(T, W)
    writable = isstrided(out) && (eltype(out) == T || (sizeof(T) == 2 && eltype(out) == Float32))
    result = writable ? out : Array{T}(out)
    (transposed ? backward_input! : forward!)(result, promoted.plan, with_eltype(T, x), promoted.blocks; alpha, beta)
    writable || copyto!(out, result)
    return out
end

function LinearAlgebra.mul!(
    C::DenseMatrixLike{<:Element}, X::DenseMatrixLike{<:Convertible}, W::SparseFactor, alpha::Real, beta::Real,
)
    check_product_sizes(C, X, W)
    return multiply!(C, X, stored(W), W isa Flipped, alpha, beta)
end

for Dense in (:StridedVector, :DenseMatrixLike)
    @eval function LinearAlgebra.mul!(
        C::$Dense{<:Element}, W::SparseFactor, X::$Dense{<:Convertible}, alpha::Real, beta::Real,
    )
        check_product_sizes(C, W, X)
        multiply!(flip(C), flip(X), stored(W), !(W isa Flipped), alpha, beta)  # W * X is (X' * W')'.
        return C
    end
end

"""
    backward_weights!(dW, x, dy, alpha = true, beta = false)

`dW = alpha * x' * dy + beta * dW`, at the blocks of `dW` only.
"""
function backward_weights!(
    dW::BlockSparseMatrix{T}, x::AbstractArray, dy, alpha::Real = true, beta::Real = false,
) where {T}
    backward_weights!(dW.blocks, dW.plan, with_eltype(T, x), with_eltype(T, dy); alpha, beta)
    return dW
end

"""
    backward_weights(W, x, dy)

`x' * dy` at the blocks of `W`: its gradient in `y = x * W`. For `y = W * x`, it is `backward_weights(W, dy', x')`.
"""
backward_weights(W::BlockSparseMatrix, x, dy) = backward_weights!(with_blocks(W, similar(W.blocks)), x, dy)
