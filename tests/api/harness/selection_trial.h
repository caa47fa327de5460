// A call of bsgemm_select_blocks(). Rounding may swap near ties, so each list is checked for what makes it right.
#pragma once

#include <optional>
#include <string>

#include "harness/page_table.h"
#include "harness/trial.h"

namespace api_test {

struct SelectionCase {
  AttentionCase attention;  ///< The heads of a group share a list if its `pattern_heads` is kOfKeys.
  double density = 0, mass = 0;
  int64_t nearby = 0;
  std::optional<int64_t> most;  ///< All the key blocks by default.
  bool counts = true;
  uint64_t seed = 0;
};

SelectionCase random_selection_case(const AttentionCase& attention);

struct SelectionCall {
  const bsgemm_tensor *q, *k, *indices, *counts;
  bsgemm_selection selection;
  bsgemm_attention_options options;

  [[nodiscard]] bsgemm_status run(void* stream = nullptr) const;
};

class SelectionTrial : public Trial {
 public:
  SelectionTrial(int32_t device, const SelectionCase& test);

  /// New data, which reaches the same addresses in operands().reset().
  void draw();
  void prepare() override;
  [[nodiscard]] bsgemm_status launch(void* stream) const override { return call_.run(stream); }
  void fetch() override;
  void release() override;

  SelectionCall& selection_call() { return call_; }

 protected:
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::string result_faults() const override;

 private:
  SelectionCase test_;
  PageTable table_;
  Tensor *q_, *k_, *stored_k_ = nullptr, *indices_;
  Tensor *counts_ = nullptr, *lengths_ = nullptr;
  Shape clamped_lengths_;
  SelectionCall call_{};
  bsgemm_call_info info_{};
  std::optional<Workspace> workspace_;
  bool overran_workspace_ = false;
};

}  // namespace api_test
