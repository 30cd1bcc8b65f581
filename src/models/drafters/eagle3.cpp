#include "models/drafters/eagle3.hpp"

#include <cmath>

#include <nlohmann/json.hpp>

#include "checkpoint/weight_files.hpp"
#include "models/rope.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

constexpr int kTaps = 3;

/// The speculators library names the layers whose inputs are read, and SpecForge those whose outputs are.
std::vector<int> read_taps(const Config& config, const DraftTarget& target) {
  const std::string_view key =
      config.counts("target_layer_ids").empty() ? "eagle_aux_hidden_state_layer_ids" : "target_layer_ids";
  const Config holder = config.has(key) ? config : config.child("eagle_config");
  if (!holder.has(key)) return {2, target.layers() / 2, target.layers() - 3};
  std::vector<int> depths = holder.counts(key);
  if (depths.size() != kTaps) holder.refuse(key, "it must name three layers");
  for (int& depth : depths) depth += config.has(key) ? 0 : 1;
  return depths;
}

int read_block_size(const Config& config, const WeightFiles* files) {
  const Json all = files == nullptr ? Json() : read_json(files->folder() / "config.json");
  const Json::json_pointer method("/speculators_config/proposal_methods/0");
  const Config first = all.contains(method) ? Config::parse(all.at(method).dump(), "config.json") : Config();
  return fitting_block_size(config.size("block_size", first.count("speculative_tokens", 3) + 2));
}

class Eagle3 : public DraftNetwork {
 public:
  Eagle3(const Config& config, const Config& text, const Weights& root, const WeightFiles* files,
         const DraftTarget& target)
      : sizes_(TransformerSizes::read(text, {.layers = 1, .context = 131072})),
        norm_before_residual_(config.flag("norm_before_residual", false)) {
    target.require_sizes(config.size("target_hidden_size", sizes_.hidden), sizes_.vocabulary);
    shape = {.network = {sizes_.vocabulary, sizes_.context},
             .block_size = read_block_size(config, files),
             .taps = read_taps(config, target),
             .carry_width = sizes_.hidden,
             .all_rows_attend = sizes_.layers > 1};
    target.require_depths(shape.taps);
    if (text.flag("rope_traditional", false)) {
      text.refuse("rope_traditional", "Impasto rotates the halves of a head", ErrorKind::unsupported);
    }

    // A table of the target's width is a copy of the target's.
    embed_tokens_ = sizes_.hidden == target.hidden() ? target.trunk.embed_tokens
                                                     : root.embedding("embed_tokens", sizes_.vocabulary, sizes_.hidden);
    if (config.flag("norm_before_fc", false)) {
      input_norm_ = root.rms_norm("input_norm", kTaps * target.hidden(), sizes_.epsilon);
    }
    fc_ = root.linear({{"fc", sizes_.hidden}}, kTaps * target.hidden());
    const Weights first = root.find({"layers.0.", "midlayer."}, "hidden_norm.weight");
    hidden_norm_ = first.rms_norm("hidden_norm", sizes_.hidden, sizes_.epsilon);
    const Rope rope = load_rope(root.store(), rope_parameters(text), sizes_.heads.size,
                                text.positive("rope_theta", 1e4F), sizes_.context);
    add_layer(text, first, 2 * sizes_.hidden, rope);
    for (int index = 1; index < sizes_.layers; ++index) add_layer(text, root / "layers" / index, sizes_.hidden, rope);
    norm_ = root.rms_norm("norm", sizes_.hidden, sizes_.epsilon);
    load_head(config, root, files);
    for (const char* unused : {"embed_tokens.", "lm_head.", "input_norm.", "d2t", "t2d", "verifier_"}) {
      root.ignore(unused);
    }
  }

  Tensor forward(Pass& pass, const DraftRows& rows) const override {
    Tensor x = rows.tapped ? pass.linear(rows.tapped, input_norm_, fc_) : rows.carry;
    const Tensor both = pass.activations(x.rows, 2 * x.cols);
    pass.add(NormOp{.in = pass.embed(*embed_tokens_, pass.tokens()),
                    .norm = layers_.front().input_layernorm,
                    .out = both.col_slice(0, x.cols)});
    pass.add(NormOp{.in = x, .norm = hidden_norm_, .out = both.col_slice(x.cols, x.cols)});
    if (!shape.all_rows_attend) x = x.row_slice(0, rows.leading);
    x = pass.normalize(x, norm_before_residual_ ? hidden_norm_ : Norm{});

    for (const TransformerLayer& layer : layers_) {
      const Pass::Scope scope(pass);
      const Attention& attention = layer.self_attn;
      const Tensor qkv = &layer == &layers_.front() ? pass.project(both, {}, attention.qkv_proj)
                                                    : pass.project(x, layer.input_layernorm, attention.qkv_proj);
      const int width = attention.heads.query_width();
      const Tensor attended = attend_and_store(pass, attention, qkv.row_slice(0, x.rows).col_slice(0, width),
                                               qkv.col_slice(width, qkv.cols - width));
      if (&layer == &layers_.back() && !pass.wants_summaries()) return {};
      pass.add_linear(attended, attention.o_proj, x);
      layer.add_feed_forward(pass, x);
    }
    pass.add(NormOp{.in = x.row_slice(0, rows.leading), .out = rows.carry});
    pass.summarize(pass.summary_rows(x), norm_, lm_head_);
    return {};
  }

 private:
  void add_layer(const Config& text, const Weights& weights, int inputs, const Rope& rope) {
    const Weights module = weights / "self_attn";
    const Heads& heads = sizes_.heads;
    const bool has_bias = text.flag("attention_bias", false);
    Attention attention{
        .heads = heads,
        .qkv_proj = module.linear(
            {{"q_proj", heads.query_width()}, {"k_proj", heads.key_width()}, {"v_proj", heads.key_width()}}, inputs,
            has_bias),
        .o_proj = module.linear({{"o_proj", sizes_.hidden}}, heads.query_width(), has_bias),
        .rope = rope,
        .scale = 1 / std::sqrt(static_cast<float>(heads.size)),
        .cache = shape.network.add_cache_layer(heads.keys, heads.size, 0),
    };
    if (module.contains("q_norm.weight")) {
      attention.q_norm = module.rms_norm("q_norm", heads.size, sizes_.epsilon);
      attention.k_norm = module.rms_norm("k_norm", heads.size, sizes_.epsilon);
    }
    layers_.push_back({
        .input_layernorm = weights.rms_norm("input_layernorm", sizes_.hidden, sizes_.epsilon),
        .self_attn = attention,
        .post_attention_layernorm = weights.rms_norm("post_attention_layernorm", sizes_.hidden, sizes_.epsilon),
        .mlp = Mlp::load(weights / "mlp", sizes_.hidden, text.size("intermediate_size"),
                         read_activation(text, "hidden_act", Activation::silu)),
    });
  }

  void load_head(const Config& config, const Weights& root, const WeightFiles* files) {
    const int size = config.size("draft_vocab_size", 32000);
    if (size != sizes_.vocabulary) {
      shape.head_tokens = read_token_table(files, root, "d2t", size, sizes_.vocabulary, true);
    }
    const bool is_tied = size == sizes_.vocabulary && config.flag("tie_word_embeddings", false);
    lm_head_ = is_tied ? Linear{embed_tokens_} : root.linear({{"lm_head", size}}, sizes_.hidden);
  }

  TransformerSizes sizes_;
  bool norm_before_residual_;
  const Matrix* embed_tokens_ = nullptr;
  Norm input_norm_;
  Linear fc_;
  Norm hidden_norm_;
  std::vector<TransformerLayer> layers_;
  Norm norm_;
  Linear lm_head_;
};

}  // namespace

std::unique_ptr<DraftNetwork> load_eagle3(const Config& config, const Weights& root, const WeightFiles* files,
                                          const DraftTarget& target) {
  const Config text = config.has("transformer_layer_config") ? config.child("transformer_layer_config") : config;
  return std::make_unique<Eagle3>(config, text, root, files, target);
}

}  // namespace impasto
