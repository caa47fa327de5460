// The mma kernel's tile shapes, which its host and device sides share.
#pragma once

#include <array>

#include "cuda/kernels/generic/params.h"

namespace bsgemm::cuda::generic {

/// The depth of one multiply. Terms are listed a *slice* of this many at a time.
inline constexpr int kSliceTerms = 16;
inline constexpr int kMmaStages = 3;

inline constexpr std::array<TileShape, 7> kMmaShapes = {{
    {16, 16, 128, 16, 16, "16x16"},
    {32, 32, 64, 32, 32, "32x32"},
    {64, 64, 64, 32, 32, "64x64"},
    {128, 16, 32, 32, 16, "128x16"},
    {128, 32, 32, 32, 32, "128x32"},
    {128, 64, 32, 64, 32, "128x64"},
    {128, 128, 32, 64, 64, "128x128"},
}};

TiledKernel mma_kernel(int shape);

}  // namespace bsgemm::cuda::generic
