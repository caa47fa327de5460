# The fp8 types, which only hold bits. `quantize!` makes them.

"An fp8 number up to 448, with NaN and no infinity. `Float32(x)` is its value, before any scale."
primitive type Float8E4M3 8 end

"An fp8 number up to 57,344, with infinities and NaN. `Float32(x)` is its value, before any scale."
primitive type Float8E5M2 8 end

Base.Float32(x::Float8E5M2) = Float32(reinterpret(Float16, UInt16(reinterpret(UInt8, x)) << 8))

function Base.Float32(x::Float8E4M3)
    bits = reinterpret(UInt8, x)
    code = bits & 0x7f
    magnitude = code == 0x7f ? NaN32 : 256 * Float32(reinterpret(Float16, UInt16(code) << 7))
    return bits == code ? magnitude : -magnitude
end

Base.show(io::IO, x::Union{Float8E4M3,Float8E5M2}) = print(io, Float32(x))
