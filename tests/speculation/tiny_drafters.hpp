#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "engine/speculation/checkpoint.hpp"
#include "engine/speculation/shelf.hpp"
#include "engine/tiny_engine.hpp"

namespace impasto::test {

inline constexpr std::array<const char*, 5> kDraftKinds = {"lookup", "model", "dflash", "eagle3", "mtp"};

/// A drafter with random weights for Tiny::causal. `changes` are further keys of its config, each with a comma after
/// it.
inline std::shared_ptr<Drafter> load_tiny_drafter(LoadedModel& model, const std::string& kind,
                                                  const std::string& changes = "") {
  const std::string sizes = R"("vocab_size": 1000, "hidden_size": 64, "intermediate_size": 96, "head_dim": 16,
    "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1)";
  const std::string two_layers = sizes + R"(, "num_hidden_layers": 2, "sliding_window": 20,
    "layer_types": ["sliding_attention", "full_attention"])";
  const std::map<std::string, std::string> configs = {
      {"model", R"("model_type": "gemma3_text", "vocab_size": 1024, "hidden_size": 32)"},
      {"dflash", R"("dflash_config": {"target_layer_ids": [1, 0], "mask_token_id": 7}, "block_size": 6)"},
      {"eagle3", R"("draft_vocab_size": 1000, "eagle_aux_hidden_state_layer_ids": [0, 1, 1])"},
      {"mtp", R"("model_type": "gemma4_assistant", "backbone_hidden_size": 64, "global_head_dim": 16,
        "use_ordered_embeddings": true, "num_centroids": 10, "centroid_intermediate_top_k": 9)"}};
  const std::string keys = (kind == "eagle3" ? sizes : two_layers) + ", " + configs.at(kind) + ", " + changes;
  auto checkpoint = check_drafter(model, kind, Config::parse("{" + keys + R"("dtype": "float32"})", "config.json"), {});
  if (!model.drafters) model.drafters = std::make_shared<DrafterShelf>();
  model.drafters->add(checkpoint);
  return std::make_shared<Drafter>(std::move(checkpoint));
}

/// Tiny::causal with one drafter of each kind.
class TinyDrafters {
 public:
  /// Before the model goes into an engine.
  explicit TinyDrafters(LoadedModel& model) {
    for (const std::string kind : kDraftKinds) {
      drafters_[kind] = kind == "lookup" ? nullptr : load_tiny_drafter(model, kind);
    }
  }

  /// The request with drafts of that kind in every step. Random drafters are right only by chance: often at a
  /// temperature of 0.3 or more, as they draw with the model's random numbers; or if logit_bias leaves few tokens.
  Request with(const std::string& kind, Request request) const {
    request.drafter = drafters_.at(kind);
    request.options.draft_kind = kind;
    request.options.draft_always = true;
    return request;
  }

 private:
  std::map<std::string, std::shared_ptr<Drafter>> drafters_;
};

}  // namespace impasto::test
