#include <algorithm>

#include "cuda/kernels/attention/selection/family.h"
#include "cuda/kernels/attention/selection/pool.cuh"
#include "cuda/kernels/attention/selection/top_blocks.cuh"
#include "cuda/ptx/sm80/grid.cuh"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/workspace_layout.h"

namespace bsgemm::cuda::selection {
namespace {

constexpr int kPoolThreads = 256;
constexpr int kListThreads = 256, kListWarps = kListThreads / 32, kListCtas = 2;
/// A thread scores so many lists against so many key blocks, with one load of each feature.
constexpr int kLists = 16, kThreadBlocks = 2;

template <typename Real>
struct Params {
  Selection selection;
  /// Lists are numbered by [batch][head of k][list of that head].
  int64_t groups, group_lists, key_blocks, ctas;
  Real* queries;  ///< [list][feature], times the scale.
  Real* keys;     ///< [batch][head of k][feature][key block]. After the features comes the logarithm of the count.
  Real* scores;   ///< [CTA][kLists][key block]
  TopBlocks<Real>::Key* ranks;  ///< [CTA][warp][key block]

  Params(const Selection& given, const Gpu& gpu, WorkspaceLayout& layout)
      : selection(given),
        groups(given.attention.batch * given.attention.kv_heads),
        group_lists(given.heads / given.attention.kv_heads * given.attention.query_blocks()),
        key_blocks(given.attention.key_blocks()),
        ctas(std::min<int64_t>(groups * ceil_div(group_lists, kLists), kListCtas * gpu.multiprocessors)),
        queries(layout.add<Real>(groups * group_lists, given.attention.head_size)),
        keys(layout.add<Real>(groups * (given.attention.head_size + 1), key_blocks)),
        scores(layout.add<Real>(ctas * kLists, key_blocks)),
        ranks(layout.add<typename TopBlocks<Real>::Key>(ctas * kListWarps, key_blocks)) {}

  [[nodiscard]] __device__ Real* keys_of(int64_t group) const {
    return keys + group * (selection.attention.head_size + 1) * key_blocks;
  }
};

struct ListPlace {
  int64_t entry, head, query_block;

  __device__ ListPlace(const Selection& selection, int64_t list) {
    const int64_t query_blocks = selection.attention.query_blocks(), row = list / query_blocks;
    query_block = list - row * query_blocks;
    entry = row / selection.heads;
    head = row - entry * selection.heads;
  }
};

/// A warp for each list's queries, and for each key block. It takes four CTAs to keep memory busy.
template <typename Real>
__global__ void __launch_bounds__(kPoolThreads, sizeof(Real) == 4 ? 4 : 2)
    pool_blocks(const __grid_constant__ Params<Real> params) {
  launch_dependents_then_wait();
  const Attention& call = params.selection.attention;
  const int64_t lists = params.groups * params.group_lists, all = lists + params.groups * params.key_blocks;
  for (int64_t job = thread_in_grid() / 32; job < all; job += threads_in_grid() / 32) {
    Pool<Real> pool(call.head_size);
    if (job < lists) {
      const auto [entry, head, block] = ListPlace(params.selection, job);
      const int64_t heads = call.heads / params.selection.heads, first = block * call.block_q;
      for (int64_t each = head * heads; each < (head + 1) * heads; each++)
        pool.add(call.q, call.q.offset(entry, each, first), min(call.block_q, call.queries - first));
      const Real scale = call.scale.read<Real>();
      pool.for_each_mean(
          [&](int feature, Real mean) { params.queries[job * call.head_size + feature] = scale * mean; });
    } else {
      const int64_t group = (job - lists) / params.key_blocks, block = job - lists - group * params.key_blocks;
      const int64_t entry = group / call.kv_heads, first = block * call.block_k;
      pool.add_keys(call, entry, group - entry * call.kv_heads, {first, min(first + call.block_k, call.length(entry))});
      Real* column = params.keys_of(group) + block;
      pool.for_each_mean([&](int feature, Real mean) { column[feature * params.key_blocks] = mean; });
      if (lane_index() == 0) column[call.head_size * params.key_blocks] = pool.log_count();
    }
  }
}

/// The last candidate may hold keys that no query sees. Its score matters unless it is kept whatever it is.
template <typename Real>
__device__ __noinline__ void rescore_last_block(const Selection& selection, const ListPlace& place, int64_t last_key,
                                                const Real* query, Real* scores) {
  const Attention& call = selection.attention;
  const int64_t block = (last_key - 1) / call.block_k;
  Pool<Real> pool(call.head_size);
  pool.add_keys(call, place.entry, place.head / (selection.heads / call.kv_heads), {block * call.block_k, last_key});
  Real product = 0;
  pool.for_each_mean([&](int feature, Real mean) { product += query[feature] * mean; });
  product = reduce_lanes(32, product, [](Real a, Real b) { return a + b; });
  if (lane_index() == 0) scores[block] = product + pool.log_count();
  __syncwarp();
}

template <typename Real>
__device__ void cut_list(const Params<Real>& params, int64_t list, Real* scores) {
  const Selection& selection = params.selection;
  const Attention& call = selection.attention;
  const ListPlace place(selection, list);
  const int64_t length = call.length(place.entry);
  const Candidates row = selection.candidates(place.query_block, length);
  const int64_t start = selection.indices.offset(place.entry, place.head, place.query_block);
  const auto write = [&](int64_t slot, int64_t block) {
    selection.indices.set_integer(start + slot * selection.indices.col_stride, block);
  };
  int32_t count = 0;
  if (row.quota > 0) {
    const bool is_cut_short = row.last_key < min(row.blocks.last * call.block_k, length);
    if (is_cut_short && (selection.mass < 1 || !row.near.contains(row.blocks.last - 1))) {
      rescore_last_block(selection, place, row.last_key, params.queries + list * call.head_size, scores);
    }
    auto* ranks = params.ranks + (int64_t{blockIdx.x} * kListWarps + warp_index()) * params.key_blocks;
    count = TopBlocks<Real>(selection, row, scores, ranks).choose(write);
  }
  for (int64_t slot = count + lane_index(); slot < selection.most; slot += 32) write(slot, -1);
  if (selection.counts.data != nullptr && lane_index() == 0)
    selection.counts.set_integer(selection.counts.offset(place.entry, place.head, place.query_block), count);
}

/// The key blocks that some of these lists choose among. A causal mask leaves half of them.
__device__ Range candidates_of(const Selection& selection, int64_t first_list, int lists) {
  const ListPlace place(selection, first_list + min(lane_index(), lists - 1));
  const Range blocks = selection.candidates(place.query_block, selection.attention.length(place.entry)).blocks;
  return {__reduce_min_sync(kAllLanes, static_cast<int32_t>(blocks.first)),
          __reduce_max_sync(kAllLanes, static_cast<int32_t>(blocks.last))};
}

/// A warp's scores of the 32 * kThreadBlocks key blocks from `first` on.
template <typename Real>
__device__ __forceinline__ void score_blocks(const Params<Real>& params, const Real (&queries)[kMaxHeadSize][kLists],
                                             const Real* keys, int64_t first, Real* scores) {
  const auto size = static_cast<int>(params.selection.attention.head_size);
  const int64_t blocks = params.key_blocks;
  const Real* columns[kThreadBlocks];
#pragma unroll
  for (int i = 0; i < kThreadBlocks; i++) columns[i] = keys + min(first + 32 * i + lane_index(), blocks - 1);
  Real sums[kThreadBlocks][kLists] = {};
#pragma unroll 8
  for (int feature = 0; feature < size; feature++) {
#pragma unroll
    for (int i = 0; i < kThreadBlocks; columns[i++] += blocks) {
#pragma unroll
      for (int list = 0; list < kLists; list++) sums[i][list] += queries[feature][list] * *columns[i];
    }
  }
#pragma unroll
  for (int i = 0; i < kThreadBlocks; i++) {
    const int64_t block = first + 32 * i + lane_index();
    const Real log_count = *columns[i];
    if (block >= blocks) continue;
#pragma unroll
    for (int list = 0; list < kLists; list++) scores[list * blocks + block] = sums[i][list] + log_count;
  }
}

template <typename Real>
__global__ void __launch_bounds__(kListThreads, sizeof(Real) == 4 ? kListCtas : 1)
    choose_blocks(const __grid_constant__ Params<Real> params) {
  __shared__ __align__(16) Real queries[kMaxHeadSize][kLists];
  launch_dependents_then_wait();
  const auto size = static_cast<int>(params.selection.attention.head_size);
  const int64_t tiles = ceil_div(params.group_lists, kLists);
  Real* scores = params.scores + blockIdx.x * kLists * params.key_blocks;
  for (int64_t tile = blockIdx.x; tile < params.groups * tiles; tile += gridDim.x) {
    const int64_t group = tile / tiles, in_group = (tile - group * tiles) * kLists;
    const int64_t first_list = group * params.group_lists + in_group;
    const int lists = clipped(in_group, kLists, params.group_lists);
    for (int at = static_cast<int>(threadIdx.x); at < kLists * size; at += kListThreads) {
      const int list = at % kLists, feature = at / kLists;
      queries[feature][list] = params.queries[(first_list + min(list, lists - 1)) * size + feature];
    }
    const Range blocks = candidates_of(params.selection, first_list, lists);
    __syncthreads();
    for (int64_t first = blocks.first + warp_index() * 32 * kThreadBlocks; first < blocks.last;
         first += kListThreads * kThreadBlocks) {
      score_blocks(params, queries, params.keys_of(group), first, scores);
    }
    __syncthreads();
#pragma unroll 1
    for (int list = warp_index(); list < lists; list += kListWarps)
      cut_list(params, first_list + list, scores + list * params.key_blocks);
  }
}

class BlockSelection final : public Family<Selection> {
 public:
  explicit BlockSelection(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const Selection& selection) const override {
    const size_t bytes = with_params(selection, stand_in_workspace(), [](const auto& /*params*/) {});
    return Choice{
        {.family = "simt", .workspace_bytes = bytes, .tile_rows = kLists, .tile_cols = kListThreads, .launches = 2}};
  }

  void launch(const Selection& selection, const Choice& /*choice*/, const Launch& launch) const override {
    with_params(selection, launch.workspace, [&]<typename Real>(const Params<Real>& params) {
      const int64_t pools = params.groups * (params.group_lists + params.key_blocks);
      launch_kernel(pool_blocks<Real>, strided_grid(ceil_div(pools, kPoolThreads / 32), kPoolThreads), launch.stream,
                    params);
      launch_kernel(choose_blocks<Real>, strided_grid(params.ctas, kListThreads), launch.stream, params);
    });
  }

 private:
  /// Returns the workspace's bytes.
  template <typename Body>
  size_t with_params(const Selection& selection, std::byte* workspace, Body body) const {
    WorkspaceLayout layout(workspace);
    if (selection.attention.q.dtype == DType::kF64) {
      body(Params<double>(selection, gpu_, layout));
    } else {
      body(Params<float>(selection, gpu_, layout));
    }
    return layout.bytes();
  }

  const Gpu& gpu_;
};

}  // namespace
}  // namespace bsgemm::cuda::selection

namespace bsgemm::cuda {

std::unique_ptr<Family<Selection>> make_block_selection(const Gpu& gpu) {
  return std::make_unique<selection::BlockSelection>(gpu);
}

}  // namespace bsgemm::cuda
