@testset "grouped products" begin
    x, w, dy, bias = integers(Float64, 4, 3), integers(Float64, 3, 4, 3), integers(Float64, 6, 4), integers(Float64, 4, 3)
    ends, gather, groups = [2, 2, 5], Int32[4, 1, 0, 1, 3, 2], (1:2, 3:2, 3:5)
    rows = [zeros(1, 3); x][gather.+1, :]
    z = vcat((rows[group, :] * w[:, :, g] .+ bias[:, g]' for (g, group) in enumerate(groups))..., zeros(1, 4))
    y = grouped_forward!(poisoned(Float64, 6, 2), x, w, ends; gather, bias, gated = true, activation = :relu)
    @test y == max.(z[:, 1:2], 0) .* z[:, 3:4]
    dx = grouped_backward_input!(poisoned(Float64, 6, 3), dy, w, ends)
    @test dx == vcat((dy[group, :] * w[:, :, g]' for (g, group) in enumerate(groups))..., zeros(1, 3))
    dw = grouped_backward_weights!(poisoned(Float64, 3, 4, 3), x, dy, ends; gather, addend = w[:, :, 1])
    @test dw == stack(rows[group, :]' * dy[group, :] + w[:, :, 1] for group in groups)
    @test startswith(BSGemm.query(grouped_backward_weights!, dw, rows, dy, ends).kernel, "cpu")
    @test_throws "w.shape" grouped_backward_input!(dx, dy, w, ends[1:2])
end

@testset "experts! and its gradients" begin
    choice = [1 2; 3 0; 2 2; 4 1]
    function layer(x, up, down, weights, activation = identity)
        y = zeros(size(x))
        for t in 1:4, k in 1:2
            (e = choice[t, k]) in 1:3 || continue
            z = up[:, :, e] * x[t, :]
            y[t, :] += weights[t, k] * down[:, :, e] * (activation.(z[1:2]) .* z[3:4])
        end
        return y
    end
    x, up, down, weights = leaves = [integers(Float64, dims...) for dims in ((4, 5), (4, 5, 3), (5, 2, 3), (4, 2))]
    @test experts!(poisoned(Float64, 4, 5), x, up, down, choice, weights) ≈ layer(leaves..., z -> z / (1 + exp(-z)))

    preactivation, dy = poisoned(Float64, 8, 4), integers(Float64, 4, 5)
    y = experts!(similar(x), x, up, down, BSGemm.ZeroBased(choice .- 1), weights; activation = :none, preactivation)
    @test y == layer(leaves...)
    inputs = dy, x, up, down, choice, weights, preactivation
    gradients = experts_backward!(similar.(leaves)..., inputs...; activation = :none)
    for (index, gradient) in enumerate(gradients)  # The layer is at most quadratic in each, so the difference is exact.
        step = integers(Float64, size(gradient)...)
        moved(sign) = layer((i == index ? leaf + sign * step : leaf for (i, leaf) in enumerate(leaves))...)
        @test dot(gradient, step) == dot(moved(1) - moved(-1), dy) / 2
    end
    @test experts_backward!(similar(x), nothing, nothing, nothing, inputs...; activation = :none)[1] == gradients[1]
    @test BSGemm.query(experts_backward!, gradients..., inputs...).workspace_bytes == 0

    up_scale, down_scale = Float32.(rand(1:3, 4, 3)), Float32.(rand(1:3, 5, 3))
    narrow = Float32.(x), Int8.(up), Int8.(down), choice, Float32.(weights)
    y = experts!(poisoned(Float32, 4, 5), narrow...; activation = :none, up_scale, down_scale)
    @test y == layer(x, up .* reshape(up_scale, 4, 1, 3), down .* reshape(down_scale, 5, 1, 3), weights)
    @test_throws "up_scale" BSGemm.query(experts!, y, narrow...)
end
