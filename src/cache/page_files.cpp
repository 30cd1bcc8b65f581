#include "cache/page_files.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <string>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "checkpoint/descriptor.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPageEnding = ".impasto-kv";
constexpr std::string_view kPartEnding = ".impasto-part";

struct Header {
  std::array<char, 8> magic = {'I', 'M', 'P', 'A', 'S', 'T', 'K', 'V'};
  uint32_t version = PageFiles::kVersion;
  uint32_t track = 0;
  Digest key{};
  uint64_t bytes = 0;
  uint64_t checksum = 0;

  bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

Header header_of(const PageName& name, std::span<const std::byte> page) {
  return {
      .track = name.track, .key = name.key, .bytes = page.size(), .checksum = XXH3_64bits(page.data(), page.size())};
}

/// Another user's file could hold anything under a right checksum.
bool is_page(const struct stat& status, size_t bytes) {
  return S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
         static_cast<uint64_t>(status.st_size) == sizeof(Header) + bytes;
}

/// 64 hexadecimal digits, a dash, a few characters and the ending.
bool is_named_like(std::string_view name, std::string_view ending) {
  constexpr size_t kDigits = 2 * sizeof(Digest);
  return name.find_first_not_of("0123456789abcdef") == kDigits && name[kDigits] == '-' && name.ends_with(ending);
}

std::array<timespec, 2> times_of(PageFiles::Time time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time.time_since_epoch());
  const timespec moment{seconds.count(), std::chrono::nanoseconds(time.time_since_epoch() - seconds).count()};
  return {moment, moment};
}

/// Repeats read(2) or write(2) until all bytes have moved.
template <typename Call, typename Byte>
bool move_all(Call call, const Descriptor& file, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = call(file.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

/// Only the last of the folders is private, as the others may be shared with anything. What fails shows later.
void make_folder(const fs::path& folder) {
  std::error_code ignored;
  create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
}

/// A private file on its way to becoming a page. It is locked, which tells it from one that a killed process left.
class Part {
 public:
  Part(const fs::path& folder, const Digest& key)
      : path_(folder / fmt::format("{}-XXXXXX{}", to_hex(key), kPartEnding)),
        file_(mkostemps(path_.data(), static_cast<int>(kPartEnding.size()), O_CLOEXEC)) {
    if (file_) flock(file_.get(), LOCK_EX | LOCK_NB);
  }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  ~Part() {
    if (file_ && !is_published_) unlink(path_.c_str());
  }

  const Descriptor& file() const { return file_; }

  /// There is no fsync: what a power cut tears, the checksum catches.
  bool publish(const fs::path& path) {
    is_published_ = rename(path_.c_str(), path.c_str()) == 0;
    return is_published_;
  }

 private:
  std::string path_;
  Descriptor file_;
  bool is_published_ = false;
};

/// It does not follow a link, or wait for a pipe.
Descriptor open_to_read(const fs::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

void remove_if_abandoned(const fs::path& part) {
  const Descriptor file = open_to_read(part);
  if (file && flock(file.get(), LOCK_EX | LOCK_NB) == 0) unlink(part.c_str());
}

struct Listed {
  fs::path path;
  fs::file_time_type used;
  uint64_t bytes;
};

/// Also removes the parts that nobody is writing any more.
std::vector<Listed> list_pages(const fs::path& folder) {
  std::vector<Listed> pages;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    const bool is_part = is_named_like(path.filename().native(), kPartEnding);
    if (!is_part && !is_named_like(path.filename().native(), kPageEnding)) continue;
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) continue;
    if (is_part) {
      remove_if_abandoned(path);
    } else {
      std::error_code gone;
      pages.push_back({path, last_write_time(path, gone), static_cast<uint64_t>(status.st_size)});
    }
  }
  return pages;
}

uint64_t bytes_of(std::span<const Listed> pages) {
  uint64_t total = 0;
  for (const Listed& page : pages) total += page.bytes;
  return total;
}

/// Returns the size of those that are left.
uint64_t remove_oldest(std::vector<Listed> pages, uint64_t most) {
  uint64_t total = bytes_of(pages);
  std::ranges::sort(pages, {}, &Listed::used);
  for (auto page = pages.begin(); total > most; ++page) {
    unlink(page->path.c_str());
    total -= page->bytes;
  }
  return total;
}

void give_up_a_tenth(const fs::path& folder) {
  const std::vector<Listed> pages = list_pages(folder);
  remove_oldest(pages, bytes_of(pages) / 10 * 9);
}

/// A cache must not be what fills a disk.
bool has_space_to_spare(const fs::path& folder, uint64_t bytes) {
  constexpr uint64_t kMostReserve = 1'000'000'000;
  std::error_code unknown;
  const fs::space_info disk = space(folder, unknown);
  return unknown || disk.capacity == 0 ||
         disk.available >= bytes + std::min<uint64_t>(kMostReserve, disk.capacity / 20);
}

}  // namespace

PageFiles::PageFiles(const fs::path& folder, uint64_t limit)
    : folder_((absolute(folder) / "").parent_path()),
      limit_(limit == 0 ? std::numeric_limits<uint64_t>::max() : limit) {
  make_folder(folder_);
  if (const Part trial(folder_, {}); !trial.file()) {
    const std::error_code error = last_error();
    std::error_code ignored;
    fail(ErrorKind::invalid_argument, "cannot {} the cache folder {}: {}; choose another",
         is_directory(folder_, ignored) ? "write to" : "make", quote(folder.string()), error.message());
  }
}

uint64_t PageFiles::capacity() const { return limit_ / 10 * 9; }

fs::path PageFiles::path_of(const PageName& name) const {
  return folder_ / fmt::format("{}-{}{}", to_hex(name.key), name.track, kPageEnding);
}

bool PageFiles::holds(const PageName& name, size_t bytes) const {
  struct stat status{};
  return lstat(path_of(name).c_str(), &status) == 0 && is_page(status, bytes);
}

bool PageFiles::touch(const PageName& name, size_t bytes, Time used) const {
  if (!holds(name, bytes)) return false;
  utimensat(AT_FDCWD, path_of(name).c_str(), times_of(used).data(), AT_SYMLINK_NOFOLLOW);
  return true;
}

bool PageFiles::read(const PageName& name, std::span<std::byte> page) const {
  const fs::path path = path_of(name);
  const Descriptor file = open_to_read(path);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || !is_page(status, page.size())) return false;
  Header header;
  if (move_all(::read, file, std::as_writable_bytes(std::span(&header, 1))) && move_all(::read, file, page) &&
      header == header_of(name, page)) {
    return true;
  }
  unlink(path.c_str());
  return false;
}

bool PageFiles::write(const PageName& name, std::span<const std::byte> page, Time used) {
  if (access(folder_.c_str(), F_OK) != 0) make_folder(folder_);  // removing it is the way to empty it
  if (!has_space_to_spare(folder_, page.size())) give_up_a_tenth(folder_);
  if (!has_space_to_spare(folder_, page.size())) return false;
  const Header header = header_of(name, page);
  Part part(folder_, name.key);
  const Descriptor& file = part.file();
  if (!file || !move_all(::write, file, std::as_bytes(std::span(&header, 1))) || !move_all(::write, file, page)) {
    if (errno == ENOSPC || errno == EDQUOT) give_up_a_tenth(folder_);
    return false;
  }
  futimens(file.get(), times_of(used).data());
  if (!part.publish(path_of(name))) return false;
  count_written(sizeof header + page.size());
  return true;
}

/// Only a sweep tells what other processes have written, so there is one for every sixteenth of the limit.
void PageFiles::count_written(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  bytes_since_sweep_ += bytes;
  if (swept_bytes_ && *swept_bytes_ + bytes_since_sweep_ <= limit_ && bytes_since_sweep_ <= limit_ / 16) return;
  swept_bytes_ = sweep();
  bytes_since_sweep_ = 0;
}

uint64_t PageFiles::sweep() const {
  std::vector<Listed> pages = list_pages(folder_);
  const uint64_t total = bytes_of(pages);
  return total <= limit_ ? total : remove_oldest(std::move(pages), capacity());
}

}  // namespace impasto
