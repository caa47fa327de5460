#include "harness/attention_trial.h"

#include <algorithm>

#include "harness/epilogue.h"
#include "harness/text.h"

namespace api_test {
namespace {

const bsgemm_tensor* view_of(Tensor* tensor) { return tensor == nullptr ? nullptr : tensor->view(); }
Values assigned_to(const Tensor* tensor) { return tensor == nullptr ? Values() : tensor->assigned(); }

/// Unless a zero stride makes them share their memory with other rows.
void poison_rows(Tensor& tensor, const std::vector<bool>& is_clean, Values& values) {
  if (values.empty() || tensor.repeats()) return;
  for (size_t i = 0; i < values.size(); i++) {
    if (!is_clean[i / (values.size() / is_clean.size())]) values[i] = kNan;
  }
  tensor.assign(values);
}

}  // namespace

bsgemm_attention_options attention_options(const AttentionCase& test, Tensor* lengths, Tensor* scale) {
  return {.size = sizeof(bsgemm_attention_options),
          .threads = test.threads,
          .atomics = test.atomics ? 1 : 0,
          .block_queries = test.block.rows,
          .block_keys = test.block.cols,
          .lengths = view_of(lengths),
          .scale = scalar_option(test.scale, scale, 0),
          .causal = test.causal ? 1 : 0,
          .windowed = test.window ? 1 : 0,
          .window_before = test.window.value_or(Sides{0, 0}).rows,
          .window_after = test.window.value_or(Sides{0, 0}).cols,
          .kernel_hint = test.hint.empty() ? nullptr : test.hint.c_str()};
}

void attach(Workspace& workspace, bsgemm_attention_options& options) {
  bsgemm_options attached{};
  workspace.attach(attached);
  options.workspace = attached.workspace;
  options.workspace_bytes = attached.workspace_bytes;
}

bsgemm_status AttentionCall::run(void* stream) const {
  bsgemm_attention_options given = options;
  given.stream = stream;
  return is_backward ? bsgemm_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, &given)
                     : bsgemm_attention(q, k, v, out, lse, &given);
}

bsgemm_status AttentionCall::query(bsgemm_call_info& info) const {
  info.size = sizeof info;
  return is_backward ? bsgemm_query_attention_backward(dout, dlse, q, k, v, out, lse, dq, dk, dv, &options, &info)
                     : bsgemm_query_attention(q, k, v, out, lse, &options, &info);
}

AttentionTrial::AttentionTrial(int32_t device, const AttentionCase& test)
    : Trial(device, Data::kReals, test.seed), test_(test), pattern_(test_, operands()), table_(test_, operands()) {
  const Shape queries{test.batch, test.heads(), test.queries}, keys{test.batch, test.kv_heads, test.keys};
  q_ = add("q", Role::kInput, joined(queries, {test.head_size}));
  k_ = add("k", Role::kInput, joined(keys, {test.head_size}));
  v_ = add("v", Role::kInput, joined(keys, {test.values()}));
  out_ = add("out", Role::kOutput, joined(queries, {test.values()}));
  if (test.lse) lse_ = add("lse", Role::kOutput, queries);
  if (!test.lengths.empty()) {
    lengths_ = &operands().input("lengths", test.integers, {test.batch}, any_output_layout(operands().random()));
    lengths_->assign(test.lengths);
  }
  if (test.scale_by_pointer) {
    scale_ = &operands().input("scale", compute_type(test.dtype), {}, Layout::kContiguous).fill(test.scale.value_or(1));
  }
  if (test.backward) {
    saved_out_ = add("saved_out", Role::kSaved, out_->shape());
    saved_lse_ = add("saved_lse", Role::kSaved, queries);
    dout_ = add("dout", Role::kInput, out_->shape());
    if (test.dlse) dlse_ = add("dlse", Role::kInput, queries);
    dq_ = add("dq", Role::kOutput, q_->shape());
    dk_ = add("dk", Role::kOutput, k_->shape());
    dv_ = add("dv", Role::kOutput, v_->shape());
  }
  draw();
}

Tensor* AttentionTrial::add(const char* name, Role role, const Shape& shape) {
  Random& random = operands().random();
  const bool has_head_size = shape.size() == 4;
  const int32_t dtype = has_head_size ? test_.dtype : compute_type(test_.dtype);
  Layout layout = (has_head_size ? test_.layout : test_.small_layout)
                      .value_or(role == Role::kInput ? any_input_layout(random) : any_output_layout(random));
  if (has_head_size && test_.tokens_before_heads && test_.layout) layout = Layout::kTokensBeforeHeads;
  return role == Role::kOutput ? &operands().output(name, dtype, shape, layout)
                               : &operands().input(name, dtype, shape, layout);
}

void AttentionTrial::draw() {
  Random& random = operands().random();
  pattern_.draw(random);
  table_.draw(random);
  for (Tensor* input : {k_, v_, dout_, dlse_}) {
    if (input != nullptr) input->randomize(Data::kReals, random);
  }
  Values q = random_values(q_->count(), Data::kReals, random);
  for (double& value : q) value *= test_.q_size;
  q_->assign(q);

  Values lengths = assigned_to(lengths_);
  if (lengths_ != nullptr) {
    // NOLINTNEXTLINE(modernize-use-ranges): the fuzzer's Clang 14 cannot compile a subrange.
    if (!expected_.lse.values.empty()) std::rotate(lengths.begin(), lengths.begin() + 1, lengths.end());
    lengths_->assign(lengths);
  }
  const Visibility visibility{test_, pattern_.present(), test_.clamped(lengths), table_.hidden()};
  AttentionInputs inputs{q_->assigned(), k_->assigned(), v_->assigned(), assigned_to(dout_), assigned_to(dlse_)};
  expected_ = reference_attention(visibility, inputs);
  if (test_.unseen != Unseen::kClean) poison(visibility, inputs);
  if (test_.unseen == Unseen::kByFirstHead) allow_nan_in_other_heads();
  stored_k_ = &table_.paged(*k_);
  stored_v_ = &table_.paged(*v_);
  if (!test_.backward) return;
  saved_out_->assign(expected_.out.values);
  saved_lse_->assign(expected_.lse.values);
}

void AttentionTrial::poison(const Visibility& visibility, AttentionInputs& inputs) {
  const int64_t groups = test_.batch * test_.kv_heads, blocks = test_.key_blocks();
  std::vector<bool> is_seen(static_cast<size_t>(groups * blocks)), sees_a_key, is_clean;
  for (int64_t row = 0; row < groups * test_.group * test_.queries; row++) {
    const int64_t head = row / test_.queries;
    const Shape keys = visibility.keys_of(row);
    sees_a_key.push_back(!keys.empty());
    if (test_.unseen == Unseen::kByFirstHead && head % test_.group != 0) continue;
    for (const int64_t key : keys) is_seen[(head / test_.group * blocks) + (key / test_.block.cols)] = true;
  }
  for (int64_t row = 0; row < groups * test_.keys; row++) {
    const int64_t group = row / test_.keys, key = row % test_.keys;
    is_clean.push_back(is_seen[(group * blocks) + (key / test_.block.cols)] &&
                       key < visibility.lengths[group / test_.kv_heads]);
  }
  poison_rows(*k_, is_clean, inputs.k);
  poison_rows(*v_, is_clean, inputs.v);
  // Merging two results that both have an lse of minus infinity gives such a gradient.
  if (dlse_ != nullptr) poison_rows(*dlse_, sees_a_key, inputs.dlse);
}

void AttentionTrial::allow_nan_in_other_heads() {
  const auto heads = static_cast<size_t>(test_.batch * test_.heads());
  for (Expected* result : {&expected_.out, &expected_.lse, &expected_.dq}) {
    const size_t count = result->values.size();
    for (size_t i = 0; i < count; i++) result->may_be_nan.push_back(i / (count / heads) % test_.group != 0);
  }
  for (Expected* result : {&expected_.dk, &expected_.dv}) result->may_be_nan.assign(result->values.size(), true);
}

void AttentionTrial::prepare() {
  operands().reset();
  bsgemm_attention_options options = attention_options(test_, lengths_, scale_);
  table_.attach(options);
  pattern_.attach(options);
  forward() = {.q = q_->view(),
               .k = stored_k_->view(),
               .v = stored_v_->view(),
               .out = out_->view(),
               .lse = view_of(lse_),
               .options = options};
  prepare_pass(passes_[0]);
  if (!test_.backward) return;
  backward() = {true,          q_->view(),     k_->view(),  v_->view(),  saved_out_->view(), saved_lse_->view(),
                dout_->view(), view_of(dlse_), dq_->view(), dk_->view(), dv_->view(),        options};
  prepare_pass(passes_[1]);
}

void AttentionTrial::prepare_pass(Pass& pass) {
  require_ok(pass.call.query(pass.info));
  if (test_.needs_tensor_cores && device() != BSGEMM_CPU && pass.info.tensor_cores != 1) {
    pass_faults_ += text(" | ", pass.info.kernel, " is not on tensor cores");
  }
  if (!test_.callers_workspace) return;
  const std::byte garbage = operands().random().pick({kPoison, std::byte{0x01}, std::byte{0x7B}});
  attach(pass.workspace.emplace(device(), pass.info.workspace_bytes, garbage), pass.call.options);
}

bsgemm_status AttentionTrial::launch(void* stream) const {
  const bsgemm_status status = passes_[0].call.run(stream);
  return status == BSGEMM_OK && test_.backward ? passes_[1].call.run(stream) : status;
}

void AttentionTrial::fetch() {
  Trial::fetch();
  for (const Pass& pass : passes_) {
    if (pass.workspace && !pass.workspace->guards_are_intact()) {
      pass_faults_ += text(" | ", pass.info.kernel, " wrote outside the workspace");
    }
  }
}

void AttentionTrial::release() {
  for (Pass& pass : passes_) pass.workspace.reset();
  Trial::release();
}

std::string AttentionTrial::summary() const {
  std::string kernels;
  for (const Pass& pass : passes_) {
    if (pass.info.size == 0) continue;
    kernels += text(pass.call.is_backward ? " backward=" : " forward=", pass.info.kernel,
                    unless_zero("splits", pass.info.splits > 1 ? pass.info.splits : 0),
                    pass.workspace ? text(" workspace=", pass.info.workspace_bytes) : "");
  }
  return text("attention", kernels, test_.describe());
}

std::string AttentionTrial::result_faults() const {
  std::string faults = output_faults("out", *out_, expected_.out);
  if (test_.lse) faults += output_faults("lse", *lse_, expected_.lse);
  if (test_.backward) {
    faults += output_faults("dq", *dq_, expected_.dq) + output_faults("dk", *dk_, expected_.dk) +
              output_faults("dv", *dv_, expected_.dv);
  }
  return faults + pass_faults_;
}

}  // namespace api_test
