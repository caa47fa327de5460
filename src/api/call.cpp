#include "api/call.h"

#include <memory>

#include "api/arguments.h"
#include "core/overlap.h"

namespace bsgemm::api {
namespace {

void refuse_overlap(Overlap found, const char* written, const char* other) {
  if (found == Overlap::kYes) {
    fail(BSGEMM_INVALID, written, " overlaps ", other, "; expected what a call writes to share no element");
  }
  if (found == Overlap::kUndecided) {
    fail(BSGEMM_UNSUPPORTED, written, " may overlap ", other, "; expected strides regular enough to tell quickly");
  }
}

}  // namespace

Call::Call(const Backend& backend, int32_t device, const bsgemm_options* options, const Takes& takes)
    : backend_(backend), device_(device), options_(read_options(options, takes)) {}

Call::Entry& Call::add(const char* name, Use use) {
  if (count_ == kMaxOperands) fail(BSGEMM_INTERNAL_ERROR, "a call has more than ", kMaxOperands, " operands");
  Entry& entry = *std::construct_at(&slots_[count_++].entry);
  entry.operand.name = name;
  entry.use = use;
  return entry;
}

Call::Entry& Call::add_tensor(const char* name, const bsgemm_tensor* tensor, TypeSet types, Use use) {
  Entry& entry = add(name, use);
  read_tensor(tensor, device_, types, entry.operand);
  return entry;
}

/// As a run of one-byte elements.
void Call::add_range(const char* name, const void* data, size_t bytes, Use use) {
  Operand& range = add(name, use).operand;
  range.data = const_cast<void*>(data);
  range.dtype = DType::kBool;
  range.shape.add_outer(static_cast<int64_t>(bytes));
  range.strides[0] = 1;
  range.begin = reinterpret_cast<uintptr_t>(data);
  range.end = range.begin + bytes;
}

const Operand& Call::input(const char* name, const bsgemm_tensor* tensor, TypeSet types) {
  return add_tensor(name, tensor, types, Use::kRead).operand;
}

const Operand& Call::replaceable_input(const char* name, const bsgemm_tensor* tensor, TypeSet types) {
  return add_tensor(name, tensor, types, Use::kReplaceable).operand;
}

const Operand& Call::output(const char* name, const bsgemm_tensor* tensor, TypeSet types) {
  const Operand& operand = add_tensor(name, tensor, types, Use::kWritten).operand;
  if (result_ == nullptr) result_ = &operand;
  writes_elements_ |= !operand.empty();
  return operand;
}

void Call::read_scalar(Scalar& scalar, const bsgemm_scalar& given, DType compute, const char* name) {
  if (given.source == BSGEMM_SCALAR_VALUE) scalar.value = given.value;
  if (given.source != BSGEMM_SCALAR_POINTER) return;
  check_aligned(given.pointer, size_of(compute), name);
  add_range(name, given.pointer, size_of(compute), Use::kRead);
  scalar.pointer = given.pointer;
}

void Call::read_scalars(Epilogue& epilogue, DType compute) {
  epilogue.activation = static_cast<Activation>(options_.activation);
  if (options_.addend != nullptr) epilogue.beta.value = 1;
  read_scalar(epilogue.alpha, options_.alpha, compute, "options.alpha.pointer");
  read_scalar(epilogue.beta, options_.beta, compute, "options.beta.pointer");
  read_scalar(epilogue.slope, options_.slope, compute, "options.slope.pointer");
}

const Operand* Call::read_addend(const Epilogue& epilogue, DType input_type) {
  const bool adds = epilogue.beta.pointer != nullptr || epilogue.beta.value != 0;
  const Operand* addend = result_;
  if (options_.addend != nullptr) {
    Entry& entry = add_tensor("options.addend", options_.addend, output_types(input_type), Use::kReplaceable);
    entry.accessed = adds;
    addend = &entry.operand;
    check_broadcasts_to(*addend, *result_);
  }
  return adds ? addend : nullptr;
}

void Call::read_epilogue(Epilogue& epilogue, View& out, Inner inner, DType input_type, Folder& folder) {
  const TypeSet types = output_types(input_type);
  read_scalars(epilogue, compute_type(input_type));
  folder.add(out, *result_, inner);

  if (const Operand* addend = read_addend(epilogue, input_type)) folder.add(epilogue.addend, *addend, inner);

  if (options_.bias != nullptr) {
    const Operand& bias = input("options.bias", options_.bias, types);
    check_shape(bias, {1, {result_->shape[0]}});
    epilogue.bias = inner_view(bias, Inner::kRow);
  }
  if (options_.preactivation != nullptr) {
    const Operand& preactivation = output("options.preactivation", options_.preactivation, types);
    check_shape(preactivation, result_->shape);
    folder.add(epilogue.preactivation, preactivation, inner);
  }
}

void Call::read_workspace() {
  check_workspace(options_);
  if (options_.workspace != nullptr)
    add_range("options.workspace", options_.workspace, options_.workspace_bytes, Use::kWritten);
}

void Call::check_disjoint(const Entry& written, const Entry& other) const {
  const bool in_place = &written.operand == result_ && other.use == Use::kReplaceable;
  if (in_place && same_view(written.operand, other.operand)) return;
  refuse_overlap(overlap(written.operand, other.operand), written.operand.name, other.operand.name);
}

bool Call::ready() const {
  for (int index = 0; index < count_; index++) {
    const Entry& written = slots_[index].entry;
    if (written.use != Use::kWritten) continue;
    refuse_overlap(self_overlap(written.operand), written.operand.name, "itself");
    for (int other = 0; other < count_; other++) {
      const Entry& entry = slots_[other].entry;
      if (other < index || entry.use != Use::kWritten) check_disjoint(written, entry);
    }
  }
  if (!writes_elements_) return false;
  for (int index = 0; index < count_; index++) {
    const Entry& entry = slots_[index].entry;
    if (entry.accessed && !entry.operand.empty())
      backend_.check_reachable(entry.operand.data, entry.operand.name, options_.stream);
  }
  return true;
}

}  // namespace bsgemm::api
