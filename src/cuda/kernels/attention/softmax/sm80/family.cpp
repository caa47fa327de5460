// The mma family of attention: fits its CTAs to a GPU's shared memory, and launches their kernel.
#include "cuda/kernels/attention/softmax/family.h"

#include <algorithm>

#include "cuda/kernels/attention/softmax/sm80/params.h"

namespace bsgemm::cuda::sm80 {
namespace {

class MmaAttention final : public TiledAttention {
 public:
  explicit MmaAttention(const Gpu& gpu) : TiledAttention("mma", true), gpu_(gpu) {}

 protected:
  [[nodiscard]] bool can_read(const View& input) const override { return TokenRows::can_address(input); }
  [[nodiscard]] int ctas(const AttentionShape& shape) const override { return resident(shape) * gpu_.multiprocessors; }
  [[nodiscard]] int stages(const AttentionShape& shape) const override { return stages_for(shape, resident(shape)); }

  void launch_pass(const PassLaunch& pass, cudaStream_t stream) const override {
    AttentionParams params{pass.work, {}, {}, static_cast<uint32_t>(stages(pass.shape))};
    for (int i = 0; i < pass.shape.row_operands(); i++) params.rows[i] = TokenRows(pass.rows.at(i));
    for (int i = 0; i < 2; i++) params.cols[i] = TokenRows(pass.cols.at(i));
    launch_attention(pass.shape, params, stream);
  }

 private:
  [[nodiscard]] int stages_for(const AttentionShape& shape, int ctas) const {
    return sm80_stages(gpu_, stage_bytes(shape), ctas, kAttentionExtraBytes);
  }

  /// On a multiprocessor. Another CTA hides more latency than another stage.
  [[nodiscard]] int resident(const AttentionShape& shape) const {
    int ctas = most_ctas(shape.pass, shape.width);
    while (stages_for(shape, ctas) < schedule::kFewestSm80Stages) ctas--;
    return ctas;
  }

  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<AttentionFamily> make_mma_attention(const Gpu& gpu) { return std::make_unique<MmaAttention>(gpu); }

}  // namespace bsgemm::cuda::sm80
