#include "cuda/runtime/tensor_map.h"

#include <algorithm>
#include <utility>

#include "cuda/runtime/status.h"

namespace bsgemm::cuda::sm90 {
namespace {

constexpr int kElementBytes = 2;
constexpr int kAlignment = 16;

CUtensorMapSwizzle swizzle_over(int elements) {
  if (elements == 64) return CU_TENSOR_MAP_SWIZZLE_128B;
  return elements == 32 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

CUtensorMapL2promotion promotion_for(Fetch fetch) {
  if (fetch == Fetch::kHalfLine) return CU_TENSOR_MAP_L2_PROMOTION_L2_64B;
  return fetch == Fetch::kOneLine ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B : CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
}

}  // namespace

bool can_store_boxes(const View& view, const MatrixExtent& extent, bool by_column) {
  // TMA stores 16 bytes at a time, and would run past the end of a line that stops in between.
  return is_16_bit_float(view.dtype) && is_tileable(view, extent.rows, extent.cols) &&
         tiles_by_column(view, extent.rows, extent.cols) == by_column &&
         (by_column ? extent.rows : extent.cols) % (kAlignment / kElementBytes) == 0;
}

TensorMap make_tensor_map(const View& view, const MatrixExtent& extent, const BoxExtent& box, Fetch fetch) {
  static auto* const encode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  TensorMap map{{}, tiles_by_column(view, extent.rows, extent.cols), view.batch_strides[0] != 0};
  const auto order = [&](int64_t of_rows, int64_t of_cols) {
    return map.column_major ? std::pair<cuuint64_t, cuuint64_t>(of_rows, of_cols)
                            : std::pair<cuuint64_t, cuuint64_t>(of_cols, of_rows);
  };
  // A dimension of extent 1 has stride 0 in a view, and needs some valid stride here.
  const auto bytes = [](cuuint64_t stride) { return std::max<cuuint64_t>(stride * kElementBytes, kAlignment); };
  const auto [length, lines] = order(extent.rows, extent.cols);
  const auto [box_length, box_lines] = order(box.rows, box.cols);
  const cuuint64_t extents[] = {length, lines, static_cast<cuuint64_t>(extent.blocks),
                                static_cast<cuuint64_t>(map.batched ? extent.entries : 1)};
  const cuuint64_t strides[] = {bytes(order(view.row_stride, view.col_stride).second), bytes(view.block_stride),
                                bytes(view.batch_strides[0])};
  const cuuint32_t box_extents[] = {static_cast<cuuint32_t>(box_length), static_cast<cuuint32_t>(box_lines), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  CUtensorMap descriptor;  // The driver wants it aligned, and GCC may not align a return value.
  check_driver(encode(&descriptor, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, view.data, extents, strides, box_extents, steps,
                      CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_over(static_cast<int>(box_length)), promotion_for(fetch),
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "describing a matrix to TMA");
  map.descriptor = descriptor;
  return map;
}

}  // namespace bsgemm::cuda::sm90
