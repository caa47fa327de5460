// What the schedules of the sm_80 kernels share.
#pragma once

#include <algorithm>
#include <string_view>

#include "core/dtype.h"
#include "core/portable.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

/// The same kernels serve both, under a name for each.
constexpr std::string_view sm80_family(DType dtype) { return dtype == DType::kF32 ? "tf32" : "mma"; }

/// Each further count would cost all steps a branch, as cp.async waits for a constant.
inline constexpr int kMostSm80Stages = 5;

inline constexpr int kReservedBytes = 1024;  ///< What CUDA keeps of shared memory for every CTA.

inline constexpr int kSm80BarrierBytes = 8 * kMostSm80Stages;  ///< After the stages, where they have an mbarrier each.

inline int ctas_in_shared_memory(const GpuSpec& gpu, int bytes) {
  return (gpu.shared_bytes + kReservedBytes) / round_up(bytes + kReservedBytes, 128);
}

/// As many as each of a multiprocessor's `ctas` has room for.
inline int sm80_stages(const GpuSpec& gpu, int stage_bytes, int ctas = 1) {
  return std::min(((gpu.shared_bytes + kReservedBytes) / ctas - kReservedBytes - kSm80BarrierBytes) / stage_bytes,
                  kMostSm80Stages);
}

}  // namespace bsgemm::schedule
