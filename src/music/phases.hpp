#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "impasto/music.hpp"
#include "music/script.hpp"

namespace impasto::music {

/// A phase's share of a call's progress, in thousandths.
struct Stage {
  std::string_view task;
  int begin = 0;
  int end = 0;
};

inline constexpr int kWholeCall = 1000;
inline constexpr Stage kPlanning{"Planning the song", 100, 500};
inline constexpr Stage kDescribing{"Describing the song", 100, kWholeCall};
inline constexpr Stage kWritingCodes{"Writing audio codes", 500, kWholeCall};

void report_end(const Request& request, std::string_view task);

struct Prompts {
  std::vector<Token> conditional;
  std::vector<Token> unconditional;  ///< Empty for no guidance.
};

/// What a phase wrote, without the token that stopped it.
struct Written {
  std::vector<Token> tokens;
  bool is_cut = false;
};

/// Refuses prompts after which the context cannot hold `count` tokens of `what`.
void require_room(const Model& model, const Prompts& prompts, int count, std::string_view what);

/// Metadata, and lyrics if they follow.
Written write_text(const Model& model, const Tokens& tokens, const Request& request, Prompts prompts, Sequel sequel,
                   uint64_t seed);

/// One set for each seed; they share the reading of the prompts. The request's duration sets their length.
std::vector<Written> write_codes(const Model& model, const CodeTokens& tokens, const Request& request, Prompts prompts,
                                 std::span<const uint64_t> seeds);

}  // namespace impasto::music
