// What the fused chain's families share: they bring a chain to the form that their kernels take, and split its sum.
#pragma once

#include <string_view>

#include "cuda/kernels/attention/chain/families.h"
#include "cuda/kernels/attention/chain/params.h"
#include "cuda/kernels/attention/head_operand.h"

namespace bsgemm::cuda {

class FusedChain : public ChainFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const ChainProblem& problem) const final;
  void launch(const ChainProblem& problem, const Choice& choice, const Launch& launch) const final;

 protected:
  /// The kernels for sm_80 read only by rows, have no clusters, and have one width for all three inputs.
  FusedChain(std::string_view name, bool for_sm80, const Gpu& gpu) : name_(name), for_sm80_(for_sm80), gpu_(gpu) {}

  struct ChainLaunch {
    ChainShape shape;
    ChainWork work;
    HeadOperand a, b, c;
    HeadOperand out;  ///< With any strides. Its entries are `part * entries + entry`.
  };

  [[nodiscard]] const Gpu& gpu() const { return gpu_; }
  [[nodiscard]] virtual bool can_read(const Chain& /*chain*/) const { return true; }
  [[nodiscard]] virtual int32_t stages(const ChainShape& shape, int inner_boxes, int ranks) const = 0;
  virtual void prepare_kernels() const {}
  virtual void launch_items(const ChainLaunch& chain, cudaStream_t stream) const = 0;

 private:
  [[nodiscard]] bool suits(const ChainProblem& problem) const;
  [[nodiscard]] ChainShape shape_of(const ChainProblem& problem) const;
  [[nodiscard]] schedule::ChainSplit best_split(const Chain& chain, const ChainShape& shape) const;
  void launch_sub_batch(const ChainProblem& problem, const Chain& chain, const schedule::ChainSplit& split,
                        const Launch& launch) const;

  std::string_view name_;
  bool for_sm80_;
  const Gpu& gpu_;
  FirstLaunch first_launch_;
};

}  // namespace bsgemm::cuda
