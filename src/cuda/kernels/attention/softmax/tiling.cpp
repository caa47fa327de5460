#include "cuda/kernels/attention/softmax/tiling.h"

#include <algorithm>

#include "core/error.h"

namespace bsgemm::cuda::attention {

Tiling make_tiling(const Attention& call, bool transposed, const TileShape& shape) {
  constexpr int64_t kMostTokens = int64_t{1} << 28, kMostTiles = int64_t{1} << 30;
  if (std::max(call.queries * call.group(), call.keys) >= kMostTokens) {
    fail(BSGEMM_UNSUPPORTED, "k has ", call.keys, " keys, and the heads that share them ", call.queries * call.group(),
         " queries; expected fewer than 2^28 of each on a GPU");
  }
  Tiling tiling{shape, call, transposed};
  tiling.group = FastDivmod(call.group());
  tiling.packing = FastDivmod(shape.packed_heads);
  tiling.step = FastDivmod(shape.step_subblocks);
  tiling.page = FastDivmod(std::max<int64_t>(call.table.size, 1));
  tiling.row_tiles = static_cast<int32_t>(ceil_div(transposed ? call.keys : call.queries, tiling.tile_rows()));
  tiling.head_tiles = static_cast<int32_t>(transposed ? call.kv_heads : call.heads / shape.packed_heads);
  const int64_t each_entry = int64_t{tiling.head_tiles} * tiling.row_tiles;
  if (each_entry > kMostTiles / call.batch) {
    fail(BSGEMM_UNSUPPORTED, "the call has ", call.batch, " x ", each_entry, " tiles; expected at most 2^30 on a GPU");
  }
  tiling.tiles = static_cast<int32_t>(call.batch * each_entry);
  return tiling;
}

}  // namespace bsgemm::cuda::attention
