// The spmm family's schedules, which are built with the plan.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "cuda/kernels/spmm/schedule/tiling.h"
#include "cuda/runtime/family.h"
#include "cuda/runtime/table_builder.h"

namespace bsgemm::cuda::sm90 {

inline constexpr std::string_view kSpmmFamily = "spmm";

/// The orders for the latest few numbers of row tiles, since making one takes longer than a launch.
class RecentSchedulers {
 public:
  template <typename Make>
  schedule::TileScheduler find(int32_t row_tiles, Make make) {
    const std::scoped_lock lock(mutex_);
    const auto* known = std::ranges::find(row_tiles_, row_tiles);
    if (known != row_tiles_.end()) return schedulers_[known - row_tiles_.begin()];
    latest_ = (latest_ + 1) % kCount;
    row_tiles_[latest_] = row_tiles;
    return schedulers_[latest_] = make(row_tiles);
  }

 private:
  static constexpr size_t kCount = 8;
  std::mutex mutex_;
  size_t latest_ = 0;
  std::array<int32_t, kCount> row_tiles_{};
  std::array<schedule::TileScheduler, kCount> schedulers_;
};

struct SpmmSchedule {
  std::string_view variant;
  schedule::SpmmCost cost;
  int box_width;
  size_t heads = 0, steps = 0, words = 0;  ///< Among the plan's tables.
  int32_t most_parts = 1;                  ///< If more, the CTA tiles are splits, and write partials in the workspace.
  int32_t partials = 0;
  size_t first_partials = 0;  ///< Among the plan's tables.
  std::unique_ptr<RecentSchedulers> schedulers = std::make_unique<RecentSchedulers>();
};

/// For forward or backward_input: a few variants, each whole and cut into splits.
std::vector<SpmmSchedule> build_spmm_schedules(const Layer& layer, ProductKind product, const Gpu& gpu,
                                               TableBuilder& tables);

}  // namespace bsgemm::cuda::sm90
