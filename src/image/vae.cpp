#include "image/vae.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "core/config.hpp"
#include "core/error.hpp"
#include "image/vae_layers.hpp"
#include "models/media_pass.hpp"

namespace impasto {
namespace {

constexpr int kColors = 3;
constexpr int kPatchLatents = 4;
constexpr Window kPointwise{.size = 1, .padding = 0};

enum class Direction : uint8_t { encode, decode };

/// What the encoder or the decoder is made of.
struct Design {
  Direction direction;
  std::vector<int> widths;  ///< Of its blocks, in the order in which they run.
  int resnets;              ///< In each block.
  int groups;
  int inputs;
  int outputs;
  bool attends;
  bool has_pointwise;  ///< quant_conv after the encoder, or post_quant_conv before the decoder.

  bool encodes() const { return direction == Direction::encode; }
  int middle_width() const { return encodes() ? widths.back() : widths.front(); }
};

std::vector<int> read_widths(const Config& config, std::string_view key, int groups) {
  constexpr size_t kMostBlocks = 6;
  constexpr int kMostWidth = 4096;
  std::vector<int> widths = config.has(key) ? config.counts(key) : std::vector{128, 256, 512, 512};
  if (widths.empty() || widths.size() > kMostBlocks) config.refuse(key, "it must list 1 to 6 widths");
  for (const int width : widths) {
    if (width == 0 || width > kMostWidth || width % groups != 0) {
      config.refuse(key, fmt::format("each must be a multiple of norm_num_groups, from {} to {}", groups, kMostWidth));
    }
  }
  if (config.flag("mid_block_add_attention", true) && (widths.back() > kMostHeadSize || widths.back() % 2 != 0)) {
    config.refuse(key, fmt::format("the last must be even and at most {}", kMostHeadSize), ErrorKind::unsupported);
  }
  return widths;
}

void require_plain_blocks(const Config& config) {
  const auto require = [&](std::string_view key, std::string_view type) {
    if (config.has(key) && std::ranges::any_of(config.texts(key), [&](const auto& name) { return name != type; })) {
      config.refuse(key, fmt::format("only {} is supported", type), ErrorKind::unsupported);
    }
  };
  require("down_block_types", "DownEncoderBlock2D");
  require("up_block_types", "UpDecoderBlock2D");
  if (const std::string name = config.text("act_fn", "silu"); name != "silu" && name != "swish") {
    config.refuse("act_fn", "only silu is supported", ErrorKind::unsupported);
  }
  for (const std::string_view key : {"in_channels", "out_channels"}) {
    if (config.size(key, kColors) != kColors) config.refuse(key, "only RGB is supported", ErrorKind::unsupported);
  }
  if (config.has("patch_size") && config.counts("patch_size") != std::vector{2, 2}) {
    config.refuse("patch_size", "only [2, 2] is supported", ErrorKind::unsupported);
  }
}

Design read_design(const Config& config, Direction direction, int latents) {
  constexpr int kMostResnets = 64;
  const int resnets = config.size("layers_per_block", 2);
  if (resnets > kMostResnets) config.refuse("layers_per_block", "the limit is 64", ErrorKind::unsupported);
  const int groups = config.size("norm_num_groups", 32);
  const bool attends = config.flag("mid_block_add_attention", true);
  std::vector<int> widths = read_widths(config, "block_out_channels", groups);
  if (direction == Direction::encode) {
    return {direction, widths, resnets, groups, kColors, 2 * latents, attends, config.flag("use_quant_conv", true)};
  }
  if (constexpr std::string_view kOwn = "decoder_block_out_channels"; config.has(kOwn)) {
    if (config.counts(kOwn).size() != widths.size()) config.refuse(kOwn, "it must be as long as block_out_channels");
    widths = read_widths(config, kOwn, groups);
  }
  std::ranges::reverse(widths);
  return {direction, widths, resnets + 1, groups, latents, kColors, attends, config.flag("use_post_quant_conv", true)};
}

/// Resnets at one resolution, and the step to the next.
struct Block {
  std::vector<Resnet> resnets;
  std::optional<PlaneAttention> attention;  ///< After the first resnet.
  std::optional<Convolution> resample;

  Plane operator()(Pass& pass, const PlaneRoom& room, Plane x) const {
    for (const Resnet& resnet : resnets) {
      x = resnet(pass, room, x);
      if (attention && &resnet == resnets.data()) attention->add_to(pass, x.pixels);
    }
    return resample ? room.convolve(pass, *resample, x) : x;
  }
};

Block load_resnets(const Weights& module, int count, int outputs, int inputs, int groups) {
  Block block;
  block.resnets.reserve(count);
  for (int index = 0; index < count; ++index) {
    block.resnets.emplace_back(module / "resnets" / index, outputs, index == 0 ? inputs : outputs, groups);
  }
  return block;
}

std::vector<Block> load_blocks(const Weights& coder, const Design& design) {
  std::vector<Block> blocks;
  blocks.reserve(design.widths.size() + 1);
  for (int index = 0; index < std::ssize(design.widths); ++index) {
    const Weights module = coder / (design.encodes() ? "down_blocks" : "up_blocks") / index;
    const int width = design.widths[index];
    const int inputs = design.widths[std::max(index - 1, 0)];
    Block& block = blocks.emplace_back(load_resnets(module, design.resnets, width, inputs, design.groups));
    if (index + 1 == std::ssize(design.widths)) break;
    block.resample = design.encodes() ? Convolution(module / "downsamplers.0.conv", width, width, {3, 2, 0})
                                      : Convolution(module / "upsamplers.0.conv", width, width, {.upsamples = true});
  }
  const int width = design.middle_width();
  Block middle = load_resnets(coder / "mid_block", 2, width, width, design.groups);
  if (design.attends) middle.attention.emplace(coder / "mid_block.attentions.0", width, design.groups);
  blocks.insert(design.encodes() ? blocks.end() : blocks.begin(), std::move(middle));
  return blocks;
}

}  // namespace

class Vae::Coder {
 public:
  Coder(const Weights& root, const Design& design)
      : Coder(root, root / (design.encodes() ? "encoder" : "decoder"), design) {}

  /// Returns the first `channels` of the result.
  Plane operator()(Pass& pass, Plane x, int channels) const {
    pass.phase("autoencoder convolutions");
    const PlaneRoom room(pass, room_for(x));
    if (before_) x = (*before_)(pass, x);
    x = room.convolve(pass, conv_in_, x);
    for (const Block& block : blocks_) x = block(pass, room, x);
    conv_norm_out_.write(pass, x.pixels, Activation::silu, x.pixels);
    x = conv_out_(pass, x);
    if (after_) x = (*after_)(pass, x);
    if (channels < x.pixels.cols) x.pixels = map(pass, {.in = x.pixels.col_slice(0, channels)});
    return x;
  }

 private:
  Coder(const Weights& root, const Weights& coder, const Design& design)
      : conv_in_(coder / "conv_in", design.widths.front(), design.inputs),
        blocks_(load_blocks(coder, design)),
        conv_norm_out_(coder / "conv_norm_out", design.widths.back(), design.groups),
        conv_out_(coder / "conv_out", design.outputs, design.widths.back()) {
    if (!design.has_pointwise) return;
    if (design.encodes()) {
      after_.emplace(root / "quant_conv", design.outputs, design.outputs, kPointwise);
    } else {
      before_.emplace(root / "post_quant_conv", design.inputs, design.inputs, kPointwise);
    }
  }

  size_t room_for(const Plane& in) const {
    size_t most = 0;
    int width = in.width;
    int height = in.height();
    for (const Block& block : blocks_) {
      const size_t pixels = static_cast<size_t>(width) * height;
      for (const Resnet& resnet : block.resnets) most = std::max(most, resnet.room(pixels));
      if (!block.resample) continue;
      width = block.resample->output_side(width);
      height = block.resample->output_side(height);
      const int channels = block.resample->outputs();
      most =
          std::max(most, PlaneRoom::taken(pixels, channels) + PlaneRoom::taken(size_t{1} * width * height, channels));
    }
    return most;
  }

  std::optional<Convolution> before_;
  Convolution conv_in_;
  std::vector<Block> blocks_;
  GroupNorm conv_norm_out_;
  Convolution conv_out_;
  std::optional<Convolution> after_;
};

Vae::Vae(const Config& config, const Weights& root, bool encodes)
    : latent_channels_(config.size("latent_channels", 32)) {
  require_plain_blocks(config);
  const Design decoder = read_design(config, Direction::decode, latent_channels_);
  scale_ = 1 << (decoder.widths.size() - 1);
  decoder_ = std::make_unique<Coder>(root, decoder);
  if (encodes) {
    encoder_ = std::make_unique<Coder>(root, read_design(config, Direction::encode, latent_channels_));
  } else {
    root.ignore("encoder.");
    root.ignore("quant_conv.");
  }

  const int patch = kPatchLatents * latent_channels_;
  const float epsilon = config.positive("batch_norm_eps", 1e-4F);
  patch_means_ = root.store().values({root.path("bn.running_mean")}, patch, 0);
  patch_deviations_ = root.store().values({root.path("bn.running_var")}, patch, 1);
  for (float& value : patch_deviations_) value = std::sqrt(value + epsilon);
  root.ignore("bn.num_batches_tracked");
}

Vae::~Vae() = default;

Plane Vae::decode(Pass& pass, const Plane& latents) const { return (*decoder_)(pass, latents, kColors); }

Plane Vae::encode(Pass& pass, const Plane& picture) const {
  if (!encoder_) fail(ErrorKind::internal, "the autoencoder was loaded without its encoder");
  return (*encoder_)(pass, picture, latent_channels_);
}

}  // namespace impasto
