// Copies the operands of a grouped product that a family cannot read in place.
#include <array>
#include <span>
#include <utility>

#include "cuda/kernels/gemm/grouped/families.h"
#include "cuda/layer/staging/copy.h"
#include "cuda/parts/vector.cuh"
#include "cuda/parts/widen.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/ptx/sm80/warp.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/workspace_layout.h"

namespace bsgemm::cuda::grouped {
namespace {

constexpr int kWarps = 8;

/// Matrices of `lines` x `length`, which are row-major in `to`.
struct Copy {
  View from, to;
  int64_t matrices = 0, lines = 0, length = 0;
};

__device__ __forceinline__ uint2 load_bytes(const uint8_t* start, int64_t stride, VectorPart part) {
  if (stride == 1 && part.last == kVectorLength && reinterpret_cast<uintptr_t>(start) % sizeof(uint2) == 0) {
    return *reinterpret_cast<const uint2*>(start);
  }
  uint64_t bytes = 0;
  for (int i = 0; i < part.last; i++) bytes |= uint64_t{start[i * stride]} << 8 * i;
  return same_bits<uint2>(bytes);
}

/// A warp for each line.
__global__ void __launch_bounds__(32 * kWarps) widen_weights(const __grid_constant__ Copy copy) {
  launch_dependents_then_wait();
  for (int64_t line = thread_in_grid() / 32; line < copy.matrices * copy.lines; line += threads_in_grid() / 32) {
    const int64_t matrix = line / copy.lines;
    const auto start_in = [&](const View& view) {
      return matrix * view.batch_strides[0] + (line - matrix * copy.lines) * view.row_stride;
    };
    const uint8_t* from = static_cast<const uint8_t*>(copy.from.data) + start_in(copy.from);
    const int64_t to = start_in(copy.to);
    for (int64_t col = lane_index() * kVectorLength; col < copy.length; col += 32 * kVectorLength) {
      const uint2 bytes = load_bytes(from + col * copy.from.col_stride, copy.from.col_stride,
                                     {0, clipped(col, kVectorLength, copy.length)});
      Vector<float> values;
      switch_8_bit_type(copy.from.dtype, [&](auto type) {
#pragma unroll
        for (int i = 0; i < kVectorLength; i += 2) {
          const uint32_t pair = widen_pair<__half, type>(i < 4 ? bytes.x : bytes.y, i / 2 % 2);
          values.at[i] = __low2float(same_bits<__half2>(pair));
          values.at[i + 1] = __high2float(same_bits<__half2>(pair));
        }
      });
      store_vector(copy.to, to + col, {}, values);
    }
  }
}

void launch_copy(const Copy& copy, cudaStream_t stream) {
  if (is_8_bit(copy.from.dtype)) {
    launch_kernel(widen_weights, strided_grid(ceil_div(copy.matrices * copy.lines, kWarps), 32 * kWarps), stream, copy);
  } else {
    copy_activations(copy.from, {copy.to, {.ndim = 1, .shape = {copy.matrices}}}, copy.lines, copy.length, stream);
  }
}

/// A call with its copies in the operands' places.
class StagedCall {
 public:
  StagedCall(const GroupedCall& call, bool aligns, std::byte* workspace) : call_(call), layout_(workspace) {
    GroupedGemm& gemm = call_.gemm;
    if (aligns && !has_tileable_rows(gemm.a)) add_copy(gemm.a, false);
    if (gemm.sums_rows) {
      if (aligns && !has_tileable_rows(gemm.b)) add_copy(gemm.b, false);
      return;
    }
    const bool splits_vector = gemm.gated && gemm.out_cols() % kVectorLength != 0;
    const bool by_column = tiles_by_column(gemm.b.view, gemm.b.rows, gemm.b.cols);
    const bool readable = is_tileable(gemm.b.view, gemm.b.rows, gemm.b.cols) &&
                          (by_column ? gemm.b.rows : gemm.out_cols()) % kVectorLength == 0;
    if (aligns ? !readable : is_8_bit(gemm.b.view.dtype)) {
      add_copy(gemm.b, is_column_major(gemm.b.view) || splits_vector);
    }
  }

  [[nodiscard]] const GroupedCall& call() const { return call_; }
  [[nodiscard]] size_t bytes() const { return layout_.bytes(); }
  [[nodiscard]] std::span<const Copy> copies() const { return {copies_.data(), count_}; }

 private:
  static bool has_tileable_rows(const Operand& operand) {
    return is_tileable(operand.view, operand.rows, operand.cols) &&
           !tiles_by_column(operand.view, operand.rows, operand.cols) && operand.cols % kVectorLength == 0 &&
           operand.view.row_stride < int64_t{1} << 29;
  }

  void add_copy(Operand& operand, bool by_column) {
    if (operand.rows == 0 || operand.cols == 0 || call_.gemm.groups == 0) return;
    const DType dtype = call_.gemm.a.view.dtype;
    const int64_t matrices = operand.view.batch_strides[0] == 0 ? 1 : call_.gemm.groups;
    const int64_t lines = by_column ? operand.cols : operand.rows, length = by_column ? operand.rows : operand.cols;
    const int64_t pitch = round_up(length, kVectorLength);
    View to{layout_.add<std::byte>(matrices * lines, pitch * size_of(dtype)), dtype, pitch, 1};
    to.batch_strides[0] = matrices == 1 ? 0 : lines * pitch;
    copies_.at(count_++) = {by_column ? transposed(operand.view) : operand.view, to, matrices, lines, length};
    operand.view = by_column ? transposed(to) : to;
  }

  GroupedCall call_;
  WorkspaceLayout layout_;
  std::array<Copy, 2> copies_;
  size_t count_ = 0;
};

/// The family under it has no workspace of its own.
class StagedFamily final : public GroupedFamily {
 public:
  StagedFamily(std::unique_ptr<GroupedFamily> family, bool aligns) : family_(std::move(family)), aligns_(aligns) {}

  [[nodiscard]] std::optional<Choice> choose(const GroupedCall& call) const override {
    const DType dtype = call.gemm.a.view.dtype;
    const bool tf32 = dtype == DType::kF32 && call.preferences.allow_tf32;
    if (aligns_ && !is_16_bit_float(dtype) && !tf32) return std::nullopt;
    const StagedCall staged(call, aligns_, stand_in_workspace());
    std::optional<Choice> choice = family_->choose(staged.call());
    if (choice) {
      choice->info.workspace_bytes = staged.bytes();
      choice->info.launches += static_cast<int32_t>(staged.copies().size());
    }
    return choice;
  }

  void launch(const GroupedCall& call, const Choice& choice, const Launch& launch) const override {
    const StagedCall staged(call, aligns_, launch.workspace);
    for (const Copy& copy : staged.copies()) launch_copy(copy, launch.stream);
    family_->launch(staged.call(), choice, {launch.stream});
  }

 private:
  std::unique_ptr<GroupedFamily> family_;
  bool aligns_;
};

}  // namespace

std::unique_ptr<GroupedFamily> with_wide_weights(std::unique_ptr<GroupedFamily> family) {
  return std::make_unique<StagedFamily>(std::move(family), false);
}

std::unique_ptr<GroupedFamily> with_aligned_operands(std::unique_ptr<GroupedFamily> family) {
  return std::make_unique<StagedFamily>(std::move(family), true);
}

}  // namespace bsgemm::cuda::grouped
