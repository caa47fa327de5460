// An ExpertsCase made real. The backward pass gets its pre-activation from the reference.
#pragma once

#include <string>
#include <vector>

#include "harness/bounded.h"
#include "harness/experts_case.h"
#include "harness/queried_trial.h"

namespace api_test {

class ExpertsTrial : public QueriedTrial {
 public:
  ExpertsTrial(int32_t device, const ExpertsCase& test);

  void prepare_without_query() override;
  /// Assigns new routing and data, of the same shapes.
  void draw();

 protected:
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::string result_faults() const override;

 private:
  /// An expert, and the choices that name it.
  struct Expert {
    std::vector<int64_t> slots, tokens, rows;
    Bounded up, down;  ///< As the caller gives them.
  };

  [[nodiscard]] int64_t slots() const { return test_.tokens * test_.top; }
  [[nodiscard]] int64_t up_rows() const { return test_.gated ? 2 * test_.inner : test_.inner; }
  [[nodiscard]] std::vector<Expert> read_experts() const;
  void draw_choices();
  [[nodiscard]] Bounded preactivation(const std::vector<Expert>& experts) const;
  /// Each token's sum of its choices' rows.
  [[nodiscard]] Bounded per_token(const Bounded& per_slot) const;
  [[nodiscard]] std::string forward_faults() const;
  [[nodiscard]] std::string backward_faults() const;

  ExpertsCase test_;
  Arithmetic arithmetic_;
  Tensor* x_;
  GroupWeights up_, down_;
  Tensor* choice_;
  Tensor* weights_;
  Tensor *y_ = nullptr, *saved_ = nullptr, *dy_ = nullptr;
  Tensor *dx_ = nullptr, *dup_ = nullptr, *ddown_ = nullptr, *dweights_ = nullptr;
};

}  // namespace api_test
