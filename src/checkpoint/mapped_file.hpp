#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

namespace impasto {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::string_view bytes() const { return {data_.get(), data_.get_deleter().size}; }

  /// Drops this process's copies of the pages that lie wholly within `part`, if it is a part of this file.
  void release(std::string_view part) const;

 private:
  struct Unmap {
    size_t size;
    void operator()(char* data) const;
  };

  std::filesystem::path path_;
  std::unique_ptr<char, Unmap> data_{nullptr, Unmap{0}};
};

}  // namespace impasto
