#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "decode/decoder.hpp"
#include "decode/reply.hpp"
#include "music/fields.hpp"
#include "music/stretches.hpp"

namespace impasto::music {

/// What one reply consists of. Writing it uses it up, so no two replies share any state.
struct Script {
  struct Part {
    std::string_view name;
    std::unique_ptr<Stretch> stretch;
    Sampling sampling;
  };

  std::vector<Part> parts;
  int most_free_tokens = 0;  ///< For the parts with no bound of their own, together.
  bool is_traced = false;
  std::vector<std::string> trace;

  int most_ruled_tokens() const;
  bool has_free_text() const;
};

/// What follows the metadata.
enum class Sequel : uint8_t { codes, lyrics };

/// Whether the metadata leaves a field out, even if it is given.
bool is_skipped(const Field& field, const Request& request, Sequel sequel);

/// The metadata's rules, and the lyrics if they follow and the request does not stop before them.
Script make_script(const Tokens& tokens, const Request& request, Sequel sequel);

/// All four must outlive it.
std::unique_ptr<Decoder> make_script_decoder(const Tokens& tokens, Script& script, const Task& task, Reply& reply);

}  // namespace impasto::music
