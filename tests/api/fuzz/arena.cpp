#include "fuzz/arena.h"

#include <algorithm>
#include <cmath>

#include "harness/numbers.h"

namespace api_test {
namespace {

constexpr double kMostElements = 1 << 13;
constexpr double kLongestSpan = 1 << 16;

bool is_malformed(const bsgemm_tensor& tensor) {
  if (tensor.dtype < BSGEMM_F16 || tensor.dtype > BSGEMM_F8_E5M2) return true;
  if (tensor.ndim < 0 || tensor.ndim > BSGEMM_MAX_DIMS) return true;
  return std::any_of(tensor.shape, tensor.shape + tensor.ndim,
                     [](int64_t extent) { return extent < 0 || extent > INT32_MAX; });
}

}  // namespace

void* Arena::allocate(size_t bytes) { return buffers_.emplace_back(bytes, std::byte{0x3C}).data(); }

const bsgemm_tensor* Arena::tensor(int32_t dtype, const std::vector<int64_t>& shape) {
  Choices& choices = *choices_;
  if (choices.seldom())
    return tensors_.empty() || choices.sometimes() ? nullptr : &tensors_[choices.below(tensors_.size())];
  bsgemm_tensor& tensor = tensors_.emplace_back();
  const auto ndim = static_cast<int32_t>(std::min<size_t>(shape.size(), BSGEMM_MAX_DIMS));
  tensor.dtype = choices.mostly(dtype);
  tensor.device = choices.mostly<int32_t>(BSGEMM_CPU);
  tensor.ndim = choices.mostly(ndim);
  tensor.reserved = choices.mostly(0);
  const int32_t rotation = choices.sometimes() ? choices.below(BSGEMM_MAX_DIMS) : 0;
  uint64_t stride = 1;  // Unsigned, so that it may wrap.
  for (int32_t step = ndim - 1; step >= 0; step--) {
    const int32_t d = (step + rotation) % ndim;
    tensor.shape[d] = choices.mostly(shape[d]);
    if (choices.sometimes()) stride += choices.below(4);
    tensor.strides[d] = choices.mostly(static_cast<int64_t>(choices.sometimes() ? -stride : stride));
    stride *= tensor.shape[d];
  }
  place(tensor);
  return &tensor;
}

void Arena::place(bsgemm_tensor& tensor) {
  if (is_malformed(tensor)) {
    tensor.data = allocate(1);
    return;
  }
  // In floating point, which cannot overflow and is exact for any view small enough to be backed.
  double count = 1;
  double below = 0;
  double span = 1;
  for (int32_t d = 0; d < tensor.ndim; d++) {
    const double reach = static_cast<double>(tensor.shape[d] - 1) * static_cast<double>(tensor.strides[d]);
    count *= static_cast<double>(tensor.shape[d]);
    below += std::max(-reach, 0.0);
    span += std::abs(reach);
  }
  if (count == 0 || choices_->seldom()) return;
  if (count > kMostElements || span > kLongestSpan) {
    is_backed_ = false;
    tensor.data = allocate(1);
    return;
  }

  const auto size = static_cast<size_t>(size_of(tensor.dtype));
  const size_t skipped = choices_->sometimes() ? choices_->below(32) * (choices_->seldom() ? 1 : size) : 0;
  const size_t bytes = skipped + (static_cast<size_t>(span) * size);
  std::vector<std::byte>* shared =
      !buffers_.empty() && choices_->sometimes() ? &buffers_[choices_->below(buffers_.size())] : nullptr;
  std::byte* start =
      shared != nullptr && shared->size() >= bytes ? shared->data() : static_cast<std::byte*>(allocate(bytes));
  tensor.data = start + skipped + (static_cast<size_t>(below) * size);
}

}  // namespace api_test
