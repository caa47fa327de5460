// The whole epilogue of a grouped product, a vector at a time: the path for any types, strides and edges.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/kernels/gemm/grouped/tiles.cuh"
#include "cuda/parts/epilogue.cuh"

namespace bsgemm::cuda::grouped {

/// With kQuick, the activations have the short forms of the tensor-core kernels.
template <typename Real, bool kQuick>
class GroupedWriter {
 public:
  /// Reads the device's scalars.
  __device__ explicit GroupedWriter(const GroupedGemm& gemm)
      : gemm_(gemm), alpha_(gemm.epilogue.alpha.read<Real>()), beta_(read_beta<Real>(gemm.epilogue)) {}

  /// `sums` are the products from the output's `col` on, which may lie past its edge. If it is gated they are the
  /// gates', and `values` are the others.
  __device__ __forceinline__ void write(int32_t group, int64_t row, int64_t col, Vector<Real> sums,
                                        Vector<Real> values) const {
    const Epilogue& epilogue = gemm_.epilogue;
    const VectorPart part{0, clipped(col, kVectorLength, gemm_.out_cols())};
    if (part.last == 0) return;
    const auto offset = [&](const View& view, int64_t first_col) {
      return group * view.batch_strides[0] + place_offset(view, {0, row, first_col});
    };
    const auto combine = [&](const View& view, int64_t first_col, auto operation) {
      const Vector<Real> loaded = load_vector<Real>(view, offset(view, first_col), part);
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) sums.at[i] = operation(sums.at[i], loaded.at[i]);
    };
    // The values go first. It is a loop so that the code for every type and stride stands once.
    if (gemm_.gated) exchange(sums, values);
#pragma unroll 1
    for (int64_t z_col = gemm_.gated ? col + gemm_.out_cols() : col;; z_col = col) {
      if (gemm_.scale.data != nullptr) combine(gemm_.scale, z_col, [](Real sum, Real scale) { return sum * scale; });
      if (epilogue.bias.data != nullptr) combine(epilogue.bias, z_col, [](Real sum, Real bias) { return sum + bias; });
      if (const View& z = epilogue.preactivation; z.data != nullptr) store_vector(z, offset(z, z_col), part, sums);
      if (z_col == col) break;
      exchange(sums, values);
    }
    apply_activation(sums);
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) sums.at[i] *= gemm_.gated ? alpha_ * values.at[i] : alpha_;
    if (beta_ != 0) combine(epilogue.addend, col, [&](Real sum, Real addend) { return fma(beta_, addend, sum); });
    store_vector(gemm_.out, offset(gemm_.out, col), part, sums);
  }

 private:
  __device__ static void exchange(Vector<Real>& a, Vector<Real>& b) {
    const Vector<Real> first = a;
    a = b;
    b = first;
  }

  __device__ __forceinline__ void apply_activation(Vector<Real>& z) const {
    const Epilogue& epilogue = gemm_.epilogue;
    if constexpr (kQuick) {
      activate_all(epilogue.activation, epilogue.slope, gemm_.out.dtype, z.at);
    } else if (epilogue.activation != Activation::kNone) {
      const Real slope = epilogue.slope.read<Real>();
#pragma unroll
      for (Real& each : z.at) each = activate_out_of_line(epilogue.activation, each, slope);
    }
  }

  const GroupedGemm& gemm_;
  Real alpha_, beta_;
};

/// Where the vector that as_vector() gives this lane starts in its fragment.
__device__ __forceinline__ int vector_row() { return lane_index() / 4 + lane_index() % 2 * 8; }
__device__ __forceinline__ int vector_col() { return lane_index() / 2 % 2 * 8; }

/// Deals a fragment out again, so that each lane has a row of one quarter.
__device__ __forceinline__ Vector<float> as_vector(const FloatFragment& fragment) {
  uint32_t bits[8];
#pragma unroll
  for (int i = 0; i < 8; i++) bits[i] = __float_as_uint(fragment[i]);
#pragma unroll
  for (const int i : {0, 1, 4, 5}) shuffle_swap(1, bits[i], bits[i + 2]);
#pragma unroll
  for (int i = 0; i < 4; i++) shuffle_swap(2, bits[i], bits[i + 4]);
  Vector<float> vector;
#pragma unroll
  for (int i = 0; i < 8; i++) vector.at[i] = __uint_as_float(bits[i]);
  return vector;
}

/// Writes a warp's row of kFragments, which starts at `row` of the tile and `col` of the output. Its columns are in
/// runs of kRun fragments, as for TileColumn.
template <int kFragments, int kRun>
__device__ __forceinline__ void write_fragments(const GroupedGemm& gemm, const GroupedTile& tile, int row, int32_t col,
                                                const float* sums) {
  const GroupedWriter<float, true> writer(gemm);
#pragma unroll 1
  for (int j = 0; j < gemm.out_cols_of(kFragments) && col + j * kFragmentSide < gemm.out_cols(); j++) {
    const int first = gemm.gated ? j + j / kRun * kRun : j;
    FloatFragment picked;
    pick<0, kFragments>(sums, first, picked);
    const Vector<float> vector = as_vector(picked);
    Vector<float> values;
    if (gemm.gated) {
      pick<0, kFragments>(sums, first + kRun, picked);
      values = as_vector(picked);
    }
    if (row + vector_row() < tile.rows) {
      writer.write(tile.group, tile.row + row + vector_row(), col + j * kFragmentSide + vector_col(), vector, values);
    }
    __syncwarp();
  }
}

}  // namespace bsgemm::cuda::grouped
