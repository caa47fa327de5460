// The fused family: describes a chain's operands to TMA, and launches its kernel.
#include <algorithm>

#include "cuda/kernels/attention/chain/fused.h"
#include "cuda/kernels/attention/chain/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

DenseStages pipeline(const ChainShape& shape, int inner_boxes, int ranks) {
  const int step_boxes = shape.step_rows / kBoxSide * (inner_boxes + shape.width / kBoxSide);
  const int inbox_subtiles = ranks > 1 ? 2 * shape.width / kSubtileCols : 0;
  return {std::max(step_boxes, inner_boxes * kChainRowGroups), kChainRowGroups, kChainBuffers + inbox_subtiles};
}

class WgmmaChain final : public FusedChain {
 public:
  explicit WgmmaChain(const Gpu& gpu) : FusedChain("fused", false, gpu) {}

 protected:
  [[nodiscard]] int32_t stages(const ChainShape& shape, int inner_boxes, int ranks) const override {
    return static_cast<int32_t>(pipeline(shape, inner_boxes, ranks).stages);
  }

  void prepare_kernels() const override { prepare_chain_kernels(); }

  void launch_items(const ChainLaunch& chain, cudaStream_t stream) const override {
    const auto& [shape, work, a, b, c, out] = chain;
    const auto map = [](const HeadOperand& input) { return make_head_map(input, {kBoxSide, kBoxSide}); };
    const ChainMaps maps{map(a),
                         map(b),
                         map(c),
                         {out.view, {}, out.extent, kChainBuffers},
                         pipeline(shape, work.inner_boxes, static_cast<int>(work.ranks.value()))};
    launch_chain_kernel(shape, {maps, work}, gpu(), stream);
  }
};

}  // namespace

std::unique_ptr<ChainFamily> make_fused_chain(const Gpu& gpu) { return std::make_unique<WgmmaChain>(gpu); }

}  // namespace bsgemm::cuda::sm90
