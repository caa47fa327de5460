// Every pipelined kernel here has one warpgroup that loads, and several that multiply, with most of the registers.
#pragma once

#include <cstddef>

#include "core/error.h"
#include "cuda/parts/sm90/pipeline.cuh"
#include "cuda/runtime/launch.h"

namespace bsgemm::cuda::sm90 {

inline constexpr int kProducerWarps = 4;

template <int kConsumerWarpgroups, int kProducerRegisters, int kConsumerRegisters>
struct WarpRoles {
  static constexpr int kConsumerWarps = 4 * kConsumerWarpgroups;
  static constexpr int kThreads = 32 * (kProducerWarps + kConsumerWarps);
  static constexpr int kStartRegisters =
      round_up(ceil_div(kProducerRegisters + kConsumerWarpgroups * kConsumerRegisters, 1 + kConsumerWarpgroups), 8);

  /// Calls `load(warp)` or `multiply(warp)`, with warps counted from 0 in each role.
  template <typename Load, typename Multiply>
  __device__ __forceinline__ static void take_role(Load load, Multiply multiply) {
    const int warp = warp_index();
    if (warp < kProducerWarps) {
      setmaxnreg_dec<kProducerRegisters>();
      load(warp);
    } else {
      setmaxnreg_inc<kConsumerRegisters>();
      multiply(warp - kProducerWarps);
    }
  }

  /// Once for each device, with that device current.
  template <typename Params>
  static void prepare_kernel(void (*kernel)(Params), size_t shared_bytes) {
    // The roles only trade the registers that the CTA starts with. With too few, the kernel would wait for ever.
    const int registers = load_kernel(kernel, shared_bytes).registers;
    if (registers < kStartRegisters) {
      fail(BSGEMM_INTERNAL_ERROR, "a Hopper kernel was compiled with only ", registers, " registers a thread");
    }
  }
};

using TwoConsumers = WarpRoles<2, 40, 232>;
using FourConsumers = WarpRoles<4, 32, 112>;

}  // namespace bsgemm::cuda::sm90
