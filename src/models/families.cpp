#include "models/families.hpp"

#include <fmt/format.h>

#include "core/error.hpp"
#include "models/diffusion_gemma.hpp"
#include "models/gemma3.hpp"
#include "models/gemma4.hpp"
#include "models/llada.hpp"
#include "models/llada2.hpp"
#include "models/llama.hpp"
#include "models/modilify.hpp"
#include "models/nemotron.hpp"
#include "models/qwen.hpp"
#include "models/towers/gemma_processor.hpp"
#include "models/towers/llava.hpp"
#include "models/towers/qwen_processor.hpp"
#include "models/towers/smolvlm.hpp"

namespace impasto {
namespace {

std::unique_ptr<MediaProcessor> refuse_gemma3_media(const ProcessorFiles& /*files*/) {
  fail(ErrorKind::unsupported,
       "Impasto does not run Gemma 3's vision tower; give this model text alone, or use Gemma 4");
}

/// These are easily taken for their neighbours.
void refuse_by_name(const Config& config, std::string_view model_type) {
  if (model_type.starts_with("gemma3n")) {
    config.refuse("model_type", "Impasto does not run Gemma 3n; use Gemma 4", ErrorKind::unsupported);
  }
  if (model_type.starts_with("qwen3_5")) {
    config.refuse("model_type", "Impasto does not run Qwen3.5; use Qwen3 or Qwen3-VL", ErrorKind::unsupported);
  }
}

}  // namespace

const Family& find_family(const Config& config) {
  using enum DecoderKind;
  static const std::vector<std::string_view> kAllButExperts = {"embed_tokens.", ".self_attn.", ".mlp."};
  static const std::vector<Family> kFamilies = {
      {"llama", load_llama, {autoregressive}},
      {"mistral", load_mistral, {autoregressive}},
      {"qwen2", load_qwen2, {autoregressive}},
      {"qwen3", load_qwen3, {autoregressive}},
      {"qwen3_moe", load_qwen3_moe, {autoregressive}},
      {"qwen2_5_vl", load_qwen2_5_vl, {autoregressive}, nullptr, {}, load_qwen2_5_vl_processor},
      {"qwen3_vl", load_qwen3_vl, {autoregressive}, nullptr, {}, load_qwen3_vl_processor},
      {"qwen3_vl_moe", load_qwen3_vl_moe, {autoregressive}, nullptr, {}, load_qwen3_vl_processor},
      {"gemma3", load_gemma3, {autoregressive}, nullptr, {}, refuse_gemma3_media},
      {"gemma3_text", load_gemma3, {autoregressive}},
      {"gemma4", load_gemma4, {autoregressive}, nullptr, {}, load_gemma4_processor},
      {"gemma4_text", load_gemma4, {autoregressive}},
      {"idefics3", load_smolvlm, {autoregressive}, nullptr, {}, load_smolvlm_processor},
      {"smolvlm", load_smolvlm, {autoregressive}, nullptr, {}, load_smolvlm_processor},
      {"llava-qwen2", load_llava_qwen2, {autoregressive}, nullptr, {}, load_llava_processor},
      {"diffusion_gemma",
       load_diffusion_gemma,
       {block, rolling},
       nullptr,
       kAllButExperts,
       load_diffusion_gemma_processor},
      {"modilify_mk1", load_modilify, {rolling}, nullptr, kAllButExperts, load_diffusion_gemma_processor},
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
  refuse_by_name(config, model_type);
  config.refuse("model_type", fmt::format("Impasto runs these architectures: {}", fmt::join(known, ", ")),
                ErrorKind::unsupported);
}

}  // namespace impasto
