#include "cuda/layer/staging/staging.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <utility>

#include "core/error.h"
#include "cuda/layer/staging/buffers.h"
#include "cuda/layer/staging/copy.h"
#include "cuda/layer/staging/covered_blocks.h"
#include "cuda/layer/staging/spread.h"
#include "cuda/layer/transfer.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {
namespace {

/// Turns a batch of several dimensions into passes over a batch of at most one.
struct Batching {
  bool folded = false;  ///< The summed dimensions join the rows, in copies of both inputs.
  bool merged = false;  ///< The kept dimensions become one, in copies of the inputs whose strides do not allow it.
  int dimension = -1;   ///< The one that a pass keeps, if any; the innermost of those merged.
  int64_t passes = 1;   ///< One for each entry of the other kept dimensions.
};

/// Up to this many passes are cheaper than copies.
constexpr int64_t kFewPasses = 8;
constexpr int64_t kMostPasses = 1024;
constexpr int64_t kMostExtent = std::numeric_limits<int32_t>::max();

int kept_dimensions(const Batch& batch) { return batch.ndim - batch.summed; }

/// Whether the view's kept dimensions can be addressed as one.
bool can_merge(const View& view, const Batch& batch) {
  for (int d = 1; d < kept_dimensions(batch); d++) {
    if (view.batch_strides[d - 1] != view.batch_strides[d] * batch.shape[d]) return false;
  }
  return true;
}

/// A copy that merges an input broadcast along some dimensions only would have to repeat it, without bound.
bool can_merge_by_copy(const View& view, const Batch& batch) {
  const auto broadcast = std::count(view.batch_strides, view.batch_strides + kept_dimensions(batch), 0);
  return broadcast == 0 || broadcast == kept_dimensions(batch);
}

bool can_merge_all(const Product& product, bool output_is_staged) {
  const Batch& batch = product.batch;
  const bool outputs =
      output_is_staged || (can_merge(product.out, batch) && can_merge(product.epilogue.addend, batch) &&
                           can_merge(product.epilogue.preactivation, batch));
  return outputs && can_merge_by_copy(product.a, batch) && can_merge_by_copy(product.b, batch) &&
         batch.kept_entries() <= kMostExtent;
}

/// Nothing where it would take more launches than tensor cores can repay. A staged output has whatever strides suit.
std::optional<Batching> plan_batching(const Product& product, bool output_is_staged) {
  const Batch& batch = product.batch;
  const int kept = kept_dimensions(batch);
  const int64_t entries = batch.kept_entries();
  if (batch.summed == 1 && entries <= kFewPasses) return Batching{.dimension = kept, .passes = entries};

  // Passes cannot share a sum: each would round it to the output's type.
  Batching batching{.folded = batch.summed > 0};
  if (batch.summed_entries() > kMostExtent / product.rows) return std::nullopt;
  if (kept == 0) return batching;
  batching.dimension = static_cast<int>(std::max_element(batch.shape, batch.shape + kept) - batch.shape);
  batching.passes = entries / batch.shape[batching.dimension];
  if (batching.passes > kFewPasses && can_merge_all(product, output_is_staged)) {
    return Batching{.folded = batching.folded, .merged = true, .dimension = kept - 1};
  }
  if (batching.passes > kMostPasses) return std::nullopt;
  return batching;
}

/// One pass of a product whose operands have been copied as `batching` needs.
Product pass_of(const Product& product, const Batching& batching, int64_t pass) {
  const int kept = kept_dimensions(product.batch);
  const int dimension = batching.dimension;
  Product result = product;
  if (batching.folded) result.rows *= product.batch.summed_entries();
  result.batch = {};
  Batch looped = kept_part(product.batch);
  if (dimension >= 0) {
    result.batch.ndim = 1;
    result.batch.summed = dimension >= kept ? 1 : 0;
    result.batch.shape[0] = batching.merged ? product.batch.kept_entries() : product.batch.shape[dimension];
    looped.shape[dimension] = 1;
  }
  for (View* view : {&result.a, &result.b, &result.out, &result.epilogue.addend, &result.epilogue.preactivation}) {
    if (view->data == nullptr) continue;
    view->data = static_cast<std::byte*>(view->data) + view->batch_offset(looped, pass) * size_of(view->dtype);
    const int64_t stride = dimension >= 0 ? view->batch_strides[dimension] : 0;
    std::ranges::fill(view->batch_strides, 0);
    view->batch_strides[0] = stride;
  }
  return result;
}

/// How one product reaches a tensor-core family: the operands that are copied, and the passes over its batch.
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

bool are(StagedInputs inputs, DType dtype, bool allow_tf32) {
  return inputs == StagedInputs::kTf32 ? dtype == DType::kF32 && allow_tf32 : is_16_bit_float(dtype);
}

/// What Choice::staging holds.
enum Staging : int32_t { kNone, kWeightsInPlace, kWeightsRewritten };

bool is_gradient(const Product& product) { return product.kind == ProductKind::kBackwardWeights; }
bool only_rounds(const Product& product) { return product.gate.data == nullptr && is_identity(product.epilogue); }

class StagedSparse final : public SparseFamily {
 public:
  StagedSparse(const Preparation& preparation, std::shared_ptr<const Cover> cover, std::unique_ptr<SparseFamily> inner)
      : pattern_(preparation.pattern), cover_(std::move(cover)), inner_(std::move(inner)) {
    if (has_covered_blocks()) covered_writer_ = dynamic_cast<CoveredGradientFamily*>(inner_.get());
  }

  [[nodiscard]] std::optional<Choice> choose(const Product& product) const override {
    if (product.rows == 0 || product.batch.summed_entries() == 0) return std::nullopt;
    const bool in_place = is_gradient(product) || can_read_weights_in_place(product);
    if (in_place) {
      const std::optional<Choice> choice =
          conforms(product) ? inner_->choose(product) : choose_staged(product, kWeightsInPlace);
      if (choice || is_gradient(product)) return choice;
    }
    return choose_staged(product, kWeightsRewritten);
  }

  void launch(const Product& product, const Choice& choice, const Launch& launch) const override {
    if (choice.staging == kNone) {
      inner_->launch(product, choice, launch);
      return;
    }
    const StagedCall call = chosen(stage_call(product, choice.staging, launch.workspace));
    stage_inputs(product, call, launch);
    for (int64_t pass = 0; pass < call.batching.passes; pass++) {
      const Product part = call.pass(pass);
      const Choice inner = chosen(inner_->choose(part));
      if (writes_covered_blocks(product)) {
        covered_writer_->launch_covered(part, inner, call.inner_launch(launch), covered_blocks(launch));
      } else {
        inner_->launch(part, inner, call.inner_launch(launch));
      }
    }
    finish_output(product, call, launch);
  }

 private:
  [[nodiscard]] const Geometry& geometry() const { return pattern_.host().geometry(); }
  [[nodiscard]] const PatternTables& inner_pattern() const { return cover_ ? cover_->tables : pattern_; }

  [[nodiscard]] bool has_covered_blocks() const { return cover_ && has_whole_squares(geometry()); }
  [[nodiscard]] CoveredBlocks covered_blocks(const Launch& launch) const {
    return {launch.table<int32_t>(cover_->covered_blocks), geometry().block_rows, geometry().block_cols};
  }

  /// The columns of the first operand.
  [[nodiscard]] int64_t a_features(const Product& product) const {
    return product.kind == ProductKind::kBackwardInput ? geometry().cols : geometry().rows;
  }

  /// Whether the sum runs through the padding of a packed block, which may hold NaN.
  [[nodiscard]] bool sums_over_padding(const Product& product) const {
    const bool forward = product.kind == ProductKind::kForward;
    const Lines& lines = forward ? pattern_.host().by_row() : pattern_.host().by_col();
    const int32_t side = forward ? geometry().block_rows : geometry().block_cols;
    return a_features(product) % side != 0 && !lines[lines.count() - 1].empty();
  }

  [[nodiscard]] bool can_read_weights_in_place(const Product& product) const {
    if (cover_ || product.gate.data != nullptr) return false;
    if (product.storage == Storage::kDense) return is_tileable(product.b, geometry().rows, geometry().cols);
    return !sums_over_padding(product) && is_tileable(product.b, geometry().block_rows, geometry().block_cols);
  }

  /// For a product whose weights, if it has any, can be read in place.
  [[nodiscard]] bool conforms(const Product& product) const {
    if (cover_ || product.batch.ndim > 1 || !is_tileable(product.a, product.rows, a_features(product))) return false;
    return !is_gradient(product) || (is_tileable(product.b, product.rows, geometry().cols) &&
                                     !has_absent_blocks_to_fill(product, pattern_.host()));
  }

  /// Small odd blocks can leave subblocks almost empty. With few rows, writing those out costs more than the product.
  [[nodiscard]] bool subblocks_dwarf_operands(const Product& product) const {
    if (!cover_ || sides_are_multiples_of(geometry(), 8)) return false;
    const auto elements = [](const Pattern& pattern) {
      return static_cast<double>(pattern.blocks()) * pattern.geometry().block_rows * pattern.geometry().block_cols;
    };
    const double activations = static_cast<double>(product.rows) * static_cast<double>(product.batch.summed_entries()) *
                               static_cast<double>(geometry().rows + geometry().cols);
    constexpr double kHarmlessElements = 1 << 18;
    return elements(cover_->layer.pattern) > 4 * (elements(pattern_.host()) + activations) + kHarmlessElements;
  }

  [[nodiscard]] bool writes_covered_blocks(const Product& product) const {
    return covered_writer_ != nullptr && is_gradient(product) && product.storage == Storage::kPacked &&
           only_rounds(product) && is_16_bit_float(product.out.dtype) && has_aligned_rows(product.out, 16) &&
           kept_dimensions(product.batch) <= 1 &&
           std::min({product.out.block_stride, product.out.row_stride, product.out.batch_strides[0]}) >= 0;
  }

  [[nodiscard]] std::optional<StagedCall> stage_call(const Product& product, int32_t staging,
                                                     std::byte* workspace) const {
    const bool output_is_staged = cover_ && is_gradient(product) && !writes_covered_blocks(product);
    const std::optional<Batching> batching = plan_batching(product, output_is_staged);
    if (!batching || subblocks_dwarf_operands(product)) return std::nullopt;

    StagedCall call{*batching, product, BufferLayout(workspace)};
    call.a = call.stage_activations(&Product::a, a_features(product));
    if (is_gradient(product)) {
      call.b = call.stage_activations(&Product::b, geometry().cols);
    } else if (staging == kWeightsRewritten || call.batch_needs_copy(product.b)) {
      call.b = call.layout.add_blocks(product.b, product.batch, inner_pattern().host(), product.b.dtype);
      call.staged.b = call.b->view;
      call.staged.storage = Storage::kPacked;
      call.staged.gate = {};
    }
    if (output_is_staged) {
      // Rounding early is the same only if nothing is done to the sums afterwards.
      call.out = call.layout.add_blocks(product.out, product.batch, inner_pattern().host(),
                                        only_rounds(product) ? product.out.dtype : DType::kF32);
      call.staged.out = call.out->view;
      call.staged.storage = Storage::kPacked;
      call.staged.gate = {};
      call.staged.epilogue = {};
    }
    if (call.layout.is_too_large()) return std::nullopt;
    return call;
  }

  [[nodiscard]] std::optional<Choice> choose_staged(const Product& product, Staging staging) const {
    const std::optional<StagedCall> call = stage_call(product, staging, stand_in_workspace());
    if (!call) return std::nullopt;
    std::optional<CallInfo> info = call->describe([&](const Product& pass) { return inner_->choose(pass); });
    if (!info) return std::nullopt;
    if (call->out || has_absent_blocks_to_fill(product, pattern_.host())) info->launches++;
    return Choice{.info = *info, .staging = staging};
  }

  void stage_inputs(const Product& product, const StagedCall& call, const Launch& launch) const {
    const auto copy = [&](const View& view, const Buffer& buffer, int64_t cols) {
      copy_activations(view, buffer, product.rows, cols, launch.stream);
    };
    if (call.a) copy(product.a, *call.a, a_features(product));
    if (!call.b) return;
    if (is_gradient(product)) {
      copy(product.b, *call.b, geometry().cols);
      return;
    }
    const Batch& filled = call.b->filled;
    if (has_covered_blocks() && product.storage == Storage::kPacked && product.gate.data == nullptr &&
        is_16_bit_float(product.b.dtype) && has_aligned_rows(product.b, 16) && filled.entries(0, filled.ndim) == 1) {
      launch_spread({product.b, covered_blocks(launch), inner_pattern().device(launch), call.b->view.data},
                    launch.stream);
      return;
    }
    launch_transfer({.batch = filled,
                     .from = {product.b, product.storage, pattern_.device(launch)},
                     .to = {call.b->view, Storage::kPacked, inner_pattern().device(launch)},
                     .gate = product.gate,
                     .gate_is_of_source = true},
                    launch.stream);
  }

  void finish_output(const Product& product, const StagedCall& call, const Launch& launch) const {
    if (!call.out) {
      if (has_absent_blocks_to_fill(product, pattern_.host()) && can_zero_fill(product)) {
        launch_zero_fill(product, pattern_.device(launch), launch.stream);
      } else {
        fill_absent_blocks(product, pattern_, launch);
      }
      return;
    }
    launch_transfer({.batch = kept_part(product.batch),
                     .from = {call.out->view, Storage::kPacked, inner_pattern().device(launch)},
                     .to = {product.out, product.storage, pattern_.device(launch)},
                     .gate = product.gate,
                     .epilogue = product.epilogue},
                    launch.stream);
  }

  PatternTables pattern_;
  std::shared_ptr<const Cover> cover_;  ///< Null if the inner kernel has the layer itself.
  std::unique_ptr<SparseFamily> inner_;
  const CoveredGradientFamily* covered_writer_ = nullptr;  ///< `inner_`, if it can write this layer's blocks of dW.
};

class StagedDense final : public DenseFamily {
 public:
  StagedDense(std::unique_ptr<DenseFamily> inner, StagedInputs inputs) : inner_(std::move(inner)), inputs_(inputs) {}

  [[nodiscard]] std::optional<Choice> choose(const DenseProduct& dense) const override {
    const Product& product = dense.product;
    if (!are(inputs_, product.a.dtype, dense.preferences.allow_tf32) || product.rows == 0 ||
        product.batch.summed_entries() == 0)
      return std::nullopt;
    if (product.batch.ndim <= 1 && is_tileable(product.a, product.rows, dense.out_rows) &&
        is_tileable(product.b, product.rows, dense.out_cols)) {
      return inner_->choose(dense);
    }
    const std::optional<StagedCall> call = stage_call(dense, stand_in_workspace());
    const std::optional<CallInfo> info =
        call ? call->describe([&](const Product& pass) { return inner_->choose(with(dense, pass)); }) : std::nullopt;
    if (!info) return std::nullopt;
    return Choice{.info = *info, .staging = 1};
  }

  void launch(const DenseProduct& dense, const Choice& choice, const Launch& launch) const override {
    if (choice.staging == 0) {
      inner_->launch(dense, choice, launch);
      return;
    }
    const Product& product = dense.product;
    const StagedCall call = chosen(stage_call(dense, launch.workspace));
    if (call.a) copy_activations(product.a, *call.a, product.rows, dense.out_rows, launch.stream);
    if (call.b) copy_activations(product.b, *call.b, product.rows, dense.out_cols, launch.stream);
    for (int64_t index = 0; index < call.batching.passes; index++) {
      const DenseProduct pass = with(dense, call.pass(index));
      inner_->launch(pass, chosen(inner_->choose(pass)), call.inner_launch(launch));
    }
  }

 private:
  static DenseProduct with(DenseProduct dense, const Product& product) {
    dense.product = product;
    return dense;
  }

  static std::optional<StagedCall> stage_call(const DenseProduct& dense, std::byte* workspace) {
    const std::optional<Batching> batching = plan_batching(dense.product, false);
    if (!batching) return std::nullopt;
    StagedCall call{*batching, dense.product, BufferLayout(workspace)};
    call.a = call.stage_activations(&Product::a, dense.out_rows);
    call.b = call.stage_activations(&Product::b, dense.out_cols);
    if (call.layout.is_too_large()) return std::nullopt;
    return call;
  }

  std::unique_ptr<DenseFamily> inner_;
  StagedInputs inputs_;
};

}  // namespace

std::unique_ptr<SparseFamily> make_staged(Preparation& preparation, SparseFactory make_family, StagedInputs inputs) {
  const Layer& layer = preparation.layer;
  if (!are(inputs, layer.dtype, layer.allow_tf32) || layer.pattern.blocks() == 0) return nullptr;
  std::shared_ptr<const Cover> cover;
  if (!sides_are_multiples_of(layer.pattern.geometry(), 16)) {
    if (!preparation.cover) preparation.cover = make_cover(preparation);
    cover = *preparation.cover;
    if (!cover) return nullptr;
  }
  Preparation of_inner{cover ? cover->layer : layer, preparation.gpu, preparation.tables,
                       cover ? cover->tables : preparation.pattern, preparation.later};
  std::unique_ptr<SparseFamily> inner = make_family(of_inner);
  if (!inner) return nullptr;
  load_copy_kernel();
  if (cover) load_spread_kernel();
  load_transfer_kernels();
  prepare_zero_fill();
  return std::make_unique<StagedSparse>(preparation, std::move(cover), std::move(inner));
}

std::unique_ptr<DenseFamily> make_staged_dense(std::unique_ptr<DenseFamily> inner, StagedInputs inputs) {
  return std::make_unique<StagedDense>(std::move(inner), inputs);
}

}  // namespace bsgemm::cuda
