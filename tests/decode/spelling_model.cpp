#include "decode/spelling_model.hpp"

#include <algorithm>

namespace impasto::test {
namespace {

constexpr Token kFirstSpelled = 9;

const std::shared_ptr<const grammar::Vocabulary>& shared_vocabulary() {
  static const auto kVocabulary = [] {
    const std::vector<std::string> bits = {"\"",   "\":",  ",",  "{\"", "}",        "[",    "]", " ",  "\n ",
                                           "true", "null", "0",  "17",  "-",        ".",    "e", "\\", "\\u",
                                           "d8",   "name", "id", "é",   "\xE6\x97", "\xA5", "a"};
    std::vector<std::string> spellings(kFirstSpelled);
    for (int byte = kFirstSpelled; byte < 256; ++byte) spellings.emplace_back(1, static_cast<char>(byte));
    for (const std::string& first : bits) {
      if (first.size() > 1) spellings.push_back(first);
      for (const std::string& second : bits) spellings.push_back(first + second);
    }
    spellings.resize(ScriptedModel::kVocabulary);
    return std::make_shared<const grammar::Vocabulary>(
        std::vector<std::string_view>(spellings.begin(), spellings.end()));
  }();
  return kVocabulary;
}

}  // namespace

const Writer& writer_named(std::string_view name) { return *std::ranges::find(kWriters, name, &Writer::name); }

SpellingModel::SpellingModel(const Writer& writer)
    : ScriptedModel(R"({"canvas_length": 8})", R"({"stability_threshold": 1, "confidence_threshold": 0.005})"),
      decoder_(writer.decoder) {
  facts.model_type = writer.model_type;
  task.options.max_tokens = 40;
  if (writer.decoder != DecoderKind::autoregressive) task.options.block_length = 8;
  if (writer.name == "masked_with_editing") task.options.editing_threshold = 0.5F;
}

const grammar::Vocabulary& SpellingModel::vocabulary() { return *shared_vocabulary(); }

void SpellingModel::constrain(const grammar::Grammar& grammar) {
  matcher_ = std::make_unique<grammar::Matcher>(grammar, shared_vocabulary());
  task.constraint = matcher_.get();
}

std::string SpellingModel::write(const std::function<RowSummary(const Question&)>& script) {
  std::string text;
  for (const Token token : run(decoder_, script)) {
    if (token < kFirstSpelled && token != kStop) text += static_cast<char>(token);
    text += vocabulary().bytes(token);
  }
  return text;
}

}  // namespace impasto::test
