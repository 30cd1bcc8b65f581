#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/music.hpp"

namespace impasto::music {

inline constexpr int kLeastBpm = 30;
inline constexpr int kMostBpm = 300;
inline constexpr int kLeastDuration = 10;
inline constexpr int kMostDuration = 600;

struct Field {
  std::string_view name;
  std::string Metadata::* member;

  bool operator==(const Field&) const = default;
};

inline constexpr Field kBpm{"bpm", &Metadata::bpm};
inline constexpr Field kCaption{"caption", &Metadata::caption};
inline constexpr Field kDuration{"duration", &Metadata::duration};
inline constexpr Field kGenres{"genres", &Metadata::genres};
inline constexpr Field kKeyscale{"keyscale", &Metadata::keyscale};
inline constexpr Field kLanguage{"language", &Metadata::language};
inline constexpr Field kTimesignature{"timesignature", &Metadata::timesignature};

/// In the order in which the planner writes them.
inline constexpr std::array kFields = {kBpm, kCaption, kDuration, kGenres, kKeyscale, kLanguage, kTimesignature};

/// All that the planner may write in a field; nothing for one of free text.
std::vector<std::string> values_of(const Field& field, int max_duration = kMostDuration);

/// The values that a request fixes.
Metadata given_metadata(const Request& request);

/// "3/4" is "3".
std::string_view without_quarters(std::string_view timesignature);

/// The field's line or lines, as PyYAML writes them.
std::string to_yaml(const Field& field, std::string_view value);

}  // namespace impasto::music
