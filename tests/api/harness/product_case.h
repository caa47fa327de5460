// The description of one call of one product, and the generators that the tests share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bsgemm.h"
#include "harness/call.h"
#include "harness/epilogue.h"
#include "harness/pattern.h"

namespace api_test {

struct ProductCase {
  int32_t product = kForward;
  int32_t dtype = BSGEMM_F32;
  PatternSpec pattern{};
  std::optional<int64_t> m = 5;  ///< Nothing for one-dimensional activations.
  Shape batch;                   ///< The activations' leading dimensions.
  Shape weight_batch;            ///< Those of w or dw.
  std::optional<Shape> a_batch;  ///< Those of the first input, if it broadcasts to `batch`.
  int32_t storage = BSGEMM_STORAGE_PACKED;
  bool wide_output = false;  ///< fp32 from 16-bit inputs.
  int32_t precision = BSGEMM_PRECISION_EXACT;
  Layout a = Layout::kContiguous, b = Layout::kContiguous, out = Layout::kContiguous;
  Data data = Data::kIntegers;
  std::optional<double> spike;  ///< A NaN or an infinity for one element of each activation.
  EpilogueSpec epilogue{};
  bool gate = false;  ///< Some gates are zero, over blocks of NaN.
  bool callers_workspace = false;
  int32_t threads = 0;
  int64_t batch_hint = 0;
  int32_t tuning = BSGEMM_TUNING_NONE;
  bool through_gemm = false;  ///< Whether a dense case's forward product calls bsgemm_gemm(), with no plan.
  std::string hint;
  bool needs_hinted_kernel = false;  ///< Required of the report.
  bool needs_tensor_cores = false;   ///< Likewise, on a GPU.
  bool needs_split = false;          ///< Likewise.
  bool needs_no_copy = false;        ///< Required of the report: no launch but the product and the sum of its parts.
  uint64_t seed = 0;                 ///< If 0, a list of cases uses its place in the list.
  int32_t a_type = 0, b_type = 0;    ///< The 8-bit type of an input that has one. It comes with random scales.
};

using ProductCases = std::vector<ProductCase>;

/// A dense plan's forward product, M x K by K x N, or the same through bsgemm_gemm().
ProductCase dense_case(int64_t m, int64_t k, int64_t n);
ProductCase gemm_case(int64_t m, int64_t k, int64_t n);

/// Each case once for each of the three products, with only the options that the product takes.
ProductCases for_each_product(const ProductCases& cases);
/// Each case once for each element type.
ProductCases for_each_type(const ProductCases& cases);
/// Each case once for each storage.
ProductCases for_each_storage(const ProductCases& cases);

Sides random_block(Random& random);
/// A pattern of about rows x cols elements and at least two blocks each way, of any kind, density and block order.
PatternSpec random_pattern(Sides block, int64_t rows, int64_t cols, bool ragged, Random& random);
/// The low bits of `choice` give the order of each operand, and then the storage of a sparse plan.
void set_orders(ProductCase& test, size_t choice);
/// Moves at least one operand off 16 bytes, after set_orders().
void misalign_some(ProductCase& test, Random& random);
/// Any options that the case's product takes, the gate and the output's type among them.
void randomize_options(ProductCase& test, Random& random);
/// Leading dimensions, with weights that share, lack or broadcast each.
void randomize_batch(ProductCase& test, int64_t most_dims, Random& random);
/// A small case with everything drawn from the seed.
ProductCase random_case(uint64_t seed);
/// Likewise, on a dense plan or through bsgemm_gemm().
ProductCase random_dense_case(uint64_t seed);
/// Likewise, on any plan or none, with one 8-bit input or two.
ProductCase random_8_bit_case(uint64_t seed);

}  // namespace api_test
