#include "media/location.hpp"

#include <algorithm>

#include <fcntl.h>
#include <sys/stat.h>

#include "checkpoint/descriptor.hpp"
#include "checkpoint/http.hpp"
#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "media/base64.hpp"
#include "media/fetch.hpp"
#include "media/file_format.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// In lower case; empty for a path.
std::string scheme_of(std::string_view location) {
  const size_t end = std::min(location.find_first_not_of(std::string(kLetters) + "0123456789+"), location.size());
  const std::string_view rest = location.substr(end);
  if (!rest.starts_with(':')) return "";
  const std::string scheme = lowercase(location.substr(0, end));
  return scheme == "data" || rest.starts_with("://") ? scheme : "";
}

NamedBytes read_data_uri(std::string_view uri, const ReadCallback& on_read) {
  // Browsers put commas in the type of a recording: video/webm;codecs=vp8,opus.
  const size_t marker = lowercase(uri.substr(0, 256)).find(";base64,");
  const size_t comma = uri.find(',', marker == std::string::npos ? 0 : marker);
  if (comma == std::string_view::npos) fail(kInvalid, "the data URI has no comma; write data:TYPE;base64,DATA");
  std::string_view data = uri.substr(comma + 1);
  const bool is_base64 = trimmed(lowercase(uri.substr(0, comma))).ends_with("base64");
  on_read(is_base64 ? data.size() / 4 * 3 : data.size());

  std::string unescaped;
  if (data.find('%') != std::string_view::npos) data = unescaped = url_decode(data);
  std::optional<std::string> bytes = is_base64 ? decode_base64(data) : std::string(data);
  if (!bytes) fail(kInvalid, "the data URI is not valid base64; encode the file again");
  return {"the data URI", std::move(*bytes)};
}

[[noreturn]] void fail_to_read(std::string_view name) {
  const std::string reason = last_error().message();
  fail(ErrorKind::not_found, "cannot read {}: {}; check the path and its permissions", name, reason);
}

/// Reads on until `bytes` has `size`, or the file ends.
void read_up_to(const Descriptor& file, size_t size, std::string& bytes, std::string_view name) {
  size_t done = bytes.size();
  bytes.resize(size);
  while (done < size) {
    const ssize_t count = read(file.get(), &bytes[done], size - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to_read(name);
    done += std::max<ssize_t>(count, 0);
  }
  bytes.resize(done);
}

NamedBytes read_path(MediaKind kind, std::string_view path, const ReadCallback& on_read) {
  constexpr size_t kHeadBytes = 4096;
  const std::string name = quote(path);
  if (path.find('\0') != std::string_view::npos) fail(kInvalid, "{} has a null character, which no path has", name);
  // Without O_NONBLOCK, opening a pipe waits for its writer.
  const Descriptor file(open(expand_home(path).c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status = {};
  if (!file || fstat(file.get(), &status) != 0) fail_to_read(name);
  if (S_ISDIR(status.st_mode)) fail(kInvalid, "{} is a folder; name the files in it", name);
  if (!S_ISREG(status.st_mode)) fail(kInvalid, "{} is a pipe or a device; save its content to a file first", name);
  const auto size = static_cast<size_t>(status.st_size);

  NamedBytes result{.name = std::string(path)};
  read_up_to(file, std::min(size, kHeadBytes), result.bytes, name);
  identify(kind, result.bytes, name);
  check_file_size(kind, size, name);
  on_read(size);
  read_up_to(file, size, result.bytes, name);
  return result;
}

std::string path_of_file_url(std::string_view url) {
  std::string_view path = url.substr(url.find("//") + 2);
  if (path.starts_with("localhost/")) path.remove_prefix(path.find('/'));
  return url_decode(path);
}

}  // namespace

NamedBytes read_location(MediaKind kind, std::string_view location, const MediaAccess& access,
                         const ReadCallback& on_read) {
  if (location.empty()) fail(kInvalid, "the {} has an empty address; give a path, a URL or a data URI", name_of(kind));
  const std::string scheme = scheme_of(location);
  if (scheme == "data") return read_data_uri(location, on_read);
  if (scheme == "http" || scheme == "https") {
    if (!access.urls) fail(kInvalid, "fetching media from URLs is not allowed here; send a data URI");
    return fetch(kind, location, access.private_addresses ? nullptr : AddressFilter(is_public_address), on_read);
  }
  if (!scheme.empty() && scheme != "file") {
    fail(kInvalid, "media cannot come from a URL of the scheme {}; use http or https", quote(scheme));
  }
  if (!access.files) {
    fail(kInvalid, "{} is no URL or data URI, and reading files is not allowed here; send data:TYPE;base64,DATA",
         quote(location.substr(0, 80)));
  }
  return scheme.empty() ? read_path(kind, location, on_read) : read_path(kind, path_of_file_url(location), on_read);
}

std::string for_messages(std::string_view name) {
  const bool is_phrase =
      name.starts_with("the ") && name.find_first_not_of(std::string(kLetters) + " ") == std::string_view::npos;
  return is_phrase ? std::string(name) : quote(name);
}

}  // namespace impasto
