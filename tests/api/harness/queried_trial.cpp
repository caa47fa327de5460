#include "harness/queried_trial.h"

#include "harness/text.h"

namespace api_test {
namespace {

std::string without_splits(const std::string& name) { return name.substr(0, name.find('/')); }

}  // namespace

bool is_kernel(const std::string& reported, const std::string& name) {
  return without_splits(reported) == without_splits(name) || reported.starts_with(name + ":");
}

void QueriedTrial::prepare() {
  prepare_without_query();
  require_ok(call().query(info_));
  if (callers_workspace_) {
    const std::byte garbage = operands().random().pick({kPoison, std::byte{0x01}, std::byte{0x7B}});
    workspace_.emplace(device(), info_.workspace_bytes, garbage).attach(call().options);
  }
}

void QueriedTrial::fetch() {
  Trial::fetch();
  workspace_overrun_ = workspace_ && !workspace_->guards_are_intact();
}

void QueriedTrial::release() {
  workspace_.reset();
  Trial::release();
}

std::string QueriedTrial::describe_kernel() const {
  return text(hint_.empty() ? "" : " hint=", hint_, " kernel=", info_.kernel,
              unless_zero("splits", info_.splits > 1 ? info_.splits : 0), unless_zero("launches", info_.launches),
              callers_workspace_ ? text(" workspace=", info_.workspace_bytes) : "");
}

std::string QueriedTrial::kernel_faults() const {
  std::string faults;
  if (needs_hinted_kernel_ && !is_kernel(info_.kernel, hint_)) faults += " | hint passed over";
  if (device() != BSGEMM_CPU && needs_tensor_cores_ && info_.tensor_cores != 1) faults += " | not on tensor cores";
  if (workspace_overrun_) faults += " | wrote outside the workspace";
  return faults;
}

}  // namespace api_test
