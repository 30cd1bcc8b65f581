#include "checkpoint/hub_client.hpp"

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/json.hpp"

namespace impasto {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kHurriedTimeLimit{600};
constexpr milliseconds kFirstPause{250};
constexpr uint64_t kLongestPauseSeconds = 60;
constexpr int kMostTries = 5;
constexpr size_t kMostListingBytes = 64'000'000;
constexpr uint64_t kMostFileBytes = uint64_t{1} << 50;

std::optional<uint64_t> parse_count(std::string_view text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(count) : std::nullopt;
}

/// The Hub describes a large file in X-Linked headers, and then redirects to wherever it is stored.
std::string_view linked_header(const HttpResponse& response, const std::string& linked, const std::string& plain) {
  return response.header(response.headers.contains(linked) ? linked : plain);
}

/// Gives "" unless the tag is safe as a file name.
std::string parse_etag(std::string_view etag) {
  constexpr size_t kMostLength = 128;
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.size() >= 2 && etag.starts_with('"') && etag.ends_with('"')) etag = etag.substr(1, etag.size() - 2);
  const bool safe = etag.size() <= kMostLength && url_encode(etag) == etag && etag.find('.') == std::string_view::npos;
  return std::string(safe ? etag : "");
}

/// Mirrors send no error code.
bool lacks_file(const HttpResponse& response) {
  const std::string_view code = response.header("x-error-code");
  return response.status == 404 && (code.empty() || code == "EntryNotFound");
}

bool may_pass(const HttpResponse& response) {
  if (response.status == 0) return !response.failure_is_lasting;
  return response.status == 408 || response.status == 429 || response.status >= 500;
}

std::string cause_of(const HttpResponse& response) {
  if (response.status == 0) return response.failure;
  const std::string_view message = response.header("x-error-message");
  return fmt::format("HTTP status {}{}", response.status, message.empty() ? "" : " " + quote(message));
}

std::string string_at(const nlohmann::json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) return "";
  const nlohmann::json& value = found->is_array() && !found->empty() ? found->front() : *found;
  return value.is_string() ? value.get<std::string>() : "";
}

RepoListing parse_listing(std::string_view text) {
  require_shallow_json(text, "the Hub's list of files", ErrorKind::network);
  nlohmann::json info = nlohmann::json::parse(text, nullptr, false);
  if (!info.is_object()) return {};
  RepoListing listing{.commit = string_at(info, "sha"), .base_model = string_at(info["cardData"], "base_model")};
  for (const nlohmann::json& sibling : info["siblings"]) {
    if (std::string name = string_at(sibling, "rfilename"); is_contained_path(name)) {
      listing.files.push_back(std::move(name));
    }
  }
  return listing;
}

}  // namespace

HubClient::HubClient(const HubSettings& settings, std::string repo, std::string revision, NoticeCallback notice)
    : settings_(settings),
      http_(settings),
      repo_(std::move(repo)),
      revision_(std::move(revision)),
      notice_(std::move(notice)) {}

std::string HubClient::resolve(const std::string& likely_file) {
  const auto names_commit = [](const HttpResponse& response) { return is_digest(response.header("x-repo-commit")); };
  const HttpResponse response = ask({.url = file_url(revision_, likely_file), .suffices = names_commit});
  if (response.status == 0 || (response.status >= 400 && !lacks_file(response))) refuse(response, repo_);
  return names_commit(response) ? std::string(response.header("x-repo-commit")) : listing().commit;
}

std::optional<RemoteFile> HubClient::find(const std::string& commit, const std::string& name) {
  const auto describes_file = [](const HttpResponse& response) {
    return response.status < 400 && response.headers.contains("x-linked-etag") &&
           response.headers.contains("x-linked-size");
  };
  const HttpResponse response = ask({.url = file_url(commit, name), .suffices = describes_file});
  if (lacks_file(response)) return std::nullopt;
  if (!response.ok() && !describes_file(response)) refuse(response, repo_ + "/" + name);

  std::string etag = parse_etag(linked_header(response, "x-linked-etag", "etag"));
  const auto size = parse_count(linked_header(response, "x-linked-size", "content-length"));
  if (etag.empty() || !size || *size > kMostFileBytes) refuse_nonsense("the ETag and size of " + quote(name));
  return RemoteFile{.name = name, .etag = std::move(etag), .size = *size};
}

const RepoListing& HubClient::listing() {
  if (listing_) return *listing_;
  std::string body;
  const auto append = [&](const HttpResponse&, std::string_view bytes) {
    if (body.append(bytes).size() > kMostListingBytes) refuse_nonsense("a list of files of any sensible length");
  };
  const std::string url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, repo_, url_encode(revision_));
  const HttpResponse response = ask({.url = url, .on_body = append}, [&] { body.clear(); });
  if (!response.ok()) refuse(response, repo_);
  RepoListing listing = parse_listing(body);
  if (!is_digest(listing.commit)) refuse_nonsense("the commit of " + quote(revision_));
  return listing_.emplace(std::move(listing));
}

void HubClient::download(const std::string& commit, const RemoteFile& file, uint64_t offset, const ByteSink& sink,
                         const std::function<void()>& tick) {
  bool at_start = true;
  const auto deliver = [&](const HttpResponse& response, std::string_view bytes) {
    if (std::exchange(at_start, false)) {
      if (response.status == 200) {
        offset = 0;  // The server ignored the range.
      } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", offset))) {
        refuse_nonsense("the wanted range of " + quote(file.name));
      }
    }
    if (bytes.size() > file.size - offset) refuse_nonsense("the announced size of " + quote(file.name));
    sink(offset, bytes);
    offset += bytes.size();
  };

  uint64_t furthest = offset;
  for (int failures = 1; offset < file.size; ++failures) {
    at_start = true;
    HttpResponse response = http_.send({.url = file_url(commit, file.name),
                                        .first_byte = offset,
                                        .silence_limit = settings_.download_timeout,
                                        .on_body = deliver,
                                        .on_tick = tick});
    if (offset == file.size) return;
    if (response.ok()) response = {.failure = "the file ended early"};
    if (offset > furthest) failures = 1;  // A poor connection gets there as long as it gains ground.
    furthest = std::max(furthest, offset);
    if (!wait_to_retry(response, failures, tick)) refuse(response, repo_ + "/" + file.name);
  }
}

std::string HubClient::file_url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repo_, url_encode(revision), url_encode(name, "/"));
}

HttpResponse HubClient::ask(HttpRequest request, const std::function<void()>& before_each_try) {
  request.time_limit = hurry_ ? kHurriedTimeLimit : settings_.metadata_timeout;
  for (int failures = 1;; ++failures) {
    if (before_each_try) before_each_try();
    HttpResponse response = http_.send(request);
    if (hurry_ || !wait_to_retry(response, failures, {})) return response;
  }
}

bool HubClient::wait_to_retry(const HttpResponse& response, int failures, const std::function<void()>& tick) const {
  if (failures >= kMostTries || !may_pass(response)) return false;
  const std::chrono::seconds asked(
      std::min(parse_count(response.header("retry-after")).value_or(0), kLongestPauseSeconds));
  const milliseconds pause = std::max<milliseconds>(kFirstPause * (1 << (failures - 1)), asked);
  if (notice_ && pause >= std::chrono::seconds(2) && failures + 1 < kMostTries) {
    notice_(fmt::format("the Hub is busy ({}); trying again in {} s", cause_of(response), pause.count() / 1000));
  }
  for (milliseconds waited{0}; waited < pause; waited += kFirstPause) {
    if (tick) tick();
    std::this_thread::sleep_for(kFirstPause);
  }
  return true;
}

void HubClient::refuse(const HttpResponse& response, std::string_view what) const {
  const std::string_view code = response.header("x-error-code");
  const std::string hub = origin_of(settings_.endpoint);
  const char* token_advice = settings_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is valid and may read it";
  if (code == "GatedRepo") {
    fail(ErrorKind::not_found, "{} is gated; accept its terms at https://huggingface.co/{} and {}", quote(repo_), repo_,
         token_advice);
  }
  if (code == "RevisionNotFound" || (response.status == 404 && code.empty() && what == repo_ && revision_ != "main")) {
    fail(ErrorKind::not_found, "the Hub has no revision {} of {}; give --revision a branch, a tag or a commit",
         quote(revision_), quote(repo_));
  }
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    fail(ErrorKind::not_found,
         "{} is no folder here, and the Hub has no such model or keeps it private ({}); check the name, or {}",
         quote(what), cause_of(response), token_advice);
  }
  fail(ErrorKind::network, "cannot get {} from {}: {}; check the connection and try again", quote(what), quote(hub),
       cause_of(response));
}

void HubClient::refuse_nonsense(std::string_view about) const {
  fail(ErrorKind::network, "{} did not send {} for {}; check HF_ENDPOINT and any proxy",
       quote(origin_of(settings_.endpoint)), about, quote(repo_));
}

}  // namespace impasto
