// The description of one attention call and its backward pass.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "harness/layout.h"
#include "harness/pattern.h"

namespace api_test {

enum class Form : uint8_t { kNone, kMask, kIndices, kCounted };

/// Which key blocks a query block sees.
enum class Lists : uint8_t {
  kRandom,  ///< Each with the chance `density`, so a row may be empty.
  kEven,    ///< The diagonal and random others, equally many in each row.
  kBand,    ///< Those nearest the diagonal.
  kSkewed,  ///< As kRandom, with a column that every row has and two full rows.
};

enum class PatternHeads : uint8_t { kOne, kOfKeys, kOfQueries };

/// Where k and v hold NaN, besides past the lengths.
enum class Unseen : uint8_t {
  kClean,        ///< Nowhere, not even there.
  kByGroup,      ///< In the key blocks that no head of the group sees.
  kByFirstHead,  ///< In those that the group's first head does not see, which spoils the others' results.
};

struct AttentionCase {
  int32_t dtype = BSGEMM_BF16;
  int64_t batch = 1, kv_heads = 2, group = 1;
  int64_t queries = 200, keys = 200;
  int64_t head_size = 64;
  std::optional<int64_t> value_size;
  Sides block{64, 64};

  Form form = Form::kMask;
  Lists lists = Lists::kEven;
  double density = 0.5;
  bool pattern_for_each_entry = true;
  PatternHeads pattern_heads = PatternHeads::kOfQueries;
  bool drops_leading_ones = false;
  bool junk = false;  ///< Indices out of order, repeated and out of range; counts likewise; true as any nonzero byte.
  int32_t integers = BSGEMM_I32;

  int64_t page_size = 0;  ///< If k and v are paged. It divides the keys.
  bool causal = false;
  std::optional<Sides> window;  ///< Before and after.
  Values lengths;
  std::optional<double> scale;
  bool scale_by_pointer = false;
  double q_size = 4;  ///< Multiplies q. With the default scale, the scores' standard deviation is a third of it.
  Unseen unseen = Unseen::kByGroup;

  bool lse = true, backward = true, dlse = false;
  /// Of the tensors that have a head size, and of the others. Each tensor draws its own if there is none.
  std::optional<Layout> layout = Layout::kContiguous, small_layout = Layout::kContiguous;
  bool tokens_before_heads = false;  ///< [B, L, H, D] storage.

  std::string hint;
  bool atomics = false;
  bool callers_workspace = true;
  bool needs_tensor_cores = false;  ///< On a GPU.
  int32_t threads = 0;
  uint64_t seed = 0;

  [[nodiscard]] int64_t heads() const { return kv_heads * group; }
  [[nodiscard]] int64_t values() const { return value_size.value_or(head_size); }
  [[nodiscard]] int64_t query_blocks() const { return ceil_div(queries, block.rows); }
  [[nodiscard]] int64_t key_blocks() const { return ceil_div(keys, block.cols); }
  [[nodiscard]] double scale_or_default() const;
  /// Whether `causal` or the window hides a key from a query at that position.
  [[nodiscard]] bool hides(int64_t key, int64_t position) const;
  /// The valid keys of each batch entry, from lengths that may be none.
  [[nodiscard]] Shape clamped(const Values& given) const;
  /// What the tensors' descriptions leave out.
  [[nodiscard]] std::string describe() const;
};

using AttentionCases = std::vector<AttentionCase>;

/// Any type, size, block and layout.
AttentionCase random_attention_case(uint64_t seed);
/// 16 bits, head sizes and block sides as models have them, and aligned rows: what tensor cores serve.
AttentionCase random_usual_attention_case(uint64_t seed);
/// As the last, forward only, with a few queries over a longer cache.
AttentionCase random_decoding_case(uint64_t seed);
/// With its cache in pages of a random size, and so with no backward pass.
AttentionCase paged(AttentionCase test);

}  // namespace api_test
