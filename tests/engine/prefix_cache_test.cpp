// What the prefix cache finds in memory, and what it must not find.

#include "engine/tiny_engine.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

Model cached_model(Tiny kind, const PrefixCacheOptions& options = {}) { return model_of(load_tiny(kind), options); }

Request request(unsigned seed, int length) { return tiny_request(Tiny::causal, seed, length); }

Request parting_at(Request request, int position, unsigned seed) {
  const std::vector<Token> rest = random_tokens(seed, static_cast<int>(request.prompt.size()) - position);
  std::ranges::copy(rest, request.prompt.begin() + position);
  return request;
}

TEST(PrefixCache, FindsPromptsAndRepliesToTheToken) {
  const Model model = cached_model(Tiny::llama);
  Request asked = request(1, 300);
  const std::vector<Token> reply = model.generate(asked).token_ids;
  EXPECT_EQ(cached_tokens(model, asked), 299);
  EXPECT_EQ(cached_tokens(model, parting_at(asked, 101, 2)), 101);
  asked.prompt.insert(asked.prompt.end(), reply.begin(), reply.end());
  EXPECT_EQ(cached_tokens(model, asked), 319);

  const PrefixCacheStatistics statistics = PrefixCache::of(model)->statistics();
  EXPECT_EQ(std::tuple(statistics.lookups_hit, statistics.lookups_miss), std::tuple(3, 1));
  EXPECT_EQ(std::tuple(statistics.matched_tokens, statistics.served_tokens), std::tuple(719, 501));
  EXPECT_EQ(statistics.pool_used, 6 + 4);
  EXPECT_EQ(model.metrics().prefix_cache_bytes, statistics.bytes);
  EXPECT_EQ(model.metrics().cache_bytes, statistics.bytes);
}

TEST(PrefixCache, NothingCrossesFromOneTenantOrSettingToAnother) {
  const Model model = cached_model(Tiny::causal);
  const Conversation conversation;
  for (const char* options :
       {"{}", R"({"apc_tenant": "a"})", R"({"apc_tenant": "b"})", R"({"max_kv_size": 50})", R"({"max_kv_size": 51})",
        R"({"kv_bits": 8, "kv_group_size": 16, "quantized_kv_start": 30})",
        R"({"kv_bits": 8, "kv_group_size": 16, "quantized_kv_start": 31})",
        R"({"kv_bits": 6, "kv_group_size": 16, "quantized_kv_start": 31})",
        R"({"kv_bits": 6, "kv_quant_scheme": "turboquant", "quantized_kv_start": 31})"}) {
    Request asked = request(1, 100);
    set_options(asked.options, options);
    asked.conversation = conversation;
    EXPECT_EQ(cached_tokens(model, asked), 0) << options;
    asked.conversation.reset();
    EXPECT_EQ(cached_tokens(model, asked), 99) << options;
  }
}

TEST(PrefixCache, WindowsAreKeptWherePromptsAndRepliesEndAndWherePromptsPart) {
  const Model model = cached_model(Tiny::causal);
  Request asked = request(1, 600);
  asked.options.max_tokens = 350;
  asked.options.prefill_step_size = 100;
  const std::vector<Token> reply = model.generate(asked).token_ids;
  EXPECT_EQ(PrefixCache::of(model)->statistics().pool_used, 15 + 3 + 3);
  asked.options.max_tokens = 5;
  EXPECT_EQ(cached_tokens(model, parting_at(asked, 590, 2)), 590);
  EXPECT_EQ(cached_tokens(model, parting_at(asked, 250, 3)), 0);
  EXPECT_EQ(cached_tokens(model, parting_at(asked, 250, 4)), 250);
  asked.prompt.insert(asked.prompt.end(), reply.begin(), reply.end());
  EXPECT_EQ(cached_tokens(model, parting_at(asked, 750, 5)), 600);
  EXPECT_EQ(cached_tokens(model, asked), 949);
}

TEST(PrefixCache, DiffusionModelsFindWholeBlocksThatAreAlignedAlike) {
  const auto found_after_first = [](Tiny kind, const char* options, int length) {
    const Model model = cached_model(kind);
    Request asked = tiny_request(kind, 1, 102);
    set_options(asked.options, options);
    model.generate(asked);
    asked.prompt = random_tokens(1, length);
    return cached_tokens(model, asked);
  };
  EXPECT_EQ(found_after_first(Tiny::block, "{}", 102), 102);
  EXPECT_EQ(found_after_first(Tiny::masked, "{}", 102), 100);
  EXPECT_EQ(found_after_first(Tiny::masked, "{}", 99), 96);
  EXPECT_EQ(found_after_first(Tiny::nemotron, R"({"decoder": "masked"})", 102), 101);
  constexpr const char* kBd3lm = R"({"masked_loop": "bd3lm", "block_length": 8})";
  EXPECT_EQ(found_after_first(Tiny::dllm, kBd3lm, 110), 102);
  EXPECT_EQ(found_after_first(Tiny::dllm, kBd3lm, 109), 0);
  EXPECT_EQ(found_after_first(Tiny::dllm, R"({"masked_loop": "mdlm"})", 102), 0);
}

TEST(PrefixCache, RequestsThatComeTogetherComputeWhatTheyShareOnce) {
  for (const Tiny kind : {Tiny::causal, Tiny::llama}) {
    const Model model = cached_model(kind);
    std::vector<Request> requests;
    std::vector<Generation> generations;
    for (unsigned seed = 2; seed < 6; ++seed) {
      requests.push_back(parting_at(request(1, 800), 400, seed));
      requests.back().options.prefill_step_size = 150;
      generations.push_back(model.stream(requests.back()));
    }
    for (size_t index = 0; index < requests.size(); ++index) {
      const GenerationResult warm = drain(generations[index]);
      EXPECT_EQ(warm.cached_tokens, index == 0 ? 0 : 400);
      requests[index].options.no_prefix_cache = true;
      EXPECT_EQ(warm.token_ids, model.generate(requests[index]).token_ids);
    }
  }
}

TEST(PrefixCache, ARequestGoesOnWhenTheOneThatItWaitedForLeavesOrThereIsNoRoom) {
  for (const uint64_t bytes : {0, 1}) {
    const Model model = cached_model(Tiny::llama, {.memory_bytes = bytes});
    Request asked = request(1, 500);
    asked.options.prefill_step_size = 100;
    std::optional<Generation> first = model.stream(asked);
    Generation second = model.stream(asked);
    Generation third = model.stream(asked);
    model.engine()->advance();
    first.reset();
    const GenerationResult result = drain(second);
    EXPECT_EQ(result.cached_tokens, bytes == 0 ? 100 : 0);
    EXPECT_EQ(drain(third).token_ids, result.token_ids);
  }
}

TEST(PrefixCache, StaysUnderItsCapByForgettingWhatWasUsedLeastRecently) {
  const Model model = cached_model(Tiny::llama, {.memory_bytes = 2 * kPageBytes * 4});
  for (const unsigned seed : {1, 2, 1, 3}) model.generate(request(seed, 100));
  EXPECT_EQ(PrefixCache::of(model)->statistics().pool_used, 4);
  EXPECT_EQ(PrefixCache::of(model)->statistics().evictions, 2);
  EXPECT_EQ(cached_tokens(model, request(1, 100)), 99);
  EXPECT_EQ(cached_tokens(model, request(2, 100)), 0);
}

TEST(PrefixCache, KeepsTheBeginningOfAPromptThatExceedsItsCap) {
  for (const auto& [kind, pages] : {std::pair(Tiny::causal, 7), {Tiny::llama, 5}}) {
    const Model model = cached_model(kind, {.memory_bytes = 10 * kPageBytes});
    model.generate(request(1, 900));
    for (int again = 0; again < 2; ++again) EXPECT_EQ(cached_tokens(model, request(1, 900)), pages * kPageSlots);
  }
}

TEST(PrefixCache, ItsDefaultCapHoldsTheLargestSequence) {
  const Model model = model_of(load_with_pages(32, Tiny::causal), {});
  model.generate(request(1, 900));
  model.generate(request(2, 10));
  EXPECT_EQ(cached_tokens(model, request(1, 900)), 899);
}

TEST(PrefixCache, GivesUpPagesWhenTheyAreTakenAndNotWhenTheyArePromised) {
  const Model model = model_of(load_with_pages(16, Tiny::llama), {.memory_bytes = 1 << 30});  // 8 of two layers
  model.generate(request(1, 200));
  Request modest = request(2, 10);
  modest.options.max_tokens = 500;
  modest.stopping_criterion = [](Token) { return true; };
  model.generate(modest);
  EXPECT_EQ(cached_tokens(model, request(1, 200)), 199);
  EXPECT_EQ(cached_tokens(model, request(3, 490)), 0);
  EXPECT_LE(allocated_bytes(model), 16 * kPageBytes);
  EXPECT_EQ(cached_tokens(model, request(1, 200)), 0);
}

TEST(PrefixCache, GivesUpItsMemoryToPagesOfAnotherFormat) {
  const Model model = model_of(load_with_pages(16, Tiny::llama), {.memory_bytes = 1 << 30});
  model.generate(request(1, 490));
  Request packed = request(2, 900);
  set_options(packed.options, R"({"kv_bits": 4, "kv_group_size": 16, "quantized_kv_start": 0})");
  EXPECT_EQ(model.generate(packed).generation_tokens, 20);
  EXPECT_LE(allocated_bytes(model), 16 * kPageBytes);
  EXPECT_GT(cached_tokens(model, packed), 0);
}

TEST(PrefixCache, ARequestsOwnIsApartAndCanBeClearedOrDestroyed) {
  const Model model = cached_model(Tiny::causal, {.enabled = false});
  Request asked = request(1, 100);
  asked.prefix_cache = std::make_shared<PrefixCache>();
  model.generate(asked);
  EXPECT_EQ(cached_tokens(model, request(1, 100)), 0);
  EXPECT_EQ(cached_tokens(cached_model(Tiny::causal), asked), 0) << "another model";
  EXPECT_EQ(cached_tokens(model, asked), 99);
  EXPECT_EQ(asked.prefix_cache->statistics().pool_used, 4);

  asked.prefix_cache->clear();
  asked.prefix_cache->reset_statistics();
  EXPECT_EQ(allocated_bytes(model), 0);
  EXPECT_EQ(cached_tokens(model, asked), 0);
  EXPECT_EQ(asked.prefix_cache->statistics().served_tokens, 100);
  asked.prefix_cache.reset();
  EXPECT_EQ(model.metrics().cache_pages, 0);
}

TEST(PrefixCache, ScoringNeitherReadsNorAddsToIt) {
  const Model model = cached_model(Tiny::llama);
  model.generate(request(1, 100));
  model.score(random_tokens(1, 300), 200, [](int, std::span<const float>) {});
  EXPECT_EQ(model.metrics().cached_tokens, 0);
  EXPECT_EQ(model.metrics().cache_pages, 2);
}

/// The most bytes of pages that a request holds between two passes, and those with which it ends.
std::pair<uint64_t, uint64_t> cache_bytes(const Model& model, const Request& asked) {
  Generation generation = model.stream(asked);
  uint64_t most = 0;
  uint64_t last = 0;
  for (model.engine()->advance(); model.metrics().running > 0; model.engine()->advance()) {
    last = model.metrics().cache_bytes;
    most = std::max(most, last);
  }
  EXPECT_EQ(drain(generation).finish_reason, FinishReason::length);
  return {most, last};
}

TEST(CacheSettings, MaxKvSizeBoundsThePagesOfEveryLayer) {
  const Model model = model_of(load_with_pages(16, Tiny::causal));
  Request asked = request(1, 500);
  set_options(asked.options, R"({"max_tokens": 490, "prefill_step_size": 32})");
  asked.conversation.emplace();
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"memory budget"}));
  asked.options.max_kv_size = 40;
  EXPECT_LE(cache_bytes(model, asked).first, (5 + 4) * kPageBytes);
}

TEST(CacheSettings, PackedPagesAreBudgetedAndFloatsAreFreed) {
  const Model model = model_of(load_with_pages(20, Tiny::llama));
  Request asked = request(1, 900);
  asked.options.prefill_step_size = 32;
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"memory budget"}));
  set_options(asked.options, R"({"kv_bits": 3.5, "quantized_kv_start": 100})");
  constexpr size_t kPackedPage = size_t{2} * 2 * kPageSlots * (8 + 8 + 2 * 2);  // layers, heads, codes and lengths
  EXPECT_EQ(cache_bytes(model, asked).second, 15 * kPackedPage);

  const Generation past_floats = model.stream(asked);
  for (int pass = 0; pass < 30; ++pass) model.engine()->advance();
  EXPECT_EQ(model.metrics().reserved_cache_bytes, 15 * kPackedPage);
}

TEST(CacheSettings, AReplyThatEndsBeforeThePackingStartsHasOnlyFloats) {
  const Model model = cached_model(Tiny::llama);
  Request asked = request(1, 100);
  set_options(asked.options, R"({"kv_bits": 3.5})");
  EXPECT_EQ(cache_bytes(model, asked).second, (2 + 1) * 2 * kPageBytes) << "with the cache's copy of the prompt's end";
  EXPECT_EQ(cached_tokens(model, request(1, 100)), 99);
}

TEST(CacheSettings, WindowsAndTurboQuantsLastLayerStayFloats) {
  NetworkShape shape;
  for (const int window : {0, 8, 0}) shape.add_cache_layer(1, 16, window);
  const auto packed_layers = [&](const KvFormat& format) {
    std::vector<int> counts;
    for (const Track& track : CacheSettings{.format = format}.tracks_for({shape.cache_groups})) {
      counts.push_back(track.kind.packing.packed_layers);
    }
    return counts;
  };
  EXPECT_EQ(packed_layers(KvFormat::uniform(4, 16)), (std::vector{2, 0}));
  EXPECT_EQ(packed_layers(KvFormat::turboquant(3, 4)), (std::vector{1, 0}));
  shape.add_cache_layer(1, 16, 8);
  EXPECT_EQ(packed_layers(KvFormat::turboquant(3, 4)), (std::vector{2, 0}));
  shape.cache_groups.erase(shape.cache_groups.begin());
  EXPECT_TRUE(refuses([&] { packed_layers(KvFormat::uniform(4, 16)); }, {"kv_bits does not apply"}));
}

TEST(CacheSettings, ThoseThatWouldHaveNoEffectAreRefusedByName) {
  const auto is_refused = [](Tiny kind, const char* options, const char* words) {
    Request asked = tiny_request(kind, 1, 5);
    set_options(asked.options, options);
    return refuses([&] { model_of(load_tiny(kind)).stream(asked); }, {words});
  };
  EXPECT_TRUE(is_refused(Tiny::causal, R"({"kv_group_size": 32})", "kv_group_size applies only"));
  EXPECT_TRUE(is_refused(Tiny::causal, R"({"kv_group_size": 32, "kv_bits": 3.5})", "kv_group_size applies only"));
  EXPECT_TRUE(is_refused(Tiny::causal, R"({"quantized_kv_start": 0})", "quantized_kv_start applies only"));
  EXPECT_TRUE(is_refused(Tiny::causal, R"({"kv_quant_scheme": "turboquant"})", "needs kv_bits"));
  EXPECT_TRUE(is_refused(Tiny::causal, R"({"kv_bits": 4})", "head size of 16"));
  EXPECT_TRUE(is_refused(Tiny::block, R"({"max_kv_size": 50})", "max_kv_size does not apply"));
  EXPECT_TRUE(is_refused(Tiny::dllm, R"({"masked_loop": "mdlm", "kv_bits": 3.5})", "kv_bits does not apply"));
}

}  // namespace
}  // namespace impasto::test
