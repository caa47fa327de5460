// What the cost models know about an H100. Times are in multiprocessor clocks.
#pragma once

#include <cmath>
#include <cstdint>

namespace bsgemm::schedule {

struct GpuSpec {
  int compute_capability = 90;  ///< major * 10 + minor.
  int multiprocessors = 132;
  int shared_bytes = 227 * 1024;  ///< The most that a CTA can have.
  int64_t l2_bytes = int64_t{50} << 20;
};

inline constexpr double kMemoryBytesPerClock = 1700;
/// What L2 delivers to the whole GPU, with the requests that it merges in a sparse product. It is 4,000 without any.
inline constexpr double kL2BytesPerClock = 5250;
/// What one multiprocessor can take in.
inline constexpr double kMultiprocessorBytesPerClock = 90;
/// How much of one operand stays in L2 while the others stream through it.
inline constexpr int64_t kL2ShareBytes = int64_t{14} << 20;

/// What a byte that goes to both CTAs of a pair costs L2, in bytes that go to one.
inline constexpr double kPairShare = 1.1;

/// What a split sum costs: its parts are written once and read once, by a second launch.
inline double adding_clocks(double partial_bytes) { return 3000 + partial_bytes / 900; }

/// The time of two activities that run side by side: the longer, and a little more when they are close.
inline double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

}  // namespace bsgemm::schedule
