#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/file_source.hpp"
#include "checkpoint/hub_cache.hpp"
#include "checkpoint/hub_client.hpp"
#include "checkpoint/names.hpp"

namespace impasto {

/// One commit of a repository. It asks the Hub only what the cache cannot answer.
class HubSource final : public FileSource {
 public:
  HubSource(HubClient& hub, const HubCache& cache, const HubId& id, std::string commit,
            const CheckpointRequest& request);

  std::string label() const override { return request_.model; }
  std::filesystem::path folder() const override;
  bool has(const std::string& name) override;
  std::vector<std::string> list() override;
  void fetch(const std::vector<std::string>& names) override;
  void refuse_gguf() override;

  /// Whether none of these needs fetching.
  bool holds(const std::vector<std::string>& names) const;
  uint64_t bytes_of(const std::vector<std::string>& names);

 private:
  const std::optional<RemoteFile>& find(const std::string& path);
  bool is_cached(const std::string& path) const { return !request_.force_download && cache_.holds(commit_, path); }

  HubClient& hub_;
  const HubCache& cache_;
  const HubId& id_;
  std::string commit_;
  const CheckpointRequest& request_;
  std::optional<std::set<std::string>> tree_;
  std::map<std::string, std::optional<RemoteFile>> found_;
};

/// Where a checkpoint lies in the cache, once fetched.
std::filesystem::path snapshot_folder(const HubCache& cache, const HubId& id, const std::string& commit);

}  // namespace impasto
