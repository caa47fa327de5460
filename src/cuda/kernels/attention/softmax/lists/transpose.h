// Turns the key blocks that each query block names into the query blocks that name each key block.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "core/attention.h"
#include "cuda/runtime/workspace_layout.h"

namespace bsgemm::cuda::attention {

using Counter = unsigned long long;  // As atomicAdd takes it.

/// A list for each batch entry, head and key block of the pattern. They and their entries come in no fixed order.
struct TransposedIndices {
  Counter* ends = nullptr;  ///< Null unless the pattern is given as indices.
  Counter* begins = nullptr;
  int32_t* query_blocks = nullptr;
  Counter* cursors = nullptr;  ///< Two allocators: of `query_blocks`, and one that is left at 0 for the tiles' lists.
  int64_t key_blocks = 0, lists = 0;

  TransposedIndices() = default;
  TransposedIndices(const Attention& call, WorkspaceLayout& layout);

  [[nodiscard]] BSGEMM_PORTABLE int64_t list_of(const Attention& call, int64_t batch, int64_t pattern_head,
                                                int64_t key_block) const {
    return ((call.pattern.batch == 1 ? 0 : batch) * call.pattern.heads + pattern_head) * key_blocks + key_block;
  }
};

void launch_transpose(const Attention& call, const TransposedIndices& transposed, cudaStream_t stream);

}  // namespace bsgemm::cuda::attention
