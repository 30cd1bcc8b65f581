#include "models/families.hpp"

#include <fmt/format.h>

#include "models/diffusion_gemma.hpp"
#include "models/gemma3.hpp"
#include "models/gemma4.hpp"
#include "models/llada.hpp"
#include "models/llada2.hpp"
#include "models/llama.hpp"
#include "models/modilify.hpp"
#include "models/nemotron.hpp"
#include "models/qwen.hpp"

namespace impasto {

const Family& find_family(const Config& config) {
  using enum DecoderKind;
  static const std::vector<std::string_view> kAllButExperts = {"embed_tokens.", ".self_attn.", ".mlp."};
  static const std::vector<Family> kFamilies = {
      {"llama", load_llama, {autoregressive}},
      {"mistral", load_mistral, {autoregressive}},
      {"qwen2", load_qwen2, {autoregressive}},
      {"qwen3", load_qwen3, {autoregressive}},
      {"qwen3_moe", load_qwen3_moe, {autoregressive}},
      {"qwen3_vl", load_qwen3_vl, {autoregressive}},
      {"gemma3", load_gemma3, {autoregressive}},
      {"gemma3_text", load_gemma3, {autoregressive}},
      {"gemma4", load_gemma4, {autoregressive}},
      {"gemma4_text", load_gemma4, {autoregressive}},
      {"diffusion_gemma", load_diffusion_gemma, {block, rolling}, nullptr, kAllButExperts},
      {"modilify_mk1", load_modilify, {rolling}, nullptr, kAllButExperts},
      {"a2d-qwen2", load_qwen2, {masked, rolling}},
      {"a2d-qwen3", load_qwen3, {masked, rolling}},
      {"sdar", load_qwen3, {masked, rolling}},
      {"llada2_moe", load_llada2, {masked, rolling}},
      {"llada", load_llada, {masked}},
      {"Dream", load_qwen2, {masked}},
      {"nemotron_labs_diffusion", load_nemotron, {autoregressive, masked}, load_nemotron_draft_adapter},
  };

  const std::string model_type = config.text("model_type");
  std::vector<std::string_view> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return family;
    known.push_back(family.model_type);
  }
  config.refuse("model_type", fmt::format("Impasto runs these architectures: {}", fmt::join(known, ", ")),
                ErrorKind::unsupported);
}

}  // namespace impasto
