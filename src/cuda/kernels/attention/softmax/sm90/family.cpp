// The wgmma family: describes a pass's operands to TMA, and launches its kernel.
#include "cuda/kernels/attention/softmax/family.h"

#include "cuda/kernels/attention/softmax/sm90/params.h"

namespace bsgemm::cuda::sm90 {
namespace {

class WgmmaAttention final : public TiledAttention {
 public:
  explicit WgmmaAttention(const Gpu& gpu) : TiledAttention("wgmma", false), gpu_(gpu) {}

 protected:
  [[nodiscard]] int ctas(const AttentionShape& /*shape*/) const override { return gpu_.multiprocessors; }
  [[nodiscard]] int stages(const AttentionShape& shape) const override { return ring_stages(shape, 0); }

  void launch_pass(const PassLaunch& pass, cudaStream_t stream) const override {
    const auto& [problem, shape, work, rows, cols] = pass;
    AttentionParams params{{}, work};
    for (int i = 0; i < shape.row_operands(); i++) params.rows[i] = make_head_map(rows.at(i), {kGroupRows, 64});
    for (int i = 0; i < 2; i++) params.cols[i] = make_head_map(cols.at(i), {work.tiling.subblock, 64});
    if (!problem.is_backward) {
      launch_attention_forward(shape.width, params, stream);
      return;
    }
    if (shape.adds_dq()) launch_prepare_dq(problem, work.statistics, work.dq_sums, stream);
    launch_attention_backward(shape, params, stream);
    if (shape.adds_dq())
      launch_store_dq(problem.forward, work.dq_sums, result_in(problem.dq, problem.forward.head_size), stream);
  }

 private:
  const Gpu& gpu_;
};

}  // namespace

std::unique_ptr<AttentionFamily> make_wgmma_attention(const Gpu& gpu) { return std::make_unique<WgmmaAttention>(gpu); }

}  // namespace bsgemm::cuda::sm90
