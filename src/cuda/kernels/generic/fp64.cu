#include "cuda/kernels/generic/fma_policy.cuh"
#include "cuda/kernels/generic/kernel.cuh"

namespace bsgemm::cuda::generic {

TiledKernel fp64_kernel(int shape) { return kernel_for_shape<FmaPolicy<double>, shape_count(DType::kF64)>(shape); }

}  // namespace bsgemm::cuda::generic
