// Results as JSON, for callers and for the audio stages.

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "music/fields.hpp"
#include "music/request_rules.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

Json as_json(const Metadata& metadata) {
  Json object = Json::object();
  for (const Field& field : kFields) {
    const std::string& value = metadata.*field.member;
    const std::optional<int> number = field == kBpm || field == kDuration ? to_integer(value) : std::nullopt;
    if (!value.empty()) object[std::string(field.name)] = number ? Json(*number) : Json(value);
  }
  return object;
}

std::string dump(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json extra_outputs(const Song& song) {
  Json times = {{"phase1_time", song.plan_seconds}};
  if (song.codes_seconds) times["phase2_time"] = *song.codes_seconds;
  times["total_time"] = song.plan_seconds + song.codes_seconds.value_or(0);

  std::vector<size_t> counts;
  size_t total = 0;
  for (const std::vector<int>& codes : song.codes) total += counts.emplace_back(codes.size());
  Json extra = {{"time_costs", times}};
  if (counts.size() > 1) {
    extra["codes_counts"] = counts;
    extra["total_codes"] = total;
  } else {
    extra["codes_count"] = total;
  }
  extra["seed"] = song.seed;
  extra["seeds"] = song.seeds;
  extra["is_cut"] = song.is_cut;
  return extra;
}

/// What a stage calls each thing.
struct StageKeys {
  std::string_view name;
  const char* caption;
  const char* keyscale;
  const char* timesignature;
  const char* duration;
  const char* codes;
};

/// In the order of AudioStage.
constexpr std::array<StageKeys, 4> kStages = {{
    {"ace-step", "prompt", "key_scale", "time_signature", "audio_duration", "audio_code_string"},
    {"ace-step-params", "caption", "keyscale", "timesignature", "duration", "audio_codes"},
    {"diffusers", "prompt", "keyscale", "timesignature", "audio_duration", "audio_codes"},
    {"acestep-cpp", "caption", "keyscale", "timesignature", "duration", "audio_codes"},
}};

/// The plan, and the request's own values where the plan skipped a field.
Metadata settled_metadata(const Request& request, Metadata metadata) {
  const Metadata given = given_metadata(request);
  for (const Field& field : kFields) {
    if ((metadata.*field.member).empty()) metadata.*field.member = given.*field.member;
  }
  if (metadata.caption.empty()) metadata.caption = request.caption;
  return metadata;
}

}  // namespace

std::string Metadata::to_json() const { return dump(as_json(*this)); }

void Song::throw_if_failed() const {
  if (!error.empty()) throw Error(error_kind, error);
}

std::string Song::to_json() const {
  Json all_metadata = Json::array();
  Json all_codes = Json::array();
  for (size_t item = 0; item < std::max<size_t>(codes.size(), 1); ++item) {
    all_metadata.push_back(as_json(metadata));
    all_codes.push_back(item < codes.size() ? to_token_text(codes[item]) : "");
  }
  const bool is_batch = codes.size() > 1;
  return dump({{"metadata", is_batch ? all_metadata : all_metadata.front()},
               {"audio_codes", is_batch ? all_codes : all_codes.front()},
               {"success", error.empty()},
               {"error", error.empty() ? Json() : Json(error)},
               {"extra_outputs", extra_outputs(*this)}});
}

std::string Description::to_json() const {
  Json object = {{"metadata", as_json(metadata)}, {"lyrics", lyrics}};
  if (instrumental) object["instrumental"] = *instrumental;
  if (!codes.empty()) object["audio_codes"] = to_token_text(codes);
  object["text"] = text;
  object["seed"] = seed;
  object["is_cut"] = is_cut;
  object["total_time"] = seconds;
  return dump(object);
}

std::string Score::to_json() const {
  Json scores = Json::object();
  for (const Part& part : parts) scores[part.name] = part.value;
  return dump({{"total", total}, {"scores", scores}});
}

AudioStage audio_stage_named(std::string_view name) {
  const auto* stage = std::ranges::find(kStages, name, &StageKeys::name);
  if (stage == kStages.end()) {
    fail(ErrorKind::invalid_argument, "format must be ace-step, ace-step-params, diffusers or acestep-cpp, not {}",
         quote(name));
  }
  return static_cast<AudioStage>(stage - kStages.begin());
}

std::string hand_over(AudioStage stage, const Request& request, const Song& song, int item) {
  song.throw_if_failed();
  if (item < 0 || item >= std::ssize(song.codes)) {
    fail(ErrorKind::invalid_argument, "the song has {} items, so none has the index {}", song.codes.size(), item);
  }
  const Request tidy = tidied(request);
  const Metadata metadata = settled_metadata(tidy, song.metadata);
  const std::vector<int>& codes = song.codes[item];
  const StageKeys& keys = kStages[static_cast<size_t>(stage)];

  Json object = {{keys.caption, metadata.caption}, {"lyrics", tidy.lyrics}};
  if (const std::optional<int> bpm = to_integer(metadata.bpm)) object["bpm"] = *bpm;
  if (!metadata.keyscale.empty()) object[keys.keyscale] = metadata.keyscale;
  if (!metadata.timesignature.empty()) object[keys.timesignature] = without_quarters(metadata.timesignature);
  object["vocal_language"] = metadata.language.empty() ? "unknown" : metadata.language;
  if (!codes.empty()) {
    object[keys.duration] = static_cast<double>(codes.size()) / kCodesPerSecond;
    object[keys.codes] =
        stage == AudioStage::acestep_cpp ? fmt::format("{}", fmt::join(codes, ",")) : to_token_text(codes);
  } else if (const std::optional<int> seconds = to_integer(metadata.duration)) {
    object[keys.duration] = tidy.duration.value_or(*seconds);
  }
  if (stage == AudioStage::ace_step || stage == AudioStage::ace_step_params) {
    // Otherwise ACE-Step's own planner would write them again.
    object["use_cot_caption"] = false;
    object["use_cot_language"] = false;
  }
  return dump(object);
}

}  // namespace impasto::music
