#pragma once

#include <cstdlib>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "engine/engine.hpp"

namespace impasto::test {

inline constexpr int kTinyVocabulary = 1000;

/// The first two have a sliding window and a cap on their logits. Dllm is a masked model with a choice of loops.
enum class Tiny : uint8_t { causal, block, masked, nemotron, llama, dllm, modilify };

/// A model with random weights, in float32.
inline std::unique_ptr<LoadedModel> load_tiny(Tiny kind, Device device = Device::cpu) {
  const std::string sizes = R"("vocab_size": 1000, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": 1000,
    "tie_word_embeddings": false)";
  const std::string gemma = sizes + R"(, "global_head_dim": 32, "sliding_window": 20, "final_logit_softcapping": 5,
    "layer_types": ["sliding_attention", "full_attention"])";
  std::string config = R"({"model_type": "gemma3_text", )" + gemma + "}";
  if (kind == Tiny::masked) config = R"({"model_type": "sdar", )" + sizes + "}";
  if (kind == Tiny::nemotron) config = R"({"model_type": "nemotron_labs_diffusion", )" + sizes + "}";
  if (kind == Tiny::llama) config = R"({"model_type": "llama", )" + sizes + "}";
  if (kind == Tiny::dllm) config = R"({"model_type": "a2d-qwen3", )" + sizes + "}";
  if (kind == Tiny::block || kind == Tiny::modilify) {
    config = kind == Tiny::block ? R"({"model_type": "diffusion_gemma", )"
                                 : R"({"model_type": "modilify_mk1", "latent_dim": 32, "latent_num_heads": 2,
                                       "latent_memory_slots": 4, "latent_num_layers": 1, )";
    config += R"("canvas_length": 8, "text_config": {"num_experts": 4,
      "top_k_experts": 2, "moe_intermediate_size": 32, )" +
              gemma + "}}";
  }
  return load_random_model(Config::parse(config, "config.json"), {.device = device, .dtype = Precision::float32});
}

inline Model model_of(std::unique_ptr<LoadedModel> loaded) {
  return Model(std::make_shared<Engine>(std::move(loaded)));
}

inline Model model_of(std::unique_ptr<LoadedModel> loaded, const PrefixCacheOptions& options) {
  return Model(std::make_shared<Engine>(std::move(loaded), std::make_shared<PrefixCache>(options)));
}

/// Of each cache group of the causal model. A page of the others has two such layers.
inline constexpr size_t kPageBytes = page_layer_bytes(2, 16, DType::f32);

inline std::unique_ptr<LoadedModel> load_with_pages(size_t pages, Tiny kind) {
  std::unique_ptr<LoadedModel> loaded = load_tiny(kind);
  loaded->placement.memory_budget = loaded->weights->bytes() + pages * kPageBytes;
  return loaded;
}

inline size_t allocated_bytes(const Model& model) {
  size_t bytes = 0;
  for (const PagePool& pool : model.engine()->scheduler().pools()) bytes += pool.pages() * pool.page_bytes();
  return bytes;
}

inline std::vector<Token> random_tokens(unsigned seed, int length) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(length);
  for (Token& token : tokens) token = static_cast<Token>(random() % (kTinyVocabulary - 1));  // the last is the mask
  return tokens;
}

/// So cold a draw that the small logits of random weights decide it.
inline Request tiny_request(Tiny kind, unsigned seed, int length) {
  Request request{.prompt = random_tokens(seed, length),
                  .options = {.max_tokens = 20, .seed = seed, .temperature = 0.05F}};
  if (kind == Tiny::block) request.options.max_denoising_steps = 3;
  return request;
}

inline GenerationResult drain(Generation& generation) {
  GenerationResult result;
  while (auto event = generation.next()) result.append(std::move(*event));
  return result;
}

/// The reply must be the one that the request gets with no prefix cache.
inline int cached_tokens(const Model& model, Request request) {
  const GenerationResult warm = model.generate(request);
  request.options.no_prefix_cache = true;
  request.conversation.reset();
  const GenerationResult cold = model.generate(request);
  EXPECT_EQ(warm.token_ids, cold.token_ids);
  EXPECT_EQ(cold.cached_tokens, 0);
  return warm.cached_tokens;
}

struct Setting {
  const char* name;
  Tiny kind;
  Device device = Device::cpu;
};

inline std::string name_of_setting(const testing::TestParamInfo<Setting>& instance) { return instance.param.name; }

class TinyModelTest : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override {
    try {
      engine = std::make_shared<Engine>(load_tiny(GetParam().kind, GetParam().device));
    } catch (const Error& error) {
      if (GetParam().device == Device::cpu || std::getenv("IMPASTO_REQUIRE_CUDA") != nullptr) throw;
      GTEST_SKIP() << "needs a GPU: " << error.what();
    }
  }

  Model model() const { return Model(engine); }
  static Request request(unsigned seed, int length) { return tiny_request(GetParam().kind, seed, length); }
  std::vector<Token> solo(const Request& asked) const { return model().generate(asked).token_ids; }

  std::shared_ptr<Engine> engine;
};

}  // namespace impasto::test
