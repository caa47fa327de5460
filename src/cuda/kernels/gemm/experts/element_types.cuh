// The layer's small kernels are compiled for each type of its intermediates, so that their loads can be in flight
// together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "cuda/parts/vector.cuh"
#include "cuda/ptx/sm80/math.cuh"

namespace bsgemm::cuda::experts {

template <typename T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// A vector as its load leaves it. A Vector of 16 bits is taken apart at once, which waits for the load.
template <typename T>
class LoadedVector {
 public:
  __device__ __forceinline__ void load_aligned(const T* start) {
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      const uint4 loaded = reinterpret_cast<const uint4*>(start)[i / 4];
      memcpy(words_ + i, &loaded, sizeof(loaded));
    }
  }

  __device__ __forceinline__ void load(const T* start, int64_t stride, VectorPart part) {
    if (is_aligned_vector(start, stride, part)) {
      load_aligned(start);
    } else {
      const Vector<T> vector = load_strided(start, stride, part);
      uint32_t words[kWords];
      memcpy(words, &vector, sizeof(words));
      copy_whole_words(words_, words);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Vector<RealOf<T>> widened() const {
    uint32_t words[kWords];
    copy_whole_words(words, words_);
    Vector<T> vector;
    memcpy(static_cast<void*>(&vector), words, sizeof(words));
    return converted<RealOf<T>>(vector);
  }

 private:
  static constexpr int kWords = sizeof(Vector<T>) / sizeof(uint32_t);

  __device__ __forceinline__ static void copy_whole_words(uint32_t* to, const uint32_t* from) {
#pragma unroll
    for (int i = 0; i < kWords; i++) {
      uint32_t word = from[i];
      make_opaque(word);
      to[i] = word;
    }
  }

  uint32_t words_[kWords] = {};
};

/// `kernel_of(T{})`, for a floating-point type.
template <typename KernelOf>
auto kernel_for(DType dtype, KernelOf kernel_of) {
  if (dtype == DType::kF16) return kernel_of(__half{});
  if (dtype == DType::kBF16) return kernel_of(__nv_bfloat16{});
  return dtype == DType::kF32 ? kernel_of(float{}) : kernel_of(double{});
}

}  // namespace bsgemm::cuda::experts
