#include "checkpoint/hub_cache.hpp"

#include <atomic>

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include "checkpoint/descriptor.hpp"
#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/file.hpp"
#include "core/json.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string repo) {
  if (const size_t slash = repo.find('/'); slash != std::string::npos) repo.replace(slash, 1, "--");
  return "models--" + repo;
}

bool is_file(const fs::path& path) {
  std::error_code absent;
  return is_regular_file(path, absent);
}

/// Has `make` create a file under a name that no other process or thread uses, then moves it to `path`.
template <typename Make>
std::error_code replace_atomically(const fs::path& path, const Make& make) {
  static std::atomic<unsigned> count = 0;
  const fs::path draft = path.parent_path() / fmt::format(".{}-{}.tmp", getpid(), count++);
  std::error_code error;
  std::error_code ignored;
  create_directories(path.parent_path(), error);
  remove(draft, ignored);
  if (!error) make(draft, error);
  if (!error) rename(draft, path, error);
  if (error) remove(draft, ignored);
  return error;
}

std::error_code write_text(const fs::path& path, std::string_view text) {
  return replace_atomically(path, [&](const fs::path& draft, std::error_code& error) {
    const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text)) error = last_error();
  });
}

}  // namespace

HubCache::HubCache(const HubSettings& settings, const std::string& repo)
    : folder_(settings.cache / folder_name(repo)),
      locks_(settings.cache / ".locks" / folder_name(repo)),
      use_symlinks_(settings.use_symlinks) {}

std::optional<std::string> HubCache::read_ref(const std::string& revision) const {
  constexpr size_t kMostBytes = 1000;
  if (is_digest(revision)) return revision;
  const fs::path path = folder_ / "refs" / revision;
  if (std::error_code absent; file_size(path, absent) > kMostBytes) return std::nullopt;
  std::string commit(trimmed(read_file(path, kMostBytes)));
  return is_digest(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::write_ref(const std::string& revision, const std::string& commit) const {
  if (read_ref(revision) == commit || is_digest(revision)) return;
  const fs::path path = folder_ / "refs" / revision;
  require_written(path, write_text(path, commit));
}

bool HubCache::holds(const std::string& commit, const std::string& name) const {
  return is_file(snapshot(commit) / name);
}

bool HubCache::is_marked_absent(const std::string& commit, const std::string& name) const {
  return is_file(folder_ / ".no_exist" / commit / name);
}

void HubCache::mark_absent(const std::string& commit, const std::string& name) const {
  // huggingface_hub takes a repository's folder without snapshots for a damaged one.
  std::error_code ignored;
  create_directories(folder_ / "snapshots", ignored);
  ignored = write_text(folder_ / ".no_exist" / commit / name, "");
}

std::optional<std::set<std::string>> HubCache::read_tree(const std::string& commit) const {
  constexpr size_t kMostBytes = 64'000'000;
  const fs::path path = folder_ / "trees" / (commit + ".json");
  if (std::error_code absent; file_size(path, absent) > kMostBytes) return std::nullopt;
  const std::string text = read_file(path, kMostBytes);
  require_shallow_json(text, quote(path.string()), ErrorKind::bad_checkpoint);
  nlohmann::json tree = nlohmann::json::parse(text, nullptr, false);
  if (!tree.is_object() || tree["format_version"] != 1 || !tree["files"].is_object()) return std::nullopt;

  std::set<std::string> names;
  for (const auto& file : tree["files"].items()) names.insert(file.key());
  return names;
}

void HubCache::prepare() const {
  for (const fs::path& folder : {folder_ / "blobs", folder_ / "snapshots", locks_}) {
    std::error_code error;
    create_directories(folder, error);
    require_written(folder, error);
  }
}

void HubCache::publish(const std::string& commit, const std::string& name, const std::string& etag, bool is_new) const {
  const fs::path path = snapshot(commit) / name;
  const auto make = [&](const fs::path& draft, std::error_code& error) {
    if (use_symlinks_) {
      create_symlink(blob(etag).lexically_relative(path.parent_path()), draft, error);
      if (error != std::errc::operation_not_permitted && error != std::errc::operation_not_supported) return;
    }
    if (is_new) {
      rename(blob(etag), draft, error);
    } else {
      copy_file(blob(etag), draft, error);
    }
  };
  require_written(path, replace_atomically(path, make));
  std::error_code ignored;
  remove(folder_ / ".no_exist" / commit / name, ignored);
}

void require_written(const fs::path& path, std::error_code error) {
  if (!error) return;
  const bool full = error == std::errc::no_space_on_device || error.value() == EDQUOT;
  fail(ErrorKind::out_of_resources, "cannot write {}: {}; {}", quote(path.string()), error.message(),
       full ? "free some disk space and run again to resume, or set HF_HOME to a folder on another disk"
            : "set HF_HOME to a folder that can be written");
}

}  // namespace impasto
