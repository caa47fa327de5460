// How one product reaches a tensor-core family: the operands that are copied, and the passes over its batch.
#pragma once

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "cuda/layer/staging/batching.h"
#include "cuda/layer/staging/buffers.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/tileable.h"

namespace bsgemm::cuda {

struct StagedCall {
  Batching batching;
  Product staged;                   ///< With the buffers in place of its operands, and its batch as it was.
  BufferLayout layout;              ///< The inner kernel's workspace follows the buffers.
  std::optional<Buffer> a, b, out;  ///< The operands that are staged.

  [[nodiscard]] bool batch_needs_copy(const View& view) const {
    return batching.folded || (batching.merged && !can_merge(view, staged.batch));
  }

  /// Gives an input a buffer, unless it can be read in place.
  std::optional<Buffer> stage_activations(View Product::* input, int64_t cols) {
    View& view = staged.*input;
    if (!batch_needs_copy(view) && is_tileable(view, staged.rows, cols)) return std::nullopt;
    const Buffer buffer = layout.add_activations(view, staged.batch, staged.rows, cols, batching.folded);
    view = buffer.view;
    return buffer;
  }

  [[nodiscard]] Product pass(int64_t index) const { return pass_of(staged, batching, index); }

  [[nodiscard]] Launch inner_launch(const Launch& launch) const {
    return {launch.stream, launch.tables, launch.workspace + layout.bytes()};
  }

  /// The copies of the inputs and every pass together, given the inner kernel's `choose(pass)`.
  template <typename Choose>
  [[nodiscard]] std::optional<CallInfo> describe(Choose choose) const {
    // Passes may differ in the alignment of their outputs, and so in their kernels.
    CallInfo info;
    size_t inner_bytes = 0;
    int32_t launches = (a ? 1 : 0) + (b ? 1 : 0);
    for (int64_t index = 0; index < batching.passes; index++) {
      const std::optional<Choice> inner = choose(pass(index));
      if (!inner) return std::nullopt;
      if (index == 0) info = inner->info;
      inner_bytes = std::max(inner_bytes, inner->info.workspace_bytes);
      launches += inner->info.launches;
    }
    info.launches = launches;
    info.workspace_bytes = layout.bytes() + inner_bytes;
    return info;
  }
};

/// What choose() found once, launch() finds again.
template <typename T>
T chosen(const std::optional<T>& found) {
  if (!found) fail(BSGEMM_INTERNAL_ERROR, "a staged product was declined after it was chosen");
  return *found;
}

}  // namespace bsgemm::cuda
