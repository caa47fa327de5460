@testset "$T products" for T in (Float16, Float32, Float64)
    W, R = ragged(T)
    @test W == R && Matrix(W) == R && sparse(W) == R
    x, dy = integers(T, 5, 7), integers(T, 5, 8)
    @test (x * W)::Matrix{T} == x * R
    @test dy * W' == dy * R'
    @test W * dy' == R * dy'
    @test transpose(W) * x' == R' * x'
    @test W * dy[1, :] == R * dy[1, :]
    @test backward_weights(W, x, dy) == masked(Float64.(x)' * dy, MASK, (2, 3))
end

@testset "products run in the library" begin
    W, _ = ragged(Float32)
    finalize(W.plan)
    x, dy = ones(Float32, 5, 7), ones(Float32, 5, 8)
    for (A, B) in Any[(x, W), (dy, W'), (W, dy'), (transpose(W), x'), (W, dy[1, :]), (x[1, :]', W)]
        @test_throws BSGemmError A * B
    end
end

@testset "mul! scales, and writes only inside a view" begin
    W, R = ragged(Float32)
    X = view(integers(Float32, 20, 9), 16:-2:2, 2:6)
    buffer = poisoned(Float32, 15, 6)
    C = view(buffer, 2:2:14, 5:-1:1)
    @test mul!(C, W, X) === C
    @test C == R * X
    @test mul!(C, W, X, 2, -3) == -R * X
    @test count(isnan, buffer) == length(buffer) - length(C)
    @test BSGemm.strided(X) === X && BSGemm.strided(X') === X'
end

@testset "other element types promote" begin
    W, R = ragged(Float32)
    fine = fill(1 + 2.0^-30, 8)
    @test W * fine == R * fine
    @test W * collect(1:8) == R * (1:8)
    @test mul!(poisoned(Float64, 7), W, ones(Float32, 8)) == R * ones(8)
    @test W * fill(1im, 8) == R * fill(1im, 8)
    @test W * Diagonal(1:8) == R * Diagonal(1:8)
end

@testset "from a SparseMatrixCSC" begin
    S = sparse([1, 7, 6, 2], [1, 8, 2, 3], [1, 2, 3, 4], 7, 8)
    W = BlockSparseMatrix(S; block = (2, 3))
    @test W isa BlockSparseMatrix{Float64}
    @test Tuple.(blockindices(W)) == [(1, 1), (3, 1), (4, 3)]
    @test sparse(W) == S
    x = integers(Float64, 8, 3)
    @test W * x == S * x
    @test BlockSparseMatrix(spzeros(7, 8); block = 2) * x == zeros(7, 3)
end

@testset "elements" begin
    W, R = ragged(Float32)
    other = copy(W)
    other[7, 2] = 9
    @test other[7, 2] == other.blocks[1, 2, 5] == 9
    @test W == R
    @test occursin("⋅", repr("text/plain", W))
    @test_throws ArgumentError W[3, 1] = 1
    @test_throws BoundsError W[8, 1]
    @test_throws DimensionMismatch W * ones(Float32, 7)
    @test_throws DimensionMismatch BlockSparseMatrix(W.plan, zeros(Float32, 2, 3, 4))
end
