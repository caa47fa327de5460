// The gemm family: picks a tile and a split for a dense product, and turns it into a launch.
#include "cuda/kernels/gemm/sm90/family.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <utility>

#include "cuda/kernels/gemm/sm90/params.h"
#include "cuda/parts/dense_splits.h"

namespace bsgemm::cuda::sm90 {
namespace {

using schedule::FastDivmod;

constexpr std::string_view kFamily = "gemm";
constexpr int64_t kMostItems = int64_t{1} << 30;
/// Leaves room for a tile's coordinates past the edge.
constexpr int64_t kLongestSide = std::numeric_limits<int32_t>::max() - 1024;

struct Variant {
  std::string_view name;
  schedule::DenseShape shape;

  /// Enough for a whole tile, so that no warp waits for its own stores.
  [[nodiscard]] int buffers() const { return std::max(shape.cols / kSubtileCols, 2); }
  [[nodiscard]] DenseStages pipeline() const {
    return {shape.row_groups + shape.cols / kBoxSide, shape.row_groups, buffers()};
  }
};

constexpr std::array<Variant, 7> kVariants = {{{"256x256", {2, 256, 2}},
                                               {"128x256", {2, 256, 1}},
                                               {"256x128", {2, 128, 2}},
                                               {"128x128", {2, 128, 1}},
                                               {"128x64", {2, 64, 1}},
                                               {"64x128", {1, 128, 1}},
                                               {"64x64", {1, 64, 1}}}};

/// `name` or `name/parts`.
struct HintedVariant {
  const Variant* variant = nullptr;
  int parts = 0;  ///< 0 if it is left to the cost model.

  explicit HintedVariant(std::string_view text) {
    const size_t slash = std::min(text.find('/'), text.size());
    const auto* found = std::ranges::find(kVariants, text.substr(0, slash), &Variant::name);
    if (found == kVariants.end()) return;
    variant = found;
    if (slash < text.size()) std::from_chars(text.data() + slash + 1, text.data() + text.size(), parts);
  }
};

/// The kernel writes rows fastest, so a column-major output is computed as its transpose.
DenseProduct with_row_major_output(DenseProduct dense) {
  Product& product = dense.product;
  if (!is_column_major(product.out) || dense.out_cols == 1) return dense;
  std::swap(product.a, product.b);
  std::swap(dense.out_rows, dense.out_cols);
  product.out = transposed(product.out);
  product.epilogue = transposed(product.epilogue);
  return dense;
}

schedule::DenseWork work_of(const DenseProduct& dense) {
  const Product& product = dense.product;
  const auto entries = [&](const View& view) {
    return static_cast<double>(view.batch_strides[0] == 0 ? 1 : product.batch.entries(0, product.batch.ndim));
  };
  const auto rows = static_cast<double>(dense.out_rows), cols = static_cast<double>(dense.out_cols);
  const double inputs = static_cast<double>(product.rows) * (entries(product.a) * rows + entries(product.b) * cols);
  return {product.batch.kept_entries(), dense.out_rows, dense.out_cols,
          ceil_div(product.rows, kBoxSide) * product.batch.summed_entries(),
          2 * (inputs + entries(product.out) * rows * cols)};
}

class GemmFamily final : public DenseFamily {
 public:
  explicit GemmFamily(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& given) const override {
    const DenseProduct dense = with_row_major_output(given);
    const schedule::DenseWork work = work_of(dense);
    if (work.steps >= kMostItems || std::max(work.rows, work.cols) > kLongestSide) return std::nullopt;
    const HintedVariant hinted(dense.variant_of(kFamily));
    const Variant* best = nullptr;
    schedule::DenseSplit best_split{1, std::numeric_limits<double>::infinity()};
    for (const Variant& variant : kVariants) {
      if (hinted.variant != nullptr && &variant != hinted.variant) continue;
      if (count_tiles(work, variant.shape) >= kMostItems / gpu_.multiprocessors) continue;
      const schedule::DenseSplit split = best_gemm_split(work, variant.shape, gpu_);
      if (split.clocks >= best_split.clocks) continue;
      best = &variant;
      best_split = split;
    }
    if (best == nullptr) return std::nullopt;
    const auto most_parts = static_cast<int>(std::min<int64_t>(work.steps, gpu_.multiprocessors));
    const int parts = hinted.parts > 0 ? std::min(hinted.parts, most_parts) : best_split.parts;
    return Choice{{.family = kFamily,
                   .variant = best->name,
                   .workspace_bytes = WholeParts{work.entries, work.rows, work.cols, parts}.bytes(),
                   .tile_rows = best->shape.rows(),
                   .tile_cols = best->shape.cols,
                   .stages = static_cast<int32_t>(best->pipeline().stages),
                   .splits = parts,
                   .launches = parts > 1 ? 2 : 1,
                   .tensor_cores = true},
                  static_cast<int32_t>(best - kVariants.data())};
  }

  void launch(const DenseProduct& given, const Choice& choice, const Launch& launch) const override {
    first_launch_.prepare([] {
      prepare_gemm_kernels();
      prepare_dense_reduce();
    });
    const DenseProduct dense = with_row_major_output(given);
    const Product& product = dense.product;
    const schedule::DenseWork work = work_of(dense);
    const Variant& variant = kVariants.at(choice.candidate);
    const WholeParts parts{work.entries, work.rows, work.cols, choice.info.splits};
    const bool is_split = parts.count > 1;
    const auto tiles_down = static_cast<int32_t>(ceil_div(work.rows, variant.shape.rows()));
    const auto tiles_across = static_cast<int32_t>(ceil_div(work.cols, variant.shape.cols));
    const bool few_lines = work.rows < kBoxSide && tiles_by_column(product.a, product.rows, work.rows);
    const int a_lines = few_lines ? static_cast<int>(work.rows) : kBoxSide;
    const auto map = [&](const View& view, int64_t side, int box_side) {
      return make_tensor_map(view, {product.rows, side, 1, product.batch.entries(0, product.batch.ndim)},
                             {kBoxSide, box_side});
    };
    const GemmParams params{.a_map = map(product.a, work.rows, a_lines),
                            .b_map = map(product.b, work.cols, kBoxSide),
                            .target = {is_split ? parts.view(launch.workspace) : product.out,
                                       is_split ? Epilogue{} : product.epilogue,
                                       {work.rows, is_split ? parts.pitch() : work.cols, 1, work.entries},
                                       variant.buffers()},
                            .pipeline = variant.pipeline(),
                            .a_box_bytes = a_lines * kBoxPitch,
                            .row_groups = variant.shape.row_groups,
                            .ranks = variant.shape.ranks,
                            .tiles_down = tiles_down,
                            .tiles_across = tiles_across,
                            .tiles = FastDivmod(tiles_down * tiles_across),
                            .entries = FastDivmod(work.entries),
                            .items = static_cast<uint32_t>(count_tiles(work, variant.shape) * parts.count),
                            .steps_per_entry = FastDivmod(ceil_div(product.rows, kBoxSide)),
                            .steps = {work.steps, parts.count},
                            .bfloat = product.a.dtype == DType::kBF16};
    launch_gemm_kernel(variant.shape.cols, params, gpu_, launch.stream);
    if (!is_split) return;
    launch_dense_reduce(parts.sums(launch.workspace, kept_part(product.batch), product.out, product.epilogue),
                        launch.stream);
  }

 private:
  const Gpu& gpu_;
  FirstLaunch first_launch_;
};

}  // namespace

std::unique_ptr<DenseFamily> make_gemm(const Gpu& gpu) { return std::make_unique<GemmFamily>(gpu); }

VariantNames gemm_variants() { return names_of(kVariants); }

}  // namespace bsgemm::cuda::sm90
