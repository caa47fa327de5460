#include "cuda/kernels/generic/kernel.cuh"
#include "cuda/kernels/generic/tf32_policy.cuh"

namespace bsgemm::cuda::generic {

TiledKernel tf32_kernel(int shape) { return kernel_for_shape<Tf32Policy, shape_count(DType::kF32)>(shape); }

}  // namespace bsgemm::cuda::generic
