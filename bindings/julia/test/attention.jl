"One head's `out`, `lse`, `dq`, `dk` and `dv`, where `seen` is queries × keys."
function dense_attention(q, k, v, dout, seen)
    scale = 1 / √size(q, 2)
    weights = exp.(scale * q * k') .* seen
    totals = sum(weights; dims = 2)
    p = weights ./ totals
    ds = scale * p .* (dout * v' .- sum(dout .* (p * v); dims = 2))
    return p * v, vec(log.(totals)), ds * k, ds' * q, p' * dout
end

@testset "attention! and its gradients" begin
    q, k, v, dout = randn(7, 4, 2, 3), randn(8, 4, 2, 3), randn(8, 5, 2, 3), randn(7, 5, 2, 3)
    mask = rand(4, 3, 2, 3) .< 0.5
    mask[:, 1, :, :] .= true
    lengths = [8, 7, 8]
    options = (; block = (2, 3), causal = true, lengths)
    lse = poisoned(Float64, 7, 2, 3)
    out = attention!(poisoned(Float64, 7, 5, 2, 3), q, k, v; mask, lse, options...)
    gradients = attention_backward!(similar.((q, k, v))..., dout, q, k, v, out, lse; mask, options...)
    for head in 1:2, entry in 1:3
        at(array) = selectdim(selectdim(array, ndims(array), entry), ndims(array) - 1, head)
        seen = masked(tril(ones(7, 8), lengths[entry] - 7), at(mask), (2, 3))
        @test all(at.((out, lse, gradients...)) .≈ dense_attention(at.((q, k, v, dout))..., seen))
    end

    indices = mask .* (1:3)'
    @test attention!(similar(out), q, k, v; indices, options...) == out
    on_device = DeviceView{Int}(pointer(indices .-= 1), size(indices); device = BSGemm.CPU, owner = indices)
    @test attention!(similar(out), q, k, v; indices = BSGemm.ZeroBased(on_device), options...) == out
    @test_throws "ZeroBased" attention!(out, q, k, v; indices = on_device, options...)
    @test_throws "options.mask" attention!(out, q, k, v; mask)
    @test startswith(BSGemm.query(attention!, out, q, k, v).kernel, "cpu")
    @test BSGemm.query(attention_backward!, gradients..., dout, q, k, v, out, lse).workspace_bytes == 0
end

@testset "a window over a paged cache" begin
    q, k, v = randn(2, 4), randn(6, 4), randn(6, 4)
    pages(cache) = cat(cache[4:6, :], cache[1:3, :]; dims = 4)
    out = attention!(poisoned(Float64, 2, 4), q, pages(k), pages(v); page_table = [2, 1], window = (3, nothing))
    @test out ≈ dense_attention(q, k, v, q, triu(ones(2, 6), 1))[1]
end

@testset "select_blocks!" begin
    q, k = ones(1, 1), reshape([0.0, 3, 1, 2, 0], :, 1)
    @test select_blocks!(zeros(Int32, 1, 4), [0], q, k; block = 1, density = 0.6) == ([2 4 5 0], [3])
    @test select_blocks!(zeros(Int, 1, 4), nothing, q, k; block = 1, mass = 0.6, causal = true)[1] == [1 2 5 0]
    @test BSGemm.query(select_blocks!, zeros(Int, 1, 4), nothing, q, k).workspace_bytes == 0
    @test_throws "above 0" select_blocks!(zeros(Int, 1, 4), nothing, q, k; density = 0)
end
