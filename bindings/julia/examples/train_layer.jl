# Fits a block-sparse matrix to another's outputs by gradient descent.
using BSGemm
using LinearAlgebra

mask = [abs(row - col) <= 1 for row in 1:8, col in 1:6]
teacher = BlockSparseMatrix(randn(Float32, 128, 96), mask; block = 16)
x = randn(Float32, 512, 128)
target = x * teacher

W = zero(teacher)
residual = similar(target)
for step in 1:100
    mul!(copyto!(residual, target), x, W, 1, -1)  # x * W - target
    backward_weights!(W, x, residual, -0.5 / size(x, 1), 1)  # The update is fused into the gradient.
    step % 20 == 0 && println("step $step: loss ", sum(abs2, residual) / length(residual))
end

W ≈ teacher || error("the fit did not converge")
println("recovered ", W.plan)
