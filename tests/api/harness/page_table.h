// Scatters an attention case's keys and values over the pages of a cache.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/attention_case.h"
#include "harness/operands.h"

namespace api_test {

/// It does nothing for a case that has no pages.
class PageTable {
 public:
  PageTable(const AttentionCase& test, Operands& operands);

  /// New contents, at the same address. With `junk`, some entries name no page.
  void draw(Random& random);
  /// [batch, keys]: those whose entries name no page.
  [[nodiscard]] std::vector<bool> hidden() const;
  /// Returns what a call takes for `cache`, which is k or v. Pages that no entry names hold NaN.
  Tensor& paged(Tensor& cache);
  void attach(bsgemm_attention_options& options) const;

 private:
  [[nodiscard]] int64_t page_of(const Values& entries, int64_t entry, int64_t key) const;

  const AttentionCase& test_;
  Operands& operands_;
  int64_t pages_ = 0;
  Tensor* entries_ = nullptr;
  std::vector<std::pair<const Tensor*, Tensor*>> pools_;
};

}  // namespace api_test
