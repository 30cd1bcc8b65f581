#include "models/towers/gemma_audio.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/feed_forward.hpp"
#include "models/towers/tower_parts.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

constexpr float kFixedEpsilon = 1e-6F;  // most norms of this tower ignore rms_norm_eps

/// Softplus, scaled to be 1 at 0.
float gain(float value) {
  constexpr float kLinearFrom = 20;
  return (value > kLinearFrom ? value : std::log1p(std::exp(value))) / std::numbers::ln2_v<float>;
}

}  // namespace

std::array<int, 2> GemmaAudio::read_channels(const Config& config) {
  constexpr const char* kKey = "subsampling_conv_channels";
  constexpr int kMostChannels = 4096;
  const std::vector<int> channels = config.has(kKey) ? config.counts(kKey) : std::vector{128, 32};
  if (channels.size() != 2 || std::ranges::min(channels) == 0 || std::ranges::max(channels) > kMostChannels ||
      channels[0] % kFramesPerToken != 0) {
    config.refuse(kKey, "it must be two sizes up to 4096, of which the first is a multiple of 4");
  }
  return {channels[0], channels[1]};
}

GemmaAudio::GemmaAudio(const Config& config, const Weights& parent, int hidden)
    : width_(config.size("hidden_size", 1024)),
      heads_(config.size("num_attention_heads", 8)),
      bands_(read_channels(config)[0]),
      epsilon_(config.positive("rms_norm_eps", 1e-6F)),
      gradient_clipping_(config.positive("gradient_clipping", 1e10F)),
      attention_logit_cap_(config.positive("attention_logit_cap", 50)),
      is_clipped_(config.flag("use_clipped_linears", true)),
      activation_(curve_of(read_activation(config, "hidden_act", Activation::silu))),
      embed_audio_(parent / "embed_audio", hidden, config.size("output_proj_dims", 1536), epsilon_) {
  if (width_ % (2 * heads_) != 0 || width_ / heads_ > kMostHeadSize) {
    config.refuse("num_attention_heads", "it must divide hidden_size into heads of an even size up to 512");
  }
  const Weights tower = parent / "audio_tower";
  const Weights front = tower / "subsample_conv_projection";
  int inputs = 1;
  subsampling_.reserve(2);
  for (const int outputs : read_channels(config)) {
    const Weights layer = front / ("layer" + std::to_string(subsampling_.size()));
    subsampling_.push_back({Convolution(layer / "conv", outputs, inputs, {.stride = 2}, false),
                            Norm::layer(epsilon_, layer.vector("norm.weight", outputs), {})});
    inputs = outputs;
  }
  input_proj_linear_ = tower_linear(front, "input_proj_linear", width_, bands_ / kFramesPerToken * inputs, false);
  distances_ = load_distances(config, tower.store());

  layers_.resize(read_layer_count(config, "num_hidden_layers", 12));
  for (int index = 0; index < std::ssize(layers_); ++index) {
    const Weights layer = tower / "layers" / index;
    layers_[index] = {load_feed_forward(config, layer / "feed_forward1"), load_attention(layer),
                      load_convolution(config, layer / "lconv1d"), load_feed_forward(config, layer / "feed_forward2"),
                      layer.rms_norm("norm_out", width_, kFixedEpsilon)};
  }
  output_proj_ = tower_linear(tower, "output_proj", config.size("output_proj_dims", 1536), width_);
}

GemmaAudio::FeedForward GemmaAudio::load_feed_forward(const Config& config, const Weights& weights) const {
  const float residual_weight = config.number("residual_weight", 0.5F);
  return {weights.rms_norm("pre_layer_norm", width_, kFixedEpsilon),
          {weights / "ffw_layer_1", 4 * width_, width_, is_clipped_},
          {weights / "ffw_layer_2", width_, 4 * width_, is_clipped_},
          Norm::rms(kFixedEpsilon, weights.vector("post_layer_norm.weight", width_, residual_weight))};
}

GemmaAudio::SelfAttention GemmaAudio::load_attention(const Weights& layer) const {
  const Weights weights = layer / "self_attn";
  const auto linear = [&](std::string_view name) { return ClippedLinear(weights / name, width_, width_, is_clipped_); };
  const int head_size = width_ / heads_;
  const std::vector<float> per_dim_scale = weights.store().values({weights.path("per_dim_scale")}, head_size, 0);
  std::vector<float> scales(width_);
  for (int i = 0; i < width_; ++i) {
    scales[i] = gain(per_dim_scale[i % head_size]) / std::sqrt(static_cast<float>(head_size));
  }
  return {.norm_pre_attn = layer.rms_norm("norm_pre_attn", width_, kFixedEpsilon),
          .q_proj = linear("q_proj"),
          .k_proj = linear("k_proj"),
          .v_proj = linear("v_proj"),
          .relative_k_proj = tower_linear(weights, "relative_k_proj", width_, width_, false),
          .query_scales = weights.store().constant(scales),
          .post = linear("post"),
          .norm_post_attn = layer.rms_norm("norm_post_attn", width_, kFixedEpsilon)};
}

GemmaAudio::LightConvolution GemmaAudio::load_convolution(const Config& config, const Weights& weights) const {
  const int taps = read_small_size(config, "conv_kernel_size", 5);
  const std::vector<float> kernel = kernel_values(weights / "depthwise_conv1d", {width_, 1, {taps}}, Channels::first);
  std::vector<Tensor> by_delay(taps);
  std::vector<float> factors(width_);
  for (int delay = 0; delay < taps; ++delay) {
    for (int channel = 0; channel < width_; ++channel) factors[channel] = kernel[(channel + 1) * taps - 1 - delay];
    by_delay[delay] = weights.store().constant(factors);
  }
  return {weights.rms_norm("pre_layer_norm", width_, epsilon_),
          {weights / "linear_start", 2 * width_, width_, is_clipped_},
          std::move(by_delay),
          weights.rms_norm("conv_norm", width_, epsilon_),
          {weights / "linear_end", width_, width_, is_clipped_}};
}

// The sinusoids of each distance at which a row sees another. Transformers attends chunk by chunk, and counts these
// positions down from half a chunk's context: with the published sizes, a position is the distance itself.
Tensor GemmaAudio::load_distances(const Config& config, WeightStore& store) const {
  const int reach = read_small_size(config, "attention_context_left", 13) - 1;
  if (reach == 0) config.refuse("attention_context_left", "a row must at least see itself");
  const int shift = (config.size("attention_chunk_size", 12) + reach) / 2 - reach;
  const int waves = width_ / 2;
  std::vector<float> values(static_cast<size_t>(reach) * width_);
  for (int distance = std::max(-shift, 0); distance < reach; ++distance) {
    for (int wave = 0; wave < waves; ++wave) {
      const double angle = (distance + shift) * std::pow(1e-4, static_cast<double>(wave) / std::max(waves - 1, 1));
      values[distance * width_ + wave] = static_cast<float>(std::sin(angle));
      values[distance * width_ + waves + wave] = static_cast<float>(std::cos(angle));
    }
  }
  return Tensor::dense(store.constant(values).data, DType::f32, reach, width_);
}

Tensor GemmaAudio::subsample(Pass& pass, std::span<const float> frames) const {
  Plane plane{table(pass, frames, 1), bands_};
  for (const auto& [conv, norm] : subsampling_) {
    plane = conv(pass, plane);
    pass.add(NormOp{.in = plane.pixels, .norm = norm, .out = plane.pixels});
    map(pass, {.in = plane.pixels, .curve = Curve::relu, .out = plane.pixels});
  }
  const Tensor lines = Tensor::dense(plane.pixels.data, DType::f32, plane.height(), plane.width * plane.pixels.cols);
  return pass.linear(lines, {}, input_proj_linear_);
}

Tensor GemmaAudio::clip(Pass& pass, Tensor x) const {
  return map(pass, {.in = x, .low = -gradient_clipping_, .high = gradient_clipping_});
}

void GemmaAudio::add_feed_forward(Pass& pass, const FeedForward& weights, Tensor x) const {
  const Pass::Scope scope(pass);
  const Tensor inner = weights.ffw_layer_1.project(pass, pass.normalize(clip(pass, x), weights.pre_layer_norm));
  map(pass, {.in = inner, .curve = activation_, .out = inner});
  pass.add_normalized(clip(pass, weights.ffw_layer_2(pass, inner)), weights.post_layer_norm, x);
}

void GemmaAudio::add_attention(Pass& pass, const SelfAttention& weights, Tensor x) const {
  const Pass::Scope scope(pass);
  const Tensor in = pass.normalize(clip(pass, x), weights.norm_pre_attn);
  const LocalAttentionOp attention{.q = map(pass, {.in = weights.q_proj(pass, in), .factor = weights.query_scales}),
                                   .k = map(pass, {.in = weights.k_proj(pass, in), .scale = gain(1)}),
                                   .v = weights.v_proj(pass, in),
                                   .distances = pass.linear(distances_, {}, weights.relative_k_proj),
                                   .heads = heads_,
                                   .soft_cap = attention_logit_cap_,
                                   .out = pass.floats(x.rows, width_)};
  pass.add(attention);
  pass.add_normalized(clip(pass, weights.post(pass, attention.out)), weights.norm_post_attn, x);
}

void GemmaAudio::add_convolution(Pass& pass, const LightConvolution& weights, Tensor x) const {
  const Pass::Scope scope(pass);
  const Tensor halves = weights.linear_start(pass, pass.normalize(x, weights.pre_layer_norm));
  const Tensor gated = map(
      pass, {.in = halves.col_slice(width_, width_), .curve = Curve::sigmoid, .factor = halves.col_slice(0, width_)});

  const std::vector<Tensor>& kernel = weights.depthwise_conv1d;
  const Tensor sum = map(pass, {.in = gated, .factor = kernel.front()});
  for (int delay = 1; delay < std::ssize(kernel) && delay < x.rows; ++delay) {
    const Tensor later = sum.row_slice(delay, x.rows - delay);
    map(pass, {.in = gated.row_slice(0, later.rows), .factor = kernel[delay], .addend = later, .out = later});
  }

  const Tensor activated = map(pass, {.in = pass.normalize(clip(pass, sum), weights.conv_norm), .curve = activation_});
  pass.add_normalized(weights.linear_end(pass, activated), {}, x);
}

Tensor GemmaAudio::operator()(Pass& pass, std::span<const float> frames) const {
  const Tensor x = subsample(pass, frames);
  for (const Layer& layer : layers_) {
    add_feed_forward(pass, layer.feed_forward1, x);
    add_attention(pass, layer.self_attn, x);
    add_convolution(pass, layer.lconv1d, x);
    add_feed_forward(pass, layer.feed_forward2, x);
    const Pass::Scope scope(pass);
    pass.add(NormOp{.in = clip(pass, x), .norm = layer.norm_out, .out = x});
  }
  return embed_audio_(pass, pass.linear(x, {}, output_proj_));
}

}  // namespace impasto
