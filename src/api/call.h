// The operands and options of one call, gathered so that they can be checked against each other.
#pragma once

#include <array>
#include <cstdint>

#include "api/options.h"
#include "api/tensors.h"
#include "core/backend.h"
#include "core/fold.h"

namespace bsgemm::api {

/// Register the operands, then the epilogue if there is one, then ask ready(). It allocates nothing.
class Call {
 public:
  Call(const Backend& backend, int32_t device, const bsgemm_options* options, const Takes& takes);

  const Operand& input(const char* name, const bsgemm_tensor* tensor, TypeSet types);
  /// An input that may be the very same view as the output.
  const Operand& replaceable_input(const char* name, const bsgemm_tensor* tensor, TypeSet types);
  /// The first output is the call's result.
  const Operand& output(const char* name, const bsgemm_tensor* tensor, TypeSet types);

  /// Leaves `scalar` at its default if none is given. One behind a pointer is of type `compute`.
  void read_scalar(Scalar& scalar, const bsgemm_scalar& given, DType compute, const char* name);
  /// Reads the activation and the epilogue's scalars.
  void read_scalars(Epilogue& epilogue, DType compute);
  /// After the scalars. Returns the addend, which may be the result itself, or null if beta is known to be 0.
  const Operand* read_addend(const Epilogue& epilogue, DType input_type);
  /// Reads the whole epilogue, and adds the result, as `out`, and the options shaped like it to `folder`.
  void read_epilogue(Epilogue& epilogue, View& out, Inner inner, DType input_type, Folder& folder);
  void read_workspace();

  /// Makes the checks that involve all operands, and returns whether any output has elements to compute.
  [[nodiscard]] bool ready() const;

  [[nodiscard]] const bsgemm_options& options() const { return options_; }
  [[nodiscard]] Execution execution() const {
    return {options_.stream, options_.workspace, options_.workspace_bytes, options_.threads};
  }

 private:
  static constexpr int kMaxOperands = 24;  ///< Tensors, scalars behind pointers and the workspace; add() refuses more.

  enum class Use : uint8_t { kRead, kReplaceable, kWritten };
  struct Entry {
    Operand operand;
    Use use = Use::kRead;
    bool accessed = true;
  };

  Entry& add(const char* name, Use use);
  Entry& add_tensor(const char* name, const bsgemm_tensor* tensor, TypeSet types, Use use);
  void add_range(const char* name, const void* data, size_t bytes, Use use);
  void check_disjoint(const Entry& written, const Entry& other) const;

  const Backend& backend_;
  int32_t device_;
  bsgemm_options options_;
  /// Most calls use few slots, so none is built until then.
  union Slot {
    Slot() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
    Entry entry;
  };
  std::array<Slot, kMaxOperands> slots_;
  int count_ = 0;
  const Operand* result_ = nullptr;
  bool writes_elements_ = false;
};

}  // namespace bsgemm::api
