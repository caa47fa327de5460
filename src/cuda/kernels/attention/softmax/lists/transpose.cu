// A counting sort: count each key block's entries, give each list its room, and fill the lists.
#include "cuda/kernels/attention/softmax/lists/transpose.h"
#include "cuda/parts/scan.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::attention {
namespace {

constexpr int kThreads = 256;

BSGEMM_PORTABLE int64_t pattern_rows(const Attention& call) {
  return call.pattern.batch * call.pattern.heads * call.query_blocks();
}

__global__ void __launch_bounds__(kThreads) clear_counts(const TransposedIndices to) {
  launch_dependents_then_wait();
  if (thread_in_grid() < 2) to.cursors[thread_in_grid()] = 0;
  for (int64_t list = thread_in_grid(); list < to.lists; list += threads_in_grid()) to.ends[list] = 0;
}

/// Moves on the end of the list of each key block that a row names, with a warp for each row.
__global__ void __launch_bounds__(kThreads)
    append_rows(const __grid_constant__ Attention call, const TransposedIndices to, bool only_counts) {
  launch_dependents_then_wait();
  const int64_t query_blocks = call.query_blocks(), rows = pattern_rows(call);
  for (int64_t row = thread_in_grid() / 32; row < rows; row += threads_in_grid() / 32) {
    const int64_t query_block = row % query_blocks, head = row / query_blocks % call.pattern.heads;
    const int64_t batch = row / query_blocks / call.pattern.heads;
    Counter* ends = to.ends + to.list_of(call, batch, head, 0);
    const int64_t count = call.pattern.count(batch, head, query_block);
    for (int64_t slot = lane_index(); slot < count; slot += 32) {
      const int64_t key_block = call.key_block(batch, head, query_block, slot);
      if (key_block < 0) continue;
      const Counter place = atomicAdd(ends + key_block, 1);
      if (!only_counts) to.query_blocks[place] = static_cast<int32_t>(query_block);
    }
  }
}

__global__ void __launch_bounds__(kThreads) place_lists(const TransposedIndices to) {
  __shared__ Counter first;
  launch_dependents_then_wait();
  for (int64_t start = int64_t{blockIdx.x} * kThreads; start < to.lists; start += threads_in_grid()) {
    const int64_t list = start + threadIdx.x;
    const Counter count[] = {list < to.lists ? to.ends[list] : 0};
    const auto scan = block_scan(count);
    if (threadIdx.x == 0) first = atomicAdd(to.cursors, scan.total[0]);
    __syncthreads();
    if (list < to.lists) to.begins[list] = to.ends[list] = first + scan.before[0];
  }
}

}  // namespace

TransposedIndices::TransposedIndices(const Attention& call, WorkspaceLayout& layout) {
  if (call.pattern.form != PatternForm::kIndices) return;
  key_blocks = call.key_blocks();
  lists = call.pattern.batch * call.pattern.heads * key_blocks;
  ends = layout.add<Counter>(lists);
  begins = layout.add<Counter>(lists);
  query_blocks = layout.add<int32_t>(pattern_rows(call), call.pattern.width);
  cursors = layout.add<Counter>(2);
}

void launch_transpose(const Attention& call, const TransposedIndices& transposed, cudaStream_t stream) {
  if (transposed.cursors == nullptr) return;
  const GridShape by_list = strided_grid(ceil_div(transposed.lists, kThreads), kThreads);
  const GridShape by_row = strided_grid(ceil_div(pattern_rows(call), kThreads / 32), kThreads);
  launch_kernel(clear_counts, by_list, stream, transposed);
  launch_kernel(append_rows, by_row, stream, call, transposed, true);
  launch_kernel(place_lists, by_list, stream, transposed);
  launch_kernel(append_rows, by_row, stream, call, transposed, false);
}

}  // namespace bsgemm::cuda::attention
