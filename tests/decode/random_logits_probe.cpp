// Runs every decoder under constraints against a model that answers at random, for a validator outside to judge.
// Each line of input is {"kind": "json_schema" | "regex", "text", "example", "runs"}. A line of output is one run.

#include <iostream>
#include <random>

#include <nlohmann/json.hpp>

#include "decode/spelling_model.hpp"

namespace impasto::test {
namespace {

/// A model that follows an example, or strays from it at each row with some chance. Its confidence is random.
struct RandomScript {
  RowSummary operator()(const Question& question) const {
    const int offset = question.offset + (question.span.blocks == Blocks::causal() ? 1 : 0);
    const uint32_t step = question.span.blocks == Blocks::causal() ? 0 : question.step;
    const RandomWords words = random_block({seed, static_cast<uint32_t>(offset), step}, 0);
    Token token = offset < std::ssize(example) ? example[offset] : ScriptedModel::kStop;
    if (to_unit(words.x) < straying) token = static_cast<Token>(to_range(words.y, ScriptedModel::kMask));
    const float doubt = to_unit(words.z) < 0.7F ? 0 : to_unit(words.w);
    return answer(token, 1 - doubt, 3 * doubt);
  }

  uint64_t seed;
  std::vector<Token> example;
  float straying;
};

Json run_once(const grammar::Grammar& grammar, const std::string& example, uint64_t seed) {
  std::mt19937_64 random(seed);
  const Writer& writer = kWriters[seed % kWriters.size()];
  SpellingModel model(writer);
  GenerationOptions& options = model.task.options;
  model.task.seed = seed;
  options.max_tokens = 1 + static_cast<int>(random() % 80);
  if (writer.decoder != DecoderKind::autoregressive && random() % 2 == 0)
    options.max_denoising_steps = 1 + random() % 8;
  if (writer.decoder == DecoderKind::block && random() % 2 == 0) options.threshold = 0.9F;
  model.second_choice = [&](const Question&, const std::vector<Token>& allowed) {
    return allowed[random() % allowed.size()];
  };
  const RandomScript script{seed, SpellingModel::vocabulary().spell(example).value(),
                            std::array{1.0F, 1.0F, 1.0F, 0.1F, 0.0F}[random() % 5]};

  const std::vector<Token> free_tokens = model.run(writer.decoder, script);
  model.constrain(grammar);
  Json run = {{"writer", writer.name}, {"max_tokens", options.max_tokens}, {"is_random", script.straying == 1}};
  try {
    const std::string text = model.write(script);
    run["bytes"] = std::vector<uint8_t>(text.begin(), text.end());
    run["tokens"] = model.reply->size();
    run["repairs"] = model.reply->counts.repairs;
    run["equals_unconstrained"] = model.reply->tokens() == free_tokens;
  } catch (const Error& error) {
    run["refusal"] = error.what();
  }
  return run;
}

}  // namespace
}  // namespace impasto::test

int main() {
  using impasto::grammar::Grammar;
  uint64_t seed = 0;
  for (std::string line; std::getline(std::cin, line);) {
    const impasto::Json request = impasto::Json::parse(line);
    const auto text = request.at("text").get<std::string>();
    const Grammar grammar = request.at("kind") == "regex" ? Grammar::regex(text) : Grammar::json_schema(text);
    for (int run = 0; run < request.at("runs").get<int>(); ++run) {
      std::cout << impasto::test::run_once(grammar, request.at("example").get<std::string>(), seed++) << '\n';
    }
  }
}
