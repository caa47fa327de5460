// Grouped products and layers of experts, as a test describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/call.h"
#include "harness/epilogue.h"

namespace api_test {

/// What the two kinds of case share.
struct RoutedCase {
  int32_t dtype = BSGEMM_BF16;
  int32_t w_type = 0;  ///< An 8-bit type for the weights of a forward call, which then have scales.
  int32_t index_type = BSGEMM_I32;
  bool wide_output = false;
  /// Of the activations, the weights, the outputs, and the lists.
  Layout a = Layout::kContiguous, w = Layout::kContiguous, out = Layout::kContiguous, lists = Layout::kContiguous;
  int32_t precision = BSGEMM_PRECISION_EXACT;
  int32_t threads = 0;
  Data data = Data::kReals;
  uint64_t seed = 0;
  std::string hint;
  bool callers_workspace = true, needs_hinted_kernel = false, needs_tensor_cores = false;

  [[nodiscard]] int32_t output_type() const { return wide_output ? compute_type(dtype) : dtype; }
};

/// Whatever must not reach a result holds NaN.
struct GroupedCase {
  int32_t product = kForward;
  std::vector<int64_t> sizes{40, 0, 129, 1, 70};  ///< The groups' rows.
  int64_t rest = 0;                               ///< Rows past the last group.
  int64_t k = 72, n = 80;                         ///< Of w.
  std::optional<int64_t> source_rows;             ///< Gathers from so many.
  bool hostile = false;                           ///< Some ends and gathered indices are out of order or out of range.
  bool nan_group = false;                         ///< The first group's rows are NaN, which must stay in that group.
  bool gated = false;
  bool shared_bias = false;  ///< [N], not [G, N].
  EpilogueSpec epilogue;
  RoutedCase common;
};

enum class Router : uint8_t {
  kUneven,     ///< Some experts are far more popular than others, and some unused. A token may repeat a choice.
  kOneExpert,  ///< Every choice is the same.
  kHostile,    ///< As kUneven, and a third of the choices name no expert.
  kNoExpert,   ///< None does.
};

/// The gradients, as bits.
inline constexpr unsigned kDx = 1, kDup = 2, kDdown = 4, kDweights = 8, kAllGradients = 15;

/// Whatever must not reach a result holds NaN.
struct ExpertsCase {
  int64_t tokens = 70, top = 2, experts = 5, width = 72, inner = 40;
  Router router = Router::kUneven;
  int32_t activation = BSGEMM_ACTIVATION_SILU;
  std::optional<double> slope;
  bool gated = true;
  bool wide_weights = false;
  bool saves = false;      ///< The forward pass writes the pre-activation.
  unsigned gradients = 0;  ///< If any, this is the backward pass.
  RoutedCase common;
};

using GroupedCases = std::vector<GroupedCase>;
using ExpertsCases = std::vector<ExpertsCase>;

/// Each case for the three products. The backward ones lose the options that they do not take.
GroupedCases for_each_grouped_product(const GroupedCases& cases);
/// Each case for inference, for the forward pass of training, and for all the gradients.
ExpertsCases for_each_pass(const ExpertsCases& cases);

GroupedCase random_grouped_case(uint64_t seed);
ExpertsCase random_experts_case(uint64_t seed);

/// An integer of the type that names none of `count` things, though its low bits may.
double hostile_index(int64_t count, int32_t index_type, Random& random);
std::vector<int64_t> integers_of(const Tensor& tensor);
/// Fills with NaN the entries along the first dimension that are not `used`, unless the tensor repeats elements.
void poison_unused(Tensor& tensor, const std::vector<bool>& used);

/// A matrix for each group or expert, with scales if they have 8 bits.
class GroupWeights {
 public:
  /// The output features lie along dimension `features` of `shape`.
  GroupWeights(Operands& operands, const char* name, const RoutedCase& test, const Shape& shape, size_t features);

  /// Assigns data times `size`, and NaN to the groups that are not `used`.
  void draw(Operands& operands, double size, const std::vector<bool>& used) const;
  [[nodiscard]] Tensor& values() const { return *values_; }
  [[nodiscard]] const bsgemm_tensor* scales_or_null() const { return scales_ != nullptr ? scales_->view() : nullptr; }
  /// What the values stand for.
  [[nodiscard]] Values scaled() const;

 private:
  Tensor* values_;
  Tensor* scales_ = nullptr;
  size_t features_;
};

}  // namespace api_test
