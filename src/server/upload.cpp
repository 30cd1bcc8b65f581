#include "server/upload.hpp"

#include "core/error.hpp"
#include "media/location.hpp"
#include "media/watch.hpp"
#include "server/api_error.hpp"

namespace impasto::server {
namespace {

[[noreturn]] void refuse_body(const ServerOptions& options, std::string_view part) {
  throw ApiError(413, fmt::format("{} is over the limit of {} bytes; shorten it, or raise --max-body-bytes", part,
                                  options.max_body_bytes));
}

[[noreturn]] void refuse_media(const ServerOptions& options) {
  throw ApiError(413, fmt::format("the request's media are over the limit of {} bytes; send less, or raise "
                                  "--max-media-bytes",
                                  options.max_media_bytes));
}

/// An escape counts as one byte, as some writers escape every slash or plus of base64.
struct JsonSize {
  uint64_t all = 0;
  uint64_t in_long_strings = 0;  ///< Past the start of each.
};

JsonSize measure(std::string_view json) {
  constexpr uint64_t kShort = 256;
  JsonSize size;
  uint64_t length = 0;
  bool in_string = false;
  for (size_t i = 0; i < json.size(); ++i, ++size.all) {
    if (json[i] == '"') in_string = !in_string;
    if (in_string && json[i] == '\\') i += json.substr(i).starts_with("\\u00") ? 5 : 1;
    length = in_string ? length + 1 : 0;
    if (length > kShort) ++size.in_long_strings;
  }
  return size;
}

}  // namespace

std::string Upload::read_body() {
  std::string body = exchange_->read_body([&](uint64_t /*arrived*/, uint64_t least) {
    if (least > options_->max_body_bytes) refuse_body(*options_, "the body");
  });
  body_bytes_ = body.size();
  return body;
}

std::string Upload::read_body_with_media() {
  std::string body = exchange_->read_body([&](uint64_t arrived, uint64_t least) {
    if (least > options_->max_body_bytes + options_->max_media_bytes / 3 * 4) refuse_media(*options_);
    if (arrived > options_->max_body_bytes) share_.grow_to((arrived - options_->max_body_bytes) / 4 * 3);
  });
  body_bytes_ = body.size();
  return body;
}

std::string Upload::read_json_with_media() {
  std::string body = read_body_with_media();
  const JsonSize size = measure(body);
  body_bytes_ = size.all;
  check_body_besides(size.in_long_strings);
  return body;
}

void Upload::check_body_besides(uint64_t media_characters) const {
  if (body_bytes_ > options_->max_body_bytes + media_characters) refuse_body(*options_, "the body, besides its media,");
}

Media Upload::open(MediaKind kind, std::string_view location) {
  NamedBytes file = read_location(kind, location, options_->media_access, [&](size_t bytes) {
    check_();
    media_bytes_ += bytes;
    if (media_bytes_ > options_->max_media_bytes) refuse_media(*options_);
    share_.grow_to(media_bytes_);
  });
  const Turnstile::Turn turn(*openings_, check_);
  const DecodingWatch watch(check_);
  return Media::from_bytes(kind, std::move(file.bytes), file.name);
}

}  // namespace impasto::server
