// The families of grouped products, and what runs before and after them.
#pragma once

#include <memory>

#include "cuda/kernels/gemm/grouped/problem.h"
#include "cuda/runtime/dense_product.h"

namespace bsgemm::cuda::grouped {

/// For a few rows in each group. It reads its operands in place, 8-bit weights too, or else refuses.
std::unique_ptr<GroupedFamily> make_decode(const Gpu& gpu);
/// The same for a dense forward product with no batch.
std::unique_ptr<DenseFamily> make_dense_decode(const Gpu& gpu);
/// These three need with_aligned_operands().
std::unique_ptr<GroupedFamily> make_wgmma(const Gpu& gpu);
std::unique_ptr<GroupedFamily> make_mma(const Gpu& gpu);
std::unique_ptr<GroupedFamily> make_tf32(const Gpu& gpu);
/// Accepts every product, and needs with_wide_weights().
std::unique_ptr<GroupedFamily> make_simt(const Gpu& gpu);

/// Gives the family weights of a's type, by copying 8-bit ones into the workspace.
std::unique_ptr<GroupedFamily> with_wide_weights(std::unique_ptr<GroupedFamily> family);

/// The same for 16 bits or TF32, and copies operands unless they are is_tileable(), in lines of whole vectors.
/// Activations are then row-major, with rows under 2^31 bytes apart, and the values of a gated b start on a vector.
std::unique_ptr<GroupedFamily> with_aligned_operands(std::unique_ptr<GroupedFamily> family);

/// Writes the rows past the last group, for a product that does not sum its rows.
void launch_rest(const GroupedGemm& gemm, const Gpu& gpu, cudaStream_t stream);

/// As many CTAs as the GPU holds at once, or as there can be tiles.
inline unsigned persistent_ctas(double most_tiles, int resident) {
  return static_cast<unsigned>(std::clamp<double>(most_tiles, 1, resident));
}

}  // namespace bsgemm::cuda::grouped
