@testset "checkpoints" begin
    path = joinpath(@__DIR__, "..", "..", "python", "tests", "pytorch", "version_1.safetensors")
    checkpoint = Checkpoint(path)
    @test keys(checkpoint) == ["0", "1"]
    for (name, x, y) in (("0", [1, 10, 100], [601, 802, 1003, 25]), ("1", [1, 10, 100, 1000], [31, 42, 3250]))
        (; plan, weight, options) = checkpoint[name]
        out = poisoned(Float32, length(y))
        @test_throws "activation is :unknown" forward!(out, plan, Float32.(x), weight; options...)
        @test forward!(out, plan, Float32.(x), weight; options..., activation = :none) == y
    end
    @test_throws "name is '2'" checkpoint["2"]
    close(checkpoint)
    @test_throws "checkpoint is NULL" keys(checkpoint)
    mktemp() do truncated, file
        write(file, read(path)[1:end-1])
        close(file)
        @test_throws "is truncated" Checkpoint(truncated)
    end
end
