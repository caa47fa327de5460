// An operand of a test: strided elements on a device, with poison in the gaps between them and on both sides.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "bsgemm.h"
#include "harness/device.h"
#include "harness/layout.h"
#include "harness/numbers.h"

namespace api_test {

/// Its elements start as poison too. It touches the device only in view(), reset(), fetch() and release().
class Tensor {
 public:
  Tensor(int32_t device, int32_t dtype, Shape shape, Layout layout = Layout::kContiguous, uint64_t seed = 0);

  [[nodiscard]] int32_t dtype() const { return view_.dtype; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t count() const { return element_count(shape_); }
  /// Whether a stride is zero.
  [[nodiscard]] bool repeats() const { return std::ranges::count(placement_.strides, 0) > 0; }
  [[nodiscard]] std::string describe() const;

  /// Sets the elements, given in row-major order, rounding them to the type. The device gets them in view().
  Tensor& assign(const Values& values);
  Tensor& fill(double value);
  Tensor& randomize(Data data, Random& random);
  /// What was assigned, as it was stored.
  [[nodiscard]] Values assigned() const { return decode(assigned_); }

  const bsgemm_tensor* view();
  /// Puts what was assigned on the device again, at the same address.
  void reset();
  /// Reads the device's copy, once the default stream is done, for the functions below.
  Tensor& fetch();
  void release() { memory_ = {}; }

  [[nodiscard]] Values values() const { return decode(fetched_); }
  [[nodiscard]] const Bytes& bytes() const { return fetched_; }
  [[nodiscard]] bool is_unchanged() const { return fetched_ == assigned_; }
  /// How many guard and gap bytes are no longer poison.
  [[nodiscard]] int64_t stray_bytes() const;

 private:
  template <typename Visit>
  void for_each_element(const Visit& visit) const;
  [[nodiscard]] Values decode(const Bytes& image) const;

  Shape shape_;
  Placement placement_;
  bsgemm_tensor view_{};
  Bytes assigned_, fetched_;
  Memory memory_;
  bool device_is_stale_ = true;
};

}  // namespace api_test
