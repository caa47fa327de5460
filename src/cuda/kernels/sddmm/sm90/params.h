// What Hopper's SDDMM kernels are launched with.
#pragma once

#include "cuda/kernels/sddmm/params.h"
#include "cuda/kernels/sddmm/schedule/shape.h"
#include "cuda/runtime/tensor_map.h"

namespace bsgemm::cuda::sm90 {

struct SddmmMaps {
  TensorMap x_map, dy_map;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): plain data, with the aligned maps first.
struct SddmmParams : SddmmMaps, SddmmWork {};

/// Once for each device, with that device current.
void prepare_sddmm_kernel(const schedule::SddmmShape& shape);

void launch_sddmm_kernel(const schedule::SddmmShape& shape, const SddmmParams& params, const Gpu& gpu,
                         cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
