
#include "cuda/kernels/generic/kernel.cuh"
#include "cuda/ptx/sm80/mma.cuh"

namespace bsgemm::cuda::generic {
namespace {

/// Multiplies fp32 inputs, rounded to TF32, on tensor cores.
struct Tf32Policy {
  using Real = float;

  /// To nearest. The tensor cores would truncate, which biases long sums.
  __device__ static float round_input(float value) { return round_to_tf32(value); }

  /// A warp's kRows x kCols sums, as m16n8k8 fragments. The instruction's terms t and t + 4 are taken from terms 2t and
  /// 2t + 1, and its rows g and g + 8 from rows 2g and 2g + 1: A then loads in pairs, and no load has a bank conflict.
  template <int kRows, int kCols>
  class Accumulator {
   public:
    /// As in FmaPolicy.
    __device__ __forceinline__ void add_eight(const float* a, int a_pitch, const float* b, int b_pitch) {
      a += 2 * lane_in_group() * a_pitch + 2 * group();
      b += 2 * lane_in_group() * b_pitch + group();
      uint2 cols[kCols / 8];
#pragma unroll
      for (int j = 0; j < kCols / 8; j++) cols[j] = {__float_as_uint(b[8 * j]), __float_as_uint(b[8 * j + b_pitch])};
#pragma unroll
      for (int i = 0; i < kRows / 16; i++) {
        const uint2 even = *reinterpret_cast<const uint2*>(a + 16 * i);
        const uint2 odd = *reinterpret_cast<const uint2*>(a + 16 * i + a_pitch);
#pragma unroll
        for (int j = 0; j < kCols / 8; j++) {
          float twice[8] = {sums_[i][j].x, sums_[i][j].y, sums_[i][j].z, sums_[i][j].w};
          mma_16x16<float>(twice, {even.x, even.y, odd.x, odd.y}, {cols[j].x, cols[j].y, 0, 0});
          sums_[i][j] = {twice[0], twice[1], twice[2], twice[3]};
        }
      }
    }

    /// As in FmaPolicy.
    __device__ __forceinline__ void store(float* corner, int pitch) const {
#pragma unroll
      for (int i = 0; i < kRows / 16; i++) {
#pragma unroll
        for (int j = 0; j < kCols / 8; j++) {
          float* at = corner + (8 * j + 2 * lane_in_group()) * pitch + 16 * i + 2 * group();
          at[1] = sums_[i][j].x;
          at[pitch + 1] = sums_[i][j].y;
          at[0] = sums_[i][j].z;
          at[pitch] = sums_[i][j].w;
        }
      }
    }

   private:
    __device__ static int group() { return static_cast<int>(threadIdx.x % 32 / 4); }
    __device__ static int lane_in_group() { return static_cast<int>(threadIdx.x % 4); }

    float4 sums_[kRows / 16][kCols / 8] = {};
  };
};

}  // namespace

TiledKernel tf32_kernel(int shape) { return kernel_for_shape<Tf32Policy, shape_count(DType::kF32)>(shape); }

}  // namespace bsgemm::cuda::generic
