#include "music/prompts.hpp"

#include <fmt/format.h>

#include "impasto/music.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

constexpr std::string_view kGenerate = "Generate audio semantic tokens based on the given conditions:";
constexpr std::string_view kUnderstand =
    "Understand the given musical conditions and describe the audio semantics accordingly:";
constexpr std::string_view kInspire = "Expand the user's input into a more detailed and specific musical description:";
constexpr std::string_view kFormat = "Format the user's input into a more detailed and specific musical description:";

std::string frame(std::string_view instruction, std::string_view input) {
  return fmt::format("<|im_start|>system\n# Instruction\n{}\n\n<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n{}",
                     instruction, input, kAssistantTurn);
}

std::string sections(std::string_view caption, std::string_view lyrics) {
  return fmt::format("# Caption\n{}\n\n# Lyric\n{}", caption, lyrics);
}

std::string song_prompt(std::string_view caption, std::string_view lyrics) {
  return frame(kGenerate, sections(caption, lyrics) + '\n');
}

std::string reasoning(std::string_view yaml) { return fmt::format("{}\n{}\n{}\n\n", kThink, yaml, kThinkEnd); }

std::string_view unless_blank(std::string_view text, std::string_view fallback) {
  return is_blank(text) ? fallback : text;
}

bool has_negative(const Request& request) {
  return !is_blank(request.negative_prompt) && trimmed(request.negative_prompt) != kNoInput;
}

}  // namespace

std::string build_understand_prompt(std::string_view input) { return frame(kUnderstand, input); }

std::string build_prompt(Mode mode, const Request& request) {
  switch (mode) {
    case Mode::generate:
    case Mode::plan: return song_prompt(request.caption, request.lyrics);
    case Mode::understand:
    case Mode::score: return build_understand_prompt(to_token_text(read_codes(request.audio_codes)));
    case Mode::inspire:
      return frame(kInspire,
                   fmt::format("{}\n\ninstrumental: {}", unless_blank(request.query, kNoInput), request.instrumental));
    case Mode::format:
      return frame(kFormat,
                   sections(unless_blank(request.caption, kNoInput), unless_blank(request.lyrics, kInstrumental)));
    case Mode::complete: break;
  }
  return request.prompt;
}

std::string build_codes_prompt(const Request& request, const Metadata& metadata) {
  return song_prompt(request.caption, request.lyrics) + reasoning(to_yaml(metadata));
}

std::string build_negative_plan_prompt(const Request& request) {
  if (has_negative(request)) return song_prompt(request.negative_prompt, request.lyrics);
  return frame(kGenerate, fmt::format("# Lyric\n{}\n", request.lyrics));
}

std::string build_negative_codes_prompt(const Request& request) {
  if (request.use_legacy_cfg_prompt) {
    return song_prompt(has_negative(request) ? request.negative_prompt : request.caption, request.lyrics) +
           reasoning("");
  }
  return frame(kGenerate, has_negative(request) ? request.negative_prompt : kNoInput) + reasoning("");
}

}  // namespace impasto::music
