#include "cuda/dispatch/tuning.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <type_traits>

#include "core/hint.h"
#include "cuda/runtime/status.h"

namespace bsgemm::cuda {
namespace {

template <auto kRelease>
struct Release {
  void operator()(auto* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

/// The operands of all three products, and the stream that they are timed on.
class Bench {
 public:
  explicit Bench(const Layer& layer) : layer_(layer) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream to tune on");
    stream_.reset(stream);
    for (auto& owned : events_) {
      cudaEvent_t event = nullptr;
      check(cudaEventCreate(&event), "creating an event to tune with");
      owned.reset(event);
    }
    const Geometry& geometry = layer.pattern.geometry();
    x_ = add_matrices(1, layer.batch_hint, geometry.rows);
    y_ = add_matrices(1, layer.batch_hint, geometry.cols);
    w_ = layer.storage == Storage::kDense
             ? add_matrices(1, geometry.rows, geometry.cols)
             : add_matrices(layer.pattern.blocks(), geometry.block_rows, geometry.block_cols);
  }

  [[nodiscard]] Product product(ProductKind kind) const {
    const std::array<std::array<View, 3>, 3> operands = {{{x_, w_, y_}, {y_, w_, x_}, {x_, y_, w_}}};
    const auto& [a, b, out] = operands.at(index_of(kind));
    return {.kind = kind, .storage = layer_.storage, .rows = layer_.batch_hint, .a = a, .b = b, .out = out};
  }

  /// In milliseconds. A candidate that starts far behind `best` is not timed with care.
  [[nodiscard]] float time(const Candidate& candidate, const Product& product, float best) const {
    constexpr float kHopeless = 2, kRoundMilliseconds = 0.5F;
    constexpr int kRounds = 3, kMostLaunches = 16;
    fill();
    static_cast<void>(time_launches(candidate, product, 1));
    float least = time_launches(candidate, product, 1);
    const auto launches = static_cast<int>(std::clamp<float>(kRoundMilliseconds / least, 1, kMostLaunches));
    for (int round = 0; round < kRounds; round++) {
      least = std::min(least, time_launches(candidate, product, launches));
      if (least > kHopeless * best) break;
    }
    return least;
  }

 private:
  struct Buffer {
    Owned<void*, cudaFree> data;
    size_t bytes;
  };

  View add_matrices(int64_t count, int64_t rows, int64_t cols) {
    size_t bytes = size_of(layer_.dtype);
    for (const int64_t extent : {count, rows, cols}) {
      if (__builtin_mul_overflow(bytes, extent, &bytes)) fail(BSGEMM_OUT_OF_MEMORY, "the data to tune on is too large");
    }
    void* data = nullptr;
    check(cudaMalloc(&data, bytes), "allocating the data to tune on");
    buffers_.at(buffer_count_++) = {Owned<void*, cudaFree>(data), bytes};
    return {data, layer_.dtype, rows > 1 ? cols : 0, cols > 1 ? 1 : 0, count > 1 ? rows * cols : 0};
  }

  /// With a number that is small and finite in every type, since each product overwrites another's input.
  void fill() const {
    for (const Buffer& buffer : buffers_) {
      check(cudaMemsetAsync(buffer.data.get(), 0x2D, buffer.bytes, stream_.get()), "filling the data to tune on");
    }
  }

  [[nodiscard]] float time_launches(const Candidate& candidate, const Product& product, int launches) const {
    const auto& [start, end] = events_;
    check(cudaEventRecord(start.get(), stream_.get()), "timing a kernel");
    for (int i = 0; i < launches; i++) candidate.run(product, {.stream = stream_.get()});
    check(cudaEventRecord(end.get(), stream_.get()), "timing a kernel");
    check(cudaEventSynchronize(end.get()), "timing a kernel");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "timing a kernel");
    return milliseconds / static_cast<float>(launches);
  }

  const Layer& layer_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, 2> events_;
  std::array<Buffer, 3> buffers_{};
  size_t buffer_count_ = 0;
  View x_, y_, w_;
};

struct Leader {
  std::string_view hint;
  float milliseconds = std::numeric_limits<float>::infinity();
  bool tensor_cores = false;
};

}  // namespace

std::string find_fastest(const Layer& layer, std::span<const std::string> hints,
                         const std::function<Candidate(const std::string& hint)>& prepare) {
  const Bench bench(layer);
  std::array<Leader, kProductKinds.size()> leaders;
  for (const std::string& hint : hints) {
    const Candidate candidate = prepare(hint);
    for (const ProductKind kind : kProductKinds) {
      const Product product = bench.product(kind);
      const CallInfo info = candidate.describe(product);
      Leader& leader = leaders.at(index_of(kind));
      const std::optional<HintEntry> named = find_hint(hint, info.family);
      // Without tensor cores, a large product would take long to lose.
      if (!named || named->variant != info.variant || (leader.tensor_cores && !info.tensor_cores)) continue;
      const float milliseconds = bench.time(candidate, product, leader.milliseconds);
      if (milliseconds < leader.milliseconds) leader = {hint, milliseconds, info.tensor_cores};
    }
  }
  std::string winners;
  for (const ProductKind kind : kProductKinds) {
    winners.append(winners.empty() ? "" : ",").append(hint_prefix(kind)).append(leaders.at(index_of(kind)).hint);
  }
  return winners;
}

}  // namespace bsgemm::cuda
