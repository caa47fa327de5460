// Gathers a plan's read-only tables on the host, so that one allocation holds them all on the device.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "core/portable.h"

namespace bsgemm::cuda {

/// Threads may add tables at the same time. None is copied, which would take as long as making it.
class TableBuilder {
 public:
  struct Table {
    size_t offset;  ///< From Launch::tables, in bytes: a multiple of 256.
    std::span<const std::byte> bytes;
    std::shared_ptr<const void> owner;
  };

  /// Returns the table's offset.
  template <typename T>
  size_t add(std::vector<T>&& table) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(table));
    return place(std::as_bytes(std::span(*owner)), owner);
  }

  /// The same for a table that outlives the builder.
  template <typename T>
  size_t borrow(const std::vector<T>& table) {
    return place(std::as_bytes(std::span(table)), nullptr);
  }

  [[nodiscard]] const std::vector<Table>& tables() const { return tables_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  size_t place(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
    const std::scoped_lock lock(mutex_);
    const size_t offset = round_up(bytes_, 256);
    tables_.push_back({offset, bytes, std::move(owner)});
    bytes_ = offset + bytes.size();
    return offset;
  }

  std::mutex mutex_;
  std::vector<Table> tables_;
  size_t bytes_ = 0;
};

}  // namespace bsgemm::cuda
