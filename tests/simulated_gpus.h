// The GPUs that the back end's host code is tested for. Only their sizes differ: only an H100's rates are measured.
#pragma once

#include <array>
#include <string_view>

#include "cuda/schedule/gpu.h"

namespace simulated {

struct NamedGpu {
  std::string_view name;
  bsgemm::schedule::GpuSpec spec;
};

inline constexpr auto kGpus = std::to_array<NamedGpu>({
    {"H100", bsgemm::schedule::kH100},
    {"H100-PCIe", {90, 114, 227 << 10, 50 << 20}},
    {"H100-MIG", {90, 16, 227 << 10, 6400 << 10}},  // The smallest slice.
    {"H200", {90, 132, 227 << 10, 60 << 20}},
    {"A100", {80, 108, 163 << 10, 40 << 20}},
    {"L4", {89, 58, 99 << 10, 48 << 20}},
    {"RTX5090", {120, 170, 99 << 10, 96 << 20}},
});

inline const bsgemm::schedule::GpuSpec& gpu_for(unsigned seed) { return kGpus.at(seed % kGpus.size()).spec; }

}  // namespace simulated
