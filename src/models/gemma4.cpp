#include "models/gemma4.hpp"

#include "models/gemma.hpp"
#include "models/gemma4_stack.hpp"
#include "models/towers/gemma_towers.hpp"

namespace impasto {
namespace {

class Gemma4 : public Network {
 public:
  Gemma4(const Config& config, const Weights& root, bool is_tied)
      : stack_(config, find_text_model(root),
               {.has_experts = config.flag("enable_moe_block", false),
                .global_keys_are_values = config.flag("attention_k_eq_v", false),
                .per_layer_width = config.count("hidden_size_per_layer_input", 256)}),
        lm_head_(load_head(root, is_tied, *stack_.embed_tokens)),
        soft_cap_(config.positive("final_logit_softcapping", 0)) {}

  const NetworkShape& shape() const override { return stack_.shape; }

  void forward(Pass& pass) const override {
    const Tensor x = pass.embed_batch(*stack_.embed_tokens, stack_.embed_scale);
    stack_.run(pass, x);
    if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), stack_.norm, lm_head_, soft_cap_);
  }

  Trunk trunk() const override {
    return {stack_.embed_tokens, stack_.embed_scale, stack_.places(), stack_.norm, lm_head_, soft_cap_};
  }

 private:
  Gemma4Stack stack_;
  Linear lm_head_;
  float soft_cap_;
};

}  // namespace

std::unique_ptr<Network> load_gemma4(const Config& config, const Weights& root) {
  const Config text = text_config(config);
  if (text.text("use_bidirectional_attention", "") == "all") {
    text.refuse("use_bidirectional_attention", "that is an embedding model, which writes no text",
                ErrorKind::unsupported);
  }
  ignore_media_towers(root);
  auto network =
      std::make_unique<Gemma4>(text, root, config.flag("tie_word_embeddings", text.flag("tie_word_embeddings", true)));
  network->towers = load_gemma_towers(config, root, network->trunk().embed_tokens->cols());
  return network;
}

}  // namespace impasto
