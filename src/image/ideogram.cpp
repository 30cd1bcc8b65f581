#include "image/ideogram.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "models/attention.hpp"
#include "models/feed_forward.hpp"
#include "models/media_pass.hpp"
#include "models/transformer.hpp"

namespace impasto::image {
namespace {

struct Block {
  Linear adaln_modulation;
  Norm attention_norm1;
  Linear qkv;
  Norm norm_q;
  Norm norm_k;
  Linear o;
  Norm attention_norm2;
  Norm ffn_norm1;
  Mlp feed_forward;
  Norm ffn_norm2;
};

/// Ideogram4Transformer2DModel: one stream, with the text before the picture.
class SingleStream {
 public:
  SingleStream(const Config& config, const Weights& root, bool reads_text)
      : heads_(config.size(config.has("num_heads") ? "num_heads" : "num_attention_heads", 18)),
        head_size_(config.size("attention_head_dim", config.size("emb_dim", 256 * heads_) / heads_)),
        rope_theta_(config.positive("rope_theta", 5e6F)),
        sections_(config.has("mrope_section") ? config.counts("mrope_section") : std::vector{24, 20, 20}) {
    Heads{heads_, heads_, head_size_}.check();
    if (sections_.size() != 3) config.refuse("mrope_section", "it must be three sizes");
    const int adaln = config.size("adaln_dim", 512);
    const int channels = config.size("in_channels", 128);
    const auto exact = [&](std::string_view module, int outputs, int inputs) {
      return root.linear({{module, outputs}}, inputs, true, Role::exact);
    };
    input_proj_ = exact("input_proj", width(), channels);
    if (reads_text) {
      const int features = config.size("llm_features_dim", 13 * 4096);
      llm_cond_norm_ = root.rms_norm("llm_cond_norm", features, 1e-6F);
      llm_cond_proj_ = exact("llm_cond_proj", width(), features);
    } else {
      root.ignore("llm_cond_");
    }
    indicators_ =
        root.store().constant(root.store().values({root.path("embed_image_indicator.weight"), {2}}, width(), 0));
    time_in_ = exact("t_embedding.mlp_in", width(), width());
    time_out_ = exact("t_embedding.mlp_out", width(), width());
    adaln_proj_ = exact("adaln_proj", adaln, width());
    for (int index = 0; index < read_layer_count(config, "num_layers", 34); ++index) {
      blocks_.push_back(load_block(config, root / "layers" / index, adaln));
    }
    final_modulation_ = exact("final_layer.adaln_modulation", width(), adaln);
    final_linear_ = exact("final_layer.linear", channels, width());
  }

  int width() const { return heads_ * head_size_; }
  int channels() const { return input_proj_.weight->cols(); }
  int text_features() const { return llm_cond_proj_.weight->cols(); }

  Tensor velocity(Pass& pass, Tensor text, ImageSize size, Tensor latents, Tensor time) const {
    const Tensor out = pass.floats(latents.rows, latents.cols);
    const Pass::Scope scope(pass);
    const Tensor x = pass.floats(text.rows + latents.rows, width());
    const Tensor picture = x.row_slice(text.rows, latents.rows);
    pass.phase("embedding");
    if (text) {
      const Tensor words = pass.linear(text, llm_cond_norm_, llm_cond_proj_);
      map(pass, {.in = words, .addend = indicators_.col_slice(0, width()), .out = x.row_slice(0, text.rows)});
    }
    const Tensor tokens = pass.linear(latents, {}, input_proj_);
    map(pass, {.in = tokens, .addend = indicators_.col_slice(width(), width()), .out = picture});

    pass.phase("modulation");
    const Tensor moment = pass.linear(pass.linear(time, {}, time_in_, Activation::silu), {}, time_out_);
    const Tensor condition = pass.linear(moment, {}, adaln_proj_, Activation::silu);
    const Turns turns = turns_at(pass, text.rows, size);
    const GroupAttention attention(pass, std::array{x.rows}, {heads_, head_size_});
    for (const Block& block : blocks_) add_block(pass, block, x, condition, turns, attention);

    pass.phase("embedding");
    const Tensor scale = pass.linear(map(pass, {.in = condition, .curve = Curve::silu}), {}, final_modulation_);
    const Norm norm = Norm::layer(1e-6F, map(pass, {.in = scale, .offset = 1}), {});
    // The model's time runs the other way, from noise to the picture.
    return map(pass, {.in = pass.linear(picture, norm, final_linear_), .scale = -1, .out = out});
  }

 private:
  Block load_block(const Config& config, const Weights& block, int adaln) const {
    const int inner = config.size("intermediate_size", 12288);
    const auto norm = [&](std::string_view name) {
      return block.rms_norm(name, width(), config.positive("norm_eps", 1e-5F));
    };
    const Weights attention = block / "attention";
    const Weights ff = block / "feed_forward";
    const bool is_fused = attention.contains("qkv.weight");  // as Ideogram publishes it; diffusers has other names
    return {
        .adaln_modulation = block.linear({{"adaln_modulation", 4 * width()}}, adaln, true, Role::exact),
        .attention_norm1 = norm("attention_norm1"),
        .qkv = is_fused ? attention.linear({{"qkv", 3 * width()}}, width())
                        : attention.linear({{"to_q", width()}, {"to_k", width()}, {"to_v", width()}}, width()),
        .norm_q = attention.rms_norm("norm_q", head_size_, 1e-5F),
        .norm_k = attention.rms_norm("norm_k", head_size_, 1e-5F),
        .o = attention.linear({{is_fused ? "o" : "to_out.0", width()}}, width()),
        .attention_norm2 = norm("attention_norm2"),
        .ffn_norm1 = norm("ffn_norm1"),
        .feed_forward = {ff.linear({{"w1", inner}, {"w3", inner}}, width()), ff.linear({{"w2", width()}}, inner)},
        .ffn_norm2 = norm("ffn_norm2"),
    };
  }

  /// Pairs take time, line and column in turn. The angles are rounded to float32, as they were in training.
  Turns turns_at(Pass& pass, int text_rows, ImageSize size) const {
    constexpr int kPictureStart = 65536;
    std::vector<float> frequencies(head_size_ / 2);
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      frequencies[pair] = 1 / std::pow(rope_theta_, static_cast<float>(2 * pair) / static_cast<float>(head_size_));
    }
    const int rows = text_rows + static_cast<int>(size.pixels());
    return make_turns(pass, rows, head_size_, head_size_ / 2, [&](int row, int pair) {
      const int token = row - text_rows;
      const std::array place = {0, token / size.width, token % size.width};
      const int axis = pair / 3 < sections_[pair % 3] ? pair % 3 : 0;
      return static_cast<float>(token < 0 ? row : kPictureStart + place[axis]) * frequencies[pair];
    });
  }

  void add_block(Pass& pass, const Block& block, Tensor x, Tensor condition, const Turns& turns,
                 const GroupAttention& attention) const {
    const Pass::Scope scope(pass);
    pass.phase("modulation");
    const Tensor modulation = pass.linear(condition, {}, block.adaln_modulation);
    const auto scaled = [&](const Norm& norm, int part) {
      const Tensor scale = modulation.col_slice(part * width(), width());
      return Norm::rms(norm.epsilon, map(pass, {.in = scale, .factor = norm.weight, .addend = norm.weight}));
    };
    const auto gated = [&](const Norm& norm, int part) {
      const Tensor gate = modulation.col_slice(part * width(), width());
      return Norm::rms(norm.epsilon, map(pass, {.in = gate, .curve = Curve::tanh, .factor = norm.weight}));
    };
    const std::array norms = {scaled(block.attention_norm1, 0), gated(block.attention_norm2, 1),
                              scaled(block.ffn_norm1, 2), gated(block.ffn_norm2, 3)};
    add_attention(pass, block, x, norms[0], norms[1], turns, attention);
    pass.phase("products");
    pass.add_normalized(block.feed_forward(pass, x, norms[2]), norms[3], x);
  }

  void add_attention(Pass& pass, const Block& block, Tensor x, const Norm& before, const Norm& after,
                     const Turns& turns, const GroupAttention& attention) const {
    const Pass::Scope scope(pass);
    pass.phase("products");
    const Tensor qkv = pass.project(x, before, block.qkv);
    const auto part = [&](int index) { return qkv.col_slice(index * width(), width()); };
    pass.phase("rotation");
    rotate(pass, part(0), heads_, block.norm_q, turns);
    rotate(pass, part(1), heads_, block.norm_k, turns);
    pass.phase("attention");
    const Tensor mixed = attention(pass, part(0), part(1), part(2), 1 / std::sqrt(static_cast<float>(head_size_)));
    pass.phase("products");
    pass.add_normalized(pass.linear(mixed, {}, block.o), after, x);
  }

  int heads_;
  int head_size_;
  float rope_theta_;
  std::vector<int> sections_;
  Linear input_proj_;
  Norm llm_cond_norm_;
  Linear llm_cond_proj_;
  Tensor indicators_;  // what is added to text, then what is added to the picture
  Linear time_in_;
  Linear time_out_;
  Linear adaln_proj_;
  std::vector<Block> blocks_;
  Linear final_modulation_;
  Linear final_linear_;
};

class Ideogram final : public Denoiser {
 public:
  Ideogram(SingleStream prompted, SingleStream unprompted)
      : prompted_(std::move(prompted)), unprompted_(std::move(unprompted)) {
    if (prompted_.width() == unprompted_.width() && prompted_.channels() == unprompted_.channels()) return;
    fail(ErrorKind::bad_checkpoint,
         "the two transformers differ in width or channels; get a complete copy of the model");
  }

  int channels() const override { return prompted_.channels(); }
  int text_features() const override { return prompted_.text_features(); }
  PatchOrder patch_order() const override { return PatchOrder::by_pixel; }

  std::vector<float> time_features(float sigma) const override {
    std::vector<float> waves(prompted_.width());
    const size_t half = waves.size() / 2;
    const auto decay = static_cast<float>(std::log(1e4) / std::max(static_cast<double>(half) - 1, 1.0));
    for (size_t i = 0; i < half; ++i) {
      const float angle = 1e4F * (1 - sigma) * std::exp(static_cast<float>(i) * -decay);
      waves[i] = std::sin(angle);
      waves[half + i] = std::cos(angle);
    }
    return waves;
  }

  /// Here the taps of each feature are neighbours.
  Tensor keep_text(Workspace& space, Tensor features, int taps) const override {
    std::vector<float> values = space.download(features);
    std::vector<float> runs(features.cols);
    const int hidden = features.cols / taps;
    for (auto row = values.begin(); row != values.end(); row += features.cols) {
      std::copy_n(row, features.cols, runs.begin());
      for (int col = 0; col < features.cols; ++col) row[col] = runs[col % taps * hidden + col / taps];
    }
    return space.keep(values, features.cols);
  }

  Velocities record(Workspace& space, const Scene& scene, Tensor latents, Tensor time) const override {
    Pass& pass = space.pass();
    begin_without_tokens(pass);
    return {prompted_.velocity(pass, scene.text, scene.size, latents, time),
            scene.is_guided ? unprompted_.velocity(pass, {}, scene.size, latents, time) : Tensor{}};
  }

 private:
  SingleStream prompted_;
  SingleStream unprompted_;
};

}  // namespace

std::unique_ptr<Denoiser> load_ideogram(const Config& config, const Weights& root, const Config& unconditional_config,
                                        const Weights& unconditional_root) {
  SingleStream prompted(config, root, true);
  return std::make_unique<Ideogram>(std::move(prompted), SingleStream(unconditional_config, unconditional_root, false));
}

}  // namespace impasto::image
