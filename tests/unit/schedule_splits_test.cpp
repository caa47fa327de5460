// Sums that are cut into parts must still take every step once, and batches that are sliced every entry.
#include <algorithm>
#include <map>
#include <random>
#include <vector>

#include "catch.h"
#include "core/portable.h"
#include "cuda/kernels/attention/chain/sub_batches.h"
#include "cuda/kernels/spmm/schedule/steps.h"
#include "cuda/schedule/dense_cost.h"
#include "schedule_patterns.h"
#include "simulated_gpus.h"

namespace {

using namespace bsgemm;
using namespace bsgemm::schedule;

/// For each slice of the output, the steps that reach it.
using StepsByFeature = std::map<int32_t, std::vector<int32_t>>;

void add_steps(const TileHead& head, std::vector<int32_t>& steps) {
  for (int32_t step = 0; step < head.steps; step++) steps.push_back(head.first_step + step);
}

StepsByFeature steps_of(const std::vector<TileHead>& heads, int64_t features) {
  StepsByFeature steps;
  for (const TileHead& head : heads) {
    for (const int32_t feature : head.features) {
      if (feature >= 0 && feature < features) add_steps(head, steps[feature]);
    }
  }
  return steps;
}

/// Adds up the partials as the second kernel does.
StepsByFeature steps_of(const SplitTiles& cut) {
  std::vector<const TileHead*> writers(cut.first_partials.back());
  size_t written = 0;
  for (const TileHead& head : cut.heads) {
    for (const int32_t column : head.features) {
      if (column < 0) continue;
      writers.at(column / kSliceWidth) = &head;
      written++;
    }
  }
  REQUIRE(written == writers.size());
  REQUIRE(std::ranges::count(writers, nullptr) == 0);
  StepsByFeature steps;
  for (int32_t slice = 0; slice + 1 < std::ssize(cut.first_partials); slice++) {
    for (int32_t partial = cut.first_partials[slice]; partial < cut.first_partials[slice + 1]; partial++) {
      add_steps(*writers[partial], steps[slice * kSliceWidth]);
    }
  }
  return steps;
}

bool pairs_keep_step(const std::vector<TileHead>& heads, const std::vector<KStep>& steps, size_t ranks) {
  const auto steps_in = [&](size_t cta_tile) {
    return std::span(steps).subspan(heads[cta_tile].first_step, heads[cta_tile].steps);
  };
  for (size_t cta_tile = 0; cta_tile < heads.size(); cta_tile += ranks) {
    if (!std::ranges::equal(steps_in(cta_tile), steps_in(cta_tile + ranks - 1), {}, &KStep::bytes, &KStep::bytes))
      return false;
  }
  return true;
}

TEST_CASE("a CTA tile's splits take each of its steps once", "[schedule]") {
  int cuts = 0;
  for (unsigned seed = 0; seed < 150; seed++) {
    const Pattern pattern = schedule_test::random_pattern(seed);
    const int64_t features = pattern.geometry().cols;
    const SubblockGrid grid = cut_into_subblocks(pattern, Axis::kColumns, Padding::kDropped);
    const GpuSpec& gpu = simulated::gpu_for(seed);
    const Strips strips = form_strips(grid, {grid.side});
    const SpmmShape shape{1, 1 + static_cast<int>(seed % 4), 1 + static_cast<int>(seed / 4 % 2)};
    const ColTiles col_tiles = form_col_tiles(strips, {&shape, 1}, gpu).front();
    const SpmmTables tables = write_spmm_tables(pattern.geometry(), Axis::kColumns, grid, strips, col_tiles);
    for (const int32_t wanted : {33, gpu.multiprocessors}) {
      const std::optional<SplitTiles> cut = cut_into_splits(tables.heads, col_tiles.cost, features, wanted, gpu);
      if (!cut) continue;
      cuts++;
      CAPTURE(seed, wanted);
      CHECK(cut->cost.col_tiles() <= wanted);
      CHECK(std::ssize(cut->heads) == int64_t{cut->cost.col_tiles()} * shape.ranks);
      CHECK(pairs_keep_step(cut->heads, tables.steps, shape.ranks));
      CHECK(std::ranges::is_sorted(cut->cost.col_tile_clocks, std::greater{}));
      CHECK(steps_of(*cut) == steps_of(tables.heads, features));
    }
  }
  CHECK(cuts > 50);
}

TEST_CASE("a chain's sum is split in a cluster where the workspace would outgrow its operands", "[schedule]") {
  const auto split = [](int64_t rows, int64_t middle) {
    const DenseWork work{1, rows, 64, ceil_div(middle, 128), 256.0 * static_cast<double>(rows + middle)};
    const ChainSplit found = best_chain_split(work, {2, 64}, 1024, true, kH100);
    CHECK(std::min(found.parts, found.ranks) == 1);
    CHECK(found.parts * found.ranks <= work.steps);
    if (found.parts > 1) CHECK(static_cast<double>(256 * rows * found.parts) < work.operand_bytes);
    return found;
  };
  // The API's tests reach each size of cluster through these rows.
  CHECK(split(1500, 1200).ranks == 8);
  CHECK(split(2500, 1200).ranks == 4);
  CHECK(split(4200, 1200).ranks == 3);
  CHECK(split(6000, 1200).ranks == 2);
  CHECK(split(100, 100000).parts > 8);
  CHECK(split(20000, 1200).ranks == 1);
  CHECK(split(100, 100).ranks == 1);
}

TEST_CASE("a dense sum is split only to fill the GPU, and within its operands' memory", "[schedule]") {
  const auto parts = [](int64_t rows, int64_t depth, int64_t cols) {
    const auto bytes = static_cast<double>(2 * (rows * depth + depth * cols + rows * cols));
    const DenseWork work{1, rows, cols, ceil_div(depth, kBoxSide), bytes};
    const int found = best_gemm_split(work, {}, kH100).parts;
    if (found > 1) {
      CHECK(found <= work.steps);
      CHECK(found * count_tiles(work, {}) <= kH100.multiprocessors);
      CHECK(static_cast<double>(4 * rows * cols * found) <= bytes);
    }
    return found;
  };
  CHECK(parts(100, 20000, 100) > 8);
  CHECK(parts(3000, 3000, 3000) == 1);
  for (const int64_t side : {1, 63, 200, 700}) {
    for (const int64_t depth : {1, 100, 1000, 100000}) parts(side, depth, 2 * side);
  }
}

TEST_CASE("a batch's slices hold each entry once", "[schedule]") {
  for (unsigned seed = 0; seed < 300; seed++) {
    std::mt19937 random(seed);
    Batch whole{.ndim = static_cast<int32_t>(random() % 5)};
    std::vector<float> memory(4000);
    View view{.data = memory.data()};
    for (int d = 0; d < whole.ndim; d++) {
      whole.shape[d] = 2 + static_cast<int64_t>(random() % 4);
      view.batch_strides[d] = static_cast<int64_t>(random() % 200);
    }
    std::vector<const float*> expected, found;
    for (int64_t entry = 0; entry < whole.kept_entries(); entry++) {
      expected.push_back(memory.data() + view.batch_offset(whole, entry));
    }
    const int64_t most = 1 + static_cast<int64_t>(random() % 40);
    cuda::for_each_sub_batch(whole, most, [&](const cuda::SubBatch& slice) {
      CHECK(slice.batch.kept_entries() <= most);
      const View part = slice.of(view, whole);
      for (int64_t entry = 0; entry < slice.batch.kept_entries(); entry++) {
        found.push_back(static_cast<const float*>(part.data) + part.batch_offset(slice.batch, entry));
      }
    });
    CHECK(found == expected);
  }
}

}  // namespace
