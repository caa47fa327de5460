// An AttentionCase made real. The backward pass gets the reference's out and lse, so that each pass is judged alone.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "harness/attention_pattern.h"
#include "harness/attention_reference.h"
#include "harness/page_table.h"
#include "harness/trial.h"

namespace api_test {

/// All but the pattern, the page table and the workspace. Either tensor may be null.
bsgemm_attention_options attention_options(const AttentionCase& test, Tensor* lengths, Tensor* scale);
void attach(Workspace& workspace, bsgemm_attention_options& options);

/// The arguments of either pass.
struct AttentionCall {
  bool is_backward = false;
  const bsgemm_tensor *q, *k, *v, *out, *lse, *dout, *dlse, *dq, *dk, *dv;
  bsgemm_attention_options options;

  [[nodiscard]] bsgemm_status run(void* stream = nullptr) const;
  [[nodiscard]] bsgemm_status query(bsgemm_call_info& info) const;
};

class AttentionTrial : public Trial {
 public:
  AttentionTrial(int32_t device, const AttentionCase& test);

  /// New data, a new pattern and the lengths in a new order, which reach the same addresses in operands().reset().
  void draw();
  void prepare() override;
  /// The forward pass, then the backward one.
  [[nodiscard]] bsgemm_status launch(void* stream) const override;
  void fetch() override;
  void release() override;

  /// A test may change them between prepare() and launch().
  AttentionCall& forward() { return passes_[0].call; }
  AttentionCall& backward() { return passes_[1].call; }
  Tensor& out() { return *out_; }
  Tensor& lse() { return *lse_; }

 protected:
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::string result_faults() const override;

 private:
  struct Pass {
    AttentionCall call{};
    bsgemm_call_info info{};
    std::optional<Workspace> workspace;
  };

  enum class Role : uint8_t { kInput, kSaved, kOutput };

  Tensor* add(const char* name, Role role, const Shape& shape);
  void poison(const Visibility& visibility, AttentionInputs& inputs);
  void allow_nan_in_other_heads();
  void prepare_pass(Pass& pass);

  AttentionCase test_;
  AttentionPattern pattern_;
  PageTable table_;
  Tensor *q_, *k_, *v_, *out_;
  Tensor *stored_k_ = nullptr, *stored_v_ = nullptr;  ///< What the call takes: k and v, or their pages.
  Tensor *lse_ = nullptr, *lengths_ = nullptr, *scale_ = nullptr;
  Tensor *saved_out_ = nullptr, *saved_lse_ = nullptr, *dout_ = nullptr, *dlse_ = nullptr;
  Tensor *dq_ = nullptr, *dk_ = nullptr, *dv_ = nullptr;
  AttentionResults expected_;
  std::array<Pass, 2> passes_;
  std::string pass_faults_;
};

}  // namespace api_test
