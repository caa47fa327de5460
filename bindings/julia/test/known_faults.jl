# Kinds of fault that other block-sparse libraries have shipped.

all_ones(T, mask, block) = BlockSparseMatrix(ones(T, block .* size(mask)), mask; block)
by_block(rows, values...) = repeat([values...]'; inner = (rows, 16))

@testset "element counts are not taken for block counts" begin
    S = sparse([1 1 0 0; 1 1 0 0; 0 0 2 2; 0 0 2 2])
    @test BlockSparseMatrix(S; block = 2) * ones(4) == [2, 2, 4, 4]
    @test BlockSparseMatrix(Matrix(S), [1 0; 0 1]; block = 2) * ones(4) == [2, 2, 4, 4]
end

@testset "empty rows and columns are written, for $M rows" for M in (0, 1, 5, 17, 24, 65)
    W, x, dy = all_ones(Float32, MASK, 16), ones(Float32, M, 64), ones(Float32, M, 48)
    @test mul!(poisoned(Float32, M, 48), x, W) == by_block(M, 48, 0, 32)
    @test mul!(poisoned(Float32, 48, M), W', permutedims(x)) == by_block(M, 48, 0, 32)'
    @test mul!(poisoned(Float32, M, 64), dy, W') == by_block(M, 32, 0, 32, 16)
    @test all(==(M), backward_weights!(BlockSparseMatrix(W.plan, poisoned(Float32, 16, 16, 5)), x, dy).blocks)
    @test iszero(mul!(poisoned(Float32, M, 48), x, all_ones(Float32, zero(MASK), 16)))
end

@testset "a block of side $side" for side in (64, 128, 512)
    @test mul!(poisoned(Float32, side), all_ones(Float32, trues(1, 1), side), ones(Float32, side)) == fill(side, side)
end

@testset "beta = 0 drops NaN" begin
    W, x = all_ones(Float32, MASK, 16), ones(Float32, 5, 64)
    @test mul!(poisoned(Float32, 5, 48), x, W, 1, 0) == by_block(5, 48, 0, 32)
    @test mul!(ones(Float32, 5, 48), x, W, 1, 2) == by_block(5, 50, 2, 34)
end

@testset "offsets past 32 bits" begin
    mktemp() do _, file  # A sparse file, so only the pages that are touched take any room.
        lines = mmap(file, Matrix{Float16}, (2^30, 5))
        x, y = fill!(view(lines, 1:64, :), 1), fill!(view(lines, 65:112, :), NaN)
        @test mul!(y, all_ones(Float16, MASK, 16)', x) == by_block(5, 48, 0, 32)'
    end
end

@testset "copies outlive the original" begin
    W = all_ones(Float32, MASK, 16)
    restored = deserialize(IOBuffer(sprint(serialize, W)))
    copied = deepcopy(all_ones(Float32, MASK, 16))
    finalize(W.plan)
    GC.gc()
    @test ones(Float32, 5, 64) * restored == ones(Float32, 5, 64) * copied == by_block(5, 48, 0, 32)
end

@testset "threads that share a plan get the same bits" begin
    W, x = BlockSparseMatrix(randn(Float32, 1024, 16), trues(64, 1); block = 16), randn(Float32, 65, 1024)
    @test all(==(x * W), fetch.([Threads.@spawn x * W for _ in 1:16]))
end
