#include "cuda/kernels/spmm/schedule/steps.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cuda/schedule/index_set.h"

namespace bsgemm::schedule {
namespace {

constexpr int kMostRanks = 2;

/// What one chunk of the activations meets in a column tile, and where it is loaded.
struct ChunkUse {
  std::array<int, kMostRanks> subblocks{};
  std::array<uint32_t, kMostRanks> depths{};  ///< A byte for each strip, with a bit for each slice that it multiplies.
  int32_t step = 0;
  int place = 0;  ///< In the step of the CTA tile in hand.
};

/// What a CTA's step holds so far.
struct StepLoad {
  int bytes = 0, chunks = 0, subblocks = 0;
  uint32_t mma_ops = 0;  ///< A byte for each strip.
};

/// A step of the CTA tile in hand, while it is written.
struct OpenStep {
  size_t first_word = 0;
  uint32_t chunks = 0, subblocks = 0;
  std::array<uint32_t, kSpmmWarpgroups> depths_used{};  ///< For each strip, bit `4 * place + slice`.
};

/// The set bits of each byte's low half.
uint32_t count_by_byte(uint32_t bits) {
  bits -= bits >> 1 & 0x05050505;
  return (bits & 0x03030303) + (bits >> 2 & 0x03030303);
}

constexpr size_t kStepDepthMasks = 1 << (kStepChunks * kSlicesPerChunk);

/// The set bits of each mask of a step's depths.
constexpr auto kBitCounts = [] {
  std::array<uint8_t, kStepDepthMasks> counts{};
  for (size_t mask = 0; mask < counts.size(); mask++) counts[mask] = static_cast<uint8_t>(std::popcount(mask));
  return counts;
}();

/// For each such mask, a column's lists while it has no subblock. No step has more MMA ops than these hold.
constexpr auto kEmptyLists = [] {
  std::array<std::array<uint32_t, 2 * kListWords>, kStepDepthMasks> lists{};
  for (uint32_t mask = 0; mask < lists.size(); mask++) {
    for (uint32_t left = mask, index = 0; left != 0 && index < 2 * kListMmaOps; index++) {
      const auto position = static_cast<uint32_t>(std::countr_zero(left));
      left &= left - 1;
      lists[mask][index / 2] |= (position | mma_op::kMade | (left != 0 ? mma_op::kFollowed : 0)) << index % 2 * 16;
    }
  }
  return lists;
}();

/// Its passes over the subblocks take no branch that depends on the pattern, which would cost more than all the rest.
class StepWriter {
 public:
  StepWriter(const Geometry& geometry, Axis axis, const SubblockGrid& grid, const Strips& strips,
             const ColTiles& col_tiles)
      : geometry_(geometry),
        axis_(axis),
        grid_(grid),
        strips_(strips),
        col_tiles_(col_tiles),
        shape_(col_tiles.cost.shape),
        format_(strips.format),
        slices_per_subblock_(format_.slices()),
        subblock_bytes_(format_.room()),
        lists_per_column_(format_.lists_per_column()),
        lists_per_strip_(format_.lists_per_strip()),
        subblocks_at_(format_.subblocks_at(shape_.strips)),
        uses_(ceil_div(grid.crosses, format_.subblocks_per_chunk())),
        touched_(uses_.size()) {}

  SpmmTables write() && {
    // Growing the table would take as long as writing it. Pages that are reserved and not used cost nothing.
    constexpr size_t kMostReserved = size_t{1} << 24;
    const size_t subblocks = grid_.lines.entries.size();
    const size_t most_steps =
        std::min(subblocks * shape_.ranks, col_tiles_.strips.count() * uses_.size()) + col_tiles_.strips.count();
    const size_t most_words = most_steps * (subblocks_at_ + 1) + 2 * subblocks + kMostStepWords;
    tables_.words.reserve(std::min(most_words, kMostReserved));
    for (int32_t col_tile = 0; col_tile < col_tiles_.cost.col_tiles(); col_tile++) {
      const std::span<const int32_t> chunks = survey(col_tile);
      pack_steps(chunks);
      for (int rank = 0; rank < shape_.ranks; rank++) write_cta_tile(col_tile * shape_.ranks + rank, rank, chunks);
      for (const int32_t chunk : chunks) uses_[chunk] = {};
    }
    tables_.words.resize(tables_.words.size() + kMostStepWords);
    return std::move(tables_);
  }

 private:
  using ColTileLoad = std::array<StepLoad, kMostRanks>;

  /// Calls `body(strip, column of the strip, line of the subblock grid)` for each of a CTA tile's columns.
  template <typename Body>
  void for_each_column(int32_t cta_tile, Body body) const {
    for (int strip = 0; strip < shape_.strips && col_tiles_.strips[cta_tile][strip] >= 0; strip++) {
      int column = 0;
      for (const int32_t line : strips_.columns[col_tiles_.strips[cta_tile][strip]]) {
        if (line >= 0) body(strip, column, line);
        column++;
      }
    }
  }

  /// Counts the subblocks that each chunk meets, and gives the chunks that meet any, in ascending order.
  std::span<const int32_t> survey(int32_t col_tile) {
    const uint32_t slices = slices_per_subblock_;
    for (int rank = 0; rank < shape_.ranks; rank++) {
      for_each_column(col_tile * shape_.ranks + rank, [&](int strip, int, int32_t line) {
        for (const LineEntry& subblock : grid_.lines[line]) {
          const uint32_t depth = subblock.cross * slices;
          ChunkUse& use = uses_[depth / kSlicesPerChunk];
          touched_.add(depth / kSlicesPerChunk);
          use.subblocks[rank]++;
          use.depths[rank] |= 1U << (8 * strip + depth % kSlicesPerChunk);
        }
      });
    }
    touched_.move_to(chunks_);
    return chunks_;
  }

  /// Whether the step still fits its limits. One chunk always does, but for its bytes.
  bool add_to(StepLoad& load, const ChunkUse& use, int rank) const {
    const int chunks = std::min(use.subblocks[rank], 1);
    load.bytes += chunks * shape_.row_groups * kChunkBytes + use.subblocks[rank] * subblock_bytes_;
    load.chunks += chunks;
    load.subblocks += use.subblocks[rank];
    load.mma_ops += count_by_byte(use.depths[rank]);
    const uint32_t most_mma_ops = kListMmaOps * lists_per_column_;
    const bool too_many_mma_ops = ((load.mma_ops + (0x7F - most_mma_ops) * 0x01010101) & 0x80808080) != 0;
    return load.bytes <= shape_.step_bytes(load.chunks, format_) && load.chunks <= kStepChunks &&
           load.subblocks <= format_.most_step_subblocks() && !too_many_mma_ops;
  }

  /// Starts a new step whenever a chunk and its subblocks would overflow either CTA's.
  void pack_steps(std::span<const int32_t> chunks) {
    loads_.clear();
    for (const int32_t chunk : chunks) {
      ChunkUse& use = uses_[chunk];
      ColTileLoad load = loads_.empty() ? ColTileLoad{} : loads_.back();
      if (loads_.empty() || !add_to(load[0], use, 0) || !add_to(load[1], use, 1)) {
        load = loads_.emplace_back();
        for (int rank = 0; rank < kMostRanks; rank++) add_to(load[rank], use, rank);
      }
      loads_.back() = load;
      use.step = static_cast<int32_t>(loads_.size()) - 1;
    }
  }

  void write_cta_tile(int32_t cta_tile, int rank, std::span<const int32_t> chunks) {
    TileHead head{static_cast<int32_t>(tables_.steps.size()), static_cast<int32_t>(loads_.size())};
    std::ranges::fill(head.features, -1);
    open_steps(rank);
    place_chunks(chunks, rank);
    if (lists_per_column_ == 1) {
      list_mma_ops<kListWords>();
    } else {
      list_mma_ops<2 * kListWords>();
    }
    for_each_column(cta_tile, [&](int strip, int column, int32_t line) {
      for (int feature = 0; feature < grid_.side; feature += kSliceWidth) {
        head.features[(strip * kStripWidth + column * grid_.side + feature) / kSliceWidth] =
            line * grid_.side + feature;
      }
      write_column(strip, column, line);
    });
    tables_.heads.push_back(head);
  }

  void open_steps(int rank) {
    open_.assign(loads_.size(), {});
    const size_t first_step = tables_.steps.size();
    tables_.steps.resize(first_step + loads_.size() + 1);
    KStep* step = &tables_.steps[first_step];
    size_t words = tables_.words.size();
    for (size_t i = 0; const ColTileLoad& load : loads_) {
      const int bytes = round_up(std::max(load[0].bytes, load[1].bytes), 1024);
      *step++ = {static_cast<uint32_t>(words / 2), KStep::make_sizes(bytes, load[rank].chunks, load[rank].subblocks)};
      open_[i++].first_word = words;
      words += round_up(subblocks_at_ + load[rank].subblocks * format_.words(), 2);
    }
    *step = {static_cast<uint32_t>(words / 2), KStep::make_sizes(shape_.result_bytes(), 0, 0)};
    tables_.words.resize(words + subblocks_at_);
  }

  /// Chunks that both CTAs need take the last places, since a multicast writes to the same place in each. The two take
  /// turns to load them.
  void place_chunks(std::span<const int32_t> chunks, int rank) {
    int turn = 0;
    for (const bool shared : {false, true}) {
      for (const int32_t chunk : chunks) {
        ChunkUse& use = uses_[chunk];
        if (use.subblocks[rank] == 0 || (use.subblocks[1 - rank] > 0) != shared) continue;
        LoadMode mode = LoadMode::kOwn;
        if (shared) mode = turn++ % 2 == rank ? LoadMode::kMulticast : LoadMode::kFromPeer;
        OpenStep& step = open_[use.step];
        use.place = static_cast<int>(step.chunks++);
        tables_.words[step.first_word + use.place] = ChunkLoad::make(chunk, mode).bits;
        for (int strip = 0; strip < kSpmmWarpgroups; strip++) {
          step.depths_used[strip] |= (use.depths[rank] >> 8 * strip & 0xF) << use.place * kSlicesPerChunk;
        }
      }
    }
  }

  /// Gives every column its strip's MMA ops, with no subblock yet.
  template <int kColumnWords>
  void list_mma_ops() {
    const int strips = shape_.strips, columns = lists_per_strip_ / lists_per_column_;
    for (const OpenStep& step : open_) {
      uint32_t* lists = &tables_.words[step.first_word + kListsAt];
      for (int strip = 0; strip < strips; strip++) {
        const auto empty = kEmptyLists[step.depths_used[strip]];
        for (int column = 0; column < columns; column++) lists = std::copy_n(empty.begin(), kColumnWords, lists);
      }
    }
  }

  /// Calls `describe(subblock, words)` with the place of each one's description.
  template <typename Describe>
  void place_subblocks(int strip, int column, int32_t line, Describe describe) {
    // As members, these would be read again after every store.
    const uint32_t lists_at = kListsAt + (strip * lists_per_strip_ + column * lists_per_column_) * kListWords;
    const uint32_t slices = slices_per_subblock_, units = subblock_bytes_ / 16, first = subblocks_at_;
    const uint32_t words_each = format_.words();
    for (const LineEntry subblock : grid_.lines[line]) {
      const uint32_t depth = subblock.cross * slices;
      const ChunkUse& use = uses_[depth / kSlicesPerChunk];
      OpenStep& step = open_[use.step];
      const uint32_t bit = 1U << (use.place * kSlicesPerChunk + depth % kSlicesPerChunk);
      const uint32_t index = kBitCounts[step.depths_used[strip] & (bit - 1)], number = step.subblocks++;
      uint32_t* words = &tables_.words[step.first_word];
      words[lists_at + index / 2] |= (mma_op::kPresent | number * units) << index % 2 * 16;
      describe(subblock, words + first + size_t{number} * words_each);
    }
  }

  void write_column(int strip, int column, int32_t line) {
    if (format_.words() == 2) {
      place_subblocks(strip, column, line, [line](LineEntry subblock, uint32_t* words) {
        words[0] = subblock.block;
        words[1] = subblock.cross | static_cast<uint32_t>(line) << 16;
      });
    } else if (geometry_.block_rows == grid_.side && geometry_.block_cols == grid_.side) {
      place_subblocks(strip, column, line, [units = format_.bytes() / 16U](LineEntry subblock, uint32_t* words) {
        words[0] = subblock.block * units;
      });
    } else {
      place_subblocks(strip, column, line, [&](LineEntry subblock, uint32_t* words) {
        words[0] = static_cast<uint32_t>(offset_in_weights(line, subblock) * format_.weight_bytes / 16);
      });
    }
  }

  /// In elements.
  [[nodiscard]] int64_t offset_in_weights(int32_t line, LineEntry subblock) const {
    const int32_t row = (axis_ == Axis::kColumns ? subblock.cross : line) * grid_.side;
    const int32_t col = (axis_ == Axis::kColumns ? line : subblock.cross) * grid_.side;
    const int32_t down = row % geometry_.block_rows, across = col % geometry_.block_cols;
    return int64_t{subblock.block} * geometry_.block_rows * geometry_.block_cols +
           (format_.weight_bytes == 2 ? down * geometry_.block_cols + across : across * geometry_.block_rows + down);
  }

  const Geometry& geometry_;
  Axis axis_;
  const SubblockGrid& grid_;
  const Strips& strips_;
  const ColTiles& col_tiles_;
  SpmmShape shape_;
  SubblockFormat format_;
  int slices_per_subblock_, subblock_bytes_, lists_per_column_, lists_per_strip_, subblocks_at_;
  SpmmTables tables_;
  std::vector<ColTileLoad> loads_;  ///< For each step of the column tile in hand.
  std::vector<OpenStep> open_;
  std::vector<ChunkUse> uses_;  ///< For the column tile in hand, and zero between column tiles.
  IndexSet touched_;
  std::vector<int32_t> chunks_;
};

}  // namespace

bool fits_spmm_tables(const Pattern& pattern) {
  const Geometry& geometry = pattern.geometry();
  const int side = subblock_side(geometry);
  const int64_t elements = int64_t{pattern.blocks()} * geometry.block_rows * geometry.block_cols;
  const int64_t longest = SubblockFormat{side}.words() == 2 ? int64_t{side} << 16 : int64_t{1} << 30;
  return elements < int64_t{1} << 33 && std::max(geometry.rows, geometry.cols) <= longest;
}

SpmmTables write_spmm_tables(const Geometry& geometry, Axis axis, const SubblockGrid& grid, const Strips& strips,
                             const ColTiles& col_tiles) {
  return StepWriter(geometry, axis, grid, strips, col_tiles).write();
}

}  // namespace bsgemm::schedule
