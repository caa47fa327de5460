#include "harness/corruptions.h"

#include <algorithm>
#include <cstdint>

#include "harness/layout.h"

namespace api_test {
namespace {

using Visit = std::function<void(const BadCall&)>;

/// One tensor of a call.
struct Argument {
  const char* name;
  const bsgemm_tensor*& (*slot)(Call&);
  bool is_required = false, is_output = false;
};

std::vector<Argument> arguments_of(Call call) {
  const Signature signature = signature_of(call.function);
  std::vector<Argument> arguments{
      {signature.a, [](Call& c) -> auto& { return c.a; }, true},
      {signature.b, [](Call& c) -> auto& { return c.b; }, true},
      {"c", [](Call& c) -> auto& { return c.c; }, true},
      {signature.out, [](Call& c) -> auto& { return c.out; }, true, true},
      {"addend", [](Call& c) -> auto& { return c.options.addend; }},
      {"bias", [](Call& c) -> auto& { return c.options.bias; }},
      {"gate", [](Call& c) -> auto& { return c.options.gate; }},
      {"preactivation", [](Call& c) -> auto& { return c.options.preactivation; }, false, true},
  };
  std::erase_if(arguments, [&](const Argument& argument) { return argument.slot(call) == nullptr; });
  return arguments;
}

bool has_elements(const bsgemm_tensor& tensor) { return element_count({tensor.shape, tensor.shape + tensor.ndim}) > 0; }

bool is_dense(const bsgemm_plan* plan) {
  bsgemm_plan_desc desc{.size = sizeof desc};
  return bsgemm_plan_get_desc(plan, &desc) == BSGEMM_OK && desc.block_rows == 0;
}

void* moved(const void* pointer, size_t bytes) { return static_cast<std::byte*>(const_cast<void*>(pointer)) + bytes; }

class TensorCorrupter {
 public:
  TensorCorrupter(Call valid, const Argument& argument, const Visit& visit)
      : valid_(valid), argument_(argument), tensor_(*argument.slot(valid)), visit_(&visit) {}

  void corrupt_fields() const {
    using T = bsgemm_tensor;
    if (argument_.is_required) {
      BadCall bad{"null tensor", {argument_.name}, valid_};
      argument_.slot(bad.call) = nullptr;
      (*visit_)(bad);
    }
    for (const int32_t dtype : {0, 11, -1}) offer("unknown dtype", [&](T& t) { t.dtype = dtype; });
    for (const int32_t dtype : {BSGEMM_I32, BSGEMM_I64, BSGEMM_BOOL})
      offer("dtype of a pattern", [&](T& t) { t.dtype = dtype; });
    for (const int32_t device : {-1, 999}) offer("unknown device", [&](T& t) { t.device = device; });
    for (const int32_t ndim : {-1, BSGEMM_MAX_DIMS + 1}) offer("bad ndim", [&](T& t) { t.ndim = ndim; });
    offer("reserved field", [](T& t) { t.reserved = 1; });
    for (const int64_t extent : {int64_t{-1}, int64_t{1} << 31U}) {
      if (tensor_.ndim > 0) offer("extent out of range", [&](T& t) { t.shape[0] = extent; });
    }
    offer("count overflows", [](T& t) {
      t.ndim = BSGEMM_MAX_DIMS;
      std::ranges::fill(t.shape, INT32_MAX);
      std::ranges::fill(t.strides, 0);
    });
    if (!has_elements(tensor_)) return;
    offer("null data", [](T& t) { t.data = nullptr; });
    offer("misaligned data", [](T& t) { t.data = moved(t.data, 1); });
    for (int32_t d = 0; d < tensor_.ndim; d++) {
      if (tensor_.shape[d] < 2) continue;
      for (const int64_t stride : {INT64_MAX, INT64_MIN})
        offer("offset overflows", [&](T& t) { t.strides[d] = stride; });
      if (argument_.is_output) offer("output overlaps itself", [&](T& t) { t.strides[d] = 0; });
    }
  }

  /// Faults that show only against the plan or another tensor. With no plan, any tensor may be blamed.
  void corrupt_agreement(const std::vector<Argument>& all) const {
    std::vector<std::string> also;
    for (const Argument& other : all) {
      if (other.is_required && !signature_of(valid_.function).takes_plan) also.emplace_back(other.name);
    }
    if (bsgemm_device_count() > 1) {
      offer(
          "another device", [](bsgemm_tensor& t) { t.device = t.device == BSGEMM_CPU ? BSGEMM_CUDA : BSGEMM_CPU; },
          also);
    }
    if (valid_.function != kPack && valid_.function != kUnpack) {
      offer("another dtype", [](bsgemm_tensor& t) { t.dtype = t.dtype == BSGEMM_F64 ? BSGEMM_F32 : BSGEMM_F64; }, also);
    }
    if (tensor_.ndim > 0) offer("another shape", [](bsgemm_tensor& t) { t.shape[t.ndim - 1] += 1009; }, also);
  }

  void overlap(const Argument& other) const {
    Call call = valid_;
    const bsgemm_tensor& target = *other.slot(call);
    if (!argument_.is_output || !has_elements(tensor_) || !has_elements(target)) return;
    // The very same view is allowed for these two.
    if (valid_.function == kBackwardActivation || std::string(other.name) == "addend") return;
    offer("output overlaps another tensor", [&](bsgemm_tensor& t) { t.data = target.data; });
  }

 private:
  void offer(const char* kind, const std::function<void(bsgemm_tensor&)>& corrupt,
             const std::vector<std::string>& also = {}) const {
    bsgemm_tensor tensor = tensor_;
    corrupt(tensor);
    BadCall bad{kind, {argument_.name}, valid_};
    bad.culprits.insert(bad.culprits.end(), also.begin(), also.end());
    argument_.slot(bad.call) = &tensor;
    (*visit_)(bad);
  }

  Call valid_;
  Argument argument_;
  bsgemm_tensor tensor_;
  const Visit* visit_;
};

class OptionCorrupter {
 public:
  OptionCorrupter(const Call& valid, const Visit& visit) : valid_(valid), visit_(&visit) {}

  void corrupt_fields() const {
    // Release 1.0's struct ended with the hint.
    for (const size_t size : {size_t{0}, offsetof(Options, kernel_hint)})
      offer("options too small", "size", [&](Options& o) { o.size = size; });
    offer("negative threads", "threads", [](Options& o) { o.threads = -1; });
    for (const int32_t value : {-1, 6})
      offer("unknown activation", "activation", [&](Options& o) { o.activation = value; });
    corrupt_scalar("alpha", &Options::alpha);
    corrupt_scalar("beta", &Options::beta);
    corrupt_scalar("slope", &Options::slope);
    corrupt_scalar("scale", &Options::scale);
    for (const int32_t value : {-1, 2}) {
      offer("unknown association", "association", [&](Options& o) { o.association = value; });
      offer("unknown precision", "precision", [&](Options& o) { o.precision = value; });
    }
  }

  void set_what_is_not_taken() const {
    constexpr bsgemm_scalar kTwo{.source = BSGEMM_SCALAR_VALUE, .value = 2};
    const int32_t function = valid_.function;
    const auto unless = [&](bool is_taken, const char* name, const std::function<void(Options&)>& set) {
      if (!is_taken) offer("option not taken", name, set);
    };
    const bool is_chain = function == kChain;
    const bool is_planless = is_chain || function == kGemm;
    const bool has_bias = function == kForward || function == kGemm;
    const bool activates = has_bias || is_chain || function == kBackwardActivation;
    const bool adds = (valid_.is_product() && !is_chain) || function == kBackwardBias || function == kBackwardGate;
    unless(adds || function == kBackwardActivation, "alpha", [&](Options& o) { o.alpha = kTwo; });
    unless(adds, "beta", [&](Options& o) { o.beta = kTwo; });
    unless(adds, "addend", [&](Options& o) { o.addend = valid_.out; });
    unless(activates, "activation", [](Options& o) { o.activation = BSGEMM_ACTIVATION_RELU; });
    unless(activates, "slope", [&](Options& o) { o.slope = kTwo; });
    unless(has_bias, "bias", [&](Options& o) { o.bias = valid_.a; });
    unless(has_bias, "preactivation", [&](Options& o) { o.preactivation = valid_.out; });
    unless(valid_.is_product() && !is_planless && !is_dense(valid_.plan), "gate",
           [&](Options& o) { o.gate = valid_.a; });
    unless(is_chain, "scale", [&](Options& o) { o.scale = kTwo; });
    unless(is_chain && valid_.plan == nullptr && valid_.options.activation == BSGEMM_ACTIVATION_NONE, "association",
           [](Options& o) { o.association = BSGEMM_ASSOCIATION_RIGHT; });
    unless(is_planless, "precision", [](Options& o) { o.precision = BSGEMM_PRECISION_TF32; });
    unless(is_planless, "kernel_hint", [](Options& o) { o.kernel_hint = "simt"; });
  }

  void corrupt_workspace(const bsgemm_options& good) const {
    const auto with = [&](const char* kind, void* workspace, size_t bytes) {
      BadCall bad{kind, {"workspace", "workspace_bytes"}, valid_};
      bad.call.options.workspace = workspace;
      bad.call.options.workspace_bytes = bytes;
      (*visit_)(bad);
    };
    if (!valid_.is_product()) {
      with("option not taken", good.workspace, good.workspace_bytes);
      return;
    }
    with("null workspace with a size", nullptr, good.workspace_bytes + 256);
    with("misaligned workspace", moved(good.workspace, 128), good.workspace_bytes);
    with("workspace size overflows", good.workspace, SIZE_MAX);
    if (good.workspace_bytes > 0) with("workspace too small", good.workspace, good.workspace_bytes - 1);
    for (const bsgemm_tensor* tensor : {valid_.a, valid_.out}) {
      if (!has_elements(*tensor)) continue;
      void* start = static_cast<std::byte*>(tensor->data) - (reinterpret_cast<uintptr_t>(tensor->data) % 256);
      with("workspace overlaps a tensor", start, good.workspace_bytes + 256);
    }
  }

 private:
  using Options = bsgemm_options;

  void corrupt_scalar(const char* name, bsgemm_scalar Options::* scalar) const {
    const auto with = [&](const char* kind, bsgemm_scalar value) {
      offer(kind, name, [&](Options& o) { o.*scalar = value; });
    };
    for (const int32_t source : {-1, 3}) with("unknown scalar source", {.source = source});
    with("reserved field", {.source = BSGEMM_SCALAR_VALUE, .reserved = 1});
    with("value without a source", {.value = 2});
    with("pointer without a source", {.pointer = name});
    with("null scalar", {.source = BSGEMM_SCALAR_POINTER});
    if (has_elements(*valid_.a))
      with("misaligned scalar", {.source = BSGEMM_SCALAR_POINTER, .pointer = moved(valid_.a->data, 1)});
  }

  void offer(const char* kind, const char* name, const std::function<void(Options&)>& corrupt) const {
    BadCall bad{kind, {name}, valid_};
    corrupt(bad.call.options);
    (*visit_)(bad);
  }

  Call valid_;
  const Visit* visit_;
};

}  // namespace

void for_each_corruption(const Call& valid, const bsgemm_options& workspace, const Visit& visit) {
  if (signature_of(valid.function).takes_plan) {
    BadCall bad{"null plan", {"plan"}, valid};
    bad.call.plan = nullptr;
    visit(bad);
  }
  const std::vector<Argument> arguments = arguments_of(valid);
  for (const Argument& argument : arguments) {
    const TensorCorrupter corrupter(valid, argument, visit);
    corrupter.corrupt_fields();
    corrupter.corrupt_agreement(arguments);
    for (const Argument& other : arguments) {
      if (&other != &argument) corrupter.overlap(other);
    }
  }
  const OptionCorrupter corrupter(valid, visit);
  corrupter.corrupt_fields();
  corrupter.set_what_is_not_taken();
  corrupter.corrupt_workspace(workspace);
}

}  // namespace api_test
