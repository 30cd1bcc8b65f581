#include "checkpoint/http.hpp"

#include <algorithm>
#include <exception>

#include <curl/curl.h>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"

namespace impasto {
namespace {

using std::chrono::milliseconds;

milliseconds elapsed(const Stopwatch& watch) { return milliseconds(static_cast<int64_t>(watch.seconds() * 1000)); }

/// The state behind libcurl's callbacks, which exceptions must not cross.
struct Transfer {
  CURL* handle;
  const HttpRequest* request;
  HttpResponse* response;
  Stopwatch silence;
  std::exception_ptr exception;

  template <typename Action>
  bool attempt(const Action& action) {
    try {
      if (!exception) action();
    } catch (...) {
      exception = std::current_exception();
    }
    return !exception;
  }

  void read_header(std::string_view line) const {
    constexpr size_t kMostHeaders = 1000;
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    response->status = static_cast<int>(status);
    if (response->headers.size() > kMostHeaders) {
      fail(ErrorKind::network, "{} sent over {} headers; check the address", quote(origin_of(request->url)),
           kMostHeaders);
    }
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response->headers.emplace(lowercase(line.substr(0, colon)), trimmed(line.substr(colon + 1)));
    }
  }
};

size_t on_header(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  transfer.silence = {};
  return transfer.attempt([&] { transfer.read_header({data, size}); }) ? size : 0;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  if (!transfer.response->ok()) return size;
  const bool taken = transfer.attempt([&] { transfer.request->on_body(*transfer.response, {data, size}); });
  transfer.silence = {};
  return taken ? size : 0;
}

int on_tick(void* state, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(state);
  const HttpRequest& request = *transfer.request;
  if (request.silence_limit.count() > 0 && elapsed(transfer.silence) > request.silence_limit) return 1;
  return !request.on_tick || transfer.attempt(request.on_tick) ? 0 : 1;
}

curl_socket_t on_connect(void* state, curlsocktype /*purpose*/, curl_sockaddr* address) {
  auto& transfer = *static_cast<Transfer*>(state);
  bool is_allowed = false;
  transfer.attempt([&] { is_allowed = transfer.request->may_connect(address->addr); });
  return is_allowed ? socket(address->family, address->socktype, address->protocol) : CURL_SOCKET_BAD;
}

void attach(Transfer& transfer) {
  if (transfer.request->may_connect) {
    curl_easy_setopt(transfer.handle, CURLOPT_PROXY, "");
    curl_easy_setopt(transfer.handle, CURLOPT_OPENSOCKETFUNCTION, on_connect);
    curl_easy_setopt(transfer.handle, CURLOPT_OPENSOCKETDATA, &transfer);
  }
  curl_easy_setopt(transfer.handle, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(transfer.handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(transfer.handle, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(transfer.handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(transfer.handle, CURLOPT_XFERINFOFUNCTION, on_tick);
  curl_easy_setopt(transfer.handle, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(transfer.handle, CURLOPT_NOPROGRESS, 0L);
}

HttpResponse failure(CURLcode code) {
  if (code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_OPERATION_TIMEDOUT) return {.failure = "no answer in time"};
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    return {.failure = "its certificate is not trusted (SSL_CERT_FILE names the authorities)",
            .failure_is_lasting = true};
  }
  return {.failure = curl_easy_strerror(code), .failure_is_lasting = code == CURLE_URL_MALFORMAT};
}

bool is_safe_redirect(const std::string& from, const std::string& to) {
  const std::string origin = origin_of(to);
  return origin.starts_with("https:") || (origin.starts_with("http:") && origin_of(from).starts_with("http:"));
}

}  // namespace

std::string_view HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

void HttpClient::Cleanup::operator()(void* handle) const { curl_easy_cleanup(handle); }

void HttpClient::reset_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (!handle_ && started == CURLE_OK) handle_.reset(curl_easy_init());
  if (!handle_) fail(ErrorKind::network, "libcurl could not start; set HF_HUB_OFFLINE=1 to use only cached models");

  CURL* handle = handle_.get();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "impasto/" IMPASTO_VERSION);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L * 1024);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);  // Otherwise a time-out still waits for a slow name server.
#endif
  if (!settings_.ca_file.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, settings_.ca_file.c_str());
  if (!settings_.ca_folder.empty()) curl_easy_setopt(handle, CURLOPT_CAPATH, settings_.ca_folder.c_str());
}

/// Returns the address that the response redirects to, or "".
std::string HttpClient::send_once(const HttpRequest& request, HttpResponse& response) {
  reset_handle();
  CURL* handle = handle_.get();
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (headers && !settings_.token.empty() && origin_of(request.url) == origin_of(settings_.endpoint)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, static_cast<long>(request.time_limit.count()));
  if (request.first_byte > 0) curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());

  Transfer transfer{.handle = handle, .request = &request, .response = &response};
  attach(transfer);
  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 1L);  // Closing a connection may report progress once more.
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (code != CURLE_OK) {
    response = failure(code);
    return "";
  }
  const char* location = nullptr;
  curl_easy_getinfo(handle, CURLINFO_REDIRECT_URL, &location);
  return location == nullptr ? "" : location;
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  constexpr int kMostRedirects = 10;
  const Stopwatch watch;
  HttpRequest hop = request;
  HttpResponse response;
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    const std::string location = send_once(hop, response);
    if (location.empty() || (request.suffices && request.suffices(response))) return response;
    if (!is_safe_redirect(hop.url, location)) {
      return {.failure = "it redirects to an insecure or unknown protocol", .failure_is_lasting = true};
    }
    std::erase_if(response.headers, [](const auto& header) { return !header.first.starts_with("x-"); });
    hop.url = location;
    if (request.time_limit.count() > 0) hop.time_limit = std::max(request.time_limit - elapsed(watch), milliseconds(1));
  }
  return {.failure = "it redirects without end", .failure_is_lasting = true};
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    std::string copy = lowercase(text == nullptr ? "" : text);
    curl_free(text);
    return copy;
  };
  return fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT));
}

std::string url_encode(std::string_view text, std::string_view keep) {
  constexpr std::string_view kUnreserved = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string encoded;
  for (const char c : text) {
    if (kUnreserved.find(c) != std::string_view::npos || keep.find(c) != std::string_view::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

std::string url_decode(std::string_view text) {
  if (text.empty()) return "";
  int size = 0;
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.data(), static_cast<int>(text.size()), &size), curl_free);
  if (!decoded) fail(ErrorKind::out_of_resources, "an address is too long to decode");
  return {decoded.get(), static_cast<size_t>(size)};
}

}  // namespace impasto
