#pragma once

#include <string>
#include <string_view>

#include "impasto/music.hpp"
#include "server/admission.hpp"
#include "server/fields.hpp"
#include "server/http.hpp"

namespace impasto::server {

/// Runs one of the planner's modes on the unread fields of the body, and responds with its result.
void answer_music(const music::Planner& planner, std::string_view mode_name, Field body, Exchange& exchange,
                  Admission::Ticket& ticket);

}  // namespace impasto::server
