// A GroupedCase made real.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/bounded.h"
#include "harness/experts_case.h"
#include "harness/queried_trial.h"

namespace api_test {

class GroupedTrial : public QueriedTrial {
 public:
  GroupedTrial(int32_t device, const GroupedCase& test);

  void prepare_without_query() override;
  /// Assigns new groups, indices and data, of the same shapes.
  void draw();

 protected:
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::string result_faults() const override;

 private:
  [[nodiscard]] int64_t groups() const { return std::ssize(test_.sizes); }
  [[nodiscard]] int64_t depth() const { return test_.product == kBackwardInput ? test_.n : test_.k; }
  [[nodiscard]] Shape output_shape() const;
  /// For each group, the rows that it has, and the rows of the first operand that these are.
  struct Group {
    std::vector<int64_t> rows, sources;
  };
  [[nodiscard]] std::vector<Group> read_groups() const;
  void draw_lists();
  /// Before the activation.
  [[nodiscard]] Bounded reference(const Arithmetic& arithmetic) const;

  GroupedCase test_;
  int64_t rows_;
  Tensor* a_;
  std::optional<GroupWeights> w_;
  Tensor* b_;  ///< w or dy.
  Tensor* ends_;
  Tensor* out_;
  Epilogue scaling_;
  Tensor* gather_ = nullptr;
  Tensor* bias_ = nullptr;
  Tensor* preactivation_ = nullptr;
};

}  // namespace api_test
