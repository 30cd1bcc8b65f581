#include "checkpoint/download.hpp"

#include <algorithm>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "checkpoint/descriptor.hpp"
#include "checkpoint/digest.hpp"
#include "checkpoint/names.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

bool has_size(const fs::path& path, uint64_t size) {
  std::error_code absent;
  return file_size(path, absent) == size;
}

Descriptor open_for_writing(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file) require_written(path, last_error());
  return file;
}

/// The last holder of a lock may have deleted its file, and a third process made another.
bool is_still_named(const Descriptor& file, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(file.get(), &held) == 0 && stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

void write_at(const Descriptor& file, const fs::path& path, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) require_written(path, last_error());
    bytes.remove_prefix(count);
    offset += count;
  }
}

class Download {
 public:
  Download(HubClient& hub, const HubCache& cache, const std::string& commit, const CheckpointRequest& request)
      : hub_(hub), cache_(cache), commit_(commit), request_(request) {}

  void run(const std::vector<RemoteFile>& files) {
    cache_.prepare();
    require_space(files);
    task_ = files.size() == 1 ? fs::path(files[0].name).filename().string() : request_.model;
    for (const RemoteFile& file : files) total_ += file.size;
    for (const RemoteFile& file : files) {
      fetch(file);
      finished_ += file.size;
    }
    if (request_.progress && total_ > 0) request_.progress({.task = task_, .done = total_, .total = total_});
  }

 private:
  /// The end is reported only once, after the last file is in place.
  void report(uint64_t bytes_of_file) const {
    if (!request_.progress || total_ == 0) return;
    request_.progress({.task = task_, .done = std::min(finished_ + bytes_of_file, total_ - 1), .total = total_});
  }

  bool can_reuse_blob(const RemoteFile& file) const {
    return !request_.force_download && has_size(cache_.blob(file.etag), file.size);
  }

  uint64_t resumable_bytes(const RemoteFile& file) const {
    std::error_code absent;
    const uint64_t size = file_size(cache_.partial_blob(file.etag), absent);
    return absent || size > file.size || request_.force_download ? 0 : size;
  }

  void require_space(const std::vector<RemoteFile>& files) const {
    uint64_t needed = 0;
    for (const RemoteFile& file : files) needed += can_reuse_blob(file) ? 0 : file.size - resumable_bytes(file);
    const fs::path folder = cache_.blob("").parent_path();
    std::error_code unknown;
    const fs::space_info disk = space(folder, unknown);
    if (unknown || disk.capacity == 0 || needed <= disk.available) return;
    const std::string smaller = request_.smaller_model ? request_.smaller_model(disk.available) : "";
    fail(ErrorKind::out_of_resources,
         "{} needs {} of disk space, but {} has {}; free some, or set HF_HOME to a folder on another disk{}",
         quote(request_.model), format_bytes(needed), quote(folder.string()), format_bytes(disk.available),
         smaller.empty() ? "" : ", or use " + smaller);
  }

  /// Takes the lock that huggingface_hub takes for this blob.
  Descriptor lock(const RemoteFile& file) const {
    constexpr std::chrono::milliseconds kPause{50};
    const fs::path path = cache_.lock(file.etag);
    for (bool first = true;; first = false) {
      Descriptor held = open_for_writing(path);
      if (flock(held.get(), LOCK_EX | LOCK_NB) == 0) {
        if (is_still_named(held, path)) return held;
      } else if (errno != EWOULDBLOCK && errno != EINTR) {
        return held;  // This file system has no locks. The digest still keeps a mixed-up file out.
      }
      if (first && request_.notice) request_.notice("waiting for another process that is fetching " + quote(file.name));
      report(resumable_bytes(file));
      std::this_thread::sleep_for(kPause);
    }
  }

  void fetch(const RemoteFile& file) {
    const Descriptor held = lock(file);
    if (!request_.force_download && cache_.holds(commit_, file.name)) return;
    const bool is_new = !has_size(cache_.blob(file.etag), file.size);
    if (!can_reuse_blob(file)) fetch_blob(file);
    cache_.publish(commit_, file.name, file.etag, is_new);
  }

  void fetch_blob(const RemoteFile& file) {
    // The damage may have been in the part left by an earlier run, so a fresh start deserves a try.
    if (!complete_partial_blob(file, resumable_bytes(file)) && !complete_partial_blob(file, 0)) {
      fail(ErrorKind::network, "{} of {} arrived twice with the wrong checksum; check HF_ENDPOINT and any proxy",
           quote(file.name), quote(request_.model));
    }
    std::error_code error;
    rename(cache_.partial_blob(file.etag), cache_.blob(file.etag), error);
    require_written(cache_.blob(file.etag), error);
  }

  /// Returns whether the result is intact, and deletes it if not.
  bool complete_partial_blob(const RemoteFile& file, uint64_t done) {
    const fs::path path = cache_.partial_blob(file.etag);
    const Descriptor output = open_for_writing(path);
    if (ftruncate(output.get(), static_cast<off_t>(done)) != 0) require_written(path, last_error());
    const auto tick = [&] { report(done); };
    const auto store = [&](uint64_t offset, std::string_view bytes) {
      write_at(output, path, offset, bytes);
      done = offset + bytes.size();
    };
    hub_.download(commit_, file, done, store, tick);
    // After a power cut, the new name must not stand for bytes that never reached the disk.
    if (fsync(output.get()) != 0 && errno != EINVAL) require_written(path, last_error());
    if (!is_digest(file.etag) || has_digest(path, file.etag, tick)) return true;
    unlink(path.c_str());
    return false;
  }

  HubClient& hub_;
  const HubCache& cache_;
  const std::string& commit_;
  const CheckpointRequest& request_;
  std::string task_;
  uint64_t finished_ = 0;
  uint64_t total_ = 0;
};

}  // namespace

void download_files(HubClient& hub, const HubCache& cache, const std::string& commit,
                    const std::vector<RemoteFile>& files, const CheckpointRequest& request) {
  if (!files.empty()) Download(hub, cache, commit, request).run(files);
}

}  // namespace impasto
