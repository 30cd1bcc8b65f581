#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>

#include "core/digest.hpp"

namespace impasto {

struct PageName {
  Digest key{};
  uint32_t track = 0;

  auto operator<=>(const PageName&) const = default;
};

/// A folder with one file for each page, in the format that docs/caching.md gives. Threads and processes may share it:
/// a file appears whole or not at all, and never changes.
class PageFiles {
 public:
  using Time = std::chrono::system_clock::time_point;

  static constexpr uint32_t kVersion = 1;

  /// Makes the folder, and refuses one that cannot be written to. With a limit of 0 there is none.
  PageFiles(const std::filesystem::path& folder, uint64_t limit);

  /// The most bytes of pages that are worth writing for one sequence.
  uint64_t capacity() const;

  /// Whether there is such a file, of the right size and of this user. It may yet prove damaged.
  bool holds(const PageName& name, size_t bytes) const;
  /// The same, and marks it as last used at that time.
  bool touch(const PageName& name, size_t bytes, Time used) const;
  /// Returns whether it could. A damaged file is removed, so that a good one can take its place.
  bool read(const PageName& name, std::span<std::byte> page) const;
  /// Returns whether it could. It then removes the files that were used least recently, if they exceed the limit.
  bool write(const PageName& name, std::span<const std::byte> page, Time used);

 private:
  std::filesystem::path path_of(const PageName& name) const;
  void count_written(uint64_t bytes);
  /// Returns the size of the files that are left.
  uint64_t sweep() const;

  std::filesystem::path folder_;
  uint64_t limit_;
  std::mutex mutex_;
  std::optional<uint64_t> swept_bytes_;
  uint64_t bytes_since_sweep_ = 0;
};

}  // namespace impasto
