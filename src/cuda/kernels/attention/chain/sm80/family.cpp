// The mma family of the chain.
#include "cuda/kernels/attention/chain/fused.h"
#include "cuda/kernels/attention/chain/sm80/params.h"

namespace bsgemm::cuda::sm80 {
namespace {

class MmaChain final : public FusedChain {
 public:
  explicit MmaChain(const Gpu& gpu) : FusedChain("mma", true, gpu) {}

 protected:
  [[nodiscard]] bool can_read(const Chain& chain) const override {
    return TokenRows::can_address(chain.a) && TokenRows::can_address(chain.b) && TokenRows::can_address(chain.c);
  }

  [[nodiscard]] int32_t stages(const ChainShape& shape, int /*inner_boxes*/, int /*ranks*/) const override {
    return sm80_stages(gpu(), chain_stage_bytes(shape.width));
  }

  void launch_items(const ChainLaunch& chain, cudaStream_t stream) const override {
    const auto& [shape, work, a, b, c, out] = chain;
    const ChainParams params{work,
                             TokenRows(a),
                             TokenRows(b),
                             TokenRows(c),
                             {out.view, {}, out.extent.rows, out.extent.cols},
                             static_cast<uint32_t>(stages(shape, work.inner_boxes, 1)),
                             shape.masked};
    launch_chain_kernel(shape.width, params, gpu(), stream);
  }
};

}  // namespace

std::unique_ptr<ChainFamily> make_mma_chain(const Gpu& gpu) { return std::make_unique<MmaChain>(gpu); }

}  // namespace bsgemm::cuda::sm80
