@testset "8 bits" begin
    plan = Plan{Float32}(MASK; block = (2, 3), size = (7, 8))
    for (T, largest, roundoff) in ((Int8, 127, 1 / 254), (Float8E4M3, 448, 1 / 16), (Float8E5M2, 57344, 1 / 8))
        dense, x = randn(Float32, 7, 8), randn(Float32, 5, 7, 2)
        w = pack!(zeros(Float32, weightsize(plan)), plan, dense)
        values, w_scale = quantize!(similar(w, T), poisoned(Float32, 8), plan, w)
        x8, x_scale = quantize!(similar(x, T), poisoned(Float32, 5, 2), x)
        @test x_scale == dropdims(maximum(abs, x; dims = 2); dims = 2) ./ largest

        W = Matrix(BlockSparseMatrix(plan, Float32.(values))) .* Float64.(w_scale')
        rows = Float32.(x8) .* Float64.(reshape(x_scale, 5, 1, 2))
        @test all(abs.(W - masked(dense, MASK, (2, 3))) .<= 1.01roundoff * largest * w_scale')
        @test forward!(poisoned(Float32, 5, 8), plan, x[:, :, 1], values; w_scale) ≈ x[:, :, 1] * W
        @test forward!(poisoned(Float32, 5, 8, 2), plan, x8, values; x_scale, w_scale)[:, :, 2] ≈ rows[:, :, 2] * W
        @test backward_input!(poisoned(Float32, 7), plan, ones(Float32, 8), values; w_scale) ≈ vec(sum(W; dims = 2))
        @test_throws "w_scale is NULL" forward!(poisoned(Float32, 5, 8), plan, x[:, :, 1], values)

        saturated, _ = quantize!(Vector{T}(undef, 3), nothing, Float32[3, -Inf, 1f9]; x_scale = fill(0.5f0))
        @test Float32.(saturated) == [6, -largest, largest]
        @test quantize!(x8, fill(NaN32), x)[2][] == maximum(abs, x) / largest
    end

    checkpoint = Checkpoint(joinpath(@__DIR__, "..", "..", "python", "tests", "pytorch", "version_2.safetensors"))
    for (name, x, y) in (("0", [1, 10, 100], [151, 402, -1497, 25]), ("1", [448, 2, 4, 8], [448, 1, -9]))
        layer = checkpoint[name]
        @test forward!(poisoned(Float32, length(y)), layer.plan, Float32.(x), layer.weight; layer.options...) == y
        @test layer.input_type == (name == "0" ? Float32 : Float8E4M3)
    end
end
