#include "music/modes.hpp"

#include <random>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "engine/engine.hpp"
#include "music/phases.hpp"
#include "music/prompts.hpp"
#include "music/sampling.hpp"
#include "music/strings.hpp"

namespace impasto::music {
namespace {

constexpr float kUnderstandTemperature = 0.3F;
constexpr float kCompleteTemperature = 0.6F;

uint64_t seed_of(const Request& request, size_t item = 0) {
  return request.seed ? *request.seed + item : std::random_device()();
}

void choose_seeds(Song& song, const Request& request) {
  for (size_t item = 0; item < song.codes.size(); ++item) {
    song.seeds.push_back(item < request.seeds.size() ? request.seeds[item] : seed_of(request, item));
  }
  song.seed = request.seed.value_or(song.seeds.front());
  if (request.seeds.size() > song.seeds.size() && request.notice) {
    request.notice(fmt::format("Warning: the batch has {} items, so the other seeds are not used", song.seeds.size()));
  }
}

void warn_of_cut(const Request& request, bool is_cut) {
  if (!is_cut || !request.notice) return;
  request.notice("Warning: max_tokens, max_duration or the planner's context cut the output short");
}

Prompts encode_prompts(const Tokens& tokens, const Request& request, std::string_view conditional,
                       std::string_view unconditional) {
  return {tokens.encode(conditional), request.cfg_scale > 1 ? tokens.encode(unconditional) : std::vector<Token>{}};
}

/// The given values are set once more, since with constraints off nothing has made the planner write them.
Description read(const Tokens& tokens, const Written& written, const Request& request, Sequel sequel) {
  Description description = parse_output(tokens.tokenizer().decode(written.tokens, false));
  const Metadata given = given_metadata(request);
  for (const Field& field : kFields) {
    std::string& value = description.metadata.*field.member;
    if (!(given.*field.member).empty()) value = given.*field.member;
    if (is_skipped(field, request, sequel)) value.clear();
  }
  description.is_cut = written.is_cut;
  return description;
}

std::vector<int> codes_among(const Written& written, const CodeTokens& tokens) {
  std::vector<int> codes;
  for (const Token token : written.tokens) {
    if (tokens.valid.contains(token)) codes.push_back(token - tokens.valid.first);
  }
  return codes;
}

Request with_duration(Request request, const Metadata& metadata) {
  const int seconds = to_integer(metadata.duration).value_or(0);
  if (request.duration || seconds <= 0) return request;
  if (const int most = request.max_duration.value_or(kMostDuration); seconds > most) {
    fail(ErrorKind::invalid_argument, "the metadata's duration of {} s is over the limit of {}; give a duration",
         seconds, most);
  }
  request.duration = seconds;
  return request;
}

bool needs_plan(const Request& request) {
  const bool has_all = request.bpm && request.duration && !request.keyscale.empty() && !request.timesignature.empty();
  return request.use_cot_metas && !has_all;
}

void plan_song(const LoadedPlanner& planner, const Request& request, Song& song) {
  const Stopwatch stopwatch;
  const Prompts prompts{planner.tokens.encode(build_prompt(Mode::plan, request))};
  if (request.infer_type == "llm_dit" && request.duration) {
    require_room(planner.model, prompts, count_codes(*request.duration), "codes");
  }
  if (needs_plan(request)) {
    const Written written = write_text(planner.model, planner.tokens, request, prompts, Sequel::codes, song.seed);
    song.metadata = read(planner.tokens, written, request, Sequel::codes).metadata;
    song.is_cut = written.is_cut;
  } else {
    song.metadata = given_metadata(request);
  }
  song.plan_seconds = stopwatch.seconds();
}

void add_codes(const LoadedPlanner& planner, const Request& request, Song& song) {
  const Stopwatch stopwatch;
  const Prompts prompts = encode_prompts(planner.tokens, request, build_codes_prompt(request, song.metadata),
                                         build_negative_codes_prompt(request));
  const std::vector<Written> items =
      write_codes(planner.model, planner.tokens.codes(), with_duration(request, song.metadata), prompts, song.seeds);
  for (size_t item = 0; item < items.size(); ++item) {
    song.codes[item] = codes_among(items[item], planner.tokens.codes());
    song.is_cut = song.is_cut || items[item].is_cut;
  }
  song.codes_seconds = stopwatch.seconds();
}

void append(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// Adds codes to the reasoning, which is either what has just been written or the end of the prompt.
void continue_with_codes(const LoadedPlanner& planner, const Request& request, Prompts prompts, Written& written,
                         uint64_t seed) {
  const Tokens& tokens = planner.tokens;
  std::string reasoning = tokens.tokenizer().decode(written.tokens, false);
  if (written.tokens.empty()) {
    const size_t turn = request.prompt.rfind(kAssistantTurn);
    if (turn != std::string::npos) reasoning = request.prompt.substr(turn);
  } else {
    const bool is_closed = reasoning.find(kThinkEnd) != std::string::npos;
    append(written.tokens, tokens.encode(fmt::format("{}\n\n", is_closed ? "" : kThinkEnd)));
    append(prompts.conditional, written.tokens);
    if (!prompts.unconditional.empty()) append(prompts.unconditional, written.tokens);
  }
  const Request timed = with_duration(request, parse_output(reasoning).metadata);
  const Written codes = write_codes(planner.model, tokens.codes(), timed, std::move(prompts), {&seed, 1}).front();
  append(written.tokens, codes.tokens);
  written.is_cut = codes.is_cut;
}

Description finished(Description description, const Request& request, uint64_t seed, const Stopwatch& stopwatch) {
  description.seed = seed;
  description.seconds = stopwatch.seconds();
  report_end(request, kDescribing.task);
  warn_of_cut(request, description.is_cut);
  return description;
}

}  // namespace

LoadedPlanner::LoadedPlanner(Model loaded) : model(std::move(loaded)), tokens(model.engine()->model()) {}

Song make_song(const LoadedPlanner& planner, const Request& request) {
  Song song{.codes = std::vector<std::vector<int>>(request.batch)};
  choose_seeds(song, request);
  try {
    plan_song(planner, request, song);
    if (request.infer_type == "llm_dit") add_codes(planner, request, song);
  } catch (const Error& error) {
    song.error = error.what();
    song.error_kind = error.kind();
    return song;
  }
  report_end(request, song.codes_seconds ? kWritingCodes.task : kPlanning.task);
  warn_of_cut(request, song.is_cut);
  return song;
}

Description describe(const LoadedPlanner& planner, Mode mode, Request request) {
  const Stopwatch stopwatch;
  if (mode == Mode::understand) request.temperature = request.temperature.value_or(kUnderstandTemperature);
  if (request.language == "unknown") request.language.clear();
  const uint64_t seed = seed_of(request);
  const Prompts prompts{planner.tokens.encode(build_prompt(mode, request))};
  const Written written = write_text(planner.model, planner.tokens, request, prompts, Sequel::lyrics, seed);

  Description description = read(planner.tokens, written, request, Sequel::lyrics);
  if (description.lyrics.empty()) description.lyrics = request.instrumental ? kInstrumental : request.lyrics;
  if (mode == Mode::inspire) description.instrumental = request.instrumental;
  return finished(std::move(description), request, seed, stopwatch);
}

Description complete_prompt(const LoadedPlanner& planner, Request request) {
  const Stopwatch stopwatch;
  request.temperature = request.temperature.value_or(kCompleteTemperature);
  const uint64_t seed = seed_of(request);
  const bool has_reasoning = request.phase == "codes";
  const Sequel sequel = request.phase == "understand" ? Sequel::lyrics : Sequel::codes;
  const Prompts prompts =
      encode_prompts(planner.tokens, request, request.prompt,
                     has_reasoning ? build_negative_codes_prompt(request) : build_negative_plan_prompt(request));

  Written written;
  if (!has_reasoning) written = write_text(planner.model, planner.tokens, request, prompts, sequel, seed);
  if (sequel == Sequel::codes && !request.stop_at_reasoning && !written.is_cut) {
    continue_with_codes(planner, request, prompts, written, seed);
  }
  return finished(read(planner.tokens, written, request, sequel), request, seed, stopwatch);
}

}  // namespace impasto::music
