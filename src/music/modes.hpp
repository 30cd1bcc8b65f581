#pragma once

#include "impasto/music.hpp"
#include "music/tokens.hpp"

namespace impasto::music {

/// A model that is known to be a planner.
struct LoadedPlanner {
  explicit LoadedPlanner(Model loaded);

  Model model;
  Tokens tokens;
};

// Each takes a request that has been checked for its mode.

Song make_song(const LoadedPlanner& planner, const Request& request);
Description describe(const LoadedPlanner& planner, Mode mode, Request request);
Description complete_prompt(const LoadedPlanner& planner, Request request);
Score score_codes(const LoadedPlanner& planner, const Request& request);

}  // namespace impasto::music
