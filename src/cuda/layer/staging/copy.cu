#include <algorithm>
#include <utility>

#include "cuda/layer/staging/copy.h"
#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda {
namespace {

constexpr int kThreads = 256;

struct Copy {
  Batch batch;
  View from, to;
  bool pads;  ///< Whether lines end in zeros up to a whole vector, so that no kernel reads unwritten memory.
};

template <typename Bits>
__global__ void __launch_bounds__(kThreads) copy_vectors(const __grid_constant__ Copy copy, const VectorGrid grid) {
  launch_dependents_then_wait();
  for (int64_t index = thread_in_grid(); index < grid.vectors; index += threads_in_grid()) {
    const VectorPlace place = grid[index];
    const auto start_in = [&](const View& view) {
      return static_cast<Bits*>(view.data) + vector_offset(view, copy.batch, place);
    };
    store_strided(start_in(copy.to), copy.to.col_stride, copy.pads ? VectorPart{} : place.part,
                  load_strided(start_in(copy.from), copy.from.col_stride, place.part));
  }
}

}  // namespace

void load_copy_kernel() {
  load_kernel(copy_vectors<uint16_t>);
  load_kernel(copy_vectors<uint32_t>);
}

void copy_activations(View from, const Buffer& buffer, int64_t rows, int64_t cols, cudaStream_t stream) {
  const Batch& batch = buffer.filled;
  View to = buffer.view;
  if (is_column_major(to)) {
    std::swap(rows, cols);
    from = transposed(from);
    to = transposed(to);
  }
  // Folded entries follow one another along a column-major line.
  const bool pads = to.col_stride == 1 && std::ranges::none_of(to.batch_strides, [&](int64_t stride) {
                      return stride != 0 && stride < to.row_stride;
                    });
  const VectorGrid grid(batch, rows, cols);
  launch_kernel(size_of(to.dtype) == 2 ? copy_vectors<uint16_t> : copy_vectors<uint32_t>,
                strided_grid(ceil_div(grid.vectors, kThreads), kThreads), stream, Copy{batch, from, to, pads}, grid);
}

}  // namespace bsgemm::cuda
