#include "checkpoint/hub_source.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/download.hpp"
#include "checkpoint/other_formats.hpp"
#include "core/error.hpp"

namespace impasto {

std::filesystem::path snapshot_folder(const HubCache& cache, const HubId& id, const std::string& commit) {
  return (cache.snapshot(commit) / id.subfolder).parent_path();
}

HubSource::HubSource(HubClient& hub, const HubCache& cache, const HubId& id, std::string commit,
                     const CheckpointRequest& request)
    : hub_(hub), cache_(cache), id_(id), commit_(std::move(commit)), request_(request) {
  if (!request.force_download) tree_ = cache.read_tree(commit_);
}

std::filesystem::path HubSource::folder() const { return snapshot_folder(cache_, id_, commit_); }

bool HubSource::has(const std::string& name) {
  const std::string path = id_.subfolder + name;
  if (is_cached(path)) return true;
  if (tree_ && !tree_->contains(path)) return false;
  if (!request_.force_download && cache_.is_marked_absent(commit_, path)) return false;
  return find(path).has_value();
}

const std::optional<RemoteFile>& HubSource::find(const std::string& path) {
  if (const auto known = found_.find(path); known != found_.end()) return known->second;
  std::optional<RemoteFile> file = hub_.find(commit_, path);
  if (!file) cache_.mark_absent(commit_, path);
  return found_[path] = std::move(file);
}

std::vector<std::string> HubSource::list() {
  std::vector<std::string> names;
  for (const std::string& path : hub_.listing().files) {
    if (path.starts_with(id_.subfolder) && path.find('/', id_.subfolder.size()) == std::string::npos) {
      names.push_back(path.substr(id_.subfolder.size()));
    }
  }
  return names;
}

void HubSource::fetch(const std::vector<std::string>& names) {
  std::vector<RemoteFile> files;
  for (const std::string& name : names) {
    const std::string path = id_.subfolder + name;
    if (is_cached(path)) continue;
    const std::optional<RemoteFile>& file = find(path);
    if (!file) fail(ErrorKind::not_found, "{} lists {} but does not serve it; try again", quote(label()), quote(name));
    files.push_back(*file);
  }
  download_files(hub_, cache_, commit_, files, request_);
}

bool HubSource::holds(const std::vector<std::string>& names) const {
  return std::ranges::all_of(names, [&](const std::string& name) { return is_cached(id_.subfolder + name); });
}

uint64_t HubSource::bytes_of(const std::vector<std::string>& names) {
  uint64_t bytes = 0;
  for (const std::string& name : names) {
    if (const std::optional<RemoteFile>& file = find(id_.subfolder + name)) bytes += file->size;
  }
  return bytes;
}

void HubSource::refuse_gguf() {
  const RepoListing& listing = hub_.listing();
  for (const std::string& path : listing.files) {
    // The id may name the file itself, and large quantizations have folders of their own.
    if ((path + "/").starts_with(id_.subfolder) && lowercase(path).ends_with(".gguf")) {
      refuse_gguf_repository(id_.repo, listing.base_model);
    }
  }
}

}  // namespace impasto
