#include "models/towers/qwen_vision.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "models/convolution.hpp"
#include "models/feed_forward.hpp"
#include "models/towers/axial_rope.hpp"
#include "models/towers/qwen_patches.hpp"
#include "models/towers/tower_parts.hpp"
#include "models/towers/tower_pass.hpp"
#include "models/transformer.hpp"

namespace impasto {
namespace {

constexpr float kEpsilon = 1e-6F;

/// The size of a picture in tokens.
struct Grid {
  int height = 0;
  int width = 0;

  int tokens() const { return height * width; }
};

/// Turns the patches of each token into its embedding.
struct Merger {
  Norm patch_norm;  ///< A merger has one of these two.
  Norm token_norm;
  Linear linear_fc1;
  Linear linear_fc2;

  void write(Pass& pass, Tensor x, Tensor out) const {
    const Pass::Scope scope(pass);
    const Tensor tokens =
        Tensor::dense(pass.normalize(x, patch_norm).data, DType::f32, out.rows, linear_fc1.weight->cols());
    const Tensor inner = map(pass, {.in = pass.project(tokens, token_norm, linear_fc1), .curve = Curve::gelu});
    pass.add(LinearOp{.in = inner, .weight = linear_fc2.weight, .bias = linear_fc2.bias, .out = out});
  }
};

struct VisionAttention {
  Norm norm1;
  Linear qkv;
  Linear proj;
};

/// What both generations have: a transformer over the patches of one picture, or of one pair of frames.
class QwenVision : public Towers {
 public:
  bool takes(MediaKind kind) const override { return kind != MediaKind::audio; }

  std::vector<float> encode(TowerPass& pass, MediaKind kind, const Arrays& arrays) const override {
    const QwenArrayNames names = QwenArrayNames::of(kind);
    const std::vector<float>& thw = arrays.at(names.grid).values;
    const Grid grid{static_cast<int>(thw[1]) / patches_.merge, static_cast<int>(thw[2]) / patches_.merge};
    const Tensor pixels = table(pass, arrays.at(names.pixels).values, patches_.values());
    return pass.finish(forward(pass, pass.linear(pixels, {}, patch_embed_), grid));
  }

 protected:
  struct Defaults {
    int patch_size;
    int width;
    bool has_patch_bias;
  };

  QwenVision(const Config& config, const Weights& weights, const Defaults& usual)
      : patches_(config, usual.patch_size),
        width_(config.size("hidden_size", usual.width)),
        heads_{config.size("num_heads", 16), width_ / config.size("num_heads", 16)},
        rope_(config, heads_.size, heads_.size / 2, 1e4F) {
    if (width_ % heads_.count != 0) config.refuse("num_heads", "it must divide hidden_size");
    if (width_ > Config::kMostSize / patches_.per_token()) config.refuse("hidden_size", "that is too wide");
    const KernelShape kernel{width_, 3, {patches_.frames, patches_.size, patches_.size}, usual.has_patch_bias};
    patch_embed_ = load_kernel(weights / "patch_embed.proj", kernel, Channels::first);
  }

  VisionAttention load_attention(const Weights& block, const Norm& norm1) const {
    return {norm1, tower_linear(block, "attn.qkv", 3 * width_, width_),
            tower_linear(block, "attn.proj", width_, width_)};
  }

  void add_attention(Pass& pass, const VisionAttention& attn, const GroupAttention& groups, const Turns& turns,
                     Tensor x) const {
    const Pass::Scope scope(pass);
    const Tensor qkv = pass.project(x, attn.norm1, attn.qkv);
    rotate(pass, qkv.col_slice(0, 2 * width_), 2 * heads_.count, {}, turns);
    const auto part = [&](int index) { return qkv.col_slice(index * width_, width_); };
    const float scale = 1 / std::sqrt(static_cast<float>(heads_.size));
    pass.add_linear(groups(pass, part(0), part(1), part(2), scale), attn.proj, x);
  }

  QwenPatches patches_;
  int width_;
  GroupAttention::Heads heads_;
  AxialRope rope_;

 private:
  /// The features of all tokens, from the embeddings of their patches.
  virtual Tensor forward(Pass& pass, Tensor x, Grid grid) const = 0;

  Linear patch_embed_;
};

/// Most blocks attend only within windows, so patches go through all of them window after window.
class Qwen25Vision : public QwenVision {
 public:
  Qwen25Vision(const Config& config, const Weights& weights, int hidden)
      : QwenVision(config, weights, {.patch_size = 14, .width = 1280, .has_patch_bias = false}),
        window_side_(config.size("window_size", 112) / patches_.token_side()) {
    if (window_side_ == 0) config.refuse("window_size", "a window must hold a whole token");
    const int inner = config.size("intermediate_size", 3420);
    const std::vector<int> full_blocks =
        config.has("fullatt_block_indexes") ? config.counts("fullatt_block_indexes") : std::vector{7, 15, 23, 31};
    blocks_.resize(read_layer_count(config, "depth", 32));
    for (int index = 0; index < std::ssize(blocks_); ++index) {
      const Weights block = weights / "blocks" / index;
      blocks_[index] = {
          .attn = load_attention(block, block.rms_norm("norm1", width_, kEpsilon)),
          .norm2 = block.rms_norm("norm2", width_, kEpsilon),
          .mlp = {block.linear({{"mlp.gate_proj", inner}, {"mlp.up_proj", inner}}, width_, true, Role::exact),
                  tower_linear(block, "mlp.down_proj", width_, inner),
                  read_activation(config, "hidden_act", Activation::silu)},
          .is_full = std::ranges::count(full_blocks, index) > 0,
      };
    }
    const int merged = width_ * patches_.per_token();
    merger_ = {.patch_norm = weights.rms_norm("merger.ln_q", width_, kEpsilon),
               .linear_fc1 = tower_linear(weights, "merger.mlp.0", merged, merged),
               .linear_fc2 = tower_linear(weights, "merger.mlp.2", hidden, merged)};
  }

 private:
  struct Block {
    VisionAttention attn;
    Norm norm2;
    Mlp mlp;
    bool is_full = false;
  };

  struct Windows {
    std::vector<int> tokens;  ///< Window after window.
    std::vector<int> patch_counts;
  };

  Windows cut_into_windows(Grid grid) const {
    Windows windows;
    windows.tokens.reserve(grid.tokens());
    for (int top = 0; top < grid.height; top += window_side_) {
      for (int left = 0; left < grid.width; left += window_side_) {
        const Grid window{std::min(window_side_, grid.height - top), std::min(window_side_, grid.width - left)};
        for (int i = 0; i < window.tokens(); ++i) {
          windows.tokens.push_back((top + i / window.width) * grid.width + left + i % window.width);
        }
        windows.patch_counts.push_back(window.tokens() * patches_.per_token());
      }
    }
    return windows;
  }

  Tensor forward(Pass& pass, Tensor embeddings, Grid grid) const override {
    const Windows windows = cut_into_windows(grid);
    const int per_token = patches_.per_token();
    const auto patch_at = [&](int row) { return windows.tokens[row / per_token] * per_token + row % per_token; };
    const Tensor x = pass.gather(embeddings, pass.input(embeddings.rows, patch_at));
    std::vector<AxialRope::Place> places(x.rows);
    for (int row = 0; row < x.rows; ++row) places[row] = patches_.place(patch_at(row), grid.width);
    const Turns turns = rope_.turns(pass, places);

    const GroupAttention in_windows(pass, windows.patch_counts, heads_);
    const GroupAttention in_picture(pass, {&x.rows, 1}, heads_);
    for (const Block& block : blocks_) {
      add_attention(pass, block.attn, block.is_full ? in_picture : in_windows, turns, x);
      const Pass::Scope scope(pass);
      pass.add_linear(block.mlp.expand(pass, x, block.norm2), block.mlp.down_proj, x);
    }

    const Tensor merged = pass.floats(grid.tokens(), merger_.linear_fc2.weight->rows());
    merger_.write(pass, x, merged);
    const Tensor features = pass.floats(merged.rows, merged.cols);
    pass.add(CopyRowsOp{.in = merged, .to = pass.input<int>(windows.tokens), .out = features});
    return features;
  }

  int window_side_;  // in tokens
  std::vector<Block> blocks_;
  Merger merger_;
};

/// Adds learned positions, and lets a few blocks on the way feed the text model's first layers (DeepStack).
class Qwen3Vision : public QwenVision {
 public:
  Qwen3Vision(const Config& config, const Weights& weights, int hidden)
      : QwenVision(config, weights, {.patch_size = 16, .width = 1152, .has_patch_bias = true}),
        hidden_(hidden),
        activation_(read_activation(config, "hidden_act", Activation::gelu_tanh)),
        pos_embed_(
            tower_linear(weights, "pos_embed", config.size("num_position_embeddings", 2304), width_, false).weight),
        merger_(load_merger(weights / "merger", false)) {
    const int inner = config.size("intermediate_size", 4304);
    const std::vector<int> deepstack =
        config.has("deepstack_visual_indexes") ? config.counts("deepstack_visual_indexes") : std::vector{8, 16, 24};
    blocks_.resize(read_layer_count(config, "depth", 27));
    for (int index = 0; index < std::ssize(blocks_); ++index) {
      const Weights block = weights / "blocks" / index;
      blocks_[index] = {.attn = load_attention(block, load_layer_norm(block / "norm1", width_, kEpsilon)),
                        .norm2 = load_layer_norm(block / "norm2", width_, kEpsilon),
                        .linear_fc1 = tower_linear(block, "mlp.linear_fc1", inner, width_),
                        .linear_fc2 = tower_linear(block, "mlp.linear_fc2", width_, inner)};
    }
    for (const int index : deepstack) {
      if (index >= std::ssize(blocks_) || blocks_[index].deepstack_merger) {
        config.refuse("deepstack_visual_indexes", "they must be different blocks of the tower");
      }
      blocks_[index].deepstack_merger = load_merger(weights / "deepstack_merger_list" / deepstack_count_++, true);
    }
  }

 private:
  struct Block {
    VisionAttention attn;
    Norm norm2;
    Linear linear_fc1;
    Linear linear_fc2;
    std::optional<Merger> deepstack_merger;
  };

  /// One of the two lines, or columns, of the table between which a patch lies.
  struct Neighbour {
    int index;
    float share;
  };

  Merger load_merger(const Weights& weights, bool norms_tokens) const {
    const int merged = width_ * patches_.per_token();
    const Norm norm = load_layer_norm(weights / "norm", norms_tokens ? merged : width_, kEpsilon);
    return {.patch_norm = norms_tokens ? Norm{} : norm,
            .token_norm = norms_tokens ? norm : Norm{},
            .linear_fc1 = tower_linear(weights, "linear_fc1", merged, merged),
            .linear_fc2 = tower_linear(weights, "linear_fc2", hidden_, merged)};
  }

  /// The square table is stretched over the picture, corner on corner, and read by bilinear interpolation.
  void add_positions(Pass& pass, std::span<const AxialRope::Place> places, Grid grid, Tensor x) const {
    const auto side = static_cast<int>(std::sqrt(pos_embed_->rows()));
    const std::array extents = {grid.height * patches_.merge, grid.width * patches_.merge};
    const auto neighbour = [&](int row, int axis, int offset) {
      const float exact =
          static_cast<float>(places[row][axis] * (side - 1)) / static_cast<float>(std::max(extents[axis] - 1, 1));
      const int index = static_cast<int>(exact) + offset;
      return Neighbour{std::min(index, side - 1), 1 - std::abs(exact - static_cast<float>(index))};
    };
    const Tensor own_row = pass.input(x.rows, [](int row) { return row; });
    for (int corner = 0; corner < 4; ++corner) {
      const auto line = [&](int row) { return neighbour(row, 0, corner / 2); };
      const auto column = [&](int row) { return neighbour(row, 1, corner % 2); };
      const Tensor ids = pass.input(x.rows, [&](int row) { return line(row).index * side + column(row).index; });
      const Tensor shares = pass.input(x.rows, [&](int row) { return line(row).share * column(row).share; });
      const Pass::Scope scope(pass);
      const Tensor positions = pass.embed(*pos_embed_, ids);
      pass.add(NormOp{.in = positions, .scales = shares, .scale_index = own_row, .out = positions});
      pass.add_normalized(positions, {}, x);
    }
  }

  Tensor forward(Pass& pass, Tensor x, Grid grid) const override {
    std::vector<AxialRope::Place> places(x.rows);
    for (int row = 0; row < x.rows; ++row) places[row] = patches_.place(row, grid.width);
    add_positions(pass, places, grid, x);
    const Turns turns = rope_.turns(pass, places);

    const Tensor features = pass.floats(grid.tokens(), (1 + deepstack_count_) * hidden_);
    const auto at_depth = [&](int depth) { return features.col_slice(depth * hidden_, hidden_); };
    const GroupAttention in_picture(pass, {&x.rows, 1}, heads_);
    int depth = 0;
    for (const Block& block : blocks_) {
      add_attention(pass, block.attn, in_picture, turns, x);
      add_feed_forward(pass, block, x);
      if (block.deepstack_merger) block.deepstack_merger->write(pass, x, at_depth(++depth));
    }
    merger_.write(pass, x, at_depth(0));
    return features;
  }

  void add_feed_forward(Pass& pass, const Block& block, Tensor x) const {
    const Pass::Scope scope(pass);
    const Tensor inner = pass.activations(x.rows, block.linear_fc1.weight->rows());
    pass.add(LinearOp{.in = x,
                      .norm = block.norm2,
                      .weight = block.linear_fc1.weight,
                      .bias = block.linear_fc1.bias,
                      .activation = activation_,
                      .out = inner});
    pass.add_linear(inner, block.linear_fc2, x);
  }

  int hidden_;
  Activation activation_;
  const Matrix* pos_embed_;
  Merger merger_;
  std::vector<Block> blocks_;
  int deepstack_count_ = 0;
};

template <typename Vision>
std::unique_ptr<Towers> load_vision(const Config& config, const Weights& root, int hidden) {
  constexpr std::string_view kFirstTensor = "patch_embed.proj.weight";
  const std::initializer_list<std::string_view> prefixes = {"model.visual.", "visual.", "vision_tower."};
  const Weights weights = root.find(prefixes, kFirstTensor);
  if (!config.has_object("vision_config") || !weights.contains(kFirstTensor)) {
    for (const std::string_view prefix : prefixes) root.ignore(prefix);
    return nullptr;
  }
  return std::make_unique<Vision>(config.child("vision_config"), weights, hidden);
}

}  // namespace

std::unique_ptr<Towers> load_qwen2_5_vision(const Config& config, const Weights& root, int hidden) {
  return load_vision<Qwen25Vision>(config, root, hidden);
}

std::unique_ptr<Towers> load_qwen3_vision(const Config& config, const Weights& root, int hidden) {
  return load_vision<Qwen3Vision>(config, root, hidden);
}

}  // namespace impasto
