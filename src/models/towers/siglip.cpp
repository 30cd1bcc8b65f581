#include "models/towers/siglip.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "models/convolution.hpp"
#include "models/media_pass.hpp"
#include "models/towers/tower_parts.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

/// The numbers that the patches have line by line, in the order of their blocks.
std::vector<int> patch_order(int side, int block) {
  std::vector<int> order(static_cast<size_t>(side) * side);
  const int across = side / block;
  for (int row = 0; row < std::ssize(order); ++row) {
    const int outer = row / (block * block);
    const int inner = row % (block * block);
    order[row] = (outer / across * block + inner / block) * side + outer % across * block + inner % block;
  }
  return order;
}

bool read_quick_gelu(const Config& config, bool usual) {
  if (!config.has("hidden_act")) return usual;
  const std::string name = config.text("hidden_act");
  if (name != "quick_gelu" && name != "gelu_pytorch_tanh") {
    config.refuse("hidden_act", "Impasto's SigLIP has gelu_pytorch_tanh and quick_gelu", ErrorKind::unsupported);
  }
  return name == "quick_gelu";
}

}  // namespace

SiglipSizes SiglipSizes::read(const Config& config, const SiglipSizes& usual) {
  constexpr int kMostSide = 4096;
  const SiglipSizes sizes{.image = config.size("image_size", usual.image),
                          .patch = config.size("patch_size", usual.patch),
                          .hidden = config.size("hidden_size", usual.hidden),
                          .inner = config.size("intermediate_size", usual.inner),
                          .heads = config.size("num_attention_heads", usual.heads),
                          .layers = read_layer_count(config, "num_hidden_layers", usual.layers),
                          .epsilon = config.positive("layer_norm_eps", usual.epsilon),
                          .has_quick_gelu = read_quick_gelu(config, usual.has_quick_gelu)};
  if (sizes.image < sizes.patch || sizes.image > kMostSide) {
    config.refuse("image_size", "it must be from patch_size to 4096");
  }
  if (sizes.hidden % sizes.heads != 0) config.refuse("num_attention_heads", "it must divide hidden_size");
  Heads{sizes.heads, sizes.heads, sizes.hidden / sizes.heads}.check();
  return sizes;
}

Siglip::Siglip(const SiglipSizes& sizes, const Weights& model)
    : sizes_(sizes),
      patch_embedding_(load_kernel(model / "embeddings.patch_embedding", {sizes.hidden, 3, {sizes.patch, sizes.patch}},
                                   Channels::first)),
      position_embedding_(
          tower_linear(model, "embeddings.position_embedding", sizes.patches(), sizes.hidden, false).weight) {
  model.ignore("embeddings.position_ids");
  const int hidden = sizes.hidden;
  layers_.reserve(sizes.layers);
  for (int index = 0; index < sizes.layers; ++index) {
    const Weights layer = model / "encoder.layers" / index;
    const Weights attention = layer / "self_attn";
    layers_.push_back({
        .layer_norm1 = load_layer_norm(layer / "layer_norm1", hidden, sizes.epsilon),
        .qkv_proj =
            attention.linear({{"q_proj", hidden}, {"k_proj", hidden}, {"v_proj", hidden}}, hidden, true, Role::exact),
        .out_proj = tower_linear(attention, "out_proj", hidden, hidden),
        .layer_norm2 = load_layer_norm(layer / "layer_norm2", hidden, sizes.epsilon),
        .fc1 = tower_linear(layer, "mlp.fc1", sizes.inner, hidden),
        .fc2 = tower_linear(layer, "mlp.fc2", hidden, sizes.inner),
    });
  }
}

Tensor Siglip::embed(TowerPass& pass, std::span<const float> planes, int block) const {
  const std::vector<int> order = patch_order(sizes_.side(), block);
  const size_t patch = sizes_.patch;
  const size_t image = sizes_.image;
  std::vector<float> patches(order.size() * 3 * patch * patch);
  float* target = patches.data();
  for (const int number : order) {
    const float* corner = planes.data() + (number / sizes_.side() * image + number % sizes_.side()) * patch;
    for (size_t line = 0; line < 3 * patch; ++line) {
      target = std::copy_n(corner + (line / patch * image + line % patch) * image, patch, target);
    }
  }
  const Tensor x = pass.embed(*position_embedding_, pass.input<int>(order));
  pass.add_linear(pass.rows(patches, patch_embedding_.weight->cols()), patch_embedding_, x);
  return x;
}

Tensor Siglip::expand(Pass& pass, Tensor x, const Layer& layer) const {
  const Tensor out = pass.activations(x.rows, sizes_.inner);
  pass.add(LinearOp{.in = x,
                    .norm = layer.layer_norm2,
                    .weight = layer.fc1.weight,
                    .bias = layer.fc1.bias,
                    .activation = sizes_.has_quick_gelu ? Activation::none : Activation::gelu_tanh,
                    .out = out});
  if (!sizes_.has_quick_gelu) return out;
  const Tensor steeper = map(pass, {.in = out, .scale = 1.702F});
  return map(pass, {.in = steeper, .curve = Curve::sigmoid, .factor = out, .out = out});
}

Tensor Siglip::operator()(TowerPass& pass, std::span<const float> planes, int block) const {
  const int hidden = sizes_.hidden;
  const int head_size = hidden / sizes_.heads;
  const float scale = 1 / std::sqrt(static_cast<float>(head_size));
  const Tensor x = embed(pass, planes, block);
  const GroupAttention attention(pass, std::array{x.rows}, {sizes_.heads, head_size});
  for (const Layer& layer : layers_) {
    const Pass::Scope scope(pass);
    const Tensor qkv = pass.project(x, layer.layer_norm1, layer.qkv_proj);
    const auto third = [&](int index) { return qkv.col_slice(index * hidden, hidden); };
    pass.add_linear(attention(pass, third(0), third(1), third(2), scale), layer.out_proj, x);
    pass.add_linear(expand(pass, x, layer), layer.fc2, x);
  }
  return x;
}

}  // namespace impasto
