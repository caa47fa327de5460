// Attention, its backward pass, the choice of its blocks, and the queries that describe them.
#include "core/attention.h"

#include <algorithm>
#include <cmath>

#include "api/arguments.h"
#include "api/call.h"
#include "api/call_info.h"
#include "api/devices.h"
#include "api/guard.h"

using namespace bsgemm;
using namespace bsgemm::api;

namespace {

constexpr int64_t kDefaultBlock = 64;
constexpr double kDefaultDensity = 0.25;
constexpr int64_t kMostScores = int64_t{1} << 62;

struct Inputs {
  const bsgemm_tensor *q, *k, *v;
  const bsgemm_attention_options* options;
};

struct Results {
  const bsgemm_tensor *out, *lse;
};

struct Gradients {
  const bsgemm_tensor *dout, *dlse, *dq, *dk, *dv;
};

/// Of a tensor whose `inner` dimensions, 2 or 1, follow the heads. Any that it lacks broadcast.
HeadView head_view(const Tensor& tensor, int inner) {
  return {.data = tensor.data,
          .dtype = tensor.dtype,
          .batch_stride = tensor.stride(inner + 1),
          .head_stride = tensor.stride(inner),
          .row_stride = tensor.stride(inner - 1),
          .col_stride = inner == 2 ? tensor.stride(0) : 0};
}

/// Checks the shape too.
HeadView head_view(const Operand& operand, const Shape& shape) {
  check_shape(operand, shape);
  return head_view(operand, shape.ndim - 2);
}

bsgemm_attention_options read_attention_options(const bsgemm_attention_options* given) {
  if (given == nullptr) return {};
  const bsgemm_attention_options options = read_sized(given, "options");
  check_range(options.block_queries, 0, kMaxExtent, "options.block_queries");
  check_range(options.block_keys, 0, kMaxExtent, "options.block_keys");
  check_range(options.causal, 0, 1, "options.causal");
  check_range(options.windowed, 0, 1, "options.windowed");
  check_range(options.atomics, 0, 1, "options.atomics");
  check_range(options.window_before, BSGEMM_UNLIMITED, INT64_MAX, "options.window_before");
  check_range(options.window_after, BSGEMM_UNLIMITED, INT64_MAX, "options.window_after");
  if (options.windowed == 0 && (options.window_before != 0 || options.window_after != 0)) {
    fail(BSGEMM_INVALID, "options.windowed is 0; expected 1, as window_before or window_after is set");
  }
  if (options.mask != nullptr && options.indices != nullptr) {
    fail(BSGEMM_INVALID, "options.mask and options.indices are both set; expected one form of the pattern");
  }
  if (options.counts != nullptr && options.indices == nullptr) {
    fail(BSGEMM_INVALID, "options.counts is set; expected it unset, as there are no indices to count");
  }
  return options;
}

/// 0 stands for a share that is not given.
double read_share(double share, const char* name) {
  if (std::isnan(share) || share < 0 || share > 1)
    fail(BSGEMM_INVALID, name, " is ", share, "; expected a share, up to 1");
  return share == 0 ? 1 : share;
}

Selection read_selection(const bsgemm_selection* given) {
  const bsgemm_selection rule = given == nullptr ? bsgemm_selection{} : read_sized(given, "selection");
  check_range(rule.nearby, 0, INT64_MAX, "selection.nearby");
  Selection selection{.density = read_share(rule.density, "selection.density"),
                      .mass = read_share(rule.mass, "selection.mass"),
                      .nearby = std::min(rule.nearby, 2 * kMaxExtent)};
  if (rule.density != 0 && rule.mass != 0) {
    fail(BSGEMM_INVALID, "selection.density and selection.mass are both set; expected one of them");
  }
  if (rule.density == 0 && rule.mass == 0) selection.density = kDefaultDensity;
  return selection;
}

/// The options that other calls have too, under the same names.
bsgemm_options common_options(const bsgemm_attention_options& options) {
  return {.size = sizeof(bsgemm_options),
          .stream = options.stream,
          .workspace = options.workspace,
          .workspace_bytes = options.workspace_bytes,
          .threads = options.threads,
          .scale = options.scale,
          .kernel_hint = options.kernel_hint};
}

/// The arguments of either pass or of a selection, checked and normalised.
class AttentionCall {
 public:
  explicit AttentionCall(const Inputs& inputs)
      : backend_(backend_of(dereference(inputs.q, "q").device, "q.device")),
        options_(read_attention_options(inputs.options)),
        common_(common_options(options_)),
        call_(backend_, inputs.q->device, &common_, {.workspace = true, .scale = true, .preferences = true}) {
    read_operands(inputs);
    read_pattern();
    read_element_masks();
    problem_.scale.value = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(problem_.head_size, 1)));
    call_.read_scalar(problem_.scale, options_.scale, compute_type(problem_.q.dtype), "options.scale.pointer");
  }

  Attention forward(const Results& results) {
    const DType dtype = problem_.q.dtype;
    problem_.out = head_view(call_.output("out", results.out, dtype), out_shape());
    if (results.lse != nullptr) {
      problem_.lse = head_view(call_.output("lse", results.lse, compute_type(dtype)), out_shape().leading(1));
    }
    return problem_;
  }

  AttentionBackward backward(const Results& results, const Gradients& gradients) {
    if (options_.page_table != nullptr) {
      fail(BSGEMM_UNSUPPORTED, "options.page_table is set; expected it unset, as a paged cache has no backward pass");
    }
    const DType dtype = problem_.q.dtype;
    const Shape lse_shape = out_shape().leading(1);
    problem_.out = head_view(call_.input("out", results.out, dtype), out_shape());
    problem_.lse = head_view(call_.input("lse", results.lse, compute_type(dtype)), lse_shape);
    AttentionBackward backward{.forward = problem_,
                               .dout = head_view(call_.input("dout", gradients.dout, dtype), out_shape()),
                               .dq = head_view(call_.output("dq", gradients.dq, dtype), q_shape(problem_.head_size)),
                               .dk = head_view(call_.output("dk", gradients.dk, dtype), k_shape(problem_.head_size)),
                               .dv = head_view(call_.output("dv", gradients.dv, dtype), k_shape(problem_.value_size)),
                               .allows_atomics = options_.atomics != 0};
    if (gradients.dlse != nullptr) {
      backward.dlse = head_view(call_.input("dlse", gradients.dlse, compute_type(dtype)), lse_shape);
    }
    if (problem_.heads == 0) {  // The same zeros in dk and dv, without a group of no heads.
      backward.forward.heads = problem_.kv_heads;
      backward.forward.queries = backward.forward.after = 0;
    }
    return backward;
  }

  Selection selection(const bsgemm_tensor* given_indices, const bsgemm_tensor* counts, const bsgemm_selection* rule) {
    if (problem_.pattern.form != PatternForm::kNone) {
      fail(BSGEMM_INVALID, options_.mask != nullptr ? "options.mask" : "options.indices",
           " is set; expected no pattern, as this function makes one");
    }
    const Operand& indices = call_.output("indices", given_indices, kIntegerTypes);
    Selection selection = read_selection(rule);
    selection.attention = problem_;
    selection.heads = indices.shape[2] == problem_.kv_heads && problem_.heads != 0 ? problem_.kv_heads : problem_.heads;
    selection.most = indices.shape[0];
    selection.keeps_first = options_.causal != 0;
    const Shape shape{4, {selection.most, problem_.query_blocks(), selection.heads, problem_.batch}};
    selection.indices = head_view(indices, shape);
    if (counts != nullptr) {
      selection.counts = head_view(call_.output("counts", counts, kIntegerTypes), shape.leading(1));
    }
    return selection;
  }

  template <typename Problem>
  void run(const Problem& problem) {
    call_.read_workspace();
    if (call_.ready()) backend_.run(problem, preferences_of(common_), call_.execution());
  }

  template <typename Problem>
  [[nodiscard]] CallInfo describe(const Problem& problem) const {
    return call_.ready() ? backend_.describe(problem, preferences_of(common_)) : kNothingToRun;
  }

 private:
  [[nodiscard]] Shape q_shape(int64_t cols) const {
    return {4, {cols, problem_.queries, problem_.heads, problem_.batch}};
  }
  [[nodiscard]] Shape k_shape(int64_t cols) const {
    if (options_.page_table != nullptr)
      return {4, {cols, problem_.table.size, problem_.kv_heads, problem_.table.pages}};
    return {4, {cols, problem_.keys, problem_.kv_heads, problem_.batch}};
  }
  [[nodiscard]] Shape out_shape() const { return q_shape(problem_.value_size); }

  const Operand& heads(const char* name, const bsgemm_tensor* tensor, TypeSet types) {
    const Operand& operand = call_.input(name, tensor, types);
    if (operand.shape.ndim != 4) {
      fail(BSGEMM_INVALID, name, ".shape is ", operand.shape, "; expected [batch, heads, tokens, head size]");
    }
    if (operand.shape[0] > kMaxHeadSize) {
      fail(BSGEMM_UNSUPPORTED, name, ".shape is ", operand.shape, "; expected a head size of at most ", kMaxHeadSize);
    }
    return operand;
  }

  void read_operands(const Inputs& inputs) {
    const Operand& q = heads("q", inputs.q, kFloatTypes);
    const Operand& k = heads("k", inputs.k, q.dtype);
    const Operand& v = heads("v", inputs.v, q.dtype);
    problem_ = {.batch = q.shape[3],
                .heads = q.shape[2],
                .kv_heads = k.shape[2],
                .queries = q.shape[1],
                .keys = k.shape[1],
                .head_size = q.shape[0],
                .value_size = v.shape[0],
                .q = head_view(q, 2)};
    if (options_.page_table != nullptr) read_page_table(k);
    problem_.k = head_view(k, k_shape(problem_.head_size));
    problem_.v = head_view(v, k_shape(problem_.value_size));
    if (problem_.heads != 0 && (problem_.kv_heads == 0 || problem_.heads % problem_.kv_heads != 0)) {
      fail(BSGEMM_INVALID, "k.shape is ", k.shape, "; expected a number of heads that divides q's, ", problem_.heads);
    }
    int64_t scores = 0;
    if (__builtin_mul_overflow(problem_.batch * problem_.heads, problem_.queries * problem_.keys, &scores) ||
        scores >= kMostScores) {
      fail(BSGEMM_INVALID, "q.shape is ", q.shape, " and k.shape is ", k.shape, "; expected fewer than 2^62 scores");
    }
  }

  void read_page_table(const Operand& k) {
    const Operand& table = call_.input("options.page_table", options_.page_table, kIntegerTypes);
    check_shape(table, {2, {table.shape[0], problem_.batch}});
    problem_.keys = table.shape[0] * k.shape[1];
    if (problem_.keys > kMaxExtent) {
      fail(BSGEMM_INVALID, table.name, ".shape is ", table.shape, " with pages of ", k.shape[1],
           " keys; expected fewer than 2^31 keys in a batch entry");
    }
    problem_.table = {
        .size = k.shape[1],
        .pages = k.shape[3],
        .entries = {
            .data = table.data, .dtype = table.dtype, .batch_stride = table.stride(1), .col_stride = table.stride(0)}};
  }

  /// Checks the dimensions outside a pattern's `inner` ones, and widens the pattern to them.
  HeadView pattern_view(const Operand& operand, int inner) {
    const int64_t batch = operand.shape[inner + 1], heads = operand.shape[inner];
    if (operand.shape.ndim > inner + 2 || (batch != 1 && batch != problem_.batch) ||
        (heads != 1 && heads != problem_.kv_heads && heads != problem_.heads)) {
      fail(BSGEMM_INVALID, operand.name, ".shape is ", operand.shape, "; expected a batch of 1 or ", problem_.batch,
           ", then heads of 1, k's ", problem_.kv_heads, " or q's ", problem_.heads);
    }
    const HeadView view = head_view(operand, inner);
    if (view.batch_stride != 0) problem_.pattern.batch = batch;
    if (view.head_stride != 0) problem_.pattern.heads = heads;
    return view;
  }

  /// `width` is what the innermost dimension must be.
  void read_entries(const Operand& entries, PatternForm form, int64_t width) {
    if (entries.shape.ndim < 2 || entries.shape[1] != problem_.query_blocks() || entries.shape[0] != width) {
      fail(BSGEMM_INVALID, entries.name, ".shape is ", entries.shape, "; expected it to end in ",
           Shape{2, {width, problem_.query_blocks()}}, ", for ", problem_.queries, " queries and ", problem_.keys,
           " keys in blocks of ", problem_.block_q, " x ", problem_.block_k);
    }
    problem_.pattern.form = form;
    problem_.pattern.width = width;
    problem_.pattern.entries = pattern_view(entries, 2);
  }

  void read_pattern() {
    problem_.block_q = options_.block_queries != 0 ? options_.block_queries : kDefaultBlock;
    problem_.block_k = options_.block_keys != 0 ? options_.block_keys : kDefaultBlock;
    problem_.pattern.width = problem_.key_blocks();
    if (options_.mask != nullptr) {
      read_entries(call_.input("options.mask", options_.mask, DType::kBool), PatternForm::kMask, problem_.key_blocks());
    }
    if (options_.indices == nullptr) return;
    const Operand& indices = call_.input("options.indices", options_.indices, kIntegerTypes);
    read_entries(indices, PatternForm::kIndices, indices.shape[0]);
    if (options_.counts == nullptr) return;
    const Operand& counts = call_.input("options.counts", options_.counts, kIntegerTypes);
    broadcast(indices, indices.shape.leading(2), counts, check_inner_shape(counts, {1, {problem_.query_blocks()}}));
    problem_.pattern.counts = pattern_view(counts, 1);
  }

  void read_element_masks() {
    const auto bound = [&](int64_t side, int64_t most) {
      return options_.windowed == 0 || side == BSGEMM_UNLIMITED ? most : std::min(side, most);
    };
    problem_.before = bound(options_.window_before, problem_.keys);
    problem_.after = options_.causal != 0 ? 0 : bound(options_.window_after, problem_.queries);
    if (options_.lengths == nullptr) return;
    const Operand& lengths = call_.input("options.lengths", options_.lengths, kIntegerTypes);
    check_shape(lengths, {1, {problem_.batch}});
    problem_.lengths = {.data = lengths.data, .dtype = lengths.dtype, .batch_stride = lengths.stride(0)};
  }

  const Backend& backend_;
  bsgemm_attention_options options_;
  bsgemm_options common_;
  Call call_;
  Attention problem_;
};

}  // namespace

bsgemm_status bsgemm_attention(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* v,
                               const bsgemm_tensor* out, const bsgemm_tensor* lse,
                               const bsgemm_attention_options* options) {
  return guard(__func__, [&] {
    AttentionCall call({q, k, v, options});
    call.run(call.forward({out, lse}));
  });
}

bsgemm_status bsgemm_query_attention(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* v,
                                     const bsgemm_tensor* out, const bsgemm_tensor* lse,
                                     const bsgemm_attention_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    AttentionCall call({q, k, v, options});
    write_info(info, call.describe(call.forward({out, lse})));
  });
}

bsgemm_status bsgemm_attention_backward(const bsgemm_tensor* dout, const bsgemm_tensor* dlse, const bsgemm_tensor* q,
                                        const bsgemm_tensor* k, const bsgemm_tensor* v, const bsgemm_tensor* out,
                                        const bsgemm_tensor* lse, const bsgemm_tensor* dq, const bsgemm_tensor* dk,
                                        const bsgemm_tensor* dv, const bsgemm_attention_options* options) {
  return guard(__func__, [&] {
    AttentionCall call({q, k, v, options});
    call.run(call.backward({out, lse}, {dout, dlse, dq, dk, dv}));
  });
}

bsgemm_status bsgemm_query_attention_backward(const bsgemm_tensor* dout, const bsgemm_tensor* dlse,
                                              const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* v,
                                              const bsgemm_tensor* out, const bsgemm_tensor* lse,
                                              const bsgemm_tensor* dq, const bsgemm_tensor* dk, const bsgemm_tensor* dv,
                                              const bsgemm_attention_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    AttentionCall call({q, k, v, options});
    write_info(info, call.describe(call.backward({out, lse}, {dout, dlse, dq, dk, dv})));
  });
}

bsgemm_status bsgemm_select_blocks(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* indices,
                                   const bsgemm_tensor* counts, const bsgemm_selection* selection,
                                   const bsgemm_attention_options* options) {
  return guard(__func__, [&] {
    AttentionCall call({q, k, k, options});
    call.run(call.selection(indices, counts, selection));
  });
}

bsgemm_status bsgemm_query_select_blocks(const bsgemm_tensor* q, const bsgemm_tensor* k, const bsgemm_tensor* indices,
                                         const bsgemm_tensor* counts, const bsgemm_selection* selection,
                                         const bsgemm_attention_options* options, bsgemm_call_info* info) {
  return guard(__func__, [&] {
    check_size(info, "info");
    AttentionCall call({q, k, k, options});
    write_info(info, call.describe(call.selection(indices, counts, selection)));
  });
}
