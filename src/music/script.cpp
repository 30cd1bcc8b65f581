// The rules of the metadata, as constraints for the matcher.

#include "music/script.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "core/error.hpp"
#include "music/prompts.hpp"
#include "music/sampling.hpp"
#include "music/strings.hpp"
#include "text/bpe/unicode.hpp"

namespace impasto::music {
namespace {

using grammar::Grammar;

constexpr int kMostCaptionTokens = 512;
constexpr int kMostGenresTokens = 128;

/// The tokens that follow "name:" when the whole line is encoded, as it was in training.
std::vector<Token> encode_value(const Tokens& tokens, const Field& field, std::string_view value) {
  const std::vector<Token> name = tokens.encode(fmt::format("{}:", field.name));
  const std::vector<Token> line = tokens.encode(fmt::format("{}: {}", field.name, value));
  const auto [rest_of_name, rest] = std::ranges::mismatch(name, line);
  return rest_of_name == name.end() ? std::vector(rest, line.end()) : tokens.encode(fmt::format(" {}", value));
}

/// Each token spells its own id here, so the matcher admits a value in its canonical tokens alone.
ValueRule closed_rule(const Tokens& tokens, const Field& field, int max_duration) {
  std::map<Token, std::string> ids;
  std::vector<std::string> choices;
  int most_tokens = 0;
  for (const std::string& value : values_of(field, max_duration)) {
    std::vector<Token> line = encode_value(tokens, field, value);
    line.push_back(tokens.newline());
    most_tokens = std::max(most_tokens, static_cast<int>(line.size()));
    std::string& choice = choices.emplace_back();
    for (const Token token : line) choice += ids.emplace(token, fmt::format("({})", token)).first->second;
  }
  std::vector<std::string_view> spellings(ids.rbegin()->first + 1);
  for (const auto& [token, id] : ids) spellings[token] = id;
  return {.matcher = grammar::Matcher(Grammar::choice(choices), std::make_shared<grammar::Vocabulary>(spellings)),
          .most_tokens = most_tokens,
          .starts_with_likeliest = field == kLanguage};
}

/// Lines, of which all but the first are indented, so that nothing in a caption can pass for a field.
ValueRule caption_rule(const Tokens& tokens) {
  static const Grammar kLines = Grammar::regex(R"([ \t]*[^\s\x00-\x1f\x7f-\x9f][^\n\r]*(\n+[ \t][^\n\r]*)*\n+)");
  return {.matcher = grammar::Matcher(kLines, tokens.prose()),
          .most_tokens = kMostCaptionTokens,
          .ends_before = [](std::string_view favorite) { return !is_indented(favorite); }};
}

/// Without its line break.
ValueRule free_genres_rule(const Tokens& tokens) {
  static const Grammar kLine = Grammar::regex(R"([ \t]*[^\s\x00-\x1f\x7f-\x9f][^\n\r]*)");
  return {.matcher = grammar::Matcher(kLine, tokens.prose()),
          .most_tokens = kMostGenresTokens,
          .ends_before = [](std::string_view favorite) { return favorite == "\n"; }};
}

/// How the lines that start with `text` go on, as far as their next space.
std::optional<grammar::Matcher> next_word(const Tokens& tokens, const std::vector<std::string>& lines,
                                          std::string_view text) {
  std::set<std::string_view> words;
  for (const std::string_view line : lines) {
    if (line.size() == text.size() || !line.starts_with(text)) continue;
    const std::string_view rest = line.substr(text.size());
    words.insert(rest.substr(0, rest.find(' ', 1)));
  }
  if (words.empty()) return std::nullopt;
  return grammar::Matcher(Grammar::choice(std::vector<std::string>(words.begin(), words.end())), tokens.prose());
}

/// Upstream's list has 180,000 lines, so it is compiled a word at a time.
ValueRule listed_genres_rule(const Tokens& tokens, std::string_view list) {
  std::vector<std::string> lines;
  int most_bytes = 0;
  for (const std::string_view line : lines_of(list)) {
    const std::string genre = bpe::to_lowercase(on_one_line(line));
    if (genre.empty() || genre.starts_with('#')) continue;
    most_bytes = std::max(most_bytes, static_cast<int>(lines.emplace_back(fmt::format(" {}\n", genre)).size()));
  }
  std::optional<grammar::Matcher> first = next_word(tokens, lines, "");
  if (!first) fail(ErrorKind::invalid_argument, "genres_vocab lists no genre; give one on each line");
  return {.matcher = std::move(*first),
          .most_tokens = most_bytes,
          .next_matcher = [&tokens, lines = std::move(lines)](std::string_view text) {
            return next_word(tokens, lines, text);
          }};
}

class ScriptWriter {
 public:
  ScriptWriter(const Tokens& tokens, const Request& request)
      : tokens_(&tokens), request_(&request), sampling_(sampling_for(request, request.metadata_temperature)) {}

  void add_metadata(Sequel sequel) {
    if (!request_->use_constrained_decoding) {
      add("reasoning", free_text(*tokens_, {0, 0}, kThinkEnd));
      return;
    }
    add_text("reasoning", fmt::format("{}\n", kThink));
    for (const Field& field : kFields) {
      if (!is_skipped(field, *request_, sequel)) add_field(field);
    }
  }

  void add_lyrics() {
    const bool is_constrained = request_->use_constrained_decoding;
    if (is_constrained) add_text("reasoning", kThinkEnd);
    sampling_ = sampling_for(*request_, request_->codes_temperature);
    add("lyrics", free_text(*tokens_, is_constrained ? tokens_->codes().all : TokenRange{0, 0}, {}));
  }

  std::vector<Script::Part> parts() && { return std::move(parts_); }

 private:
  void add(std::string_view name, std::unique_ptr<Stretch> stretch) {
    parts_.push_back({name, std::move(stretch), sampling_});
  }
  void add_text(std::string_view name, std::string_view text) {
    add(name, fixed_tokens(tokens_->encode_greedily(text)));
  }
  void add_value(const Field& field, ValueRule rule) { add(field.name, ruled_value(*tokens_, std::move(rule))); }

  void add_field(const Field& field) {
    add_text(field.name, fmt::format("{}:", field.name));
    if (const std::string given = given_metadata(*request_).*field.member; !given.empty()) {
      add(field.name, fixed_tokens(tokens_->encode(fmt::format(" {}\n", given))));
    } else if (field == kCaption) {
      add_value(field, caption_rule(*tokens_));
    } else if (field != kGenres) {
      add_value(field, closed_rule(*tokens_, field, request_->max_duration.value_or(kMostDuration)));
    } else if (!request_->genres_vocab.empty()) {
      add_value(field, listed_genres_rule(*tokens_, request_->genres_vocab));
    } else {
      add_value(field, free_genres_rule(*tokens_));
      add_text(field.name, "\n");
    }
  }

  const Tokens* tokens_;
  const Request* request_;
  Sampling sampling_;
  std::vector<Script::Part> parts_;
};

}  // namespace

int Script::most_ruled_tokens() const {
  int count = 1;  // the end of the turn
  for (const Part& part : parts) count += part.stretch->most_tokens();
  return count;
}

bool Script::has_free_text() const {
  return std::ranges::any_of(parts, [](const Part& part) { return part.stretch->most_tokens() == 0; });
}

bool is_skipped(const Field& field, const Request& request, Sequel sequel) {
  return (field == kGenres && sequel == Sequel::codes) || (field == kCaption && !request.use_cot_caption) ||
         (field == kLanguage && !request.use_cot_language);
}

Script make_script(const Tokens& tokens, const Request& request, Sequel sequel) {
  ScriptWriter writer(tokens, request);
  writer.add_metadata(sequel);
  if (sequel == Sequel::lyrics && !request.stop_at_reasoning) writer.add_lyrics();
  return {.parts = std::move(writer).parts(),
          .most_free_tokens = token_limit(request, kTextSlack),
          .is_traced = request.trace};
}

}  // namespace impasto::music
