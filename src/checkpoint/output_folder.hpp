#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "checkpoint/descriptor.hpp"

namespace impasto {

/// A new file, written from front to back.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  /// Waits until all is on the disk.
  void finish();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

/// A new folder that appears under its name only when it is complete. Until then it is a hidden sibling, which the
/// destructor removes.
class OutputFolder {
 public:
  /// Refuses a path at which there is anything.
  explicit OutputFolder(const std::filesystem::path& path);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  void require_space(uint64_t bytes) const;
  OutputFile create(const std::string& name) const;
  void write(const std::string& name, std::string_view bytes) const;
  void publish();

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
};

}  // namespace impasto
