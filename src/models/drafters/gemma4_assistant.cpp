#include "models/drafters/gemma4_assistant.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "core/error.hpp"
#include "models/gemma.hpp"
#include "models/gemma4_stack.hpp"

namespace impasto {
namespace {

CachePlace find_shared_layer(const DraftTarget& target, const Heads& heads, bool is_sliding) {
  const char* type = is_sliding ? "sliding" : "full";
  for (int index = target.layers() - 1; index >= 0; --index) {
    const CachePlace place = target.trunk.layers[index];
    const CacheGroup& group = target.shape.cache_groups[place.group];
    if ((group.window > 0) != is_sliding) continue;
    if (group.kv_heads == heads.keys && group.head_size == heads.size) return place;
    throw DrafterMismatch(fmt::format("it was made for {} attention with {} key heads of size {}, not {} of {}", type,
                                      heads.keys, heads.size, group.kv_heads, group.head_size));
  }
  throw DrafterMismatch(fmt::format("it reads a layer of {} attention, and the model has none", type));
}

class Gemma4Assistant : public DraftNetwork {
 public:
  Gemma4Assistant(const Config& config, const Weights& root, const WeightFiles* files, const DraftTarget& target)
      : trunk_(target.trunk),
        stack_(text_config(config), root / "model",
               {.global_keys_are_values = text_config(config).flag("attention_k_eq_v", false),
                .foreign_cache = std::bind_front(find_shared_layer, std::cref(target))}),
        pre_projection_(root.linear({{"pre_projection", stack_.sizes.hidden}}, 2 * target.hidden())),
        post_projection_(root.linear({{"post_projection", target.hidden()}}, stack_.sizes.hidden)),
        lm_head_(load_head(root, config.flag("tie_word_embeddings", true), *stack_.embed_tokens)) {
    const int vocabulary = stack_.sizes.vocabulary;
    shape = {.network = {vocabulary, stack_.sizes.context},
             .block_size = fitting_block_size(config.size("block_size", 4)),
             .taps = {target.layers()},
             .carry_width = target.hidden() + stack_.sizes.hidden};
    if (!config.flag("use_ordered_embeddings", false)) return;

    const int clusters = config.size("num_centroids", 2048);
    if (vocabulary % clusters != 0) config.refuse("num_centroids", "it must divide vocab_size");
    chosen_clusters_ = config.size("centroid_intermediate_top_k", 32);
    if (chosen_clusters_ > clusters) config.refuse("centroid_intermediate_top_k", "it must be at most num_centroids");
    const Weights module = root / "masked_embedding";
    centroids_ = module.linear({{"centroids", clusters}}, stack_.sizes.hidden);
    token_ordering_ = read_token_table(files, module, "token_ordering", vocabulary, vocabulary, false);
  }

  Tensor forward(Pass& pass, const DraftRows& rows) const override {
    const int width = trunk_.embed_tokens->cols();
    const Tensor state = rows.carry.col_slice(0, width);
    const Tensor both = pass.activations(rows.leading, 2 * width);
    pass.add(NormOp{.in = pass.embed(*trunk_.embed_tokens, pass.tokens(), trunk_.embed_scale),
                    .out = both.col_slice(0, width)});
    pass.add(NormOp{.in = rows.tapped ? rows.tapped : state,
                    .norm = rows.tapped ? trunk_.norm : Norm{},
                    .out = both.col_slice(width, width)});

    const Tensor x = pass.linear(both, {}, pre_projection_);
    stack_.run(pass, x);
    pass.add(NormOp{.in = x, .norm = stack_.norm, .out = output(rows)});
    pass.add(LinearOp{.in = output(rows), .weight = post_projection_.weight, .out = state});
    if (chosen_clusters_ > 0) return pass.linear(output(rows), {}, centroids_);
    pass.summarize(output(rows), {}, lm_head_);
    return {};
  }

  /// With ordered embeddings, only the tokens of the best clusters can be drafted.
  void choose(Pass& pass, const DraftRows& rows, std::span<const float> scores) const override {
    const int words = (shape.network.vocabulary + 31) / 32;
    const int clusters = centroids_.weight->rows();
    std::vector<int> bits(static_cast<size_t>(rows.leading) * words);
    for (int row = 0; row < rows.leading; ++row) {
      allow_best(scores.subspan(row * clusters, clusters), std::span(bits).subspan(row * words, words));
    }
    const Tensor allowed = Tensor::dense(pass.input<int>(bits).data, DType::i32, rows.leading, words);
    pass.add(SummarizeOp{.logits = pass.linear(output(rows), {}, lm_head_), .allowed = allowed});
  }

 private:
  Tensor output(const DraftRows& rows) const {
    return rows.carry.col_slice(rows.carry.cols - stack_.sizes.hidden, stack_.sizes.hidden);
  }

  void allow_best(std::span<const float> scores, std::span<int> bits) const {
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    // A NaN compares as the least.
    const auto score = [&](int cluster) { return std::max(-std::numeric_limits<float>::max(), scores[cluster]); };
    std::ranges::nth_element(order, order.begin() + chosen_clusters_ - 1, std::greater{}, score);
    const size_t size = token_ordering_.size() / scores.size();
    for (const int cluster : std::span(order).first(chosen_clusters_)) {
      for (const Token token : std::span(token_ordering_).subspan(cluster * size, size)) {
        bits[token / 32] |= static_cast<int>(1U << (token % 32));
      }
    }
  }

  Trunk trunk_;
  Gemma4Stack stack_;
  Linear pre_projection_;
  Linear post_projection_;
  Linear lm_head_;
  Linear centroids_;
  int chosen_clusters_ = 0;
  std::vector<Token> token_ordering_;  // cluster after cluster
};

}  // namespace

std::unique_ptr<DraftNetwork> load_gemma4_assistant(const Config& config, const Weights& root, const WeightFiles* files,
                                                    const DraftTarget& target) {
  target.require_sizes(config.size("backbone_hidden_size"), text_config(config).size("vocab_size", 262144));
  return std::make_unique<Gemma4Assistant>(config, root, files, target);
}

}  // namespace impasto
