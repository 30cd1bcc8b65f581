// Guidance, forks, drawable ranges, scores and a caller's own functions, each against the plain path.

#include <cmath>
#include <numeric>

#include "engine/tiny_engine.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

Request guided(Request request, int negative_length, float scale = 3) {
  request.options.cfg_scale = scale;
  request.negative_prompt = random_tokens(77, negative_length);
  return request;
}

std::vector<Token> joined(std::vector<Token> tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  return tokens;
}

/// The log-probabilities of each token of the reply.
std::vector<std::vector<float>> scores(const Model& model, const std::vector<Token>& prompt,
                                       std::span<const Token> reply) {
  std::vector<std::vector<float>> rows;
  model.score(joined(prompt, reply), static_cast<int>(prompt.size()), [&](int position, std::span<const float> row) {
    EXPECT_EQ(position, prompt.size() + rows.size());
    rows.emplace_back(row.begin(), row.end());
  });
  return rows;
}

/// Of two rows of logits, which may differ by a constant.
float largest_difference(std::span<const float> a, std::span<const float> b) {
  float largest = 0;
  for (size_t i = 0; i < a.size(); ++i) largest = std::max(largest, std::abs((a[i] - a[0]) - (b[i] - b[0])));
  return largest;
}

class Causal : public TinyModelTest {};
class Guided : public TinyModelTest {};
class EveryDecoder : public TinyModelTest {};

TEST_P(Causal, ScoresAreTheLogprobsOfSingleSteps) {
  Request asked = request(1, 30);
  asked.options.logprobs = true;
  asked.options.max_tokens = 600;  // more than one chunk
  Generation generation = model().stream(asked);
  const std::vector<GenerationResult> first = generation.take(std::chrono::minutes(1));
  GenerationResult result = first.at(0);
  result.append(drain(generation));

  const auto rows = scores(model(), asked.prompt, result.token_ids);
  ASSERT_EQ(rows.size(), 600);
  EXPECT_LT(largest_difference(rows.front(), first[0].logprobs), 1e-4);
  EXPECT_LT(largest_difference(rows.back(), result.logprobs), 1e-4);
  EXPECT_GT(largest_difference(rows.front(), result.logprobs), 1e-2);
  const auto add_probability = [](double sum, float logprob) { return sum + std::exp(logprob); };
  EXPECT_NEAR(std::accumulate(rows[9].begin(), rows[9].end(), 0.0, add_probability), 1, 1e-5);
  EXPECT_TRUE(refuses([&] { scores(model(), {}, asked.prompt); }, {"first position", "not 0"}));
  EXPECT_TRUE(refuses([&] { scores(model(), {1}, std::vector{kTinyVocabulary}); }, {"token id 1000"}));
}

TEST_P(Causal, GuidanceMixesTheCappedLogitsBeforeTheBias) {
  for (const int negative_length : {0, 3, 200}) {
    Request asked = guided(request(2, 70), negative_length);
    asked.options.logprobs = true;
    asked.options.logit_bias = {{5, -2}};
    const GenerationResult result = model().generate(asked);
    if (negative_length == 0) asked.negative_prompt = {asked.prompt.back()};
    std::vector<float> mixed = scores(model(), asked.prompt, result.token_ids).back();
    const std::vector<float> negative = scores(model(), asked.negative_prompt, result.token_ids).back();
    EXPECT_GT(largest_difference(mixed, negative), 1e-2);
    for (size_t i = 0; i < mixed.size(); ++i) mixed[i] = negative[i] + 3 * (mixed[i] - negative[i]);
    mixed[5] -= 2;
    EXPECT_LT(largest_difference(mixed, result.logprobs), 2e-4) << negative_length;
  }
}

TEST_P(Causal, ARangeDrawsWhatABanOfTheRestDoes) {
  constexpr TokenRange kRange{300, 700};
  Request banned = guided(request(3, 10), 4);
  banned.options.top_p = 0.9F;
  banned.options.temperature = 1;
  banned.options.top_logprobs = 2;
  banned.options.logit_bias = {{7, 50}, {400, 3}, {900, 50}};
  Order order = check_request(engine->model(), banned);
  order.task.sampling = {.draw_temperature = 1, .filters = {.top_p = 0.9F}, .drawable = kRange};
  for (Token token = 0; token < kTinyVocabulary; ++token) {
    if (!kRange.contains(token)) banned.options.logit_bias[token] = kBan;
  }
  const GenerationResult expected = model().generate(banned);

  const GenerationResult alone = drain(engine->start({order}).front());
  EXPECT_EQ(engine->scheduler().pass().logits().cols, 512);
  EXPECT_EQ(alone.token_ids, expected.token_ids);
  EXPECT_EQ(alone.token_logprobs.back().top[1].token, expected.token_logprobs.back().top[1].token);

  const Generation neighbour = model().stream(request(4, 10));
  EXPECT_EQ(drain(engine->start({order}).front()).token_ids, expected.token_ids);
  EXPECT_EQ(engine->scheduler().pass().logits().cols, kTinyVocabulary);
}

/// Draws one token from a range, under a mask that allows the even ones from 640 on.
class EvenDecoder : public Decoder {
 public:
  EvenDecoder(const Task& task, Reply& reply) : task_(&task), reply_(&reply) {}

  bool redraws() const override { return true; }
  void plan(std::vector<Span>& spans) override { spans.push_back({.tokens = task_->prompt, .queries = {&query_, 1}}); }
  void absorb(const Answers& answers) override {
    std::vector<uint32_t> even((kTinyVocabulary + 31) / 32, 0x55555555);
    std::fill_n(even.begin(), 20, 0);
    reply_->emit(answers.redrawer->redraw(0, even).draw.token);
    reply_->finish(FinishReason::stop);
  }

 private:
  const Task* task_;
  Reply* reply_;
  Query query_{task_->prompt_size() - 1, {.draw_temperature = 0.1F, .seed = task_->seed, .drawable = {600, 900}}};
};

TEST_P(Causal, ACallersDecoderRedrawsFromGuidedLogitsOfARange) {
  for (unsigned seed = 0; seed < 5; ++seed) {
    Request asked = guided(request(seed, 10), 4, 10);
    Order order = check_request(engine->model(), asked);
    order.make_decoder = [](const Task& task, Reply& reply) { return std::make_unique<EvenDecoder>(task, reply); };
    asked.options.max_tokens = 1;
    asked.options.temperature = 0.1F;
    for (Token token = 0; token < kTinyVocabulary; ++token) {
      if (token < 640 || token >= 900 || token % 2 == 1) asked.options.logit_bias[token] = kBan;
    }
    EXPECT_EQ(drain(engine->start({order}).front()).token_ids, solo(asked));
  }
}

TEST_P(Causal, ProcessorsSeeTheTokensAndComeBeforeTheSampler) {
  Request biased = request(5, 10);
  biased.options.top_k = 30;
  Request processed = biased;
  biased.options.logit_bias = {{17, 0.5F}, {18, 0.5F}};
  std::vector<Token> seen;
  processed.logits_processors = {[&](std::span<const Token> tokens, std::span<float> logits) {
                                   seen.assign(tokens.begin(), tokens.end());
                                   logits[17] += 0.5F;
                                 },
                                 [](std::span<const Token>, std::span<float> logits) { logits[18] += 0.5F; }};
  const std::vector<Token> reply = solo(processed);
  EXPECT_EQ(reply, solo(biased));
  EXPECT_EQ(joined(seen, {&reply.back(), 1}), joined(processed.prompt, reply));

  processed.logits_processors = {[](std::span<const Token> tokens, std::span<float> logits) {
    std::ranges::fill(logits, kBan);
    if (tokens.size() < 12) logits[tokens.size()] = 0;
  }};
  Generation generation = model().stream(processed);
  EXPECT_EQ(generation.next().value().token, 10);
  EXPECT_EQ(generation.next().value().token, 11);
  EXPECT_TRUE(refuses([&] { generation.next(); }, {"logits_processors"}));
}

TEST_P(Causal, TopLogprobsAreTheLargestOfTheWholeRow) {
  Request asked = request(6, 10);
  asked.options.temperature = 1;
  asked.options.logprobs = true;
  asked.options.top_logprobs = 20;
  const GenerationResult result = model().generate(asked);
  const TokenLogprobs& last = result.token_logprobs.back();
  EXPECT_NEAR(last.logprob, result.logprobs[last.token], 1e-4);
  std::vector<float> sorted = result.logprobs;
  std::ranges::sort(sorted, std::greater());
  ASSERT_EQ(last.top.size(), 20);
  for (size_t rank = 0; rank < 20; ++rank) {
    EXPECT_NEAR(last.top[rank].logprob, sorted[rank], 1e-4);
    EXPECT_EQ(result.logprobs[last.top[rank].token], sorted[rank]);
  }
}

TEST_P(Guided, ChunksAndNeighboursChangeNothing) {
  for (const auto& [length, negative_length] : {std::pair(150, 2), {2, 150}, {101, 99}}) {
    Request asked = guided(request(7, length), negative_length);
    const std::vector<Token> expected = solo(asked);
    EXPECT_NE(expected, solo(request(7, length)));
    for (const int chunk : {1, 37, 149}) {
      asked.options.prefill_step_size = chunk;
      const Generation plain = model().stream(request(8, 40));
      const Generation other = model().stream(guided(request(9, 20), 50));
      EXPECT_EQ(solo(asked), expected) << length << " " << chunk;
    }
  }
  EXPECT_EQ(model().metrics().cache_pages, 0);
}

TEST_P(Guided, ForksShareBothPrompts) {
  const Request asked = guided(request(10, 300), 200);
  std::vector<Generation> forks = model().fork(asked, 4);
  std::vector<std::vector<Token>> replies;
  replies.reserve(forks.size());
  for (Generation& fork : forks) replies.push_back(drain(fork).token_ids);
  const uint64_t forks_rows = model().metrics().rows;
  for (unsigned index = 0; index < 4; ++index) {
    Request alone = asked;
    alone.options.seed = 10 + index;
    EXPECT_EQ(replies[index], solo(alone));
  }
  const uint64_t solo_rows = model().metrics().rows - forks_rows;
  EXPECT_GE(solo_rows, forks_rows + uint64_t{3} * (299 + 199));
}

TEST_P(Guided, MistakesAreRefusedByName) {
  EXPECT_TRUE(refuses([&] { solo(guided(request(1, 5), 5, 1)); }, {"negative_prompt", "cfg_scale of 1"}));
  EXPECT_TRUE(refuses([&] { solo(guided(request(1, 5), 1000)); }, {"negative_prompt has 1000 tokens"}));
  EXPECT_EQ(model().generate(guided(request(1, 5), 996)).generation_tokens, 4);
}

TEST_P(EveryDecoder, EachForkIsItsSoloRun) {
  Request asked = request(11, 330);
  asked.options.temperature = 1;
  asked.options.prefill_step_size = 100;
  const std::vector<uint64_t> seeds = {5, 6, 5, 9};
  std::vector<Generation> forks = model().fork(asked, 5, seeds);
  std::vector<GenerationResult> results(5);
  results[1] = forks[1].next().value();
  Job alone(*engine, check_request(engine->model(), asked));
  EXPECT_LT(model().metrics().cache_bytes, 2 * bytes_of(alone.pages_for(20)));
  for (const int index : {4, 1, 0, 3, 2}) results[index].append(drain(forks[index]));

  EXPECT_EQ(results[0].cached_tokens, 0);
  EXPECT_NE(results[0].token_ids, results[1].token_ids);
  for (size_t index = 0; index < 5; ++index) {
    asked.options.seed = index < seeds.size() ? seeds[index] : 11 + index;
    EXPECT_EQ(results[index].seed, asked.options.seed);
    EXPECT_EQ(results[index].token_ids, solo(asked));
    EXPECT_TRUE(index == 0 || results[index].cached_tokens >= 328);
  }
  EXPECT_EQ(model().metrics().cache_pages, 0);
}

TEST_P(EveryDecoder, ForksOutliveTheOneThatReadsThePromptAndMayStartLate) {
  Request asked = request(12, 100);
  asked.options.prefill_step_size = 30;
  model().limit_running(2);
  std::vector<Generation> forks = model().fork(asked, 4, std::vector<uint64_t>(4, 12));
  engine->advance();
  forks.erase(forks.begin());
  std::vector<std::vector<Token>> replies;
  replies.reserve(forks.size());
  for (Generation& fork : forks) replies.push_back(drain(fork).token_ids);
  EXPECT_EQ(replies, std::vector(3, solo(asked)));
}

TEST_P(EveryDecoder, EachTokenHasTheLogprobsOfTheStepThatSettledIt) {
  for (const DecoderKind decoder : model().info().decoders) {
    Request asked = request(13, 10);
    asked.options = {.decoder = std::string(name_of(decoder)), .max_tokens = 12, .seed = 1, .temperature = 0};
    const std::vector<Token> expected = solo(asked);
    asked.options.top_logprobs = 3;
    const GenerationResult result = model().generate(asked);
    EXPECT_EQ(result.token_ids, expected);
    ASSERT_EQ(result.token_logprobs.size(), 12);
    for (size_t i = 0; i < 12; ++i) {
      const TokenLogprobs& each = result.token_logprobs[i];
      ASSERT_EQ(each.top.size(), 3) << name_of(decoder);
      EXPECT_EQ(std::pair(each.token, each.top[0].token), std::pair(expected[i], expected[i]));
      EXPECT_EQ(each.logprob, each.top[0].logprob);
      EXPECT_TRUE(0 > each.logprob && each.logprob >= each.top[1].logprob &&
                  each.top[1].logprob >= each.top[2].logprob);
    }
  }
}

TEST_P(EveryDecoder, ACriterionEndsTheReplyAndOneThatThrowsFailsItAlone) {
  Request asked = request(14, 10);
  std::vector<Token> expected = solo(asked);
  asked.stopping_criterion = [](Token) -> bool { throw std::range_error("the caller's own"); };
  Generation failed = model().stream(asked);
  asked.stopping_criterion = [count = 0](Token) mutable { return ++count == 11; };
  const GenerationResult result = model().generate(asked);
  expected.resize(11);
  EXPECT_EQ(result.token_ids, expected);
  EXPECT_EQ(result.finish_reason, FinishReason::stop);
  EXPECT_THROW(drain(failed), std::range_error);
}

TEST_P(EveryDecoder, ARequestWithNoSeedReportsTheOneThatItGot) {
  Request asked = request(15, 10);
  asked.options.seed.reset();
  asked.options.temperature = 1;
  const GenerationResult result = model().generate(asked);
  EXPECT_NE(solo(asked), result.token_ids);
  asked.options.seed = result.seed;
  EXPECT_EQ(solo(asked), result.token_ids);
}

TEST(Nemotron, IsGuidedAlikeHoweverItWrites) {
  const Model model = model_of(load_tiny(Tiny::nemotron));
  Request asked = guided(tiny_request(Tiny::nemotron, 1, 70), 5);
  asked.options.temperature = 0;
  const std::vector<Token> token_by_token = model.generate(asked).token_ids;
  asked.options.generation_mode = "linear_speculative";
  EXPECT_EQ(model.generate(asked).token_ids, token_by_token);
  asked.options.generation_mode = "diffusion";
  asked.options.block_length = 1;  // a causal pass gives each block's first token
  EXPECT_EQ(model.generate(asked).token_ids, token_by_token);
  asked.options.ar_weight = 0.5F;
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"cfg_scale", "ar_weight"}));
}

TEST(Diffusion, RefusesWhatItCannotDoByName) {
  const Model model = model_of(load_tiny(Tiny::block));
  Request asked = tiny_request(Tiny::block, 1, 5);
  EXPECT_TRUE(refuses([&] { model.stream(guided(asked, 5)); }, {"cfg_scale", "block"}));
  EXPECT_TRUE(refuses([&] { scores(model, {1}, asked.prompt); }, {"cannot score"}));
  asked.logits_processors.emplace_back([](std::span<const Token>, std::span<float>) {});
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"logits_processors", "block"}));
}

constexpr Setting kCausal{"Cpu", Tiny::causal};
constexpr Setting kMasked{"CpuMasked", Tiny::masked};
constexpr Setting kCudaCausal{"Cuda", Tiny::causal, Device::cuda};
constexpr Setting kCudaMasked{"CudaMasked", Tiny::masked, Device::cuda};

INSTANTIATE_TEST_SUITE_P(Engine, Causal, testing::Values(kCausal, kCudaCausal), name_of_setting);
INSTANTIATE_TEST_SUITE_P(Engine, Guided, testing::Values(kCausal, kMasked, kCudaCausal, kCudaMasked), name_of_setting);
INSTANTIATE_TEST_SUITE_P(Engine, EveryDecoder,
                         testing::Values(kCausal, kMasked, Setting{"CpuBlock", Tiny::block}, kCudaCausal, kCudaMasked,
                                         Setting{"CudaBlock", Tiny::block, Device::cuda}),
                         name_of_setting);

}  // namespace
}  // namespace impasto::test
