#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/http.hpp"
#include "checkpoint/hub_settings.hpp"
#include "impasto/types.hpp"

namespace impasto {

struct RemoteFile {
  std::string name;  ///< Its path in the repository.
  std::string etag;  ///< Safe as a file name. On the Hub, a hash of the contents.
  uint64_t size = 0;
};

struct RepoListing {
  std::string commit;
  std::vector<std::string> files;
  std::string base_model;
};

/// Takes bytes of a file and their offset, which follows on from the last call's or starts again at 0.
using ByteSink = std::function<void(uint64_t offset, std::string_view bytes)>;

/// Talks to the Hub about one revision of one repository. Requests that fail in passing are tried again.
class HubClient {
 public:
  HubClient(const HubSettings& settings, std::string repo, std::string revision, NoticeCallback notice);

  /// In a hurry, a question gets one short try. That suits a caller who has a cached copy to fall back on.
  void set_hurry(bool hurry) { hurry_ = hurry; }

  /// The commit that the revision stands for. Takes one request if the repository holds `likely_file`.
  std::string resolve(const std::string& likely_file);

  std::optional<RemoteFile> find(const std::string& commit, const std::string& name);

  const RepoListing& listing();

  /// Delivers a file's bytes from `offset` to its end. Calls `tick` all along, also during waits.
  void download(const std::string& commit, const RemoteFile& file, uint64_t offset, const ByteSink& sink,
                const std::function<void()>& tick);

 private:
  std::string file_url(const std::string& revision, const std::string& name) const;
  HttpResponse ask(HttpRequest request, const std::function<void()>& before_each_try = {});
  bool wait_to_retry(const HttpResponse& response, int failures, const std::function<void()>& tick) const;
  [[noreturn]] void refuse(const HttpResponse& response, std::string_view what) const;
  [[noreturn]] void refuse_nonsense(std::string_view about) const;

  const HubSettings& settings_;
  HttpClient http_;
  std::string repo_;
  std::string revision_;
  NoticeCallback notice_;
  bool hurry_ = false;
  std::optional<RepoListing> listing_;
};

}  // namespace impasto
