// Chooses each query block's key blocks: the keys are pooled once, and then each list is scored and cut alone.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "cpu/attention/attention.h"
#include "cpu/attention/cache.h"
#include "cpu/parts/scratch.h"

namespace bsgemm::cpu {
namespace {

/// The mean of some rows of q or k.
template <typename Real>
class Pool {
 public:
  Pool(int64_t size, const InstructionSet& set) : size_(size), set_(set) {}

  void add(const Tile& rows, int64_t count) {
    for (int64_t row = 0; row < count; row++) {
      Fragment<Real> values(rows.at(row, 0), {1, size_}, set_);
      kernels_of<Real>(set_).add_scaled(sums_.data(), values.data(), 1, size_);
    }
    count_ += count;
  }
  void add_keys(const Attention& attention, int64_t group, Range keys) {
    for_each_stored_run(attention, attention.k, group / attention.kv_heads, group % attention.kv_heads, keys,
                        [&](const Tile& rows, int64_t count) { add(rows, count); });
  }

  [[nodiscard]] Real mean(int64_t col) const { return count_ == 0 ? 0 : sums_[col] / static_cast<Real>(count_); }
  [[nodiscard]] Real log_count() const { return std::log(static_cast<Real>(count_)); }

 private:
  alignas(kCacheLine) std::array<Real, kMaxHeadSize> sums_{};
  int64_t size_, count_ = 0;
  const InstructionSet& set_;
};

/// For each head of k, a column for each key block: its mean key, and below that the logarithm of its count.
template <typename Real>
class PooledKeys {
 public:
  PooledKeys(const Attention& attention, const InstructionSet& set, int threads)
      : rows_(attention.head_size + 1),
        stride_(round_up(attention.key_blocks(), kLineElements<Real>)),
        values_(static_cast<size_t>(attention.batch * attention.kv_heads * rows_ * stride_)) {
    const int64_t lines = stride_ / kLineElements<Real>;
    parallel_for(attention.batch * attention.kv_heads * lines, threads, [&](int64_t item, int /*worker*/) {
      const int64_t group = item / lines, first = item % lines * kLineElements<Real>;
      const int64_t length = attention.length(group / attention.kv_heads);
      for (int64_t block = first; block < first + kLineElements<Real>; block++) {
        Pool<Real> pool(attention.head_size, set);
        pool.add_keys(attention, group, {block * attention.block_k, std::min((block + 1) * attention.block_k, length)});
        Real* column = values_.data() + group * rows_ * stride_ + block;
        for (int64_t row = 0; row < attention.head_size; row++) column[row * stride_] = pool.mean(row);
        column[attention.head_size * stride_] = pool.log_count();
      }
    });
  }

  [[nodiscard]] const Real* row(int64_t group, int64_t index) const {
    return values_.data() + (group * rows_ + index) * stride_;
  }

 private:
  int64_t rows_, stride_;
  std::vector<Real> values_;
};

template <typename Real>
class alignas(kCacheLine) Worker {  // Aligned, as its neighbours in memory belong to other threads.
 public:
  Worker(Arena& arena, const Selection& selection, const PooledKeys<Real>& keys, const InstructionSet& set)
      : selection_(selection),
        attention_(selection.attention),
        keys_(keys),
        set_(set),
        scores_(Scratch<Real>(arena, 1, round_up(attention_.key_blocks(), kLineElements<Real>)).row(0)),
        ranked_(reinterpret_cast<Ranked*>(arena.take(attention_.key_blocks() * int64_t{sizeof(Ranked)}))) {}

  void select(int64_t entry, int64_t head, int64_t query_block) {
    const Candidates row = selection_.candidates(query_block, attention_.length(entry));
    std::span<Ranked> kept;
    if (row.quota > 0) {
      score(row, entry, head);
      kept = choose(row);
    }
    std::ranges::sort(kept, {}, &Ranked::second);
    const HeadView &indices = selection_.indices, &counts = selection_.counts;
    for (int64_t place = 0; place < selection_.most; place++) {
      const int64_t block = place < std::ssize(kept) ? kept[place].second : -1;
      indices.set_integer(indices.offset(entry, head, query_block, place), block);
    }
    if (counts.data != nullptr) counts.set_integer(counts.offset(entry, head, query_block), std::ssize(kept));
  }

 private:
  using Ranked = std::pair<Real, int32_t>;  ///< A rank and its block.

  void score(const Candidates& row, int64_t entry, int64_t head) {
    const int64_t size = attention_.head_size, pooled_heads = attention_.heads / selection_.heads;
    const int64_t group = entry * attention_.kv_heads + head * pooled_heads / attention_.group();
    Pool<Real> query(size, set_);
    for (int64_t each = head * pooled_heads; each < (head + 1) * pooled_heads; each++) {
      query.add(rows_of(attention_.q, entry, each, row.queries.first), row.queries.last - row.queries.first);
    }
    const Real scale = attention_.scale.read<Real>();
    const int64_t first = row.blocks.first / kLineElements<Real> * kLineElements<Real>;
    const int64_t count = round_up(row.blocks.last, kLineElements<Real>) - first;
    std::copy_n(keys_.row(group, size) + first, count, scores_ + first);
    for (int64_t col = 0; col < size; col++) {
      kernels_of<Real>(set_).add_scaled(scores_ + first, keys_.row(group, col) + first, scale * query.mean(col), count);
    }

    // The last candidate may hold keys that no query sees. Its score matters unless it is kept whatever it is.
    const int64_t last = row.blocks.last - 1;
    if (row.last_key == std::min(row.blocks.last * attention_.block_k, attention_.length(entry))) return;
    if (selection_.mass == 1 && row.near.contains(last)) return;
    Pool<Real> key(size, set_);
    key.add_keys(attention_, group, {last * attention_.block_k, row.last_key});
    scores_[last] = key.log_count();
    for (int64_t col = 0; col < size; col++) scores_[last] += scale * query.mean(col) * key.mean(col);
  }

  std::span<Ranked> choose(const Candidates& row) {
    const std::span<Ranked> all(ranked_, static_cast<size_t>(row.blocks.last - row.blocks.first));
    for (int64_t block = row.blocks.first; block < row.blocks.last; block++) {
      all[block - row.blocks.first] = {selection_.rank(row, block, scores_[block]), static_cast<int32_t>(block)};
    }
    std::ranges::nth_element(all, all.begin() + row.quota, std::greater{});
    const std::span<Ranked> best = all.first(row.quota);
    if (selection_.mass == 1) return best;

    const std::span<Real> weights(scores_ + row.blocks.first, all.size());
    const Real top = *std::ranges::max_element(weights);
    for (Real& weight : weights) weight = std::exp(weight - top);
    double missing = selection_.mass * std::accumulate(weights.begin(), weights.end(), 0.0);
    std::ranges::sort(best, std::greater{});
    for (int64_t count = 0; count < row.quota; count++) {
      if (count >= row.forced && missing <= 0) return best.first(count);  // NaN ends no list.
      missing -= scores_[best[count].second];
    }
    return best;
  }

  const Selection& selection_;
  const Attention& attention_;
  const PooledKeys<Real>& keys_;
  const InstructionSet& set_;
  Real* scores_;  ///< For each key block.
  Ranked* ranked_;
};

}  // namespace

void run_selection(const Selection& selection, const InstructionSet& set, int threads) {
  constexpr double kPoolingCost = 16;  // Of an element, in multiply-adds.
  const Attention& a = selection.attention;
  const int64_t rows = a.query_blocks(), lists = a.batch * selection.heads * rows;
  const auto pooled = static_cast<double>(a.batch) * static_cast<double>(a.heads * a.queries + a.kv_heads * a.keys);
  const auto scored = static_cast<double>(lists * a.key_blocks());
  threads = threads_for(threads, (kPoolingCost * pooled + scored) * static_cast<double>(a.head_size));
  with_real(a.q.dtype, [&]<typename Real>(Real) {
    const PooledKeys<Real> keys(a, set, threads);
    Workers<Worker<Real>>(threads, selection, keys, set).share(lists, [&](Worker<Real>& worker, int64_t list) {
      worker.select(list / rows / selection.heads, list / rows % selection.heads, list % rows);
    });
  });
}

}  // namespace bsgemm::cpu
