// Turns a call's tensors into views over as few batch dimensions as their strides allow.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"
#include "core/tensor.h"

namespace bsgemm {

/// What a tensor's innermost dimensions hold. Those outside them are batch dimensions.
enum class Inner : uint8_t {
  kElement,  ///< Nothing.
  kRow,      ///< [features], an activation without M.
  kRows,     ///< [M, features]; batch dimensions may fold into M.
  kMatrix,   ///< [rows, cols] of weights.
  kBlocks,   ///< [blocks, block_rows, block_cols] of weights.
};

constexpr int dims_of(Inner inner) {
  if (inner == Inner::kElement) return 0;
  if (inner == Inner::kBlocks) return 3;
  return inner == Inner::kRow ? 1 : 2;
}

constexpr Inner inner_of(Storage storage) { return storage == Storage::kPacked ? Inner::kBlocks : Inner::kMatrix; }

/// The view of a tensor's inner dimensions alone.
View inner_view(const Tensor& tensor, Inner inner);

/// Add the output first: a dimension along which it does not move is summed. Then call one of the folds, once.
class Folder {
 public:
  /// `batch` is the shape that all the tensors' batch dimensions broadcast to.
  explicit Folder(const Shape& batch, int64_t rows = 1);

  /// Sets `view`, which must stay in place until the fold has set its batch strides.
  void add(View& view, const Tensor& tensor, Inner inner);

  /// For weights alone.
  void fold(Batch& batch);
  /// Also folds dimensions into M, wherever the weights do not move along them.
  void fold(Batch& batch, int64_t& rows);
  /// For element-wise work on kElement tensors: the output's two densest dimensions become the columns and the rows.
  void fold_elements(Batch& batch, int64_t& rows, int64_t& cols);

 private:
  static constexpr int kMaxViews = 8;  ///< add() refuses more.

  struct Axis {
    int64_t extent = 1;
    std::array<int64_t, kMaxViews> strides{};
    bool holds_rows = false;     ///< M is part of it.
    bool moves_weights = false;  ///< So it cannot be M.

    [[nodiscard]] bool summed() const { return strides[0] == 0; }
    /// Whether a step along `outer` is, in every view, a walk along the whole of this axis.
    [[nodiscard]] bool continues_as(const Axis& outer) const;
  };

  void merge();
  bool merge_one_pair();
  Axis take(int index);
  Axis take_densest();
  void set_rows(const Axis& axis);
  void set_batch(Batch& batch) const;

  std::array<Axis, kMaxDims + 1> axes_;  ///< M, then the batch dimensions from the innermost.
  int axis_count_;
  std::array<View*, kMaxViews> views_{};
  std::array<bool, kMaxViews> is_weights_{};
  int view_count_ = 0;
};

}  // namespace bsgemm
