// Lets the oracle tests and the benchmark drive the matcher: constraint_probe < requests.
// Each line of the input is a JSON object, and gets one in reply. Fields are handled in this order:
//   "vocabulary": [hex]                 sets the tokens, and replies with "seconds"
//   "json_schema", "regex" or "gbnf"    compiles a constraint; replies with "warnings" and "seconds", or "error"
//   "texts": [text]                     replies with "accepted": [bool]
//   "walks": count                      replies with "documents": seeded random matches
//   "masks": [token]                    replies with "masks": [hex], before each token and after the last
//   "timed": [token]                    replies with "seconds" for each mask and step, on a cold matcher

#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "core/stopwatch.hpp"
#include "grammar/matcher.hpp"
#include "grammar/random_walk.hpp"
#include "impasto/error.hpp"

namespace impasto::grammar {
namespace {

using nlohmann::json;

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2) bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  return bytes;
}

std::string to_hex(std::span<const uint32_t> words) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const uint32_t word : words) {
    for (const int shift : {4, 0, 12, 8, 20, 16, 28, 24}) hex += kDigits[word >> shift & 15];
  }
  return hex;
}

class Probe {
 public:
  json answer(const json& request) {
    json reply = json::object();
    if (request.contains("vocabulary")) reply["seconds"] = load(request["vocabulary"]);
    for (const char* language : {"json_schema", "regex", "gbnf"}) {
      if (!request.contains(language)) continue;
      reply["seconds"] = compile(language, request[language], request.value("any_key_order", false));
      reply["warnings"] = grammar_->warnings();
    }
    if (request.contains("texts")) reply["accepted"] = check(request["texts"]);
    if (request.contains("walks")) reply["documents"] = walk(request["walks"]);
    if (request.contains("masks")) reply["masks"] = masks(request["masks"]);
    if (request.contains("timed")) reply["seconds"] = time(request["timed"]);
    return reply;
  }

 private:
  double load(std::vector<std::string> spellings) {
    for (std::string& spelling : spellings) spelling = from_hex(spelling);
    const std::vector<std::string_view> views(spellings.begin(), spellings.end());
    const Stopwatch stopwatch;
    vocabulary_ = std::make_shared<const Vocabulary>(views);
    words_.resize(vocabulary_->mask_words());
    return stopwatch.seconds();
  }

  double compile(std::string_view language, const std::string& text, bool any_key_order) {
    matcher_.reset();
    grammar_.reset();
    const Stopwatch stopwatch;
    if (language == "json_schema") {
      grammar_ = Grammar::json_schema(text, any_key_order);
    } else {
      grammar_ = language == "regex" ? Grammar::regex(text) : Grammar::gbnf(text);
    }
    matcher_.emplace(*grammar_, vocabulary_);
    return stopwatch.seconds();
  }

  json check(const std::vector<std::string>& texts) {
    json verdicts = json::array();
    for (const std::string& text : texts) {
      verdicts.push_back(matcher_->is_accepting(matcher_->step_bytes(matcher_->start(), text)));
    }
    return verdicts;
  }

  json walk(int count) {
    json documents = json::array();
    for (int seed = 0; seed < count; ++seed) {
      const std::string prefix = random_prefix(*matcher_, seed);
      documents.push_back(prefix + matcher_->closing_bytes(matcher_->step_bytes(matcher_->start(), prefix)).value());
    }
    return documents;
  }

  json masks(const std::vector<Token>& tokens) {
    json result = json::array();
    State state = matcher_->start();
    for (size_t i = 0; i <= tokens.size(); ++i) {
      matcher_->fill_mask(state, words_);
      result.push_back(to_hex(words_));
      if (i < tokens.size()) state = matcher_->step(state, tokens[i]);
    }
    return result;
  }

  std::vector<double> time(const std::vector<Token>& tokens) {
    Matcher cold(*grammar_, vocabulary_);
    std::vector<double> seconds;
    State state = cold.start();
    for (size_t i = 0; i < tokens.size() && state != kDead; ++i) {
      const Stopwatch stopwatch;
      cold.fill_mask(state, words_);
      state = cold.step(state, tokens[i]);
      seconds.push_back(stopwatch.seconds());
    }
    return seconds;
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<uint32_t> words_;
  std::optional<Grammar> grammar_;
  std::optional<Matcher> matcher_;
};

}  // namespace
}  // namespace impasto::grammar

int main() {
  std::ios::sync_with_stdio(false);
  impasto::grammar::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json reply;
    try {
      reply = probe.answer(nlohmann::json::parse(line));
    } catch (const impasto::Error& error) {
      reply = {{"error", error.what()}};
    }
    std::cout << reply.dump() << '\n' << std::flush;
  }
}
