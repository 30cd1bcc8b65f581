#pragma once

#include <string>
#include <string_view>

#include "impasto/server.hpp"
#include "server/http.hpp"

// Who may use the server. Each check throws an ApiError.

namespace impasto::server {

/// A page can have its own name resolve to this server, and is then of the same origin. So a name must be known, unless
/// there is a key, which such a page lacks.
void check_host(const HttpHead& head, const ServerOptions& options);

/// Refuses a request that a page from elsewhere made. Returns the entry of allowed_origins that admits it, if any.
std::string check_origin(const HttpHead& head, const ServerOptions& options);

void check_key(const HttpHead& head, const ServerOptions& options);

/// The 32 bytes.
std::string sha256(std::string_view bytes);

}  // namespace impasto::server
