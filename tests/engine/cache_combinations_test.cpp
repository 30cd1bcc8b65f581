// The diffusion decoders under random combinations of cache tier, batch, chunk size, guidance and KV format.
// tests/python/test_caching.py does the same for text that is written token by token, with drafters and constraints.

#include "engine/tiny_engine.hpp"
#include "support/temporary_folder.hpp"

namespace impasto::test {
namespace {

struct Decoding {
  const char* name;
  Tiny kind;
  const char* options;
};

class Combinations : public testing::TestWithParam<std::tuple<Decoding, Device>> {
 protected:
  void SetUp() override {
    try {
      restart(0);
    } catch (const Error& error) {
      if (device == Device::cpu || std::getenv("IMPASTO_REQUIRE_CUDA") != nullptr) throw;
      GTEST_SKIP() << "needs a GPU: " << error.what();
    }
  }

  void restart(uint64_t memory_bytes) {
    model.reset();
    model = model_of(load_tiny(decoding.kind, device), {.memory_bytes = memory_bytes, .directory = folder.path()});
  }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random() % values.size()];
  }

  Request make_request(const char* format) {
    Request asked = tiny_request(decoding.kind, 1, pick({70, 134, 150, 333}));
    asked.prompt[pick({60, 64, 65, 69})] = pick({1, 2});
    asked.options.seed = random();
    asked.options.prefill_step_size = pick({7, 64, 100, 2048});
    set_options(asked.options, decoding.options);
    set_options(asked.options, format);
    if (model->decoder_for(asked.options) == DecoderKind::masked) asked.options.cfg_scale = pick({1.0F, 1.0F, 2.0F});
    return asked;
  }

  Decoding decoding = std::get<0>(GetParam());
  Device device = std::get<1>(GetParam());
  TemporaryFolder folder;
  std::optional<Model> model;
  std::mt19937 random{7};
};

TEST_P(Combinations, WarmEqualsCold) {
  const char* wanted = std::getenv("IMPASTO_COMBINATIONS");
  int hits = 0;
  for (int round = 0; round < (wanted != nullptr ? std::stoi(wanted) : 6); ++round) {
    if (round % 3 == 2) restart(pick<uint64_t>({0, 6 * kPageBytes}));
    const char* format = pick({"{}", R"({"kv_bits": 8, "kv_group_size": 16, "quantized_kv_start": 141})",
                               R"({"kv_bits": 5.5, "quantized_kv_start": 0})"});
    const std::vector<Request> requests = {make_request(format), make_request(pick({format, "{}"})),
                                           make_request(format)};
    std::vector<Generation> generations;
    generations.reserve(requests.size());
    for (const Request& asked : requests) generations.push_back(model->stream(asked));
    std::vector<GenerationResult> results(requests.size());
    std::ranges::transform(generations, results.begin(), drain);
    for (size_t index = 0; index < requests.size(); ++index) {
      Request cold = requests[index];
      set_options(cold.options, R"({"no_prefix_cache": true, "prefill_step_size": null})");
      EXPECT_EQ(results[index].token_ids, model->generate(cold).token_ids)
          << "request " << index << " of round " << round;
      hits += results[index].cached_tokens > 0 ? 1 : 0;
    }
  }
  EXPECT_GT(hits, 2);
}

INSTANTIATE_TEST_SUITE_P(
    Engine, Combinations,
    testing::Combine(
        testing::Values(Decoding{"Block", Tiny::block, "{}"},
                        Decoding{"Rolling", Tiny::block, R"({"decoder": "rolling", "steps": 12})"},
                        Decoding{"Modilify", Tiny::modilify, R"({"steps": 30})"}, Decoding{"Sdar", Tiny::masked, "{}"},
                        Decoding{"RollingSdar", Tiny::masked, R"({"decoder": "rolling"})"},
                        Decoding{"Bd3lm", Tiny::dllm, R"({"masked_loop": "bd3lm", "block_length": 8})"},
                        Decoding{"Nemotron", Tiny::nemotron, R"({"decoder": "masked", "block_length": 8})"},
                        Decoding{"SelfDrafting", Tiny::nemotron,
                                 R"({"generation_mode": "linear_spec", "block_length": 8})"}),
        testing::Values(Device::cpu, Device::cuda)),
    [](const auto& instance) {
      return std::string(std::get<1>(instance.param) == Device::cpu ? "Cpu" : "Cuda") +
             std::get<0>(instance.param).name;
    });

}  // namespace
}  // namespace impasto::test
