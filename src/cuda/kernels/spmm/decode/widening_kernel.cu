// The decode kernels for 8-bit weights, which they widen in registers.
#include "cuda/kernels/spmm/decode/kernel.cuh"

namespace bsgemm::cuda::decode {

Instance instance_for_8_bits(int side, int depth, int tile_rows) {
  if (depth == 64) return instance<ByteSubblock<32, 64>, 16>();
  if (tile_rows == 16) return side == 16 ? instance<ByteSubblock<16, 16>, 16>() : instance<ByteSubblock<32, 32>, 16>();
  return side == 16 ? instance<ByteSubblock<16, 16>, 32>() : instance<ByteSubblock<32, 32>, 32>();
}

}  // namespace bsgemm::cuda::decode
