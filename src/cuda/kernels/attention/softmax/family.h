// What the attention families on tensor cores share: they bring a call to the form that their kernels take, and launch
// each pass after its lists.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "cuda/kernels/attention/head_operand.h"
#include "cuda/kernels/attention/softmax/families.h"
#include "cuda/kernels/attention/softmax/params.h"

namespace bsgemm::cuda::attention {

inline constexpr int kGroupRows = 16;

AttentionResult result_in(const HeadView& view, int64_t features);

/// 64 or 128, which covers both head sizes.
int width_of(const Attention& call);

/// q, k and v, if the tensor cores serve this forward pass with no copy of them.
std::optional<std::array<HeadOperand, 3>> inputs_in_place(const Attention& call);

class TiledAttention : public AttentionFamily {
 public:
  [[nodiscard]] std::optional<Choice> choose(const AttentionProblem& problem) const final;
  void launch(const AttentionProblem& problem, const Choice& choice, const Launch& launch) const final;

 protected:
  TiledAttention(std::string_view name, bool for_sm80) : name_(name), for_sm80_(for_sm80) {}

  struct PassLaunch {
    const AttentionProblem& problem;
    AttentionShape shape;
    AttentionWork work;
    std::array<HeadOperand, 3> rows;  ///< As many as the shape has.
    std::array<HeadOperand, 2> cols;
  };

  [[nodiscard]] virtual bool can_read(const View& /*input*/) const { return true; }
  /// That fit the GPU at once.
  [[nodiscard]] virtual int ctas(const AttentionShape& shape) const = 0;
  [[nodiscard]] virtual int stages(const AttentionShape& shape) const = 0;
  virtual void launch_pass(const PassLaunch& pass, cudaStream_t stream) const = 0;

 private:
  struct Schedule;

  std::string_view name_;
  bool for_sm80_;
};

}  // namespace bsgemm::cuda::attention
