#include "checkpoint/output_folder.hpp"

#include <algorithm>
#include <random>

#include <fcntl.h>

#include "core/error.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

void require_success(const fs::path& path, std::error_code error) {
  if (!error) return;
  fail(ErrorKind::out_of_resources, "cannot write {}: {}; give --output a place with room, where you may write",
       quote(path.string()), error.message());
}

void require_absent(const fs::path& path) {
  if (std::error_code absent; !exists(symlink_status(path, absent))) return;
  fail(ErrorKind::invalid_argument, "{} exists already, and is left as it is; give --output a new folder",
       quote(path.string()));
}

}  // namespace

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)), file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (!file_) require_success(path_, last_error());
}

void OutputFile::write(std::string_view bytes) {
  constexpr size_t kMostAtOnce = size_t{1} << 30;  // macOS refuses 2 GiB
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.get(), bytes.data(), std::min(bytes.size(), kMostAtOnce));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) require_success(path_, last_error());
    bytes.remove_prefix(count);
  }
}

void OutputFile::finish() {
  if (fsync(file_.get()) != 0 && errno != EINVAL) require_success(path_, last_error());
}

OutputFolder::OutputFolder(const fs::path& path) {
  if (path.empty()) fail(ErrorKind::invalid_argument, "the output has no name; give --output a new folder");
  path_ = (absolute(path) / "").parent_path();  // without a slash at its end
  require_absent(path_);
  std::error_code error;
  create_directories(path_.parent_path(), error);
  require_success(path_.parent_path(), error);
  std::random_device random;
  for (bool is_new = false; !is_new;) {
    draft_ = path_.parent_path() / fmt::format(".impasto-{:08x}.incomplete", random());
    is_new = create_directory(draft_, error);
    require_success(path_, error);
  }
}

OutputFolder::~OutputFolder() {
  if (std::error_code ignored; !draft_.empty()) remove_all(draft_, ignored);
}

void OutputFolder::require_space(uint64_t bytes) const {
  std::error_code unknown;
  const fs::space_info disk = space(draft_, unknown);
  if (unknown || disk.capacity == 0 || bytes <= disk.available) return;
  fail(ErrorKind::out_of_resources, "{} needs {}, but its disk has {}; free some, or give --output another place",
       quote(path_.string()), format_bytes(bytes), format_bytes(disk.available));
}

OutputFile OutputFolder::create(const std::string& name) const {
  const fs::path path = draft_ / name;
  std::error_code error;
  create_directories(path.parent_path(), error);
  require_success(path, error);
  return OutputFile(path);
}

void OutputFolder::write(const std::string& name, std::string_view bytes) const {
  OutputFile file = create(name);
  file.write(bytes);
  file.finish();
}

void OutputFolder::publish() {
  require_absent(path_);
  // Should something appear just now, a folder replaces nothing but an empty one.
  std::error_code error;
  rename(draft_, path_, error);
  require_success(path_, error);
  draft_.clear();
}

}  // namespace impasto
