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
  [[nodiscard]] int stages(const AttentionShape& /*shape*/) const override { return kAttentionStages; }

  [[nodiscard]] int ctas(const AttentionShape& shape) const override {
    return std::min(most_ctas(shape.pass, shape.width), ctas_in_shared_memory(gpu_, shared_bytes(shape))) *
           gpu_.multiprocessors;
  }

  void launch_pass(const PassLaunch& pass, cudaStream_t stream) const override {
    AttentionParams params{pass.work, {}, {}};
    for (int i = 0; i < pass.shape.row_operands(); i++) params.rows[i] = TokenRows(pass.rows.at(i));
    for (int i = 0; i < 2; i++) params.cols[i] = TokenRows(pass.cols.at(i));
    launch_attention(pass.shape, params, stream);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<AttentionFamily> make_mma_attention(const Gpu& gpu) { return std::make_unique<MmaAttention>(gpu); }

}  // namespace bsgemm::cuda::sm80
