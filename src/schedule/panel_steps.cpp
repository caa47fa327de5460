#include "schedule/panel_steps.h"

#include <algorithm>
#include <array>
#include <bit>

namespace bsgemm::schedule {
namespace {

constexpr int kMostRanks = 2;

/// What one chunk of the activations meets in a team, and where it is loaded.
struct ChunkUse {
  std::array<int, kMostRanks> cells{};
  std::array<uint32_t, kMostRanks> depths{};  ///< A byte for each strip, with a bit for each slice that it visits.
  int32_t step = 0;
  int slot = 0;  ///< In the step of the panel in hand.
};

/// What a CTA's step holds so far.
struct StepLoad {
  int bytes = 0, chunks = 0, cells = 0;
  uint32_t visits = 0;  ///< A byte for each strip.
};

/// A step of the panel in hand, while it is written.
struct OpenStep {
  size_t first_word = 0;
  uint32_t chunks = 0, cells = 0;
  std::array<uint32_t, kPanelWarpgroups> visited{};  ///< For each strip, bit `4 * slot + slice`.
};

/// The set bits of each byte's low half.
uint32_t count_by_byte(uint32_t bits) {
  bits -= bits >> 1 & 0x05050505;
  return (bits & 0x03030303) + (bits >> 2 & 0x03030303);
}

/// The set bits of each mask of a step.
constexpr auto kBitCounts = [] {
  std::array<uint8_t, 1 << (kStepChunks * kSlicesPerChunk)> counts{};
  for (size_t mask = 0; mask < counts.size(); mask++) counts[mask] = static_cast<uint8_t>(std::popcount(mask));
  return counts;
}();

/// Its passes over the cells take no branch that depends on the pattern, which would cost more than all the rest.
class StepWriter {
 public:
  StepWriter(const Geometry& geometry, Axis axis, const CellGrid& grid, const Strips& strips, const Teams& teams)
      : geometry_(geometry),
        axis_(axis),
        grid_(grid),
        strips_(strips),
        teams_(teams),
        shape_(teams.cost.shape),
        slices_per_cell_(grid.side / kSliceWidth),
        cell_bytes_(2 * grid.side * grid.side),
        uses_(ceil_div(grid.crosses, kChunkWidth / grid.side)),
        touched_(uses_.size() + 1) {}

  PanelTables write() && {
    // Growing the table would take as long as writing it. Pages that are reserved and not used cost nothing.
    constexpr size_t kMostReserved = size_t{1} << 24;
    const size_t cells = grid_.lines.entries.size();
    const size_t most_steps =
        std::min(cells * shape_.ranks, teams_.strips.count() * uses_.size()) + teams_.strips.count();
    const size_t most_words = most_steps * (cells_at(grid_.side, shape_.strips) + 1) + 2 * cells + kMostStepWords;
    tables_.words.reserve(std::min(most_words, kMostReserved));
    for (int32_t team = 0; team < teams_.cost.teams(); team++) {
      const std::span<const int32_t> chunks = survey(team);
      pack_steps(chunks);
      for (int rank = 0; rank < shape_.ranks; rank++) write_panel(team * shape_.ranks + rank, rank, chunks);
      for (const int32_t chunk : chunks) uses_[chunk] = {};
    }
    tables_.words.resize(tables_.words.size() + kMostStepWords);
    return std::move(tables_);
  }

 private:
  using TeamLoad = std::array<StepLoad, kMostRanks>;

  /// Calls `visit(strip, column of the strip, line of the cell grid)` for each of a panel's columns.
  template <typename Visit>
  void for_each_column(int32_t panel, Visit visit) const {
    for (int strip = 0; strip < shape_.strips && teams_.strips[panel][strip] >= 0; strip++) {
      int column = 0;
      for (const int32_t line : strips_.columns[teams_.strips[panel][strip]]) {
        if (line >= 0) visit(strip, column, line);
        column++;
      }
    }
  }

  [[nodiscard]] uint32_t depth_of(const LineEntry& cell) const { return cell.cross * slices_per_cell_; }
  [[nodiscard]] ChunkUse& use_of(const LineEntry& cell) { return uses_[depth_of(cell) / kSlicesPerChunk]; }

  /// Counts the cells that each chunk meets, and gives the chunks that meet any, in ascending order.
  std::span<const int32_t> survey(int32_t team) {
    size_t count = 0;
    for (int rank = 0; rank < shape_.ranks; rank++) {
      for_each_column(team * shape_.ranks + rank, [&](int strip, int, int32_t line) {
        for (const LineEntry& cell : grid_.lines[line]) {
          ChunkUse& use = use_of(cell);
          touched_[count] = static_cast<int32_t>(&use - uses_.data());
          count += static_cast<size_t>(use.cells[0] + use.cells[1] == 0);
          use.cells[rank]++;
          use.depths[rank] |= 1U << (8 * strip + depth_of(cell) % kSlicesPerChunk);
        }
      });
    }
    const auto chunks = std::span(touched_).first(count);
    std::ranges::sort(chunks);
    return chunks;
  }

  /// Whether the step still fits its limits. One chunk always does, but for its bytes.
  bool add_to(StepLoad& load, const ChunkUse& use, int rank) const {
    const int chunks = std::min(use.cells[rank], 1);
    load.bytes += chunks * shape_.row_groups * kChunkBytes + use.cells[rank] * cell_bytes_;
    load.chunks += chunks;
    load.cells += use.cells[rank];
    load.visits += count_by_byte(use.depths[rank]);
    const uint32_t most_visits = kListVisits * lists_per_column(grid_.side);
    const bool too_many_visits = ((load.visits + (0x7F - most_visits) * 0x01010101) & 0x80808080) != 0;
    return load.bytes <= shape_.step_bytes(load.chunks) && load.chunks <= kStepChunks &&
           load.cells <= most_step_cells(grid_.side) && !too_many_visits;
  }

  /// Starts a new step whenever a chunk and its cells would overflow either CTA's.
  void pack_steps(std::span<const int32_t> chunks) {
    loads_.clear();
    for (const int32_t chunk : chunks) {
      ChunkUse& use = uses_[chunk];
      TeamLoad load = loads_.empty() ? TeamLoad{} : loads_.back();
      if (loads_.empty() || !add_to(load[0], use, 0) || !add_to(load[1], use, 1)) {
        load = loads_.emplace_back();
        for (int rank = 0; rank < kMostRanks; rank++) add_to(load[rank], use, rank);
      }
      loads_.back() = load;
      use.step = static_cast<int32_t>(loads_.size()) - 1;
    }
  }

  void write_panel(int32_t panel, int rank, std::span<const int32_t> chunks) {
    PanelHead head{static_cast<int32_t>(tables_.steps.size()), static_cast<int32_t>(loads_.size())};
    std::ranges::fill(head.features, -1);
    open_steps(rank);
    place_chunks(chunks, rank);
    for (const OpenStep& step : open_) list_visits(step);
    for_each_column(panel, [&](int strip, int column, int32_t line) {
      for (int i = 0; i < slices_per_cell_; i++) {
        head.features[strip * kSlicesPerStrip + column * slices_per_cell_ + i] = line * grid_.side + i * kSliceWidth;
      }
      for (const LineEntry& cell : grid_.lines[line]) place_cell(strip, column, line, cell);
    });
    tables_.heads.push_back(head);
  }

  void open_steps(int rank) {
    open_.clear();
    size_t words = tables_.words.size();
    for (const TeamLoad& load : loads_) {
      const int bytes = round_up(std::max(load[0].bytes, load[1].bytes), 1024);
      tables_.steps.push_back(
          {static_cast<uint32_t>(words / 2), PanelStep::make_sizes(bytes, load[rank].chunks, load[rank].cells)});
      open_.push_back({words});
      words += round_up(cells_at(grid_.side, shape_.strips) + load[rank].cells * words_per_cell(grid_.side), 2);
    }
    tables_.steps.push_back({static_cast<uint32_t>(words / 2), PanelStep::make_sizes(shape_.result_bytes(), 0, 0)});
    tables_.words.resize(words + cells_at(grid_.side, shape_.strips));
  }

  /// Chunks that both CTAs need take the last slots, since a multicast writes to the same place in each. The two take
  /// turns to load them.
  void place_chunks(std::span<const int32_t> chunks, int rank) {
    int turn = 0;
    for (const bool shared : {false, true}) {
      for (const int32_t chunk : chunks) {
        ChunkUse& use = uses_[chunk];
        if (use.cells[rank] == 0 || (use.cells[1 - rank] > 0) != shared) continue;
        Route route = Route::kOwn;
        if (shared) route = turn++ % 2 == rank ? Route::kToBoth : Route::kFromPeer;
        OpenStep& step = open_[use.step];
        use.slot = static_cast<int>(step.chunks++);
        tables_.words[step.first_word + use.slot] = ChunkLoad::make(chunk, route).bits;
        for (int strip = 0; strip < kPanelWarpgroups; strip++) {
          step.visited[strip] |= (use.depths[rank] >> 8 * strip & 0xF) << use.slot * kSlicesPerChunk;
        }
      }
    }
  }

  [[nodiscard]] uint32_t* lists_of(const OpenStep& step, int strip, int column) {
    const int list = strip * lists_per_strip(grid_.side) + column * lists_per_column(grid_.side);
    return &tables_.words[step.first_word + kListsAt + static_cast<size_t>(list) * kListWords];
  }

  /// Gives every column its strip's visits, with no cell yet.
  void list_visits(const OpenStep& step) {
    const int words = lists_per_column(grid_.side) * kListWords;
    for (int strip = 0; strip < shape_.strips; strip++) {
      uint32_t* first = lists_of(step, strip, 0);
      int index = 0;
      for (uint32_t left = step.visited[strip]; left != 0; index++) {
        const auto position = static_cast<uint32_t>(std::countr_zero(left));
        left &= left - 1;
        first[index / 2] |= (position | visit::kMade | (left != 0 ? visit::kFollowed : 0)) << index % 2 * 16;
      }
      for (int word = words; word < lists_per_strip(grid_.side) * kListWords; word++) first[word] = first[word - words];
    }
  }

  void place_cell(int strip, int column, int32_t line, const LineEntry& cell) {
    const ChunkUse& use = use_of(cell);
    OpenStep& step = open_[use.step];
    const uint32_t bit = 1U << (use.slot * kSlicesPerChunk + depth_of(cell) % kSlicesPerChunk);
    const uint32_t index = kBitCounts[step.visited[strip] & (bit - 1)];
    const uint32_t offset = step.cells * cell_bytes_;
    lists_of(step, strip, column)[index / 2] |= (visit::kPresent | offset / 16) << index % 2 * 16;
    const size_t word = cells_at(grid_.side, shape_.strips) + step.cells++ * words_per_cell(grid_.side);
    describe_cell(line, cell, &tables_.words[step.first_word + word]);
  }

  void describe_cell(int32_t line, const LineEntry& cell, uint32_t* words) const {
    if (words_per_cell(grid_.side) == 2) {
      words[0] = cell.block;
      words[1] = cell.cross | static_cast<uint32_t>(line) << 16;
      return;
    }
    int64_t offset = int64_t{cell.block} * geometry_.block_rows * geometry_.block_cols;
    if (geometry_.block_rows > grid_.side || geometry_.block_cols > grid_.side) {
      const int32_t row = (axis_ == Axis::kColumns ? cell.cross : line) * grid_.side;
      const int32_t col = (axis_ == Axis::kColumns ? line : cell.cross) * grid_.side;
      offset += row % geometry_.block_rows * geometry_.block_cols + col % geometry_.block_cols;
    }
    words[0] = static_cast<uint32_t>(offset / 8);
  }

  const Geometry& geometry_;
  Axis axis_;
  const CellGrid& grid_;
  const Strips& strips_;
  const Teams& teams_;
  PanelShape shape_;
  int slices_per_cell_, cell_bytes_;
  PanelTables tables_;
  std::vector<TeamLoad> loads_;  ///< For each step of the team in hand.
  std::vector<OpenStep> open_;
  std::vector<ChunkUse> uses_;  ///< For the team in hand, and zero between teams.
  std::vector<int32_t> touched_;
};

}  // namespace

bool fits_panel_tables(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int side = cell_side(geometry);
  const int64_t elements = int64_t{pattern.blocks()} * geometry.block_rows * geometry.block_cols;
  const int64_t longest = words_per_cell(side) == 2 ? int64_t{side} << 16 : int64_t{1} << 30;
  return elements < int64_t{1} << 33 && std::max(geometry.rows, geometry.cols) <= longest;
}

PanelTables write_panel_tables(const Geometry& geometry, Axis axis, const CellGrid& grid, const Strips& strips,
                               const Teams& teams) {
  return StepWriter(geometry, axis, grid, strips, teams).write();
}

}  // namespace bsgemm::schedule
