#include "models/towers/gemma_processor.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "models/gemma.hpp"
#include "models/towers/frames.hpp"
#include "models/towers/gemma_audio.hpp"
#include "models/towers/gemma_spectrogram.hpp"
#include "models/towers/gemma_towers.hpp"
#include "models/towers/gemma_vision.hpp"
#include "models/towers/pixels.hpp"

namespace impasto {
namespace {

/// The processor of one kind of medium, all of whose runs stand between the same two tokens.
class KindProcessor {
 public:
  KindProcessor(Placeholder placeholder, std::string opening, std::string closing)
      : placeholder_(std::move(placeholder)), opening_(std::move(opening)), closing_(std::move(closing)) {}
  KindProcessor(const KindProcessor&) = delete;
  KindProcessor& operator=(const KindProcessor&) = delete;
  virtual ~KindProcessor() = default;

  const Placeholder& placeholder() const { return placeholder_; }
  virtual MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const = 0;

 protected:
  void add_run(MediaPlan& plan, const std::string& label, int rows, Sight sight = Sight::causal) const {
    plan.runs.push_back({.text = plan.closing_text + label + opening_, .rows = rows, .sight = sight});
    plan.closing_text = closing_;
  }

 private:
  Placeholder placeholder_;
  std::string opening_;
  std::string closing_;
};

Placeholder read_placeholder(const ProcessorFiles& files, std::string_view key, Token usual) {
  return {.text = files.spell(files.model, key, usual), .filler = files.model.count(key, usual)};
}

bool is_token_budget(int tokens) { return std::ranges::count(std::array{70, 140, 280, 560, 1120}, tokens) > 0; }

/// Pictures, and videos as one picture after another.
class PictureProcessor : public KindProcessor {
 public:
  PictureProcessor(const ProcessorFiles& files, MediaKind kind, Placeholder placeholder, Sight sight)
      : PictureProcessor(files, kind == MediaKind::image ? files.image : files.video, kind, std::move(placeholder),
                         sight) {}

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const override {
    if (medium.arrays() != nullptr) return plan_arrays(medium, options.fps);
    const int budget = options.max_soft_tokens.value_or(budget_);
    if (!is_token_budget(budget)) {
      fail(ErrorKind::invalid_argument, "max-soft-tokens must be 70, 140, 280, 560 or 1120, not {}", budget);
    }
    return kind_ == MediaKind::image ? plan_picture(medium, options, budget) : plan_video(medium, options.fps, budget);
  }

 private:
  PictureProcessor(const ProcessorFiles& files, const ProcessorConfig& config, MediaKind kind, Placeholder placeholder,
                   Sight sight)
      : KindProcessor(std::move(placeholder), files.spell(files.model, "boi_token_id", 255999),
                      files.spell(files.model, "eoi_token_id", 258882)),
        kind_(kind),
        sight_(text_config(files.model).text("use_bidirectional_attention", "") == "vision" ? sight : Sight::causal),
        patches_(files.model.child("vision_config")),
        scale_(config, {.normalizes = kind == MediaKind::video, .mean = {0, 0, 0}, .deviation = {1, 1, 1}}),
        filter_(read_filter(config, Filter::bicubic)),
        budget_(config.size("max_soft_tokens", kind == MediaKind::image ? 280 : 70)),
        most_frames_(config.size("num_frames", 32)) {
    if (!is_token_budget(budget_)) config.refuse("max_soft_tokens", "it must be 70, 140, 280, 560 or 1120");
  }

  /// The largest size in whole tokens, and in nearly the same proportions, that has no more than `budget` of them.
  ImageSize largest_size(ImageSize size, int budget) const {
    const int unit = patches_.token_side();
    const double factor = std::sqrt(static_cast<double>(budget) * unit * unit / static_cast<double>(size.pixels()));
    auto across = static_cast<int>(factor * size.width / unit);
    auto down = static_cast<int>(factor * size.height / unit);
    if (down == 0) across = std::min(size.width / size.height, budget);
    if (across == 0) down = std::min(size.height / size.width, budget);
    return {std::max(across, 1) * unit, std::max(down, 1) * unit};
  }

  void add_picture(MediaPlan& plan, const MediaSource& medium, ImageSize size, double seconds) const {
    if (std::max(size.width, size.height) / patches_.size > patches_.most_per_side) {
      fail(ErrorKind::invalid_argument, "{} comes to {} by {} patches, but this model takes at most {} a side; crop it",
           medium.name(), size.width / patches_.size, size.height / patches_.size, patches_.most_per_side);
    }
    std::string label;
    if (kind_ == MediaKind::video) {
      const auto whole = static_cast<int64_t>(seconds);
      label = fmt::format("{}{:02}:{:02} ", plan.runs.empty() ? "" : " ", whole / 60, whole % 60);
    }
    add_run(plan, label, size.width / patches_.token_side() * (size.height / patches_.token_side()), sight_);
  }

  /// Those of one picture, without the padding that transformers adds.
  Arrays arrays_of(ImageSize size, std::vector<float> pixels) const {
    const int columns = size.width / patches_.size;
    const int count = columns * (size.height / patches_.size);
    Array positions{{1, count, 2}};
    positions.values.reserve(size_t{2} * count);
    for (int index = 0; index < count; ++index) {
      for (const int place : {index % columns, index / columns}) positions.values.push_back(static_cast<float>(place));
    }
    const GemmaArrayNames names = GemmaArrayNames::of(kind_);
    Arrays arrays;
    arrays[names.pixels] = {{1, count, patches_.values()}, std::move(pixels)};
    arrays[names.positions] = std::move(positions);
    return arrays;
  }

  Arrays cut(const Image& image) const {
    const size_t side = patches_.size;
    const size_t columns = image.width / side;
    std::vector<float> pixels(image.rgb.size());
    float* target = pixels.data();
    for (size_t index = 0; index < columns * (image.height / side); ++index) {
      for (size_t y = 0; y < side; ++y) {
        const uint8_t* source = &image.rgb[((index / columns * side + y) * image.width + index % columns * side) * 3];
        for (int i = 0; i < 3 * patches_.size; ++i) *target++ = scale_(i % 3, source[i]);
      }
    }
    return arrays_of({image.width, image.height}, std::move(pixels));
  }

  RunArrays cut_each(std::vector<Image> frames) const {
    return [this, frames = std::move(frames)](int run) { return cut(frames[run]); };
  }

  MediaPlan plan_picture(const MediaSource& medium, const GenerationOptions& options, int budget) const {
    const ImageSize size = largest_size(fitted_size(medium.size(), options.resize_shape), budget);
    MediaPlan plan;
    add_picture(plan, medium, size, 0);
    plan.preprocess = [this, &medium, &options, size] {
      return cut_each(read_picture(medium, options, size, filter_));
    };
    return plan;
  }

  MediaPlan plan_video(const MediaSource& medium, double fps, int budget) const {
    const ImageSize size = largest_size(medium.size(), budget);
    const std::vector<int> chosen = choose_frames(medium, fps).indices;
    std::vector<int> indices(std::min<size_t>(chosen.size(), most_frames_));
    MediaPlan plan;
    for (size_t run = 0; run < indices.size(); ++run) {
      indices[run] = chosen[run * chosen.size() / indices.size()];
      add_picture(plan, medium, size, indices[run] / medium.video().fps);
    }
    plan.preprocess = [this, &medium, indices, size] { return cut_each(read_frames(medium, indices, size, filter_)); };
    return plan;
  }

  /// The size of a picture whose patches are at these (x, y), line by line. Padding at (-1, -1) may follow.
  ImageSize measure(std::span<const float> positions) const {
    int count = 0;
    int columns = 0;
    const auto is_at = [&](int index, int x, int y) {
      const std::span place = positions.subspan(size_t{2} * index, 2);
      return place[0] == static_cast<float>(x) && place[1] == static_cast<float>(y);
    };
    const auto room = static_cast<int>(positions.size() / 2);
    while (columns < room && is_at(columns, columns, 0)) ++columns;
    while (columns > 0 && count < room && is_at(count, count % columns, count / columns)) ++count;
    if (count == 0 || columns % patches_.pool != 0 || count % (columns * patches_.pool) != 0 ||
        std::ranges::any_of(positions.subspan(size_t{2} * count), [](float place) { return place != -1; })) {
      fail(ErrorKind::invalid_argument,
           "{} must go line by line over a grid whose sides are multiples of {}; use this model's processor",
           GemmaArrayNames::of(kind_).positions, patches_.pool);
    }
    return {columns * patches_.size, count / columns * patches_.size};
  }

  /// Ready-made arrays do not say when their frames were taken, so `fps` does.
  MediaPlan plan_arrays(const MediaSource& medium, double fps) const {
    const GemmaArrayNames names = GemmaArrayNames::of(kind_);
    const bool is_video = kind_ == MediaKind::video;
    allow_arrays(medium,
                 {names.pixels, names.positions, is_video ? "num_frames_per_video" : "num_soft_tokens_per_image"});
    const Array& pixels =
        require_array(medium, names.pixels, {is_video ? kAnyExtent : 1, kAnyExtent, patches_.values()});
    const Array& positions = require_array(medium, names.positions, {pixels.shape[0], pixels.shape[1], 2});
    const auto room = static_cast<size_t>(pixels.shape[1]);
    MediaPlan plan;
    std::vector<ImageSize> sizes(pixels.shape[0]);
    for (size_t run = 0; run < sizes.size(); ++run) {
      sizes[run] = measure(std::span(positions.values).subspan(run * room * 2, room * 2));
      add_picture(plan, medium, sizes[run], static_cast<double>(run) / fps);
    }
    const RunArrays of_run = [this, &pixels, sizes, room](int run) {
      const auto part = std::span(pixels.values).subspan(run * room * patches_.values(), 3 * sizes[run].pixels());
      return arrays_of(sizes[run], {part.begin(), part.end()});
    };
    plan.preprocess = [of_run] { return RunArrays(of_run); };
    return plan;
  }

  MediaKind kind_;
  Sight sight_;
  GemmaPatches patches_;
  PixelScale scale_;
  Filter filter_;
  int budget_;
  int most_frames_;
};

/// The model hears at most 30 seconds at once, so a longer sound becomes several.
class SoundProcessor : public KindProcessor {
 public:
  explicit SoundProcessor(const ProcessorFiles& files)
      : KindProcessor(
            read_placeholder(files, "audio_token_id", 258881), files.spell(files.model, "boa_token_id", 256000),
            files.spell(files.model, files.model.has("eoa_token_id") ? "eoa_token_id" : "eoa_token_index", 258883)),
        spectrogram_(files.audio) {
    const Config tower = files.model.child("audio_config");
    if (tower.count("attention_context_right", 0) > 0) {
      tower.refuse("attention_context_right", "Impasto has only 0", ErrorKind::unsupported);
    }
    if (spectrogram_.bands() != GemmaAudio::read_channels(tower)[0]) {
      files.audio.refuse("feature_size", "it must equal the first of config.json's subsampling_conv_channels");
    }
  }

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& /*options*/) const override {
    if (medium.arrays() != nullptr) return plan_arrays(medium);
    // Only decoding tells how many samples a file has.
    const auto samples = std::make_shared<const std::vector<float>>(medium.samples(spectrogram_.rate()));
    const auto piece = [samples, most = size_t{30} * spectrogram_.rate()](size_t run) {
      const std::span rest = std::span(*samples).subspan(std::min(run * most, samples->size()));
      return rest.first(std::min(most, rest.size()));
    };
    MediaPlan plan;
    while (const int frames = spectrogram_.frames(piece(plan.runs.size()).size())) add_run(plan, "", tokens_of(frames));
    if (plan.runs.empty()) {
      fail(ErrorKind::invalid_argument, "{} is too short for this model to hear; give a longer sound", medium.name());
    }
    plan.preprocess = [this, piece, count = plan.runs.size()] {
      std::vector<Arrays> runs(count);
      for (size_t run = 0; run < count; ++run) runs[run] = arrays_of(spectrogram_(piece(run)));
      return RunArrays([runs = std::move(runs)](int run) { return runs[run]; });
    };
    return plan;
  }

 private:
  static int tokens_of(int frames) { return (frames - 1) / GemmaAudio::kFramesPerToken + 1; }

  Arrays arrays_of(std::vector<float> features) const {
    const int64_t frames = std::ssize(features) / spectrogram_.bands();
    Arrays arrays;
    arrays[kGemmaAudioArray] = {{1, frames, spectrogram_.bands()}, std::move(features)};
    return arrays;
  }

  MediaPlan plan_arrays(const MediaSource& medium) const {
    constexpr const char* kMask = "input_features_mask";
    allow_arrays(medium, {kGemmaAudioArray, kMask});
    const Array& features = require_array(medium, kGemmaAudioArray, {1, kAnyExtent, spectrogram_.bands()});
    int64_t frames = features.shape[1];
    if (medium.arrays()->contains(kMask)) {
      const std::vector<float>& mask = require_array(medium, kMask, {1, frames}).values;
      frames = std::ranges::find(mask, 0.0F) - mask.begin();
      if (frames == 0 || std::ranges::count(mask, 0.0F) != std::ssize(mask) - frames) {
        fail(ErrorKind::invalid_argument, "{} must be ones and then zeros; use this model's processor", kMask);
      }
    }
    MediaPlan plan;
    add_run(plan, "", tokens_of(static_cast<int>(frames)));
    const RunArrays of_run = [this, &features, frames](int /*run*/) {
      return arrays_of({features.values.begin(), features.values.begin() + frames * spectrogram_.bands()});
    };
    plan.preprocess = [of_run] { return RunArrays(of_run); };
    return plan;
  }

  GemmaSpectrogram spectrogram_;
};

class GemmaProcessor : public MediaProcessor {
 public:
  void add_pictures(const ProcessorFiles& files, MediaKind kind, Placeholder placeholder, Sight sight) {
    kinds_[kind] = std::make_unique<PictureProcessor>(files, kind, std::move(placeholder), sight);
  }
  void add_sounds(const ProcessorFiles& files) { kinds_[MediaKind::audio] = std::make_unique<SoundProcessor>(files); }

  std::optional<Placeholder> placeholder(MediaKind kind) const override {
    if (!kinds_.contains(kind)) return std::nullopt;
    return kinds_.at(kind)->placeholder();
  }

  std::vector<std::string_view> options() const override {
    if (kinds_.contains(MediaKind::video)) return {"resize_shape", "max_soft_tokens", "fps"};
    return {"resize_shape", "max_soft_tokens"};
  }

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const override {
    return kinds_.at(medium.kind())->plan(medium, options);
  }

 private:
  std::map<MediaKind, std::unique_ptr<const KindProcessor>> kinds_;
};

constexpr Token kImageToken = 258880;

}  // namespace

std::unique_ptr<MediaProcessor> load_gemma4_processor(const ProcessorFiles& files) {
  auto processor = std::make_unique<GemmaProcessor>();
  if (files.model.has_object("vision_config")) {
    const Placeholder image = read_placeholder(files, "image_token_id", kImageToken);
    // Some tokenizers lack this token: transformers adds it by its spelling.
    const Placeholder video{.text = "<|video|>", .filler = files.model.count("video_token_id", image.filler)};
    processor->add_pictures(files, MediaKind::image, image, Sight::within_window);
    processor->add_pictures(files, MediaKind::video, video, Sight::within_window);
  }
  if (files.model.has_object("audio_config")) processor->add_sounds(files);
  return processor;
}

std::unique_ptr<MediaProcessor> load_diffusion_gemma_processor(const ProcessorFiles& files) {
  auto processor = std::make_unique<GemmaProcessor>();
  processor->add_pictures(files, MediaKind::image, read_placeholder(files, "image_token_id", kImageToken),
                          Sight::whole);
  return processor;
}

}  // namespace impasto
