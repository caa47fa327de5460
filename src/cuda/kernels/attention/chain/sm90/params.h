// What Hopper's fused chain is launched with.
#pragma once

#include <cstdint>

#include "cuda/kernels/attention/chain/params.h"
#include "cuda/kernels/attention/head_map.h"
#include "cuda/parts/sm90/dense_params.h"
#include "cuda/runtime/family.h"

namespace bsgemm::cuda::sm90 {

inline constexpr int kChainBuffers = 2;  ///< For each warp's subtiles.

struct ChainMaps {
  HeadMap a, b, c;     ///< The heads are the batch's innermost dimension.
  DenseOutput target;  ///< Its entries are `part * entries + entry`.
  DenseStages pipeline;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): plain data, with the aligned maps first.
struct ChainParams : ChainMaps, ChainWork {};

/// Once for each device, with that device current.
void prepare_chain_kernels();

void launch_chain_kernel(const ChainShape& shape, const ChainParams& params, const Gpu& gpu, cudaStream_t stream);

}  // namespace bsgemm::cuda::sm90
