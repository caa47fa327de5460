#include "api/options.h"

#include <cstdlib>

#include "api/arguments.h"
#include "core/tensor.h"

namespace bsgemm::api {
namespace {

constexpr size_t kWorkspaceAlignment = 256;

void check_taken(bool set, bool taken, const char* name) {
  if (set && !taken) fail(BSGEMM_INVALID, name, " is set; expected it unset, as this function does not take it");
}

void check_scalar(const bsgemm_scalar& scalar, bool taken, const char* name) {
  check_range(scalar.source, BSGEMM_SCALAR_DEFAULT, BSGEMM_SCALAR_POINTER, name, ".source");
  check_reserved(scalar.reserved, name);
  check_taken(scalar.source != BSGEMM_SCALAR_DEFAULT, taken, name);
  if (scalar.source == BSGEMM_SCALAR_DEFAULT && (scalar.value != 0 || scalar.pointer != nullptr)) {
    fail(BSGEMM_INVALID, name, ".source is BSGEMM_SCALAR_DEFAULT; expected ",
         scalar.value != 0 ? "BSGEMM_SCALAR_VALUE, as its value" : "BSGEMM_SCALAR_POINTER, as its pointer", " is set");
  }
  if (scalar.source == BSGEMM_SCALAR_POINTER && scalar.pointer == nullptr) {
    fail(BSGEMM_INVALID, name, ".pointer is NULL; expected a number's address, as its source is BSGEMM_SCALAR_POINTER");
  }
}

}  // namespace

bsgemm_options read_options(const bsgemm_options* given, const Takes& takes) {
  if (given == nullptr) return {};
  const bsgemm_options options = read_sized(given, "options");
  check_range(options.threads, 0, kMaxExtent, "options.threads");
  check_range(options.activation, BSGEMM_ACTIVATION_NONE, BSGEMM_ACTIVATION_SILU, "options.activation");
  check_taken(options.workspace != nullptr || options.workspace_bytes != 0, takes.workspace, "options.workspace");
  check_taken(options.activation != BSGEMM_ACTIVATION_NONE, takes.activation, "options.activation");
  check_scalar(options.alpha, takes.alpha, "options.alpha");
  check_scalar(options.beta, takes.addend, "options.beta");
  check_scalar(options.slope, takes.activation, "options.slope");
  check_taken(options.addend != nullptr, takes.addend, "options.addend");
  check_taken(options.bias != nullptr, takes.bias, "options.bias");
  check_taken(options.preactivation != nullptr, takes.bias || takes.experts, "options.preactivation");
  check_taken(options.gate != nullptr, takes.gate, "options.gate");
  check_scalar(options.scale, takes.scale, "options.scale");
  check_range(options.association, BSGEMM_ASSOCIATION_LEFT, BSGEMM_ASSOCIATION_RIGHT, "options.association");
  check_taken(options.association != BSGEMM_ASSOCIATION_LEFT, takes.scale, "options.association");
  check_range(options.precision, BSGEMM_PRECISION_EXACT, BSGEMM_PRECISION_TF32, "options.precision");
  check_taken(options.precision != BSGEMM_PRECISION_EXACT, takes.preferences, "options.precision");
  check_taken(options.kernel_hint != nullptr, takes.preferences, "options.kernel_hint");
  check_taken(options.gather != nullptr, takes.gather, "options.gather");
  check_taken(options.up_scale != nullptr, takes.experts, "options.up_scale");
  check_taken(options.down_scale != nullptr, takes.experts, "options.down_scale");
  check_range(options.gated, 0, 1, "options.gated");
  check_taken(options.gated != 0, takes.gated, "options.gated");
  check_reserved(options.reserved, "options");
  check_taken(options.x_scale != nullptr, takes.x_scale, "options.x_scale");
  check_taken(options.w_scale != nullptr, takes.w_scale, "options.w_scale");
  return options;
}

const char* kernel_hint_or_default(const char* given) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it races only with a change to the environment.
  const char* hint = given != nullptr ? given : std::getenv("BSGEMM_KERNEL");
  return hint != nullptr ? hint : "";
}

Preferences preferences_of(const bsgemm_options& options) {
  return {options.precision == BSGEMM_PRECISION_TF32, kernel_hint_or_default(options.kernel_hint)};
}

void check_workspace(const bsgemm_options& options) {
  if (options.workspace == nullptr && options.workspace_bytes != 0) {
    fail(BSGEMM_INVALID, "options.workspace is NULL; expected memory, as options.workspace_bytes is ",
         options.workspace_bytes);
  }
  check_aligned(options.workspace, kWorkspaceAlignment, "options.workspace");
  if (options.workspace_bytes > kMaxSpanBytes ||
      options.workspace_bytes > UINTPTR_MAX - reinterpret_cast<uintptr_t>(options.workspace)) {
    fail(BSGEMM_INVALID, "options.workspace_bytes is ", options.workspace_bytes,
         "; expected at most 2^61, inside the address space");
  }
}

}  // namespace bsgemm::api
