#include "music/request_rules.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "music/fields.hpp"
#include "music/prompts.hpp"
#include "music/request_table.hpp"
#include "music/strings.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::music {
namespace {

void tidy(const RequestRow& row, double number) {
  if (number >= row.least && number <= row.most) return;
  if (row.most == RequestRow{}.most) {
    fail(ErrorKind::invalid_argument, "{} must be at least {:g}, not {:g}", row.name, row.least, number);
  }
  fail(ErrorKind::invalid_argument, "{} must be from {:g} to {:g}, not {:g}", row.name, row.least, row.most, number);
}

template <typename Number>
void tidy(const RequestRow& row, const std::optional<Number>& number) {
  if (number) tidy(row, static_cast<double>(*number));
}

void tidy(const RequestRow& /*row*/, const std::vector<uint64_t>& /*seeds*/) {}

void tidy(const RequestRow& row, std::string& text) {
  const size_t most_bytes = row.name == "genres_vocab" ? 16'000'000 : 1'000'000;
  if (text.size() > most_bytes) {
    fail(ErrorKind::invalid_argument, "{} has {}, over the limit of {}; shorten it", row.name,
         format_bytes(text.size()), format_bytes(most_bytes));
  }
  require_utf8(text, row.name);
  if (text.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid_argument, "{} holds a NUL character; if it comes from a file, save that as UTF-8",
         row.name);
  }
  text = with_plain_line_breaks(text);
}

/// Replaces `text` by the choice that it is, in any letter case.
void choose(std::string_view name, std::string& text, const std::vector<std::string>& choices,
            std::string_view expected = {}) {
  const std::string wanted = bpe::to_lowercase(trimmed(text));
  const auto found = std::ranges::find(choices, wanted, bpe::to_lowercase);
  if (found == choices.end()) {
    fail(ErrorKind::invalid_argument, "{} must be {}, not {}", name,
         expected.empty() ? fmt::format("one of {}", fmt::join(choices, ", ")) : expected, quote(text));
  }
  text = *found;
}

void tidy_metadata(Request& request) {
  for (std::string* text :
       {&request.keyscale, &request.timesignature, &request.language, &request.genres, &request.fixed_caption}) {
    *text = on_one_line(*text);
  }
  for (const auto& [name, text] : {std::pair("genres", &request.genres), {"fixed_caption", &request.fixed_caption}}) {
    if (text->find("</") == std::string::npos && text->find("<|") == std::string::npos) continue;
    fail(ErrorKind::invalid_argument, "{} holds </ or <|, which could end the planner's reasoning; take it out", name);
  }
  if (!request.keyscale.empty()) {
    choose("keyscale", request.keyscale, values_of(kKeyscale),
           R"(a note from A to G, # or b if it has one, and major or minor, as in "F# minor")");
  }
  if (!request.language.empty()) choose("language", request.language, values_of(kLanguage));
  if (!request.timesignature.empty()) {
    choose("timesignature", request.timesignature, {"2", "3", "4", "6", "2/4", "3/4", "4/4", "6/4", "6/8"});
    request.timesignature = std::string(without_quarters(request.timesignature));
  }
  if (request.max_duration && request.duration > *request.max_duration) {
    fail(ErrorKind::invalid_argument, "duration is {:g}, but max_duration is {}; change one of them", *request.duration,
         *request.max_duration);
  }
}

void refuse_unused_fields(Mode mode, const Request& request) {
  const Request defaults;
  for (const RequestRow& row : request_table()) {
    const bool is_default = std::visit([&](auto member) { return request.*member == defaults.*member; }, row.member);
    if (is_default || std::ranges::count(row.modes, mode) > 0) continue;
    fail(ErrorKind::invalid_argument, "{} has no use for {}; leave it out", name_of(mode), row.name);
  }
}

/// These texts go into the user's turn of a prompt, where the tokenizer would read a marker as the real thing.
void refuse_turn_markers(const Request& request) {
  for (const auto& [name, text] : {std::pair("caption", &request.caption),
                                   {"lyrics", &request.lyrics},
                                   {"query", &request.query},
                                   {"negative_prompt", &request.negative_prompt}}) {
    for (const std::string_view marker : {std::string_view("<|im_start|>"), kTurnEnd}) {
      if (text->find(marker) == std::string::npos) continue;
      fail(ErrorKind::invalid_argument, "{} holds {}, which would break up the planner's prompt; take it out", name,
           marker);
    }
  }
}

void refuse_idle_negative(const Request& request) {
  if (request.cfg_scale > 1 || is_blank(request.negative_prompt) || trimmed(request.negative_prompt) == kNoInput)
    return;
  fail(ErrorKind::invalid_argument,
       "negative_prompt has no effect with a cfg_scale of {:g}; raise that above 1, or drop it", request.cfg_scale);
}

void check_completion(const Request& request) {
  if (is_blank(request.prompt)) fail(ErrorKind::invalid_argument, "prompt is empty; give a formatted prompt");
  const auto refuse_if = [&](bool is_given, std::string_view name) {
    if (is_given) fail(ErrorKind::invalid_argument, "phase {} has no use for {}; leave it out", request.phase, name);
  };
  if (request.phase == "understand") {
    refuse_if(request.cfg_scale > 1, "cfg_scale");
  } else {
    refuse_if(!request.genres.empty(), "genres");
    refuse_if(!request.genres_vocab.empty(), "genres_vocab");
  }
  refuse_if(request.phase == "codes" && request.stop_at_reasoning, "stop_at_reasoning");
}

void require_inputs(Mode mode, const Request& request) {
  const bool has_text = !is_blank(request.caption) || !is_blank(request.lyrics);
  if ((mode == Mode::generate || mode == Mode::plan) && !has_text) {
    fail(ErrorKind::invalid_argument, "caption and lyrics are both empty; give at least one");
  }
  if (mode == Mode::understand || mode == Mode::score) read_codes(request.audio_codes);
  if (mode == Mode::score && !has_text && given_metadata(request) == Metadata{}) {
    fail(ErrorKind::invalid_argument, "there is nothing to score the codes against; give a caption, lyrics or a field");
  }
  if (mode == Mode::complete) check_completion(request);
}

}  // namespace

Request tidied(Request request) {
  for (const RequestRow& row : request_table())
    std::visit([&](auto member) { tidy(row, request.*member); }, row.member);
  choose("infer_type", request.infer_type, {"dit", "llm_dit"});
  choose("phase", request.phase, {"plan", "codes", "understand"});
  tidy_metadata(request);
  return request;
}

Request checked(Mode mode, const Request& request) {
  Request tidy = tidied(request);
  refuse_unused_fields(mode, tidy);
  refuse_turn_markers(tidy);
  refuse_idle_negative(tidy);
  require_inputs(mode, tidy);
  return tidy;
}

void check_request(Mode mode, const Request& request) { checked(mode, request); }

}  // namespace impasto::music
