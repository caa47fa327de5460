// The decode family: shares out a layer's columns with the plan, and turns a product into a launch.
#include "cuda/kernels/spmm/decode/family.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "core/hint.h"
#include "cuda/kernels/spmm/decode/params.h"
#include "cuda/layer/staging/copy.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda::decode {
namespace {

constexpr std::string_view kFamily = "decode";
constexpr int64_t kMostGridExtent = 65535;
/// The tables grow with the features, however few blocks there are.
constexpr int64_t kMostFeatures = int64_t{1} << 20;

/// Where Hopper's SpMM kernel overtakes 16 x 16 subblocks, and blocks whose sides are multiples of 64.
constexpr int kMostRowsOfSmallSubblocks = 32, kMostRowsOfLargeBlocks = 24;
/// Where, without that kernel, widening W into the workspace moves fewer bytes than reading it for each tile of rows.
constexpr int kMostRowsOf8Bits = 128;

/// The shares for CTAs of one size.
struct Schedule {
  int warps = 0;
  unsigned ctas = 0, split_columns = 0;
  int32_t partials = 0, lead = 0, most_parts = 1;
  int64_t subblocks = 0;
  size_t work_list = 0, splits = 0;  ///< Among the plan's tables.
};

/// What one of the two products needs.
struct Direction {
  schedule::LineView view;
  int side;
  Schedule usual, tallest;  ///< By the height of a tile.

  [[nodiscard]] const Schedule& schedule_for(int tile_rows) const {
    return tile_rows == kTallestTile ? tallest : usual;
  }
};

/// The largest subblock that is never read past the end of the depth, or of the weights' memory. 0 if there is none.
int subblock_side(const schedule::LineView& view, Storage storage) {
  for (const int side : {32, 16}) {
    const bool fills_blocks = view.block_depth % side == 0 && view.block_features % side == 0;
    if (fills_blocks && view.depth % side == 0 && (storage == Storage::kPacked || view.features % side == 0))
      return side;
  }
  return 0;
}

/// The subblocks that each warp asks L2 for before the prior grid ends. Asking for more is slower, and so is asking at
/// all beside the kernel that adds up splits.
int32_t lead_for(const schedule::DecodeWork& work_list, int64_t subblocks, int side) {
  if (work_list.warps.empty() || !work_list.splits.empty()) return 0;
  return static_cast<int32_t>(std::clamp<int64_t>(subblocks / std::ssize(work_list.warps) / 5, 1, side == 16 ? 8 : 3));
}

/// The same where a warp asks for pieces: about a quarter of its share.
int32_t piece_lead_for(const Schedule& schedule) {
  const int64_t share = schedule.subblocks / (int64_t{schedule.ctas} * schedule.warps);
  return static_cast<int32_t>(std::clamp<int64_t>((share + 2) / 4, 1, 4));
}

int tile_rows_for(const Product& product) {
  const int tallest = is_8_bit(product.b.dtype) ? kTallest8BitTile : kTallestTile;
  return static_cast<int>(
      std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(product.rows, kShortestTile, tallest))));
}

/// With its rows summed over, and in pairs along them if it has 8 bits.
View weights_of(const Product& product) {
  if (is_8_bit(product.b.dtype)) return transposed(as_pairs(transposed(product.b)));
  return product.kind == ProductKind::kForward ? product.b : transposed(product.b);
}

/// Two squares at once keep the lines of 8-bit weights 64 bytes long, which halves the requests to L2.
int subblock_depth(const Product& product, const Direction& direction) {
  const bool fills_two = direction.side == 32 && direction.view.block_depth % 64 == 0 && direction.view.depth % 64 == 0;
  return is_8_bit(product.b.dtype) && fills_two && product.rows <= kShortestTile ? 64 : direction.side;
}

int32_t units(int64_t elements) { return static_cast<int32_t>(elements / kUnit); }

/// Whether offsets within one batch entry fit 32 bits.
bool is_within_reach(const View& view, int64_t blocks, int64_t rows, int64_t cols) {
  const auto span = [](int64_t count, int64_t stride) {
    return static_cast<double>(count) * std::abs(static_cast<double>(stride));
  };
  return span(blocks, view.block_stride) + span(rows, view.row_stride) + span(cols, view.col_stride) <
         double{kUnit} * std::numeric_limits<int32_t>::max();
}

bool can_read_in_place(const Product& product, const Pattern& pattern, int64_t depth) {
  const Geometry& geometry = pattern.geometry();
  const View& w = product.b;
  const bool reaches_weights = product.storage == Storage::kDense
                                   ? is_within_reach(w, 0, geometry.rows, geometry.cols)
                                   : is_within_reach(w, pattern.blocks(), geometry.block_rows, geometry.block_cols);
  const bool reads_columns = has_aligned_rows(transposed(w), 2 * kUnit);
  const bool reads_weights = is_8_bit(w.dtype) ? reads_columns && product.gate.data == nullptr
                                               : reads_columns || has_aligned_rows(w, 2 * kUnit);
  return reaches_weights && reads_weights && is_16_bit_float(product.a.dtype) &&
         is_within_reach(product.a, 0, kTallestTile, depth) && has_aligned_rows(product.a, 2 * kUnit);
}

bool has_plain_output(const Product& product, int64_t features) {
  return is_identity(product.epilogue) && product.out.dtype == product.a.dtype && features % kQuad == 0 &&
         has_aligned_rows(product.out, 2 * kQuad);
}

/// What each subblock multiplies is a few bytes of many rows, and so as many requests to L2. In this copy it is
/// contiguous. For one batch entry.
Buffer packed_input(const Product& product, const schedule::LineView& view, int depth, std::byte* workspace) {
  return {{.data = workspace,
           .dtype = product.a.dtype,
           .row_stride = depth,
           .col_stride = 1,
           .batch_strides = {product.rows * depth}},
          {.ndim = 1, .shape = {view.depth / depth}}};
}

size_t packed_input_bytes(const Product& product, const schedule::LineView& view) {
  return round_up(2 * product.rows * view.depth, 256);
}

class DecodeFamily final : public SparseFamily {
 public:
  DecodeFamily(Preparation& preparation, bool has_8_bit_weights)
      : gpu_(preparation.gpu),
        has_8_bit_weights_(has_8_bit_weights),
        pattern_(preparation.pattern),
        hint_(preparation.layer.kernel_hint),
        forward_(prepare(schedule::forward_lines(pattern_.host()), preparation)),
        backward_(has_8_bit_weights ? Direction{} : prepare(schedule::backward_lines(pattern_.host()), preparation)) {}

  [[nodiscard]] std::optional<Choice> choose(const Product& product) const override {
    if (product.kind == ProductKind::kBackwardWeights || product.rows > most_rows(product)) return std::nullopt;
    if (is_8_bit(product.b.dtype) != has_8_bit_weights_) return std::nullopt;
    const Direction& direction = direction_of(product);
    const int64_t entries = product.batch.kept_entries();
    if (direction.side == 0 || product.batch.ndim > 1 || entries > kMostGridExtent) return std::nullopt;
    if (!can_read_in_place(product, pattern_.host(), direction.view.depth)) return std::nullopt;
    const int tile_rows = tile_rows_for(product);
    const Schedule& chosen = direction.schedule_for(tile_rows);
    const bool packs = packs_input(product);
    const int64_t partial_sums = entries * chosen.partials * product.rows * direction.side;
    return Choice{{.family = kFamily,
                   .workspace_bytes = static_cast<size_t>(partial_sums) * sizeof(float) +
                                      (packs ? packed_input_bytes(product, direction.view) : 0),
                   .tile_rows = tile_rows,
                   .tile_cols = direction.side,
                   .splits = chosen.most_parts,
                   .launches = (chosen.split_columns == 0 ? 1 : 2) + (packs ? 1 : 0),
                   .tensor_cores = true}};
  }

  void launch(const Product& product, const Choice& choice, const Launch& launch) const override {
    const bool forward = product.kind == ProductKind::kForward;
    const Direction& direction = direction_of(product);
    const Schedule& chosen = direction.schedule_for(choice.info.tile_rows);
    const int depth = subblock_depth(product, direction);
    const bool packs = packs_input(product);
    View input = product.a;
    std::byte* workspace = launch.workspace;
    if (packs) {
      const Buffer packed = packed_input(product, direction.view, depth, workspace);
      input.batch_strides[0] = depth;
      copy_activations(input, packed, product.rows, depth, launch.stream);
      input = packed.view;
      workspace += packed_input_bytes(product, direction.view);
    }
    const DevicePattern pattern = pattern_.device(launch);
    const View weights = weights_of(product);
    const int weight_bytes = size_of(product.b.dtype);
    const bool k_major = weights.col_stride != 1;
    const bool dense = product.storage == Storage::kDense;
    const int32_t block_line = k_major ? direction.view.block_depth : direction.view.block_features;
    const int64_t pitch = k_major ? weights.col_stride : weights.row_stride;
    const bool in_pieces = takes_pieces(has_8_bit_weights_, direction.side, choice.info.tile_rows) &&
                           gpu_.compute_capability >= 90 && !dense && pitch == block_line && chosen.lead > 0;
    // As many bytes, whatever the type.
    const int32_t lead = ceil_div(chosen.lead * 2 * direction.side, weight_bytes * depth);
    const Params params{
        .work_list = launch.table<schedule::WarpWork>(chosen.work_list),
        .entries = forward ? pattern.by_col.entries : pattern.by_row.entries,
        .subblocks_per_block = schedule::FastDivmod(direction.view.block_depth / depth),
        .rows = static_cast<int32_t>(product.rows),
        .depth = static_cast<int32_t>(std::min<int64_t>(direction.view.depth, std::numeric_limits<int32_t>::max())),
        .features = static_cast<int32_t>(direction.view.features),
        .lead = in_pieces ? piece_lead_for(chosen) : lead,
        .in_pieces = in_pieces,
        .whole_lines = !dense || block_line * weight_bytes >= 128,
        .bfloat = product.a.dtype == DType::kBF16,
        .dense = dense,
        .k_major = k_major,
        .plain_output = has_plain_output(product, direction.view.features),
        .block_stride = dense ? 0 : units(weights.block_stride),
        .subblock_stride = units(weights.row_stride * depth * weight_bytes / 2),
        .input = {input.data, input.batch_strides[0], units(input.row_stride)},
        .weights = {weights.data, weights.batch_strides[0], units(pitch)},
        .batch = product.batch,
        .out = product.out,
        .gate = product.gate,
        .splits = launch.table<schedule::SplitColumn>(chosen.splits),
        .partial_sums = reinterpret_cast<float*>(workspace),
        .partials = chosen.partials,
        .epilogue = product.epilogue,
        .weight_type = product.b.dtype,
        .input_step = units(packs ? input.batch_strides[0] : depth),
        .scales = scales_of(product)};
    launch_kernels({direction.side, depth, choice.info.tile_rows, chosen.warps, chosen.ctas,
                    static_cast<unsigned>(product.batch.kept_entries()), chosen.split_columns},
                   params, launch.stream);
  }

 private:
  /// A copy costs a launch, which only many rows of 16 x 16 subblocks repay.
  [[nodiscard]] bool packs_input(const Product& product) const {
    constexpr int64_t kLeastRequests = 12000;  // For each multiprocessor.
    const Direction& direction = direction_of(product);
    if (!has_8_bit_weights_ && product.rows <= kShortestTile) return false;
    return direction.side == 16 && product.batch.ndim == 0 && product.rows <= kMostRowsOf8Bits &&
           direction.usual.subblocks * product.rows >= kLeastRequests * gpu_.multiprocessors;
  }

  /// It takes more than one tile of rows only if it is asked for by name.
  [[nodiscard]] int64_t most_rows(const Product& product) const {
    if (find_hint(hint_, kFamily, product.kind)) return kMostGridExtent * tile_rows_for(product);
    if (has_8_bit_weights_ && !gpu_.runs_sm90a) return kMostRowsOf8Bits;
    if (has_8_bit_weights_)
      return sides_are_multiples_of(pattern_.host().geometry(), 64) ? kTallest8BitTile : 2 * kTallest8BitTile;
    const bool has_spmm = gpu_.runs_sm90a && product.storage == Storage::kPacked && product.gate.data == nullptr;
    if (has_spmm && sides_are_multiples_of(pattern_.host().geometry(), 64)) return kMostRowsOfLargeBlocks;
    return has_spmm && direction_of(product).side == 16 ? kMostRowsOfSmallSubblocks : kTallestTile;
  }

  /// Its side is 0 if the family cannot run it.
  Direction prepare(const schedule::LineView& view, Preparation& preparation) const {
    Direction direction{view, view.features > kMostFeatures ? 0 : subblock_side(view, preparation.layer.storage)};
    if (direction.side == 0) return direction;
    prepare_kernels(direction.side, has_8_bit_weights_);
    if (direction.side == 16) load_copy_kernel();
    direction.usual = build_schedule(direction, most_warps(kShortestTile), preparation.tables);
    if (!has_8_bit_weights_)
      direction.tallest = build_schedule(direction, most_warps(kTallestTile), preparation.tables);
    return direction;
  }

  Schedule build_schedule(const Direction& direction, int warps, TableBuilder& tables) const {
    schedule::DecodeWork work_list =
        schedule::divide_among_warps(direction.view, direction.side, {gpu_.multiprocessors, warps});
    int64_t subblocks = 0;
    for (const schedule::WarpWork& work : work_list.warps) subblocks += work.end_subblock - work.first_subblock;
    Schedule built{.warps = warps,
                   .ctas = static_cast<unsigned>(work_list.warps.size() / warps),
                   .split_columns = static_cast<unsigned>(work_list.splits.size()),
                   .partials = work_list.partials,
                   .lead = lead_for(work_list, subblocks, direction.side),
                   .subblocks = subblocks};
    for (const schedule::SplitColumn& column : work_list.splits)
      built.most_parts = std::max(built.most_parts, column.partials);
    built.work_list = tables.add(std::move(work_list.warps));
    built.splits = tables.add(std::move(work_list.splits));
    return built;
  }

  [[nodiscard]] const Direction& direction_of(const Product& product) const {
    return product.kind == ProductKind::kForward ? forward_ : backward_;
  }

  const Gpu& gpu_;
  bool has_8_bit_weights_;
  PatternTables pattern_;
  std::string_view hint_;
  Direction forward_, backward_;
};

std::unique_ptr<SparseFamily> make_family(Preparation& preparation, bool has_8_bit_weights) {
  const Layer& layer = preparation.layer;
  if (!is_16_bit_float(layer.dtype) || layer.pattern.blocks() == 0 ||
      !sides_are_multiples_of(layer.pattern.geometry(), 16)) {
    return nullptr;
  }
  return std::make_unique<DecodeFamily>(preparation, has_8_bit_weights);
}

}  // namespace

std::unique_ptr<SparseFamily> make_decode(Preparation& preparation) { return make_family(preparation, false); }

std::unique_ptr<SparseFamily> make_widening_decode(Preparation& preparation) { return make_family(preparation, true); }

}  // namespace bsgemm::cuda::decode
