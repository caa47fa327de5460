#include "cuda/kernels/gemm/family.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "cuda/parts/dense_splits.h"

namespace bsgemm::cuda {
namespace {

constexpr int64_t kMostItems = int64_t{1} << 30;
/// Leaves room for a tile's coordinates past the edge.
constexpr int64_t kLongestSide = std::numeric_limits<int32_t>::max() - 1024;

/// `name` or `name/parts`.
struct HintedVariant {
  const GemmVariant* variant = nullptr;
  int parts = 0;  ///< 0 if it is left to the cost model.

  HintedVariant(std::span<const GemmVariant> variants, std::string_view text) {
    const size_t slash = std::min(text.find('/'), text.size());
    const auto found = std::ranges::find(variants, text.substr(0, slash), &GemmVariant::name);
    if (found == variants.end()) return;
    variant = &*found;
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
  product.x_scale = transposed(std::exchange(product.w_scale, transposed(product.x_scale)));
  return dense;
}

schedule::DenseWork work_of(const DenseProduct& dense) {
  const Product& product = dense.product;
  const auto entries = [&](const View& view) {
    return static_cast<double>(view.batch_strides[0] == 0 ? 1 : product.batch.entries(0, product.batch.ndim));
  };
  const auto rows = static_cast<double>(dense.out_rows), cols = static_cast<double>(dense.out_cols);
  const double inputs = static_cast<double>(product.rows) * (entries(product.a) * rows + entries(product.b) * cols);
  const int bytes = size_of(product.a.dtype), step_depth = schedule::kBoxSide * (bytes == 1 ? 2 : 1);
  return {product.batch.kept_entries(), dense.out_rows, dense.out_cols,
          ceil_div(product.rows, step_depth) * product.batch.summed_entries(),
          bytes * inputs + std::max(bytes, 2) * entries(product.out) * rows * cols};
}

}  // namespace

std::optional<Choice> GemmFamily::choose(const DenseProduct& given) const {
  const DenseProduct dense = with_row_major_output(given);
  const schedule::DenseWork work = work_of(dense);
  if (work.steps >= kMostItems || std::max(work.rows, work.cols) > kLongestSide) return std::nullopt;
  const HintedVariant hinted(variants_, dense.variant_of(name_));
  const GemmVariant* best = nullptr;
  schedule::DenseSplit best_split{1, std::numeric_limits<double>::infinity()};
  for (const GemmVariant& variant : variants_) {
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
  const auto index = static_cast<int32_t>(best - variants_.data());
  return Choice{{.family = name_,
                 .variant = best->name,
                 .workspace_bytes = WholeParts{work.entries, work.rows, work.cols, parts}.bytes(),
                 .tile_rows = best->shape.rows(),
                 .tile_cols = best->shape.cols,
                 .stages = stages(index),
                 .splits = parts,
                 .launches = parts > 1 ? 2 : 1,
                 .tensor_cores = true},
                index};
}

void GemmFamily::launch(const DenseProduct& given, const Choice& choice, const Launch& launch) const {
  first_launch_.prepare([&] {
    prepare_kernels();
    prepare_dense_reduce();
  });
  const DenseProduct dense = with_row_major_output(given);
  const Product& product = dense.product;
  const schedule::DenseWork work = work_of(dense);
  const schedule::DenseShape& shape = variants_[choice.candidate].shape;
  const WholeParts parts{work.entries, work.rows, work.cols, choice.info.splits};
  Tiled tiled{product,
              work,
              work.cols,
              parts.count,
              static_cast<int32_t>(ceil_div(work.rows, shape.rows())),
              static_cast<int32_t>(ceil_div(work.cols, shape.cols))};
  if (parts.count > 1) {
    tiled.product.out = parts.view(launch.workspace);
    tiled.product.epilogue = {};
    tiled.out_cols = parts.pitch();
  }
  launch_tiles(tiled, choice.candidate, launch.stream);
  if (parts.count == 1) return;
  launch_dense_reduce(parts.sums(launch.workspace, kept_part(product.batch), product.out, product.epilogue),
                      launch.stream);
}

}  // namespace bsgemm::cuda
