// Family "wgmma": grouped products on Hopper. It picks a kernel's ending, and describes the operands to TMA.
#include <algorithm>

#include "cuda/kernels/gemm/grouped/families.h"
#include "cuda/kernels/gemm/grouped/sm90/params.h"

namespace bsgemm::cuda::grouped {
namespace {

using namespace sm90;

constexpr std::string_view kFamily = "wgmma";
constexpr std::string_view kAlone = "128x256", kPair = "256x256";
constexpr BoxExtent kBox{kBoxSide, kBoxSide};

bool has_boxed_rows(const View& view, int64_t rows, int64_t cols) { return can_store_boxes(view, {rows, cols}, false); }

/// `halves` matrices of `cols` lie side by side in the view.
BoxedRows boxed_rows(View view, int32_t rows, int32_t cols, int halves) {
  view.batch_strides[0] = halves > 1 ? cols : 0;
  return {make_tensor_map(view, {rows, cols, 1, halves}, kBox), static_cast<uint16_t*>(view.data), view.row_stride,
          cols};
}

/// Leaves out the scales and the bias if the kernel can apply them before it rounds.
GroupedGemm without_column_terms(GroupedGemm gemm) {
  if (has_aligned_rows(gemm.scale, sizeof(float2))) gemm.scale = {};
  if (View& bias = gemm.epilogue.bias; bias.dtype == gemm.a.view.dtype && has_aligned_rows(bias, sizeof(uint32_t)))
    bias = {};
  return gemm;
}

/// The kernel gathers only a, and can store its results in either order.
GroupedGemm oriented(const GroupedGemm& gemm) {
  return gemm.a.gather.data == nullptr ? with_row_major_output(gemm) : gemm;
}

GroupedEnding ending_of(const GroupedGemm& gemm) {
  const int64_t rows = gemm.out_rows(), cols = gemm.out_cols();
  const View& z = gemm.epilogue.preactivation;
  if (!only_rounds_or_gates(without_column_terms(gemm)) || gemm.out.dtype != gemm.a.view.dtype)
    return GroupedEnding::kGeneral;
  const bool boxed = gemm.sums_rows ? can_store_boxes(gemm.out, {rows, cols}, tiles_by_column(gemm.out, rows, cols))
                                    : has_boxed_rows(gemm.out, rows, cols);
  if (!boxed || (z.data != nullptr && (z.dtype != gemm.out.dtype || !has_boxed_rows(z, rows, cols)))) {
    return GroupedEnding::kGeneral;
  }
  return gemm.gated ? GroupedEnding::kGate : GroupedEnding::kRound;
}

bool can_fuse(const GroupedCall& call) {
  const GroupedGemm& gemm = call.gemm;
  return call.gradient && ending_of(gemm) == GroupedEnding::kRound &&
         has_boxed_rows(call.gradient->z, gemm.rows, gemm.b.cols) &&
         has_boxed_rows(call.gradient->dz, gemm.rows, gemm.b.cols);
}

class WgmmaFamily final : public GroupedFamily {
 public:
  explicit WgmmaFamily(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] std::optional<Choice> choose(const GroupedCall& call) const override {
    const GroupedGemm gemm = oriented(call.gemm);
    if (!is_16_bit_float(gemm.a.view.dtype) || !gemm.fits_32_bits(kGroupedRows, kGroupedCols)) return std::nullopt;
    const std::string_view hinted = call.variant_of(kFamily);
    // Where most groups have one row of tiles, a pair has nothing to share.
    const int64_t usual_rows = gemm.sums_rows ? gemm.a.cols : gemm.rows / int64_t{gemm.groups};
    const bool pairs = gpu_.multiprocessors > 1 && hinted != kAlone && (hinted == kPair || usual_rows > kGroupedRows);
    return Choice{{.family = kFamily,
                   .variant = pairs ? kPair : kAlone,
                   .tile_rows = pairs ? 2 * kGroupedRows : kGroupedRows,
                   .tile_cols = kGroupedCols,
                   .stages = GroupedSmem::kStages,
                   .launches = 1,
                   .tensor_cores = true},
                  can_fuse(call) ? kFusesGradient : 0};
  }

  void launch(const GroupedCall& call, const Choice& choice, const Launch& launch) const override {
    first_launch_.prepare(prepare_grouped_kernels);
    const GroupedGemm gemm = oriented(call.gemm);
    const int32_t rows = gemm.rows, cols = gemm.out_cols();
    GroupedParams params{.gemm = gemm,
                         .ranks = choice.info.tile_rows / kGroupedRows,
                         .out_cols = cols,
                         .tiles_across = gemm.tiles_across(kGroupedCols)};
    describe_inputs(params);
    GroupedEnding ending = ending_of(gemm);
    if (ending != GroupedEnding::kGeneral && gemm.sums_rows) {
      params.out.map = make_tensor_map(gemm.out, {gemm.a.cols, cols, 1, gemm.groups}, kBox);
    } else if (ending != GroupedEnding::kGeneral) {
      params.out = boxed_rows(gemm.out, rows, cols, 1);
      if (const View& z = gemm.epilogue.preactivation; z.data != nullptr) params.z = boxed_rows(z, rows, cols, 2);
    }
    if (call.gradient && choice.candidate == kFusesGradient) {
      ending = GroupedEnding::kGradient;
      params.gradient = *call.gradient;
      params.z = boxed_rows(params.gradient.z, rows, cols, 2);
      params.dz = boxed_rows(params.gradient.dz, rows, cols, 2);
    }
    const unsigned workers =
        persistent_ctas(gemm.most_tiles(kGroupedRows, kGroupedCols), gpu_.multiprocessors / params.ranks);
    launch_grouped_kernel(ending, params, workers * params.ranks, launch.stream);
  }

 private:
  static void describe_inputs(GroupedParams& params) {
    const GroupedGemm& gemm = params.gemm;
    const auto map_of = [&](const Operand& operand) {
      // Unless rows are summed, the next step reads the next line of each row of a, and of the usual weights.
      return make_tensor_map(operand.view, {operand.rows, operand.cols, 1, gemm.groups}, kBox,
                             gemm.sums_rows ? Fetch::kOneLine : Fetch::kTwoLines);
    };
    if (gemm.a.gather.data == nullptr) params.a_map = map_of(gemm.a);
    params.b_map = map_of(gemm.b);
  }

  const Gpu& gpu_;
  FirstLaunch first_launch_;
};

}  // namespace

std::unique_ptr<GroupedFamily> make_wgmma(const Gpu& gpu) { return std::make_unique<WgmmaFamily>(gpu); }

}  // namespace bsgemm::cuda::grouped
