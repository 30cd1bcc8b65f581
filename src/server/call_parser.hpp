#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/tools.hpp"

namespace impasto::server {

/// What some text adds to one call.
struct CallDelta {
  int index = 0;
  std::string name;       ///< Only in a call's first.
  std::string arguments;  ///< JSON, in either format.
};

/// Reads the calls that end a reply, a byte at a time, so that it cannot matter how the text is cut up. It takes what
/// ToolCalling's constraint allows; from anything else it makes nonsense, but no error.
class CallParser {
 public:
  explicit CallParser(ToolFormat format) : format_(format) {}

  /// Extends the last of `deltas`, or adds to them.
  void push(std::string_view text, std::vector<CallDelta>& deltas);
  int count() const { return count_; }

 private:
  enum class Place : uint8_t {
    head,  // before a call's arguments
    structure,
    json_string,
    json_escape,
    raw_string,  // Gemma 4's, which has no escapes
    bare_key,
  };

  /// The name, if `held_` is now a whole head.
  std::string name_in_head() const;
  /// Each returns the JSON that the byte settles.
  std::string read_argument(char c);
  std::string read_structure(char c);
  std::string read_raw_string(char c);
  std::string read_bare_key(char c);

  ToolFormat format_;
  Place place_ = Place::head;
  std::string held_;
  std::string brackets_;  // those that are open
  bool expects_key_ = false;
  int count_ = 0;
};

}  // namespace impasto::server
