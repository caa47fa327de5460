// The panel family's schedules, which are built with the plan.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "cuda/kernel.h"
#include "cuda/table_builder.h"
#include "schedule/panels.h"

namespace bsgemm::cuda::hopper {

inline constexpr std::string_view kPanelFamily = "panel";

/// The orders for the latest few numbers of row tiles, since making one takes longer than a launch.
class RecentOrders {
 public:
  template <typename Make>
  schedule::PanelOrder find(int32_t row_tiles, Make make) {
    const std::scoped_lock lock(mutex_);
    const auto* known = std::ranges::find(row_tiles_, row_tiles);
    if (known != row_tiles_.end()) return orders_[known - row_tiles_.begin()];
    latest_ = (latest_ + 1) % kCount;
    row_tiles_[latest_] = row_tiles;
    return orders_[latest_] = make(row_tiles);
  }

 private:
  static constexpr size_t kCount = 8;
  std::mutex mutex_;
  size_t latest_ = 0;
  std::array<int32_t, kCount> row_tiles_{};
  std::array<schedule::PanelOrder, kCount> orders_;
};

struct PanelSchedule {
  std::string_view variant;
  schedule::PanelCost cost;
  int box_width;
  size_t heads = 0, steps = 0, words = 0;  ///< Among the plan's tables.
  int32_t most_parts = 1;                  ///< If more, the panels are segments, and write slots in the workspace.
  int32_t slots = 0;
  size_t first_slots = 0;  ///< Among the plan's tables.
  std::unique_ptr<RecentOrders> orders = std::make_unique<RecentOrders>();
};

/// For forward or backward_input: a few variants, each whole and cut into segments.
std::vector<PanelSchedule> build_panel_schedules(const Layer& layer, ProductKind product, const DeviceTraits& device,
                                                 TableBuilder& tables);

}  // namespace bsgemm::cuda::hopper
