#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "impasto/media.hpp"

namespace impasto {

struct NamedBytes {
  std::string name;  ///< For Media::from_bytes. That of a URL lacks the password and the query, which may be secrets.
  std::string bytes;
};

/// Is told of the bytes that are about to be kept, and of 0 now and then during a wait. It throws to stop the reading.
using ReadCallback = std::function<void(size_t)>;

/// Reads a path, a file or http(s) URL, or a data URI, within the limit on files of this kind.
NamedBytes read_location(
    MediaKind kind, std::string_view location, const MediaAccess& access, const ReadCallback& on_read = [](size_t) {});

/// Quotes a name, unless it is a phrase such as "the data".
std::string for_messages(std::string_view name);

}  // namespace impasto
