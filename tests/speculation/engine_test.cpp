#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "speculation/tiny_drafters.hpp"

namespace impasto::test {
namespace {

/// Few tokens are likely, so that texts repeat themselves and any drafter is often right.
Request request_for(unsigned seed, int length, int max_tokens = 24) {
  Request request = tiny_request(Tiny::causal, seed, length);
  request.options.max_tokens = max_tokens;
  request.options.temperature = 0.2F;
  for (const Token token : {20, 21, 22}) request.options.logit_bias[token] = 1.6F;
  return request;
}

std::string refusal_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no refusal";
}

class Speculation : public testing::TestWithParam<const char*> {
 protected:
  Request drafted(Request request) const { return drafters_.with(GetParam(), std::move(request)); }

  /// Returns how many drafts were accepted.
  int expect_plain(const Request& request, const GenerationResult& result) const {
    Request cold = request;
    cold.options.no_prefix_cache = true;
    const GenerationResult plain = model.generate(cold);
    EXPECT_EQ(result.token_ids, plain.token_ids);
    EXPECT_EQ(result.finish_reason, plain.finish_reason);
    EXPECT_FALSE(plain.speculation);
    const SpeculationStatistics counts = result.speculation.value();
    EXPECT_EQ(1 + counts.rounds + counts.plain_steps + counts.accepted, result.generation_tokens);
    return counts.accepted;
  }

  int expect_plain(const Request& request) const { return expect_plain(request, model.generate(drafted(request))); }

 private:
  std::unique_ptr<LoadedModel> loaded_ = load_tiny(Tiny::causal);
  TinyDrafters drafters_{*loaded_};

 protected:
  Model model = model_of(std::move(loaded_));
};

INSTANTIATE_TEST_SUITE_P(Kinds, Speculation, testing::ValuesIn(kDraftKinds),
                         [](const auto& instance) { return std::string(instance.param); });

TEST_P(Speculation, AcceptsSomeDraftsAndCountsThem) {
  const Request request = request_for(1, 30, 40);
  const GenerationResult result = model.generate(drafted(request));
  EXPECT_GT(expect_plain(request, result), 0);
  EXPECT_LT(result.speculation->accepted, result.speculation->drafted);
  EXPECT_EQ(model.metrics().drafted_tokens, result.speculation->drafted);
  EXPECT_EQ(model.metrics().accepted_tokens, result.speculation->accepted);
}

TEST_P(Speculation, IsPlainUnderEachOption) {
  const std::vector<std::function<void(Request&)>> changes = {
      [](Request& r) { r.options.temperature = 0; },
      [](Request& r) { r.options.top_k = 2; },
      [](Request& r) { r.options.top_p = 0.6F; },
      [](Request& r) { r.options.repetition_penalty = 1.1F, r.options.repetition_context_size = 2; },
      [](Request& r) { r.options.frequency_penalty = 0.1F, r.options.frequency_context_size = 5; },
      [](Request& r) { r.options.cfg_scale = 2, r.negative_prompt = {5, 6}; },
      [](Request& r) { r.options.prefill_step_size = 3; },
      [](Request& r) { r.options.max_kv_size = 16; },
      [](Request& r) {
        r.options.kv_bits = 4, r.options.kv_quant_scheme = "turboquant", r.options.quantized_kv_start = 0;
      },
      [](Request& r) { r.options.kv_bits = 3.5F, r.options.quantized_kv_start = 70; },
      [](Request& r) { r.stopping_criterion = [seen = 0](Token) mutable { return ++seen == 11; }; },
      [](Request& r) {
        r.logits_processors = {
            [](std::span<const Token> history, std::span<float> logits) { logits[20 + history.size() % 3] += 0.3F; }};
      },
  };
  int accepted = 0;
  for (unsigned index = 0; index < changes.size(); ++index) {
    SCOPED_TRACE(index);
    Request request = request_for(index, 55);
    changes[index](request);
    accepted += expect_plain(request);
  }
  EXPECT_GT(accepted, std::ssize(changes));
}

TEST_P(Speculation, ReportsThePlainProbabilities) {
  Request request = request_for(2, 9, 16);
  request.options.logprobs = true;
  request.options.top_logprobs = 2;
  request.options.presence_penalty = 0.05F;
  Generation plain = model.stream(request);
  Generation speculative = model.stream(drafted(request));
  for (int index = 0; index < 16; ++index) {
    const GenerationResult expected = plain.next().value();
    const GenerationResult event = speculative.next().value();
    ASSERT_EQ(event.token_ids, expected.token_ids);
    EXPECT_NEAR(event.token_logprobs.at(0).top.at(1).logprob, expected.token_logprobs.at(0).top.at(1).logprob, 1e-4);
    for (const Token token : {3, 20, 21, 999}) EXPECT_NEAR(event.logprobs.at(token), expected.logprobs.at(token), 1e-4);
  }
  EXPECT_GT(drain(speculative).speculation->accepted, 0);
}

TEST_P(Speculation, DraftsInABatchAsAlone) {
  std::vector<Request> requests(4);
  std::vector<Generation> replies;
  replies.reserve(requests.size());
  for (int index = 0; index < std::ssize(requests); ++index) {
    Request& request = requests[index];
    request = drafted(request_for(index, 5 + 25 * index, 30 - 5 * index));
    request.options.draft_block_size = 2 + index * 3 % 7;
    request.options.prefill_step_size = 16;
    request.options.no_prefix_cache = true;
    replies.push_back(model.stream(request));
  }
  std::vector<GenerationResult> results(replies.size());
  std::ranges::transform(replies, results.begin(), drain);
  for (size_t index = 0; index < results.size(); ++index) {
    const GenerationResult alone = model.generate(requests[index]);
    EXPECT_EQ(results[index].token_ids, alone.token_ids);
    EXPECT_EQ(results[index].speculation->accepted, alone.speculation->accepted);
    EXPECT_EQ(results[index].speculation->drafted, alone.speculation->drafted);
  }
}

TEST_P(Speculation, ServesForksConversationsAndAnOffloadedModel) {
  Request request = request_for(3, 70);
  std::vector<Generation> forks = model.fork(drafted(request), 3);
  for (Generation& fork : forks) {
    expect_plain(request, drain(fork));
    ++*request.options.seed;
  }
  const Conversation conversation;
  for (int turn = 0; turn < 3; ++turn) {
    Request asked = drafted(request);
    asked.conversation = conversation;
    const GenerationResult result = model.generate(asked);
    expect_plain(request, result);
    if (turn == 1) {
      EXPECT_GT(result.cached_tokens, 70);
      EXPECT_TRUE(model.offload());
    }
    request.prompt.insert(request.prompt.end(), result.token_ids.begin(), result.token_ids.end());
    request.prompt.push_back(9);
  }
}

TEST_P(Speculation, ACancelledReplyLeavesTheOthersAlone) {
  const Request request = request_for(4, 12);
  Generation cancelled = model.stream(drafted(request_for(5, 40, 200)));
  Generation kept = model.stream(drafted(request));
  for (int index = 0; index < 3; ++index) cancelled.next();
  cancelled.cancel();
  EXPECT_EQ(drain(cancelled).finish_reason, FinishReason::cancelled);
  expect_plain(request, drain(kept));
}

TEST_P(Speculation, GoesOnOnceTheDraftersMemoryIsFull) {
  Request request = request_for(6, 400, 150);
  request.options.max_kv_size = 64;
  EXPECT_GT(expect_plain(request), 10);
}

TEST_P(Speculation, IsPlainWhateverThePolicyChooses) {
  const Request request = request_for(7, 100, 120);
  Request adaptive = drafted(request);
  adaptive.options.draft_always = false;
  expect_plain(request, model.generate(adaptive));
}

TEST(Drafters, OfSeveralKindsShareAPass) {
  std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::causal);
  const TinyDrafters drafters(*loaded);
  const Model model = model_of(std::move(loaded));
  Request request = request_for(1, 20);
  request.options.no_prefix_cache = true;
  std::map<std::string, Generation> replies;
  for (const char* kind : kDraftKinds) replies.emplace(kind, model.stream(drafters.with(kind, request)));
  std::map<std::string, GenerationResult> results;
  for (auto& [kind, reply] : replies) results[kind] = drain(reply);
  for (const auto& [kind, result] : results) {
    EXPECT_EQ(result.token_ids, model.generate(request).token_ids) << kind;
    EXPECT_EQ(result.speculation->accepted, model.generate(drafters.with(kind, request)).speculation->accepted) << kind;
  }
}

TEST(Drafters, TheModelsOwnTwinIsAlwaysRightAtAnyTemperature) {
  std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::causal);
  loaded->drafters = std::make_shared<DrafterShelf>();
  loaded->drafters->default_drafter = check_drafter(*loaded, "twin", loaded->facts.config, {});
  loaded->drafters->add(loaded->drafters->default_drafter);
  const Model model = model_of(std::move(loaded));
  for (const float temperature : {0.0F, 0.05F, 1.0F}) {
    Request request = tiny_request(Tiny::causal, 1, 90);
    request.options.temperature = temperature;
    request.options.draft_always = true;
    const SpeculationStatistics counts = model.generate(request).speculation.value();
    EXPECT_EQ(counts.rounds, 3);
    EXPECT_EQ(counts.accepted, 16);
  }
  Request idle = tiny_request(Tiny::causal, 1, 9);
  idle.options.draft_kind = "none";
  EXPECT_FALSE(model.generate(idle).speculation);
}

TEST(DraftMemories, AreSharedOnlyAsTheModelsPagesAre) {
  const auto cache = std::make_shared<PrefixCache>();
  const auto engine = std::make_shared<Engine>(load_tiny(Tiny::causal));
  const auto scope_of = [&](std::shared_ptr<PrefixCache> prefixes, const char* tenant = "") {
    Order order = check_request(engine->model(), {1, 2}, {.apc_tenant = tenant});
    order.prefix_cache = std::move(prefixes);
    return DraftScope(Job(*engine, std::move(order)));
  };
  const DraftScope first = scope_of(cache);
  EXPECT_TRUE(first.is_open() && first.is_shared_with(scope_of(cache)));
  EXPECT_FALSE(first.is_shared_with(scope_of(cache, "other")));
  EXPECT_FALSE(first.is_shared_with(scope_of(std::make_shared<PrefixCache>())));
  EXPECT_FALSE(scope_of(nullptr).is_open() || scope_of(nullptr).is_shared_with(scope_of(nullptr)));
  cache->clear();
  EXPECT_FALSE(first.is_open() || first.is_shared_with(scope_of(cache)));
}

TEST(Drafters, ForAnotherModelAreLeftOutWithAWarning) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"dflash", R"("hidden_size": 32,)", "a hidden size of 32, not 64"},
      {"dflash", R"("num_target_layers": 36,)", "36 layers, not 2"},
      {"eagle3", R"("vocab_size": 2000,)", "a vocabulary of 2000, not 1000"},
      {"eagle3", R"("eagle_aux_hidden_state_layer_ids": [0, 1, 3],)", "after 3 layers, and the model has 2"},
      {"mtp", R"("backbone_hidden_size": 128,)", "a hidden size of 128, not 64"},
      {"mtp", R"("global_head_dim": 32,)", "full attention with 2 key heads of size 32, not 2 of 16"}};
  for (const auto& [kind, changes, reason] : cases) {
    std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::causal);
    Request request = request_for(1, 5, 3);
    request.drafter = load_tiny_drafter(*loaded, kind, changes);
    std::string notices;
    request.notice = [&](std::string_view notice) { notices += notice; };
    EXPECT_FALSE(model_of(std::move(loaded)).generate(request).speculation);
    EXPECT_TRUE(notices.starts_with("Warning: decoding without the drafter") && notices.ends_with(reason)) << notices;
  }
}

TEST(Drafters, RequestsThatCannotBeHadAreRefused) {
  std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::causal);
  const std::shared_ptr<Drafter> drafter = load_tiny_drafter(*loaded, "eagle3");
  const auto refusal = [](Tiny kind, GenerationOptions options, std::shared_ptr<Drafter> given = {}) {
    const Request request{.prompt = {1}, .options = std::move(options), .drafter = std::move(given)};
    return refusal_of([&] { model_of(load_tiny(kind)).generate(request); });
  };
  EXPECT_TRUE(refusal(Tiny::causal, {.draft_kind = "mtp"}).starts_with("draft_kind mtp needs a drafter"));
  EXPECT_TRUE(refusal(Tiny::causal, {.draft_block_size = 4}).starts_with("draft_block_size needs something"));
  EXPECT_TRUE(refusal(Tiny::causal, {}, drafter).starts_with("the drafter was loaded for another model"));
  EXPECT_TRUE(refusal(Tiny::block, {}, drafter).starts_with("draft_model does not apply to the block decoder"));
  for (const std::string type : {"qwen3_5_mtp", "deepseek_v4_mtp"}) {
    const std::string why =
        refusal_of([&] { load_tiny_drafter(*loaded, "model", R"("model_type": ")" + type + "\","); });
    EXPECT_NE(why.find(type), std::string::npos) << why;
    EXPECT_NE(why.find("Impasto drafts with"), std::string::npos) << why;
  }
}

TEST(Drafters, TakeTheirShareOfTheMemoryBudgetUntilTheyAreDropped) {
  std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::causal);
  const uint64_t room = 4'000'000;
  loaded->placement.memory_budget = loaded->info.weight_bytes + room;
  Request request = request_for(1, 5, 3);
  request.drafter = load_tiny_drafter(*loaded, "eagle3");
  const Model model = model_of(std::move(loaded));
  model.generate(request);
  // The model has two layers and the drafter one, of the same size.
  EXPECT_NEAR(model.metrics().cache_limit_bytes, (room - request.drafter->info().weight_bytes) * 2.0 / 3, 20'000);
  request.drafter.reset();
  model.generate(request);
  EXPECT_EQ(model.metrics().cache_limit_bytes, room);
}

}  // namespace
}  // namespace impasto::test
