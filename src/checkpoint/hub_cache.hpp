#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>

#include "checkpoint/hub_settings.hpp"

namespace impasto {

/// One repository's part of huggingface_hub's cache. Callers pass only names that stay within it.
class HubCache {
 public:
  HubCache(const HubSettings& settings, const std::string& repo);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }

  /// The commit that `revision` last stood for.
  std::optional<std::string> read_ref(const std::string& revision) const;
  void write_ref(const std::string& revision, const std::string& commit) const;

  bool holds(const std::string& commit, const std::string& name) const;
  bool is_marked_absent(const std::string& commit, const std::string& name) const;

  /// Saves the next run a request. It does not matter if the cache is read-only.
  void mark_absent(const std::string& commit, const std::string& name) const;

  /// All the files of a commit, if huggingface_hub has left a list of them.
  std::optional<std::set<std::string>> read_tree(const std::string& commit) const;

  /// Makes the folders that blobs and their locks go in.
  void prepare() const;

  /// Makes a whole blob appear in a snapshot, in one step. No other snapshot uses a blob that `is_new`.
  void publish(const std::string& commit, const std::string& name, const std::string& etag, bool is_new) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool use_symlinks_;
};

/// Refuses to go on if writing `path` gave an error.
void require_written(const std::filesystem::path& path, std::error_code error);

}  // namespace impasto
