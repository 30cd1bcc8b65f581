#pragma once

#include <functional>
#include <string_view>

#include <sys/socket.h>

#include "media/location.hpp"

namespace impasto {

using AddressFilter = std::function<bool(const sockaddr&)>;

/// False for this machine, private and link-local networks, and all else that the internet does not route.
bool is_public_address(const sockaddr& address);

/// Downloads an http(s) URL. A filter sees the address of each connection, after names and redirects are resolved.
NamedBytes fetch(MediaKind kind, std::string_view url, const AddressFilter& filter, const ReadCallback& on_read);

}  // namespace impasto
