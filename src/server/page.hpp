#pragma once

#include "server/http.hpp"

namespace impasto::server {

/// The playground, under a policy that lets it run its own script and style, and reach this server alone.
void send_page(Exchange& exchange);

}  // namespace impasto::server
