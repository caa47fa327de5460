#include "cuda/kernels/spmm/schedule/mma_steps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "cuda/schedule/costs.h"
#include "cuda/schedule/sm80_stages.h"

namespace bsgemm::schedule {
namespace {

constexpr int kLineBytes = 128, kStripBits = mma_step::kPlaceShift;
constexpr int kMostColumns = kCtaSlices;

/// The lines of the grid that each tile takes: runs of 32 features at least, so that results leave in whole sectors.
Groups group_columns(const SubblockGrid& grid, int cols) {
  const int run = std::max(32 / grid.side, 1);
  const Groups runs = group_in_order(grid.lines.count(), run);
  Footprints depths(runs.count(), grid.crosses);
  for (int32_t line = 0; line < grid.lines.count(); line++) {
    for (const LineEntry& subblock : grid.lines[line]) depths.add(line / run, subblock.cross);
  }
  Groups tiles = group_by_overlap(depths, cols / grid.side / run), columns{cols / grid.side, {}};
  for (auto first = tiles.members.begin(); first != tiles.members.end(); first += tiles.size) {
    std::ranges::sort(first, first + tiles.size, {}, [](int32_t member) { return static_cast<uint32_t>(member); });
  }
  for (const int32_t member : tiles.members) {
    for (int i = 0; i < run; i++) columns.members.push_back(member < 0 ? -1 : runs[member][i]);
  }
  return columns;
}

/// A depth at which some of a tile's columns have a subblock.
struct Slot {
  int32_t feature;
  uint32_t columns;
  std::array<int32_t, kMostColumns> blocks;
};

class MmaStepWriter {
 public:
  MmaStepWriter(const MmaSpmmProblem& problem, int shape, int cols, const GpuSpec& gpu)
      : problem_(problem),
        shape_(kMmaSpmmShapes.at(shape)),
        gpu_(gpu),
        slot_depth_(shape_.slot_bytes / problem.element_bytes),
        tiles_(group_columns(problem.grid, cols)) {
    tables_.format = {shape, room_for_subblocks()};
    tables_.cost = {.shape = {.row_groups = shape_.rows / kStripRows, .strips = cols / kStripWidth},
                    .stages = sm80_stages(gpu, tables_.format.stage_bytes())};
  }

  MmaSpmmTables write() && {
    std::vector<std::pair<double, TileHead>> heads;
    for (int32_t tile = 0; tile < tiles_.count(); tile++) {
      lines_ = tiles_[tile];
      clocks_ = kTileClocks + kResultClocks * tiles_.size * shape_.width * shape_.rows * problem_.element_bytes;
      TileHead head{steps_};
      place_features(head);
      pack_steps(list_slots());
      if (steps_ == head.first_step || used_slots_ > 0) close_step();
      head.steps = steps_ - head.first_step;
      heads.emplace_back(clocks_, head);
    }
    std::ranges::sort(heads, {}, [](const auto& each) { return std::pair{-each.first, each.second.first_step}; });
    SpmmCost& cost = tables_.cost;
    for (const auto& [clocks, head] : heads) {
      tables_.heads.push_back(head);
      cost.col_tile_clocks.push_back(clocks);
      cost.row_tile_clocks += clocks;
    }
    add_row_tile_traffic(problem_, gpu_, cost);
    close_step();
    return std::move(tables_);
  }

 private:
  static constexpr double kTileClocks = 1500, kResultClocks = 1.0 / 20;  ///< The latter for each byte.
  static constexpr double kStepClocks = 330, kColumnClocks = 20, kFragmentClocks = 0.6, kLoadClocks = 1100;

  /// The columns in each strip. A narrow tile spreads them, to keep all warps at work.
  [[nodiscard]] int strip_size() const { return std::max(tiles_.size / shape_.strips(), 1); }

  /// Half of the most, if steps will seldom need more: the ring then has another stage.
  [[nodiscard]] int room_for_subblocks() const {
    const SubblockGrid& grid = problem_.grid;
    const double in_slot =
        std::max(static_cast<double>(grid.lines.entries.size()) / grid.crosses / tiles_.count(), 1.0);
    const int most = shape_.most_subblocks();
    const bool half_will_do = in_slot * shape_.slots <= 0.35 * most;
    return std::min(half_will_do ? most / 2 : most, tiles_.size * shape_.slots);
  }

  void place_features(TileHead& head) const {
    std::ranges::fill(head.features, -1);
    const int slices = shape_.width / kSliceWidth;
    for (int column = 0; column < tiles_.size; column++) {
      int32_t* features = head.features + column / strip_size() * kSlicesPerStrip + column % strip_size() * slices;
      for (int i = 0; i < slices && lines_[column] >= 0; i++)
        features[i] = lines_[column] * shape_.width + i * kSliceWidth;
    }
  }

  /// Merges the tile's lines.
  std::span<const Slot> list_slots() {
    constexpr int32_t kNone = std::numeric_limits<int32_t>::max();
    std::array<std::span<const LineEntry>, kMostColumns> left{};
    std::array<int32_t, kMostColumns> next{};
    const auto look = [&](int column) { next[column] = left[column].empty() ? kNone : left[column].front().cross; };
    for (int column = 0; column < kMostColumns; column++) {
      if (column < tiles_.size && lines_[column] >= 0) left[column] = problem_.grid.lines[lines_[column]];
      look(column);
    }
    slots_.clear();
    for (int32_t cross = std::ranges::min(next); cross != kNone; cross = std::ranges::min(next)) {
      Slot slot{cross * shape_.width};
      for (int column = 0; column < tiles_.size; column++) {
        if (next[column] != cross) continue;
        slot.columns |= 1U << column;
        slot.blocks[column] = left[column].front().block;
        left[column] = left[column].subspan(1);
        look(column);
      }
      for (const int32_t end = std::min(slot.feature + shape_.width, problem_.depth); slot.feature < end;
           slot.feature += slot_depth_) {
        slots_.push_back(slot);
      }
    }
    return slots_;
  }

  /// Slots that share a cache line go in one step if they can, which makes them one request to L2.
  void pack_steps(std::span<const Slot> slots) {
    const auto make_room_for = [&](std::span<const Slot> some) {
      int subblocks = used_subblocks_;
      for (const Slot& slot : some) subblocks += std::popcount(slot.columns);
      if (used_slots_ > 0 && (used_slots_ + std::ssize(some) > shape_.slots || subblocks > tables_.format.subblocks))
        close_step();
    };
    const auto line_of = [&](const Slot& slot) { return slot.feature / (kLineBytes / problem_.element_bytes); };
    while (!slots.empty()) {
      size_t count = 1;
      while (count < slots.size() && line_of(slots[count]) == line_of(slots[0])) count++;
      make_room_for(slots.first(count));
      for (const Slot& slot : slots.first(count)) {
        make_room_for({&slot, 1});
        add_slot(slot);
      }
      slots = slots.subspan(count);
    }
  }

  /// One with more subblocks than a step has room for is loaded again for the rest.
  void add_slot(const Slot& slot) {
    features_[used_slots_++] = slot.feature;
    for (uint32_t left = slot.columns; left != 0; left &= left - 1) {
      if (used_subblocks_ == tables_.format.subblocks) {
        close_step();
        features_[used_slots_++] = slot.feature;
      }
      const int column = std::countr_zero(left), place = used_slots_ - 1;
      const int bit = column / strip_size() * kStripBits + place * shape_.strip_columns() + column % strip_size();
      masks_ |= uint64_t{1} << bit;
      subblocks_[bit] = {static_cast<uint32_t>(slot.blocks[column]),
                         static_cast<uint32_t>(lines_[column] * shape_.width + place)};
      used_subblocks_++;
    }
  }

  void close_step() {
    tables_.words.resize(tables_.words.size() + mma_step::words(tables_.format.subblocks));
    uint32_t* words = &*(tables_.words.end() - mma_step::words(tables_.format.subblocks));
    for (int strip = 0, place = 0; strip < shape_.strips(); strip++) {
      const auto mask = static_cast<uint16_t>(masks_ >> strip * kStripBits);
      words[strip] = mask | place << mma_step::kPlaceShift;
      place += std::popcount(mask);
    }
    for (int slot = 0; slot < shape_.slots; slot++)
      words[mma_step::kSlotsAt + slot] = slot < used_slots_ ? features_[slot] : round_up(problem_.depth, 8);
    words += mma_step::kSubblocksAt;
    std::fill_n(words + size_t{2} * used_subblocks_, 2 * (tables_.format.subblocks - used_subblocks_), ~uint32_t{7});
    for (uint64_t left = masks_; left != 0; left &= left - 1)
      words = std::ranges::copy(subblocks_[std::countr_zero(left)], words).out;
    count_step();
    steps_++;
    masks_ = used_slots_ = used_subblocks_ = 0;
  }

  /// A tensor core's other instructions add to its multiplies' time, as they share its registers.
  void count_step() {
    constexpr double kFragmentBytes = 512, kFragmentMultiplyAdds = 16 * 16 * 16;
    const double input_bytes = used_slots_ * shape_.rows * shape_.slot_bytes;
    const double weight_bytes = used_subblocks_ * shape_.subblock_bytes();
    const double multiplies = weight_bytes / kFragmentBytes * shape_.rows / kSliceWidth;
    const double multiplying =
        multiplies * (kFragmentMultiplyAdds / gpu_.mma_multiply_adds_per_clock + kFragmentClocks);
    const double testing = kColumnClocks * shape_.strip_columns() * shape_.slots;
    clocks_ += overlapped(multiplying + kStepClocks + testing, kLoadClocks / (tables_.cost.stages - 1));
    tables_.cost.row_tile_bytes += input_bytes;
    tables_.cost.weight_bytes += weight_bytes;
  }

  const MmaSpmmProblem& problem_;
  const MmaSpmmShape& shape_;
  const GpuSpec& gpu_;
  int slot_depth_;
  Groups tiles_;
  MmaSpmmTables tables_;
  int32_t steps_ = 0;

  // The tile in hand.
  std::span<const int32_t> lines_;
  std::vector<Slot> slots_;
  double clocks_ = 0;

  // The step in hand.
  int used_slots_ = 0, used_subblocks_ = 0;
  uint64_t masks_ = 0;
  std::array<int32_t, 4> features_{};
  std::array<std::array<uint32_t, 2>, 64> subblocks_{};  ///< By their bit in the masks.
};

}  // namespace

void add_row_tile_traffic(const MmaSpmmProblem& problem, const GpuSpec& gpu, SpmmCost& cost) {
  const double feature_bytes = cost.shape.rows() * problem.element_bytes;
  const double output_bytes = feature_bytes * problem.grid.lines.count() * problem.grid.side;
  cost.row_tile_memory_bytes = std::min(cost.row_tile_bytes, feature_bytes * problem.depth) + output_bytes;
  cost.row_tile_bytes += cost.weight_bytes * gpu.costs->spmm.weight_share + output_bytes * gpu.costs->spmm.write_share;
}

bool fits_mma_spmm_tables(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int64_t elements = int64_t{pattern.blocks()} * geometry.block_rows * geometry.block_cols;
  return elements < int64_t{1} << 33 && std::max(geometry.rows, geometry.cols) <= int64_t{1} << 28;
}

MmaSpmmTables write_mma_spmm_tables(const MmaSpmmProblem& problem, int shape, int cols, const GpuSpec& gpu) {
  return MmaStepWriter(problem, shape, cols, gpu).write();
}

}  // namespace bsgemm::schedule
