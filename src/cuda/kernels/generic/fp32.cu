#include "cuda/kernels/generic/kernel.cuh"

namespace bsgemm::cuda::generic {

TiledKernel fp32_kernel(int shape) { return kernel_for_shape<float, shape_count(DType::kF32)>(shape); }

}  // namespace bsgemm::cuda::generic
