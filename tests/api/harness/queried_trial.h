// A trial of a function that has a query and takes a workspace: the products, the chain or the experts.
#pragma once

#include <optional>
#include <string>

#include "harness/trial.h"

namespace api_test {

/// Whether a reported kernel is the named one, or a variant of the named family. A `/SPLITS` suffix is not compared.
bool is_kernel(const std::string& reported, const std::string& name);

class QueriedTrial : public Trial {
 public:
  /// `test` is a ProductCase, a ChainCase or a RoutedCase, which name these fields alike.
  template <typename Case>
  QueriedTrial(int32_t device, const Case& test)
      : Trial(device, test.data, test.seed),
        hint_(test.hint),
        callers_workspace_(test.callers_workspace),
        needs_hinted_kernel_(test.needs_hinted_kernel),
        needs_tensor_cores_(test.needs_tensor_cores) {}

  void prepare() override;
  /// Like prepare(), but leaves the call itself to be the first use of the plan.
  virtual void prepare_without_query() = 0;
  void fetch() override;
  void release() override;

  [[nodiscard]] const bsgemm_call_info& info() const { return info_; }

 protected:
  [[nodiscard]] const char* hint_or_null() const { return hint_.empty() ? nullptr : hint_.c_str(); }
  [[nodiscard]] std::string describe_kernel() const;
  /// What is wrong with the query's report, or with the memory round the workspace.
  [[nodiscard]] std::string kernel_faults() const;

 private:
  std::string hint_;
  bool callers_workspace_, needs_hinted_kernel_, needs_tensor_cores_;
  bsgemm_call_info info_{};
  std::optional<Workspace> workspace_;
  bool workspace_overrun_ = false;
};

}  // namespace api_test
