// What the schedules know about a GPU. Times are in multiprocessor clocks. The defaults are those of an H100 SXM.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace bsgemm::schedule {

struct Costs;
extern const Costs kFittedCosts;  // NOLINT(bugprone-dynamic-static-initializers): its initialiser is constant.

struct GpuSpec {
  int compute_capability = 90;  ///< major * 10 + minor.
  int multiprocessors = 132;
  int shared_bytes = 227 * 1024;  ///< The most that a CTA can have.
  int64_t l2_bytes = int64_t{50} << 20;
  double memory_bytes_per_clock = 1700;
  double l2_bytes_per_clock = 5250;  ///< With the requests that it merges in a sparse product; 4,000 without any.
  double multiprocessor_bytes_per_clock = 90;  ///< What one can take in.
  double pair_share = 1.1;  ///< What a byte that goes to both CTAs of a pair costs L2, in bytes that go to one.
  double mma_multiply_adds_per_clock = 1300;  ///< Of a multiprocessor, in 16 bits by mma.sync. wgmma does 2,048.
  const Costs* costs = &kFittedCosts;

  /// How much of one operand stays in L2 while the others stream through it: 14 MiB of an H100's 50.
  [[nodiscard]] int64_t l2_share_bytes() const { return std::min(l2_bytes * 14 / 50, int64_t{14} << 20); }
};

inline constexpr GpuSpec kH100;

/// Replaces Hopper's measured rates with estimates for another architecture, from its data sheets. The cards with HBM
/// have twice the tensor cores and links to L2 of the others, for each multiprocessor, and three times the memory's.
constexpr GpuSpec with_own_rates(GpuSpec gpu) {
  if (gpu.compute_capability == 90) return gpu;
  const bool has_hbm = gpu.compute_capability == 80 || gpu.compute_capability / 10 == 10;
  gpu.mma_multiply_adds_per_clock = has_hbm ? 1024 : 512;
  gpu.l2_bytes_per_clock = (has_hbm ? 40 : 20) * gpu.multiprocessors;
  gpu.memory_bytes_per_clock = (has_hbm ? 12 : 4) * gpu.multiprocessors;
  gpu.multiprocessor_bytes_per_clock = 64;
  return gpu;
}

/// The time of two activities that run side by side: the longer, and a little more when they are close.
inline double overlapped(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

}  // namespace bsgemm::schedule
