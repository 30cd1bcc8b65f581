#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/mapped_file.hpp"
#include "checkpoint/safetensors.hpp"
#include "core/dtype.hpp"

namespace impasto {

struct StoredTensor {
  const void* data = nullptr;  ///< May be unaligned. Valid while its WeightFiles lives, also across moves.
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
};

/// The tensors of a checkpoint's safetensors file or shards, mapped into memory.
class WeightFiles {
 public:
  static WeightFiles open(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  bool contains(std::string_view name) const { return entries_.contains(name); }

  /// Refuses a tensor that is missing, or whose type is not float32, float16 or bfloat16.
  const StoredTensor& at(std::string_view name) const;

  /// A tensor of any type. Refuses one that is missing.
  const SafetensorsEntry& raw(std::string_view name) const { return entry(name).raw; }
  bool holds_floats(std::string_view name) const { return entry(name).floats.has_value(); }

  /// In alphabetical order.
  std::vector<std::string> names() const;

  /// The size of all tensors together.
  size_t bytes() const;

  /// Reads the files in and keeps them from being paged out.
  void lock_in_memory() const;

  /// Drops pages from this process, once they have been copied. Reading them again brings them back.
  void release(const void* data, size_t bytes) const;

 private:
  struct Entry {
    SafetensorsEntry raw;
    std::optional<StoredTensor> floats;
    size_t file = 0;
  };

  const Entry& entry(std::string_view name) const;
  void add_file(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace impasto
