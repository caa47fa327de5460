// A ProductCase made real.
#pragma once

#include <string>

#include "harness/product_case.h"
#include "harness/queried_trial.h"

namespace api_test {

class ProductTrial : public QueriedTrial {
 public:
  ProductTrial(int32_t device, const ProductCase& test);

  void prepare_without_query() override;

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  Tensor& a() { return *a_; }
  Tensor& b() { return *b_; }
  Tensor& out() { return *out_; }

 protected:
  [[nodiscard]] std::string summary() const override;
  [[nodiscard]] std::string result_faults() const override;

 private:
  void add_gate();
  Tensor* add_scales(const char* name, Tensor& operand, const Shape& lines);
  void add_spike(Tensor& activation, double spike);

  ProductCase test_;
  Pattern pattern_;
  Tensor* a_;
  Tensor* b_;
  Tensor* out_;
  Tensor* gate_ = nullptr;
  Tensor* x_scale_ = nullptr;
  Tensor* w_scale_ = nullptr;
  Epilogue epilogue_;
};

}  // namespace api_test
