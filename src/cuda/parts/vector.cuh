// Vectors: eight elements of a row, the unit in which the bandwidth-bound kernels move data. A whole, contiguous and
// aligned vector moves 16 bytes at a time; any other moves by elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/problem.h"
#include "cuda/ptx/sm80/memory.cuh"
#include "cuda/runtime/views.h"

namespace bsgemm::cuda {

inline constexpr int kVectorLength = 8;

template <typename T>
struct alignas(16) Vector {
  T at[kVectorLength] = {};
};

/// The elements [first, last) of a vector.
struct VectorPart {
  int first = 0, last = kVectorLength;

  [[nodiscard]] __device__ bool contains(int i) const { return i >= first && i < last; }
};

template <typename T>
__device__ __forceinline__ bool is_aligned_vector(const T* start, int64_t stride, VectorPart part) {
  return stride == 1 && part.last - part.first == kVectorLength && reinterpret_cast<uintptr_t>(start) % 16 == 0;
}

/// For a vector that is_aligned_vector().
template <typename T>
__device__ __forceinline__ Vector<T> load_aligned(const T* start) {
  Vector<T> vector;
  uint4 words[sizeof(vector) / 16];
#pragma unroll
  for (size_t i = 0; i < sizeof(vector) / 16; i++) words[i] = reinterpret_cast<const uint4*>(start)[i];
  memcpy(static_cast<void*>(&vector), words, sizeof(vector));
  return vector;
}

template <typename T>
__device__ __forceinline__ void store_aligned(T* start, const Vector<T>& vector) {
  uint32_t words[sizeof(vector) / 16][4];
  memcpy(words, &vector, sizeof(vector));
#pragma unroll
  for (size_t i = 0; i < sizeof(vector) / 16; i++) store_global(reinterpret_cast<uint4*>(start) + i, words[i]);
}

/// `start` is where element 0 would be. Elements outside `part` are not read, and come back as zeros.
template <typename T>
__device__ __forceinline__ Vector<T> load_strided(const T* start, int64_t stride, VectorPart part) {
  if (is_aligned_vector(start, stride, part)) return load_aligned(start);
  Vector<T> vector;
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) {
    if (part.contains(i)) vector.at[i] = start[i * stride];
  }
  return vector;
}

template <typename T>
__device__ __forceinline__ void store_strided(T* start, int64_t stride, VectorPart part, const Vector<T>& vector) {
  if (is_aligned_vector(start, stride, part)) {
    store_aligned(start, vector);
    return;
  }
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) {
    if (part.contains(i)) start[i * stride] = vector.at[i];
  }
}

template <typename To, typename From>
__device__ __forceinline__ Vector<To> converted(const Vector<From>& vector) {
  Vector<To> result;
#pragma unroll
  for (int i = 0; i < kVectorLength; i++) result.at[i] = static_cast<To>(vector.at[i]);
  return result;
}

/// Calls `body` with the view's data as a pointer to its own type. Only a double `Real` can meet an fp64 view.
template <typename Real, typename Body>
__device__ __forceinline__ void with_typed_data(const View& view, Body body) {
  if (view.dtype == DType::kF16) {
    body(static_cast<__half*>(view.data));
  } else if (view.dtype == DType::kBF16) {
    body(static_cast<__nv_bfloat16*>(view.data));
  } else if (std::is_same_v<Real, float> || view.dtype == DType::kF32) {
    body(static_cast<float*>(view.data));
  } else {
    body(static_cast<Real*>(view.data));
  }
}

/// The vector along a row of the view whose element 0 is at `offset`.
template <typename Real>
__device__ __forceinline__ Vector<Real> load_vector(const View& view, int64_t offset, VectorPart part) {
  Vector<Real> vector;
  with_typed_data<Real>(view, [&](auto* data) {
    const auto stored = load_strided(data + offset, view.col_stride, part);
    if constexpr (sizeof(*data) == 2) {
      vector = converted<Real>(converted<float>(stored));
    } else {
      vector = converted<Real>(stored);
    }
  });
  return vector;
}

template <typename Real>
__device__ __forceinline__ void store_vector(const View& view, int64_t offset, VectorPart part,
                                             const Vector<Real>& vector) {
  with_typed_data<Real>(
      view, [&]<typename T>(T* data) { store_strided(data + offset, view.col_stride, part, converted<T>(vector)); });
}

/// A vector of a batch of matrices.
struct VectorPlace {
  int64_t entry, row, col;
  VectorPart part;
};

/// The vectors of a batch of matrices, numbered in row-major order.
struct VectorGrid {
  int64_t rows, cols, vectors_in_row, vectors;

  VectorGrid(const Batch& batch, int64_t matrix_rows, int64_t matrix_cols)
      : rows(matrix_rows),
        cols(matrix_cols),
        vectors_in_row(ceil_div(cols, kVectorLength)),
        vectors(batch.entries(0, batch.ndim) * rows * vectors_in_row) {}

  [[nodiscard]] __device__ VectorPlace operator[](int64_t index) const {
    const int64_t line = index / vectors_in_row;
    const int64_t col = (index - line * vectors_in_row) * kVectorLength;
    const int64_t entry = line < rows ? 0 : line / rows;
    return {entry, line - entry * rows, col, {0, clipped(col, kVectorLength, cols)}};
  }
};

__device__ __forceinline__ int64_t vector_offset(const View& view, const Batch& batch, const VectorPlace& vector) {
  return entry_offset(view, batch, vector.entry) + place_offset(view, {0, vector.row, vector.col});
}

}  // namespace bsgemm::cuda
