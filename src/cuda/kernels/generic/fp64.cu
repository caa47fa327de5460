#include "cuda/kernels/generic/kernel.cuh"

namespace bsgemm::cuda::generic {

TiledKernel fp64_kernel(int shape) { return kernel_for_shape<double, shape_count(DType::kF64)>(shape); }

}  // namespace bsgemm::cuda::generic
