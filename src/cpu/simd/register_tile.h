// The register-blocked micro-kernel that all three products share.
#pragma once

#include "cpu/simd/vector.h"

namespace bsgemm::cpu::simd {

template <typename S>
class RegisterTile {
  using Real = typename S::Real;
  using Vector = typename S::Vector;
  static constexpr int kRows = S::Isa::kTileRows, kVectors = S::Isa::kTileVectors;
  static constexpr int kVectorsInLine = kCacheLine / S::Isa::kBytes;

 public:
  static void accumulate(const Accumulation<Real>& work) {
    const int64_t tiles = (work.height + kRows - 1) / kRows * ((work.vector_count + kVectors - 1) / kVectors);
    Place place{0, 0, 0, (work.upcoming_bytes + tiles - 1) / tiles};
    if (work.scalar_stride == 1) {
      sweep_vectors<kVectors, true>(work, place);
    } else {
      sweep_vectors<kVectors, false>(work, place);
    }
  }

 private:
  /// The next tile. Each prefetches its own share of the upcoming memory, so that the requests are spread evenly.
  struct Place {
    int64_t row, vector;
    int64_t prefetched, share;  ///< In bytes per term.
  };

  template <int Vectors, bool Adjacent>
  static void sweep_vectors(const Accumulation<Real>& work, Place& place) {
    for (int64_t left = work.vector_count - place.vector; left >= Vectors; left -= Vectors) {
      // A lone vector has too few sums to hide the latency, so four are taken as two pairs.
      if (Vectors == 3 && left == 4) break;
      place.row = 0;
      sweep_rows<Vectors == 1 ? 8 : kRows, Vectors, Adjacent>(work, place);
      place.vector += Vectors;
    }
    if constexpr (Vectors > 1) sweep_vectors<Vectors - 1, Adjacent>(work, place);
  }

  template <int Rows, int Vectors, bool Adjacent>
  static void sweep_rows(const Accumulation<Real>& work, Place& place) {
    for (; place.row + Rows <= work.height; place.row += Rows) {
      // Prefetching in the loop costs a tenth on a core that two threads share, and after the first tile the vectors
      // are near. Low tiles are too rare to be compiled twice.
      if (place.row > 0 && work.upcoming_stride == 0) {
        sum_tile<Rows, Vectors, Adjacent || Rows == 1, (Rows < kRows)>(work, place);
      } else {
        sum_tile<Rows, Vectors, Adjacent || Rows == 1, true>(work, place);
      }
      place.prefetched += place.share;
    }
    if constexpr (Rows > 1) sweep_rows<Rows / 2, Vectors, Adjacent>(work, place);
  }

  static Real* corner_of(const Accumulation<Real>& work, const Place& place) {
    return work.sums + place.row * work.sums_stride + place.vector * S::kLanes;
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void prefetch_sums(const Accumulation<Real>& work, const Place& place) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++) {
      const Real* row = corner_of(work, place) + i * work.sums_stride;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; v += kVectorsInLine) __builtin_prefetch(row + v * S::kLanes);
    }
  }

  [[gnu::always_inline]] static void prefetch_upcoming(const std::byte* upcoming, int64_t bytes) {
    for (int64_t byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(upcoming + byte, 0, 2);
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void store_sums(const Vector (&sums)[Rows][Vectors], const Accumulation<Real>& work,
                                                const Place& place) {
    const int64_t stride = work.sums_stride;
    const bool adds = work.adds;
    Real* const corner = corner_of(work, place);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++) {
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; v++) {
        Real* target = corner + i * stride + v * S::kLanes;
        S::store(target, adds ? S::load(target) + sums[i][v] : sums[i][v]);
      }
    }
  }

  /// Not inlined, so that the loop has every register to itself. Nor is the loop unrolled: GCC then spills the sums.
  template <int Rows, int Vectors, bool Adjacent, bool PrefetchesEachTerm>
  [[gnu::noinline]] static void sum_tile(const Accumulation<Real>& work, const Place& place) {
    const int64_t scalar_stride = Adjacent ? 1 : work.scalar_stride;
    const int32_t* offsets = work.vector_offsets + place.vector;
    const bool is_strided = PrefetchesEachTerm && work.upcoming_stride != 0;
    const int64_t upcoming_step = is_strided ? work.upcoming_stride : place.share;
    if (work.sums_are_far) prefetch_sums<Rows, Vectors>(work, place);
    Vector sums[Rows][Vectors] = {};
    for (const Run<Real>* run = work.runs; run != work.runs + work.run_count; run++) {
      const Real* scalars = run->scalars + place.row * work.scalar_stride;
      const Real* vectors = run->vectors;
      const std::byte* upcoming = run->upcoming + place.prefetched * (is_strided ? 1 : run->terms);
      const Real* const end = vectors + run->terms * work.vector_step;
      const int64_t ahead = run->vectors_ahead;
      if constexpr (!PrefetchesEachTerm) prefetch_upcoming(upcoming, place.share * run->terms);
      do {
        Vector terms[Vectors];
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; v++) terms[v] = S::load(vectors + offsets[v]);
#pragma GCC unroll 8
        for (int i = 0; i < Rows; i++) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; v++)
            sums[i][v] = S::multiply_add(sums[i][v], scalars[i * scalar_stride], terms[v]);
        }
        if constexpr (PrefetchesEachTerm) {
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; v += kVectorsInLine) __builtin_prefetch(vectors + ahead + offsets[v]);
          __builtin_prefetch(upcoming, 0, 2);
          upcoming += upcoming_step;
        }
        scalars += work.scalar_step;
        vectors += work.vector_step;
      } while (vectors != end);
    }
    store_sums(sums, work, place);
  }
};

}  // namespace bsgemm::cpu::simd
