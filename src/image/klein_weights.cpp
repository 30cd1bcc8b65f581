#include "image/klein_weights.hpp"

#include <algorithm>
#include <numeric>

#include "models/attention.hpp"
#include "models/transformer.hpp"

namespace impasto::image {
namespace {

class BlockLoader {
 public:
  BlockLoader(const KleinWeights& model, int inner) : model_(model), width_(model.width()), inner_(inner) {}

  KleinWeights::DoubleBlock double_block(const Weights& block) const {
    const Weights attn = block / "attn";
    return {
        .text = {{attn.linear({{"add_q_proj", width_}, {"add_k_proj", width_}, {"add_v_proj", width_}}, width_),
                  head_norm(attn, "norm_added_q"), head_norm(attn, "norm_added_k"),
                  attn.linear({{"to_add_out", width_}}, width_)},
                 feed_forward(block / "ff_context")},
        .image = {{attn.linear({{"to_q", width_}, {"to_k", width_}, {"to_v", width_}}, width_),
                   head_norm(attn, "norm_q"), head_norm(attn, "norm_k"), attn.linear({{"to_out.0", width_}}, width_)},
                  feed_forward(block / "ff")},
    };
  }

  /// The stored projection is cut in two, so that the gate can be part of its product.
  KleinWeights::SingleBlock single_block(const Weights& block) const {
    const Weights attn = block / "attn";
    const auto rows = [&](int first, int count) {
      const Part part{.name = attn.path("to_qkv_mlp_proj.weight"),
                      .rows = {3 * width_ + 2 * inner_},
                      .first = first,
                      .count = count};
      return Linear{attn.store().matrix({&part, 1}, width_)};
    };
    return {{rows(0, 3 * width_), head_norm(attn, "norm_q"), head_norm(attn, "norm_k"),
             attn.linear({{"to_out", width_}}, width_ + inner_)},
            rows(3 * width_, 2 * inner_)};
  }

 private:
  Norm head_norm(const Weights& attn, std::string_view name) const {
    return attn.rms_norm(name, model_.head_size, model_.epsilon);
  }

  Mlp feed_forward(const Weights& ff) const {
    return {ff.linear({{"linear_in", 2 * inner_}}, width_), ff.linear({{"linear_out", width_}}, inner_)};
  }

  const KleinWeights& model_;
  int width_;
  int inner_;
};

std::vector<int> read_axes(const Config& config, int head_size) {
  std::vector<int> axes = config.has("axes_dims_rope") ? config.counts("axes_dims_rope") : std::vector(4, 32);
  if (axes.size() != 4 || std::reduce(axes.begin(), axes.end()) != head_size ||
      std::ranges::any_of(axes, [](int size) { return size % 2 != 0; })) {
    config.refuse("axes_dims_rope", "it must be four even sizes that add up to attention_head_dim");
  }
  return axes;
}

void refuse_other_designs(const Config& config, int channels) {
  if (config.flag("guidance_embeds", false)) {
    config.refuse("guidance_embeds", "Impasto runs only the klein models of FLUX.2", ErrorKind::unsupported);
  }
  if (config.size("patch_size", 1) != 1) config.refuse("patch_size", "it must be 1", ErrorKind::unsupported);
  if (config.size("out_channels", channels) != channels) config.refuse("out_channels", "it must equal in_channels");
}

}  // namespace

KleinWeights KleinWeights::load(const Config& config, const Weights& root) {
  KleinWeights model{.heads = config.size("num_attention_heads"),
                     .head_size = config.size("attention_head_dim", 128),
                     .epsilon = config.positive("eps", 1e-6F),
                     .rope_theta = config.positive("rope_theta", 2000)};
  Heads{model.heads, model.heads, model.head_size}.check();
  model.axes = read_axes(config, model.head_size);
  const int width = model.width();
  const int channels = config.size("in_channels", 128);
  refuse_other_designs(config, channels);
  const double inner = static_cast<double>(config.positive("mlp_ratio", 3)) * width;
  if (inner < 1 || inner > Config::kMostSize) config.refuse("mlp_ratio", "no feed-forward can be of that width");
  const int waves = config.size("timestep_guidance_channels", 256);
  if (waves % 2 != 0) config.refuse("timestep_guidance_channels", "it must be even");

  // What lies outside the blocks is small, and every token depends on it: it is never quantized.
  const auto exact = [&](std::initializer_list<Weights::Output> outputs, int inputs) {
    return root.linear(outputs, inputs, false, Role::exact);
  };
  model.x_embedder = exact({{"x_embedder", width}}, channels);
  model.context_embedder = exact({{"context_embedder", width}}, config.size("joint_attention_dim"));
  model.time_in = exact({{"time_guidance_embed.timestep_embedder.linear_1", width}}, waves);
  model.time_out = exact({{"time_guidance_embed.timestep_embedder.linear_2", width}}, width);
  model.modulations = exact({{"double_stream_modulation_img.linear", 6 * width},
                             {"double_stream_modulation_txt.linear", 6 * width},
                             {"single_stream_modulation.linear", 3 * width},
                             {"norm_out.linear", 2 * width}},
                            width);
  model.proj_out = exact({{"proj_out", channels}}, width);

  const BlockLoader loader(model, static_cast<int>(inner));
  for (int index = 0; index < read_layer_count(config, "num_layers"); ++index) {
    model.double_blocks.push_back(loader.double_block(root / "transformer_blocks" / index));
  }
  for (int index = 0; index < read_layer_count(config, "num_single_layers"); ++index) {
    model.single_blocks.push_back(loader.single_block(root / "single_transformer_blocks" / index));
  }
  return model;
}

}  // namespace impasto::image
