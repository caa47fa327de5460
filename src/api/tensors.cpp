#include "api/tensors.h"

#include <algorithm>
#include <ostream>
#include <string>

#include "api/arguments.h"
#include "api/guard.h"

namespace bsgemm {

std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  stream << '[';
  for (int dim = shape.ndim - 1; dim >= 0; dim--) stream << shape[dim] << (dim > 0 ? ", " : "");
  return stream << ']';
}

namespace api {
namespace {

const char* dot_after(const char* owner) { return *owner != '\0' ? "." : ""; }

std::string dtype_name(int32_t dtype) {
  return is_dtype(dtype) ? info_of(static_cast<DType>(dtype)).name : std::to_string(dtype);
}

[[noreturn]] void refuse_dtype(int32_t dtype, TypeSet allowed, const char* owner) {
  std::string expected;
  for (const TypeInfo& type : kTypes) {
    if (allowed.contains(static_cast<int32_t>(type.dtype)))
      expected.append(expected.empty() ? "" : " or ") += type.name;
  }
  fail(BSGEMM_INVALID, owner, dot_after(owner), "dtype is ", dtype_name(dtype), "; expected ", expected);
}

/// Fills in a fresh `shape`, and returns whether it has elements.
bool read_shape(int32_t ndim, const int64_t* extents, const char* owner, Shape& shape) {
  check_range(ndim, 0, kMaxDims, owner, dot_after(owner), "ndim");
  if (ndim > 0) dereference(extents, "shape");
  bool has_elements = true;
  for (int dim = ndim - 1; dim >= 0; dim--) {
    check_range(extents[dim], 0, kMaxExtent, owner, dot_after(owner), "shape[", dim, ']');
    shape.add_outer(extents[dim]);
    has_elements &= extents[dim] != 0;
  }
  if (!shape.countable()) {
    fail(BSGEMM_INVALID, owner, dot_after(owner), "shape is ", shape,
         "; expected extents whose product fits in 64 bits");
  }
  return has_elements;
}

/// For a tensor with elements.
void read_strides(const bsgemm_tensor& given, Operand& operand) {
  const int64_t size = size_of(operand.dtype);
  if (given.data == nullptr) {
    fail(BSGEMM_INVALID, operand.name, ".data is NULL; expected memory for shape ", operand.shape);
  }
  check_aligned(given.data, size, operand.name, ".data");
  int64_t below = 0;  // Bytes below `data`, and from it on.
  int64_t above = size;
  for (int dim = 0; dim < given.ndim; dim++) {
    if (given.shape[dim] == 1) continue;
    const int64_t stride = given.strides[dim];
    const int64_t room = kMaxSpanBytes - below - above;
    int64_t reach = 0;
    if (__builtin_mul_overflow(stride, (given.shape[dim] - 1) * size, &reach) || reach > room || reach < -room) {
      fail(BSGEMM_INVALID, operand.name, ".strides[", dim, "] is ", stride, " with shape ", operand.shape,
           "; expected a view that spans at most 2^61 bytes");
    }
    (reach < 0 ? below : above) += reach < 0 ? -reach : reach;
    operand.strides[given.ndim - 1 - dim] = stride;
  }
  const auto address = reinterpret_cast<uintptr_t>(given.data);
  if (__builtin_sub_overflow(address, below, &operand.begin) || __builtin_add_overflow(address, above, &operand.end)) {
    fail(BSGEMM_INVALID, operand.name, ".strides reach ", below, " bytes below ", given.data, " and ", above,
         " above it; expected a view inside the address space");
  }
}

}  // namespace

DType checked_dtype(int32_t dtype, TypeSet allowed, const char* owner) {
  if (!allowed.contains(dtype)) refuse_dtype(dtype, allowed, owner);
  return static_cast<DType>(dtype);
}

void read_tensor(const bsgemm_tensor* given, int32_t device, TypeSet allowed, Operand& operand) {
  const bsgemm_tensor& tensor = dereference(given, operand.name);
  operand.dtype = checked_dtype(tensor.dtype, allowed, operand.name);
  if (tensor.device != device) {
    fail(BSGEMM_INVALID, operand.name, ".device is ", tensor.device, "; expected the call's device, ", device);
  }
  check_reserved(tensor.reserved, operand.name);
  if (!read_shape(tensor.ndim, tensor.shape, operand.name, operand.shape)) return;
  operand.data = tensor.data;
  read_strides(tensor, operand);
}

void check_shape(const Operand& operand, const Shape& expected) {
  if (operand.shape != expected)
    fail(BSGEMM_INVALID, operand.name, ".shape is ", operand.shape, "; expected ", expected);
}

Shape check_inner_shape(const Operand& operand, const Shape& inner) {
  const Shape& shape = operand.shape;
  bool matches = shape.ndim >= inner.ndim;
  for (int dim = 0; dim < inner.ndim; dim++) matches &= shape[dim] == inner[dim];
  if (!matches) fail(BSGEMM_INVALID, operand.name, ".shape is ", shape, "; expected it to end in ", inner);
  return shape.leading(inner.ndim);
}

void check_broadcasts_to(const Operand& operand, const Operand& target) {
  const Shape& shape = operand.shape;
  bool matches = shape.ndim <= target.shape.ndim;
  for (int dim = 0; dim < shape.ndim; dim++) matches &= shape[dim] == 1 || shape[dim] == target.shape[dim];
  if (matches) return;
  fail(BSGEMM_INVALID, operand.name, ".shape is ", shape, "; expected it to broadcast to ", target.name, "'s, ",
       target.shape);
}

Shape broadcast(const Operand& first, const Shape& first_batch, const Operand& second, const Shape& second_batch) {
  Shape batch;
  for (int dim = 0; dim < std::max(first_batch.ndim, second_batch.ndim); dim++) {
    if (first_batch[dim] != second_batch[dim] && first_batch[dim] != 1 && second_batch[dim] != 1) {
      fail(BSGEMM_INVALID, second.name, ".shape is ", second.shape, "; expected its leading dimensions, ", second_batch,
           ", to broadcast against ", first.name, "'s, ", first_batch);
    }
    batch.add_outer(first_batch[dim] == 1 ? second_batch[dim] : first_batch[dim]);
  }
  return batch;
}

}  // namespace api
}  // namespace bsgemm

using namespace bsgemm;
using namespace bsgemm::api;

bsgemm_status bsgemm_tensor_init(bsgemm_tensor* tensor, void* data, int32_t dtype, int32_t device, int32_t ndim,
                                 const int64_t* shape) {
  return guard(__func__, [&] {
    dereference(tensor, "tensor");
    checked_dtype(dtype, kFloatTypes | kIntegerTypes | DType::kBool | kQuantizedTypes, "");
    check_range(device, BSGEMM_CPU, kMaxExtent, "device");
    Shape checked;
    read_shape(ndim, shape, "", checked);
    bsgemm_tensor result{.data = data, .dtype = dtype, .device = device, .ndim = ndim};
    int64_t stride = 1;
    for (int dim = ndim - 1; dim >= 0; dim--) {
      result.shape[dim] = shape[dim];
      result.strides[dim] = stride;
      stride *= std::max<int64_t>(shape[dim], 1);
    }
    *tensor = result;
  });
}
