#include "music/fields.hpp"

#include <fmt/format.h>

namespace impasto::music {
namespace {

std::vector<std::string> numbers(int least, int most) {
  std::vector<std::string> texts;
  for (int number = least; number <= most; ++number) texts.push_back(std::to_string(number));
  return texts;
}

std::vector<std::string> keyscales() {
  std::vector<std::string> texts;
  for (const char note : std::string_view("ABCDEFG")) {
    for (const char* accidental : {"", "#", "b", "♯", "♭"}) {
      for (const char* scale : {"major", "minor"}) texts.push_back(fmt::format("{}{} {}", note, accidental, scale));
    }
  }
  return texts;
}

std::vector<std::string> languages() {
  return {"ar", "az", "bg", "bn", "ca", "cs", "da", "de", "el", "en", "es", "fa", "fi", "fr", "he",  "hi", "hr",
          "ht", "hu", "id", "is", "it", "ja", "ko", "la", "lt", "ms", "ne", "nl", "no", "pa", "pl",  "pt", "ro",
          "ru", "sa", "sk", "sr", "sv", "sw", "ta", "te", "th", "tl", "tr", "uk", "ur", "vi", "yue", "zh", "unknown"};
}

}  // namespace

std::vector<std::string> values_of(const Field& field, int max_duration) {
  if (field == kBpm) return numbers(kLeastBpm, kMostBpm);
  if (field == kDuration) return numbers(kLeastDuration, max_duration);
  if (field == kKeyscale) return keyscales();
  if (field == kLanguage) return languages();
  if (field == kTimesignature) return {"2", "3", "4", "6"};
  return {};
}

Metadata given_metadata(const Request& request) {
  return {.bpm = request.bpm ? std::to_string(*request.bpm) : "",
          .caption = request.fixed_caption,
          .duration = request.duration ? std::to_string(static_cast<int>(*request.duration)) : "",
          .genres = request.genres,
          .keyscale = request.keyscale,
          .language = request.language,
          .timesignature = request.timesignature};
}

std::string_view without_quarters(std::string_view timesignature) {
  return timesignature.ends_with("/4") ? timesignature.substr(0, timesignature.find('/')) : timesignature;
}

}  // namespace impasto::music
