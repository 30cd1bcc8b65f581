#include "image/klein.hpp"

#include <array>
#include <cmath>

#include "image/klein_weights.hpp"
#include "models/media_pass.hpp"

namespace impasto::image {
namespace {

/// Which picture a token belongs to, its line and column there, and its place in the text.
using Place = std::array<int, 4>;

void add_places(std::vector<Place>& places, int picture, ImageSize size) {
  for (int token = 0; token < size.pixels(); ++token) {
    places.push_back({picture, token / size.width, token % size.width, 0});
  }
}

void add_reference_places(std::vector<Place>& places, const Scene& scene) {
  int picture = 0;
  for (const ImageSize size : scene.reference_sizes) add_places(places, picture += 10, size);
}

/// What the level of noise makes of a branch: the norm before it, and the gate on its result.
struct Modulation {
  Norm norm;
  Tensor gate;
};

/// For each block, the references' keys and values side by side.
struct ReferenceCache {
  std::span<const Tensor> blocks;
  bool is_filled = false;  ///< Otherwise the pass is over the references, and fills it.

  int rows_to_add() const { return is_filled ? blocks.front().rows : 0; }
};

/// One recording over rows of text, which come first if there are any, and rows of pictures.
class KleinPass {
 public:
  KleinPass(const KleinWeights& model, Pass& pass, std::span<const Place> places, Tensor time, ReferenceCache cache)
      : model_(model),
        pass_(pass),
        width_(model.width()),
        rows_(static_cast<int>(places.size())),
        cache_(cache),
        turns_(turns_at(places)),
        attention_(pass, std::array{rows_}, std::array{rows_ + cache.rows_to_add()}, {model.heads, model.head_size}) {
    modulate(time);
  }

  /// The rows after the last block. They last as long as the caller's Scope.
  Tensor transform(Tensor text, std::initializer_list<Tensor> pictures) const {
    const Tensor x = pass_.floats(rows_, width_);
    pass_.phase("embedding");
    if (text) product(text, {}, model_.context_embedder, x.row_slice(0, text.rows));
    int row = text.rows;
    for (const Tensor& picture : pictures) {
      if (picture) product(picture, {}, model_.x_embedder, x.row_slice(row, picture.rows));
      row += picture.rows;
    }
    int index = 0;
    for (const KleinWeights::DoubleBlock& block : model_.double_blocks) double_block(block, index++, x, text.rows);
    for (const KleinWeights::SingleBlock& block : model_.single_blocks) single_block(block, index++, x);
    return x;
  }

  /// The velocity of the first of the pictures.
  Tensor velocity(Tensor text, Tensor latents, Tensor references) const {
    const Tensor out = pass_.floats(latents.rows, latents.cols);
    const Pass::Scope scope(pass_);
    const Tensor x = transform(text, {latents, references});
    pass_.phase("embedding");
    product(x.row_slice(text.rows, latents.rows), norm_out_, model_.proj_out, out);
    return out;
  }

 private:
  struct Modulations {
    Modulation attention;
    Modulation feed_forward;
  };

  /// The rows that one half of a double block works on.
  struct Stream {
    const KleinWeights::Stream* weights;
    const Modulations* modulations;
    int first;
    int rows;

    Tensor of(Tensor all) const { return all.row_slice(first, rows); }
  };

  Turns turns_at(std::span<const Place> places) const {
    std::vector<std::pair<int, double>> pairs;  // the axis and the frequency of each
    for (int axis = 0; axis < std::ssize(model_.axes); ++axis) {
      const int size = model_.axes[axis];
      for (int i = 0; i < size; i += 2) pairs.emplace_back(axis, std::pow(double{model_.rope_theta}, -1.0 * i / size));
    }
    return make_turns(pass_, rows_, model_.head_size, 1,
                      [&](int row, int pair) { return places[row][pairs[pair].first] * pairs[pair].second; });
  }

  void modulate(Tensor time) {
    pass_.phase("modulation");
    const Tensor hidden = pass_.linear(time, {}, model_.time_in, Activation::silu);
    const Tensor all =
        pass_.linear(pass_.linear(hidden, {}, model_.time_out, Activation::silu), {}, model_.modulations);
    const Tensor plus_one = map(pass_, {.in = all, .offset = 1});
    const auto norm = [&](int scale, int shift) {
      return Norm::layer(model_.epsilon, plus_one.col_slice(scale * width_, width_),
                         all.col_slice(shift * width_, width_));
    };
    const auto from = [&](int shift) {
      return Modulation{norm(shift + 1, shift), all.col_slice((shift + 2) * width_, width_)};
    };
    image_ = {from(0), from(3)};
    text_ = {from(6), from(9)};
    single_ = from(12);
    norm_out_ = norm(15, 16);
  }

  void double_block(const KleinWeights::DoubleBlock& block, int index, Tensor x, int text_rows) const {
    std::vector<Stream> streams = {{&block.image, &image_, text_rows, rows_ - text_rows}};
    if (text_rows > 0) streams.push_back({&block.text, &text_, 0, text_rows});
    {
      const Pass::Scope scope(pass_);
      const Tensor qkv = pass_.activations(rows_ + cache_.rows_to_add(), 3 * width_);
      const Tensor mixed = pass_.activations(rows_, width_);
      for (const Stream& stream : streams) {
        project_heads(stream.weights->attn, stream.of(x), stream.modulations->attention.norm, stream.first, qkv);
      }
      attend(index, qkv, mixed);
      for (const Stream& stream : streams) {
        add_gated(stream.of(mixed), stream.weights->attn.to_out, stream.modulations->attention.gate, stream.of(x));
      }
    }
    for (const Stream& stream : streams) {
      const Pass::Scope scope(pass_);
      const auto& [norm, gate] = stream.modulations->feed_forward;
      const Mlp& ff = stream.weights->ff;
      pass_.phase("products");
      add_gated(ff.expand(pass_, stream.of(x), norm), ff.down_proj, gate, stream.of(x));
    }
  }

  void single_block(const KleinWeights::SingleBlock& block, int index, Tensor x) const {
    const Pass::Scope scope(pass_);
    const Tensor normed = pass_.activations(rows_, width_);
    const Tensor qkv = pass_.activations(rows_ + cache_.rows_to_add(), 3 * width_);
    const Tensor both = pass_.activations(rows_, block.attn.to_out.weight->cols());
    pass_.phase("norms and gates");
    pass_.add(NormOp{.in = x, .norm = single_.norm, .out = normed});
    pass_.phase("products");
    pass_.add(LinearOp{.in = normed,
                       .weight = block.to_mlp.weight,
                       .activation = Activation::silu,
                       .gated = true,
                       .out = both.col_slice(width_, both.cols - width_)});
    project_heads(block.attn, normed, {}, 0, qkv);
    attend(index, qkv, both.col_slice(0, width_));
    add_gated(both, block.attn.to_out, single_.gate, x);
  }

  /// Fills the rows of `qkv` from `first` on.
  void project_heads(const KleinWeights::Attention& attn, Tensor in, const Norm& norm, int first, Tensor qkv) const {
    const Tensor out = qkv.row_slice(first, in.rows);
    const Turns turns = turns_.row_slice(first, in.rows);
    pass_.phase("products");
    product(in, norm, attn.to_qkv, out);
    pass_.phase("rotation");
    rotate(pass_, out.col_slice(0, width_), model_.heads, attn.norm_q, turns);
    rotate(pass_, out.col_slice(width_, width_), model_.heads, attn.norm_k, turns);
  }

  void attend(int block, Tensor qkv, Tensor out) const {
    pass_.phase("attention");
    const Tensor kv = qkv.col_slice(width_, 2 * width_);
    if (cache_.is_filled) {
      map(pass_, {.in = cache_.blocks[block], .out = kv.row_slice(rows_, cache_.rows_to_add())});
    } else if (!cache_.blocks.empty()) {
      map(pass_, {.in = kv, .out = cache_.blocks[block]});
    }
    attention_(pass_, qkv.col_slice(0, width_).row_slice(0, rows_), kv.col_slice(0, width_),
               kv.col_slice(width_, width_), 1 / std::sqrt(static_cast<float>(model_.head_size)), out);
  }

  void add_gated(Tensor in, const Linear& linear, Tensor gate, Tensor x) const {
    pass_.phase("products");
    const Tensor branch = pass_.project(in, {}, linear);
    pass_.phase("norms and gates");
    map(pass_, {.in = branch, .factor = gate, .addend = x, .out = x});
  }

  void product(Tensor in, const Norm& norm, const Linear& linear, Tensor out) const {
    pass_.add(LinearOp{.in = in, .norm = norm, .weight = linear.weight, .out = out});
  }

  const KleinWeights& model_;
  Pass& pass_;
  int width_;
  int rows_;
  ReferenceCache cache_;
  Turns turns_;
  GroupAttention attention_;
  Modulations image_;
  Modulations text_;
  Modulation single_;
  Norm norm_out_;
};

class Klein final : public Denoiser {
 public:
  explicit Klein(KleinWeights model) : model_(std::move(model)) {}

  int channels() const override { return model_.x_embedder.weight->cols(); }
  int text_features() const override { return model_.context_embedder.weight->cols(); }
  PatchOrder patch_order() const override { return PatchOrder::by_channel; }

  std::vector<float> time_features(float sigma) const override {
    std::vector<float> waves(model_.time_in.weight->cols());
    const size_t half = waves.size() / 2;
    for (size_t i = 0; i < half; ++i) {
      const double angle = 1e3 * sigma * std::pow(1e4, -static_cast<double>(i) / static_cast<double>(half));
      waves[i] = static_cast<float>(std::cos(angle));
      waves[half + i] = static_cast<float>(std::sin(angle));
    }
    return waves;
  }

  Tensor keep_text(Workspace& space, Tensor features, int /*taps*/) const override {
    const Tensor kept = space.keep(DType::f32, features.rows, features.cols);
    space.backend().copy(kept.data, features.data, features.rows * features.row_bytes());
    return kept;
  }

  Velocities record(Workspace& space, const Scene& scene, Tensor latents, Tensor time) const override {
    const bool is_cached = scene.caches_references && scene.references;
    const std::vector<Tensor> cache = is_cached ? read_references(space, scene) : std::vector<Tensor>{};
    const Tensor references = is_cached ? Tensor{} : scene.references;

    std::vector<Place> places(scene.text.rows);
    for (int row = 0; row < scene.text.rows; ++row) places[row].back() = row;
    add_places(places, 0, scene.size);
    if (references) add_reference_places(places, scene);

    begin_without_tokens(space.pass());
    const KleinPass step(model_, space.pass(), places, time, {cache, is_cached});
    return {step.velocity(scene.text, latents, references),
            scene.is_guided ? step.velocity(scene.blank, latents, references) : Tensor{}};
  }

 private:
  std::vector<Tensor> read_references(Workspace& space, const Scene& scene) const {
    std::vector<Tensor> cache(model_.blocks());
    for (Tensor& block : cache) {
      block = space.keep(space.backend().activation_dtype(), scene.references.rows, 2 * model_.width());
    }
    std::vector<Place> places;
    add_reference_places(places, scene);
    const std::vector<float> waves = time_features(0);
    const Tensor time = space.keep(waves, static_cast<int>(waves.size()));

    begin_without_tokens(space.pass());
    KleinPass(model_, space.pass(), places, time, {cache}).transform({}, {scene.references});
    space.run();
    return cache;
  }

  KleinWeights model_;
};

}  // namespace

std::unique_ptr<Denoiser> load_klein(const Config& config, const Weights& root) {
  return std::make_unique<Klein>(KleinWeights::load(config, root));
}

}  // namespace impasto::image
