// What the schedules of the sm_80 kernels share.
#pragma once

#include <algorithm>
#include <string_view>

#include "core/dtype.h"
#include "cuda/schedule/gpu.h"

namespace bsgemm::schedule {

/// The same kernels serve both, under a name for each.
constexpr std::string_view sm80_family(DType dtype) { return dtype == DType::kF32 ? "tf32" : "mma"; }

/// Every kernel's stages fit three times in 99 KB. Each further count would cost all steps a branch, as cp.async waits
/// for a constant.
inline constexpr int kFewestSm80Stages = 3, kMostSm80Stages = 5;

/// As many as each of a multiprocessor's `ctas` has room for. CUDA keeps 1 KB for every CTA.
inline int sm80_stages(const GpuSpec& gpu, int stage_bytes, int ctas = 1, int other_bytes = 0) {
  return std::min(((gpu.shared_bytes + 1024) / ctas - 1024 - other_bytes) / stage_bytes, kMostSm80Stages);
}

}  // namespace bsgemm::schedule
