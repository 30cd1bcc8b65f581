#include "music/request_table.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "music/fields.hpp"

namespace impasto::music {
namespace {

using enum Mode;

constexpr std::array<std::string_view, 7> kModeNames = {"generate", "plan",  "understand", "inspire",
                                                        "format",   "score", "complete"};
constexpr double kMostBatch = 64;
constexpr double kMostFactor = 1e6;

// clang-format off
std::vector<RequestRow> make_table() {
  const std::vector songs = {generate, plan, format, score, complete};
  const std::vector plans = {generate, plan, complete};
  const std::vector codes = {generate, complete};
  const std::vector with_lyrics = {understand, inspire, format, complete};
  const std::vector writing = {generate, plan, understand, inspire, format, complete};
  return {
      {.name = "caption", .member = &Request::caption, .modes = songs,
       .help = "What the music is like"},
      {.name = "lyrics", .member = &Request::lyrics, .modes = songs,
       .help = "The words, with tags such as [Verse]"},
      {.name = "query", .member = &Request::query, .modes = {inspire},
       .help = "An idea for a song"},
      {.name = "instrumental", .member = &Request::instrumental, .modes = {inspire},
       .help = "Asks for a song with no voice"},
      {.name = "audio_codes", .member = &Request::audio_codes, .modes = {understand, score},
       .help = "Tokens such as <|audio_code_7|>, or numbers with commas between them", .aliases = {"codes"}},
      {.name = "prompt", .member = &Request::prompt, .modes = {complete},
       .help = "A formatted prompt, with the assistant's turn open"},
      {.name = "phase", .member = &Request::phase, .modes = {complete},
       .help = "What follows it: plan (metadata, then codes), codes, or understand (metadata, then lyrics)",
       .fallback = "plan"},

      {.name = "bpm", .member = &Request::bpm, .modes = songs,
       .help = "Beats per minute, from 30 to 300", .least = kLeastBpm, .most = kMostBpm},
      {.name = "duration", .member = &Request::duration, .modes = songs,
       .help = "In seconds, from 10 to 600", .least = kLeastDuration, .most = kMostDuration,
       .aliases = {"target_duration"}},
      {.name = "keyscale", .member = &Request::keyscale, .modes = songs,
       .help = "Such as \"F# minor\"", .aliases = {"key"}},
      {.name = "timesignature", .member = &Request::timesignature, .modes = songs,
       .help = "2, 3, 4 or 6; also 3/4 or 6/8", .aliases = {"time_signature"}},
      {.name = "language", .member = &Request::language, .modes = {generate, plan, inspire, format, score, complete},
       .help = "Of the voice, such as en, ja or unknown", .aliases = {"vocal_language"}},
      {.name = "genres", .member = &Request::genres, .modes = {inspire, format, score, complete},
       .help = "The genres in the metadata"},
      {.name = "fixed_caption", .member = &Request::fixed_caption, .modes = plans,
       .help = "The caption in the metadata, which the planner otherwise writes"},

      {.name = "infer_type", .member = &Request::infer_type, .modes = {generate},
       .help = "llm_dit, or dit for the metadata alone", .fallback = "llm_dit"},
      {.name = "use_cot_metas", .member = &Request::use_cot_metas, .modes = {generate, plan},
       .help = "Plans the fields that are not given", .fallback = "on"},
      {.name = "use_cot_caption", .member = &Request::use_cot_caption, .modes = plans,
       .help = "The plan has a caption", .fallback = "on"},
      {.name = "use_cot_language", .member = &Request::use_cot_language, .modes = plans,
       .help = "The plan has a language", .fallback = "on"},
      {.name = "use_constrained_decoding", .member = &Request::use_constrained_decoding, .modes = writing,
       .help = "Holds the metadata to its rules, and the codes to their count", .fallback = "on",
       .aliases = {"constraints"}},
      {.name = "trace", .member = &Request::trace, .modes = writing,
       .help = "Reports each token of the metadata, and why it was taken", .aliases = {"constrained_decoding_debug"}},
      {.name = "stop_at_reasoning", .member = &Request::stop_at_reasoning, .modes = with_lyrics,
       .help = "Ends after the metadata"},
      {.name = "genres_vocab", .member = &Request::genres_vocab, .modes = with_lyrics,
       .help = "The genres that may be written, one on each line"},
      {.name = "max_duration", .member = &Request::max_duration, .modes = writing,
       .help = "The longest song to plan, in seconds", .least = kLeastDuration, .most = kMostDuration,
       .fallback = "600"},
      {.name = "max_tokens", .member = &Request::max_tokens, .modes = writing,
       .help = "The most tokens where no rule sets the length, as in lyrics", .least = 1,
       .fallback = "3500; with a duration, 500 more than its codes"},

      {.name = "temperature", .member = &Request::temperature, .modes = writing,
       .help = "Applied after top-k and top-p; 0 takes the likeliest token", .most = kMostFactor,
       .fallback = "0.85; understand: 0.3; complete: 0.6"},
      {.name = "metadata_temperature", .member = &Request::metadata_temperature, .modes = writing,
       .help = "Takes its place for the metadata, and is applied before them", .most = kMostFactor},
      {.name = "codes_temperature", .member = &Request::codes_temperature,
       .modes = {generate, understand, inspire, format, complete},
       .help = "The same for codes and lyrics", .most = kMostFactor},
      {.name = "top_k", .member = &Request::top_k, .modes = writing,
       .help = "Draws from only this many tokens; 0 is off", .most = kCodebookSize},
      {.name = "top_p", .member = &Request::top_p, .modes = writing,
       .help = "Draws from only this much probability; 0 and 1 are off", .most = 1, .fallback = "0.9; complete: 1"},
      {.name = "repetition_penalty", .member = &Request::repetition_penalty, .modes = writing,
       .help = "On every token of the prompt and the output; 0 and 1 are off", .most = kMostFactor},
      {.name = "cfg_scale", .member = &Request::cfg_scale, .modes = codes,
       .help = "The strength of guidance; 1 and less are off", .most = 100, .fallback = "2; complete: 1"},
      {.name = "negative_prompt", .member = &Request::negative_prompt, .modes = codes,
       .help = "What guidance steers away from", .fallback = "NO USER INPUT"},
      {.name = "use_legacy_cfg_prompt", .member = &Request::use_legacy_cfg_prompt, .modes = codes,
       .help = "Keeps the caption and the lyrics in the unconditional prompt"},

      {.name = "batch", .member = &Request::batch, .modes = {generate},
       .help = "How many sets of codes to write for the one plan", .least = 1, .most = kMostBatch, .fallback = "1",
       .aliases = {"batch_size"}},
      {.name = "seed", .member = &Request::seed, .modes = writing,
       .help = "Fixes every draw. Item i of a batch takes seed + i", .fallback = "random"},
      {.name = "seeds", .member = &Request::seeds, .modes = {generate},
       .help = "One for each item. Without a seed, the plan takes the first"},
  };
}
// clang-format on

OptionInfo describe(const RequestRow& row) {
  using enum OptionInfo::Arity;
  const bool is_switch = row.holds<bool>();
  const OptionInfo::Arity words = row.holds<std::vector<uint64_t>>() ? many : one;
  const char* value = row.holds<std::string>() ? "TEXT" : "N";
  return {.name = std::string(row.name),
          .aliases = {row.aliases.begin(), row.aliases.end()},
          .arity = is_switch ? none : words,
          .value = is_switch ? "" : value,
          .fallback = std::string(row.fallback),
          .help = std::string(row.help)};
}

}  // namespace

const std::vector<RequestRow>& request_table() {
  static const std::vector<RequestRow> kTable = make_table();
  return kTable;
}

std::string_view name_of(Mode mode) { return kModeNames[static_cast<size_t>(mode)]; }

Mode mode_named(std::string_view name) {
  const auto* found = std::ranges::find(kModeNames, name);
  if (found == kModeNames.end()) {
    fail(ErrorKind::invalid_argument,
         "mode must be generate, plan, understand, inspire, format, score or complete, not {}", quote(name));
  }
  return static_cast<Mode>(found - kModeNames.begin());
}

Request application_request(Mode mode) {
  return {.top_p = mode == score || mode == complete ? 1 : 0.9F, .cfg_scale = mode == generate ? 2.0F : 1.0F};
}

std::vector<OptionInfo> describe_fields(Mode mode) {
  std::vector<OptionInfo> fields;
  for (const RequestRow& row : request_table()) {
    if (std::ranges::count(row.modes, mode) > 0) fields.push_back(describe(row));
  }
  return fields;
}

}  // namespace impasto::music
