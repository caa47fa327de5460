// Division by a number fixed at launch, as one multiply and one shift. A GPU warp waits over 100 clocks for a real one.
#pragma once

#include <bit>
#include <cstdint>

#include "core/portable.h"

namespace bsgemm::schedule {

/// Exact for divisors from 1 and dividends from 0, both below 2^31.
class FastDivmod {
 public:
  FastDivmod() : FastDivmod(1) {}
  explicit FastDivmod(uint32_t value)
      : value_(value),
        shift_(31 + std::bit_width(value - 1)),
        multiplier_(static_cast<uint32_t>(ceil_div(uint64_t{1} << shift_, value))) {}

  [[nodiscard]] BSGEMM_PORTABLE uint32_t value() const { return value_; }
  [[nodiscard]] BSGEMM_PORTABLE uint32_t divide(uint32_t dividend) const {
    return static_cast<uint32_t>(uint64_t{dividend} * multiplier_ >> shift_);
  }
  [[nodiscard]] BSGEMM_PORTABLE uint32_t remainder(uint32_t dividend) const {
    return dividend - divide(dividend) * value_;
  }

 private:
  uint32_t value_, shift_, multiplier_;
};

}  // namespace bsgemm::schedule
