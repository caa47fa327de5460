@testset "the manual's code runs" begin
    page = Module()
    text = read(joinpath(@__DIR__, "..", "..", "..", "docs", "julia.md"), String)
    foreach(block -> include_string(page, block[1]), eachmatch(r"```julia\n(.*?)```"s, text))
    x, y, w, plan = Core.eval(page, :((x, y, w, plan)))
    @test y ≈ x * Matrix(BlockSparseMatrix(plan, w))
end
