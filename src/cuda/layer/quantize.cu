// Contiguous rows with a scale each take one kernel. Anything else first gathers its largest magnitudes where the
// scales will be, by atomic maxima, which give the same bits in any order and need no workspace.
#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "cuda/layer/byte_vector.cuh"
#include "cuda/layer/quantize.h"
#include "cuda/layer/thread_tile.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256, kMostRowThreads = 1024, kHeldVectors = 4;
constexpr uint32_t kInfinity = 0x7F800000;

/// The bits of a magnitude, which order as it does. What has no say in a scale counts as zero.
__device__ __forceinline__ uint32_t magnitude_bits(float value, DType target) {
  const uint32_t bits = __float_as_uint(fabsf(value));
  return bits < kInfinity || (bits > kInfinity && target == DType::kI8) ? bits : 0;
}

__device__ __forceinline__ uint32_t largest_bits(const Vector<float>& vector, DType target) {
  uint32_t largest = 0;
#pragma unroll
  for (const float value : vector.at) largest = max(largest, magnitude_bits(value, target));
  return largest;
}

__device__ __forceinline__ float scale_from_bits(uint32_t largest, DType target) {
  return scale_for(__uint_as_float(largest), largest > kInfinity, target);
}

__device__ __forceinline__ uint32_t largest_in_warp(uint32_t bits) {
  return reduce_lanes(32, bits, [](uint32_t a, uint32_t b) { return max(a, b); });
}

__device__ __forceinline__ Vector<float> load_as_fp32(const View& view, int64_t offset, int count) {
  if (view.dtype != DType::kF64) return load_vector<float>(view, offset, {0, count});
  return converted<float>(load_strided(static_cast<const double*>(view.data) + offset, view.col_stride, {0, count}));
}

/// Divides a row by the scale that was found for it. A multiply by the reciprocal and one correction round as a
/// division does, and are far quicker. A tiny scale and its row are raised first, so that the correction cannot
/// underflow.
class Divisor {
 public:
  __device__ explicit Divisor(float scale)
      : raise_(scale < 0x1p-60F ? 0x1p64F : 1), scale_(scale * raise_), reciprocal_(1 / scale_) {}

  [[nodiscard]] __device__ __forceinline__ Vector<float> divide(Vector<float> vector) const {
#pragma unroll
    for (float& value : vector.at) {
      const float raised = value * raise_, quotient = raised * reciprocal_;
      // In this order the signs keep a negative zero.
      value = isinf(value) ? quotient : fmaf(-fmaf(quotient, scale_, -raised), reciprocal_, quotient);
    }
    return vector;
  }

 private:
  float raise_, scale_, reciprocal_;
};

template <typename Row>
__device__ __forceinline__ uint32_t largest_of_vectors(const Row& row, DType target) {
  uint32_t largest = 0;
  row.for_each_vector(
      [&](int64_t, int, const Vector<float>& vector) { largest = max(largest, largest_bits(vector, target)); });
  return largest;
}

/// A thread's vectors of a row of any type, which it reads twice: the second time from the cache.
class StreamedRow {
 public:
  __device__ StreamedRow(const Quantization& problem, int64_t offset) : problem_(problem), offset_(offset) {}

  /// Calls `body(col, count, vector)` for each.
  template <typename Body>
  __device__ __forceinline__ void for_each_vector(Body body) const {
#pragma unroll 1
    for (int64_t col = int64_t{threadIdx.x} * kVectorLength; col < problem_.cols;
         col += int64_t{blockDim.x} * kVectorLength) {
      const int count = clipped(col, kVectorLength, problem_.cols);
      body(col, count, load_as_fp32(problem_.from, offset_ + col, count));
    }
  }

  [[nodiscard]] __device__ uint32_t largest(DType target) const { return largest_of_vectors(*this, target); }

 private:
  const Quantization& problem_;
  int64_t offset_;
};

/// The same for whole, aligned vectors of 16 bits, few enough to be all in flight at once and stay in registers.
template <typename Half>
class HeldRow {
 public:
  __device__ HeldRow(const Quantization& problem, int64_t offset) : cols_(static_cast<int>(problem.cols)) {
#pragma unroll
    for (int i = 0; i < kHeldVectors; i++) {
      if (col(i) < cols_) vectors_[i] = load_aligned(static_cast<const Half*>(problem.from.data) + offset + col(i));
    }
  }

  template <typename Body>
  __device__ __forceinline__ void for_each_vector(Body body) const {
#pragma unroll
    for (int i = 0; i < kHeldVectors; i++) {
      if (col(i) < cols_) body(col(i), kVectorLength, converted<float>(vectors_[i]));
    }
  }

  /// Two elements at a time, unless one is not finite.
  [[nodiscard]] __device__ __forceinline__ uint32_t largest(DType target) const {
    std::conditional_t<std::is_same_v<Half, __half>, __half2, __nv_bfloat162> pairs[sizeof(vectors_) / 4];
    memcpy(static_cast<void*>(pairs), static_cast<const void*>(vectors_), sizeof(pairs));
    auto both = __habs2(pairs[0]);
#pragma unroll
    for (const auto& pair : pairs) both = __hmax2_nan(both, __habs2(pair));
    const auto larger = static_cast<float>(__hmax_nan(both.x, both.y));
    return isfinite(larger) ? __float_as_uint(larger) : largest_of_vectors(*this, target);
  }

 private:
  __device__ static int col(int i) { return static_cast<int>(i * blockDim.x + threadIdx.x) * kVectorLength; }

  int cols_;
  Vector<Half> vectors_[kHeldVectors];
};

/// A CTA for each row.
template <typename Row>
__global__ void __launch_bounds__(kMostRowThreads) quantize_rows(const __grid_constant__ Quantization problem) {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser.
  __shared__ uint32_t by_warp[kMostRowThreads / 32];
  const DType target = problem.values.dtype;
  const int64_t lines = problem.batch.kept_entries() * problem.rows;
  launch_dependents_then_wait();
  for (int64_t line = blockIdx.x; line < lines; line += gridDim.x) {
    const int64_t entry = line < problem.rows ? 0 : line / problem.rows;
    const auto row_in = [&](const View& view) {
      return entry_offset(view, problem.batch, entry) + (line - entry * problem.rows) * view.row_stride;
    };
    const Row row(problem, row_in(problem.from));
    const int64_t to = row_in(problem.values);
    uint32_t largest = largest_in_warp(row.largest(target));
    if (lane_index() == 0) by_warp[threadIdx.x / 32] = largest;
    __syncthreads();
    largest = largest_in_warp(lane_index() < static_cast<int>(blockDim.x / 32) ? by_warp[lane_index()] : 0);
    const float scale = scale_from_bits(largest, target);
    if (threadIdx.x == 0) static_cast<float*>(problem.scales.data)[row_in(problem.scales)] = scale;
    const Divisor divisor(scale);
    row.for_each_vector([&](int64_t col, int count, const Vector<float>& vector) {
      store_8_bits(problem.values, to + col, count, divisor.divide(vector));
    });
    __syncthreads();
  }
}

/// The scales that a call writes.
struct ScaleLines {
  Batch batch;
  View view;
  int64_t lines;
  DType target;
};

/// Zeroes them, or turns their largest magnitudes into scales.
__global__ void __launch_bounds__(kThreads) rewrite_scales(const __grid_constant__ ScaleLines scales, bool clears) {
  launch_dependents_then_wait();
  const View& view = scales.view;
  for (int64_t index = thread_in_grid(); index < scales.batch.kept_entries() * scales.lines;
       index += threads_in_grid()) {
    float& scale = static_cast<float*>(view.data)[entry_offset(view, scales.batch, index / scales.lines) +
                                                  index % scales.lines * (view.row_stride + view.col_stride)];
    scale = clears ? 0 : scale_from_bits(__float_as_uint(scale), scales.target);
  }
}

/// A walk over the tiles of one of a problem's two matrices, along its contiguous side.
struct Walk {
  Batch batch;
  BlockMatrix matrix;
  View other, scales;
  TileGrid grid;

  Walk(const Batch& entries, const BlockMatrix& walked, const View& other_view, const View& scale_view)
      : batch(entries),
        matrix(is_column_major(walked.view) ? transposed(walked) : walked),
        other(is_column_major(walked.view) ? transposed(other_view) : other_view),
        scales(is_column_major(walked.view) ? transposed(scale_view) : scale_view),
        grid(matrix, batch) {}

  [[nodiscard]] int64_t ctas() const { return ceil_div(grid.count() * kVectorLength, kThreads); }
};

/// Walks the source.
__global__ void __launch_bounds__(kThreads) gather_maxima(const __grid_constant__ Walk walk, bool per_tensor) {
  auto* maxima = static_cast<uint32_t*>(walk.scales.data);
  const auto raise = [&](int64_t offset, uint32_t bits) {
    if (bits > __ldcg(maxima + offset)) atomicMax(maxima + offset, bits);
  };
  const View& from = walk.matrix.view;
  uint32_t largest = 0;
  for_each_tile_row(walk.grid, walk.matrix, walk.batch, [&](const ThreadTile& tile, int row) {
    if (!tile.has_source() || row >= tile.live_rows) return;
    const Vector<float> vector = load_as_fp32(from, tile.offset + row * from.row_stride, tile.live_cols);
    if (per_tensor) {
      largest = max(largest, largest_bits(vector, walk.other.dtype));
      return;
    }
    const int64_t first = row_offset(walk.scales, Storage::kDense, walk.batch, tile, row);
    if (walk.scales.col_stride == 0) {
      raise(first, largest_bits(vector, walk.other.dtype));
      return;
    }
#pragma unroll
    for (int i = 0; i < kVectorLength; i++) {
      if (i < tile.live_cols) raise(first + i * walk.scales.col_stride, magnitude_bits(vector.at[i], walk.other.dtype));
    }
  });
  largest = largest_in_warp(largest);
  if (per_tensor && lane_index() == 0) raise(0, largest);
}

/// Walks the values.
__global__ void __launch_bounds__(kThreads) encode_tiles(const __grid_constant__ Walk walk) {
  const View& values = walk.matrix.view;
  for_each_tile_row(walk.grid, walk.matrix, walk.batch, [&](const ThreadTile& tile, int row) {
    Vector<float> vector;
    if (tile.has_source() && row < tile.live_rows) {
      vector =
          load_as_fp32(walk.other, row_offset(walk.other, walk.matrix.storage, walk.batch, tile, row), tile.live_cols);
      const Vector<float> scales = load_strided(
          static_cast<const float*>(walk.scales.data) + row_offset(walk.scales, Storage::kDense, walk.batch, tile, row),
          walk.scales.col_stride, {0, tile.live_cols});
#pragma unroll
      for (int i = 0; i < kVectorLength; i++) vector.at[i] = i < tile.live_cols ? vector.at[i] / scales.at[i] : 0;
    }
    store_8_bits(values, tile.offset + row * values.row_stride, tile.cols, vector);
  });
}

void quantize_tiles(const Quantization& problem, const BlockMatrix& from, int64_t lines, const Gpu& gpu,
                    cudaStream_t stream) {
  if (problem.scaling != Scaling::kGiven) {
    const bool per_tensor = problem.scaling == Scaling::kPerTensor;
    const ScaleLines scales{per_tensor ? Batch{} : problem.batch, problem.scales, per_tensor ? 1 : lines,
                            problem.values.dtype};
    const GridShape grid = strided_grid(ceil_div(scales.batch.kept_entries() * scales.lines, kThreads), kThreads);
    const Walk walk(problem.batch, from, problem.values, problem.scales);
    // Few threads, each with many tiles, keep a tensor's one maximum from being fought over.
    const int64_t ctas = per_tensor ? std::min<int64_t>(walk.ctas(), 8 * gpu.multiprocessors) : walk.ctas();
    launch_kernel(rewrite_scales, grid, stream, scales, true);
    launch_kernel(gather_maxima, strided_grid(ctas, kThreads), stream, walk, per_tensor);
    launch_kernel(rewrite_scales, grid, stream, scales, false);
  }
  const Walk walk(problem.batch, {problem.values, from.storage, from.pattern}, problem.from, problem.scales);
  launch_kernel(encode_tiles, strided_grid(walk.ctas(), kThreads), stream, walk);
}

}  // namespace

void launch_quantization(const Quantization& problem, const Gpu& gpu, cudaStream_t stream) {
  if (problem.scaling != Scaling::kPerLine || problem.from.col_stride != 1 || problem.values.col_stride != 1) {
    quantize_tiles(problem, whole_matrix(problem.from, problem.rows, problem.cols), problem.rows, gpu, stream);
    return;
  }
  const int64_t lines = problem.batch.kept_entries() * problem.rows, vectors = ceil_div(problem.cols, kVectorLength);
  const bool is_held = is_16_bit_float(problem.from.dtype) && has_aligned_rows(problem.from, 16) &&
                       problem.cols % kVectorLength == 0 && vectors <= int64_t{kHeldVectors} * kMostRowThreads;
  auto* kernel = quantize_rows<StreamedRow>;
  if (is_held)
    kernel = problem.from.dtype == DType::kF16 ? quantize_rows<HeldRow<__half>> : quantize_rows<HeldRow<__nv_bfloat16>>;
  // Few rows are quickest with a thread for each vector. Many fill the GPU anyway, and smaller CTAs overlap better.
  const int64_t wanted = lines <= gpu.multiprocessors ? vectors : ceil_div(vectors, kHeldVectors);
  const int64_t threads = std::clamp<int64_t>(round_up(wanted, 32), 32, kMostRowThreads);
  launch_kernel(kernel, strided_grid(lines, static_cast<unsigned>(threads)), stream, problem);
}

void launch_quantization(const Quantization& problem, const DevicePattern& pattern, const Gpu& gpu,
                         cudaStream_t stream) {
  quantize_tiles(problem, {problem.from, problem.storage, pattern}, problem.cols, gpu, stream);
}

}  // namespace bsgemm::cuda
