#include "core/file.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/error.hpp"

namespace impasto {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorKind::not_found, "cannot read {}: {}; check the path and its permissions", quote(path.string()), reason);
}

}  // namespace

std::string read_file(const std::filesystem::path& path, size_t most_bytes) {
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_to_read(path);

  std::string contents;
  std::error_code unknown_for_pipes;
  const auto size = file_size(path, unknown_for_pipes);
  if (!unknown_for_pipes && size <= most_bytes) contents.reserve(size);

  std::array<char, 1 << 16> block{};
  while (std::feof(file.get()) == 0) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) fail_to_read(path);
    if (contents.size() + count > most_bytes) {
      fail(ErrorKind::invalid_argument, "{} is larger than the limit of {}; check that it is the right file",
           quote(path.string()), format_bytes(most_bytes));
    }
    contents.append(block.data(), count);
  }
  return contents;
}

}  // namespace impasto
