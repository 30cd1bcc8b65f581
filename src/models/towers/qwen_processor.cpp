#include "models/towers/qwen_processor.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/error.hpp"
#include "models/towers/frames.hpp"
#include "models/towers/pixels.hpp"
#include "models/towers/qwen_patches.hpp"

namespace impasto {
namespace {

/// The bounds on an area, in pixels.
struct Budget {
  double least = 0;
  double most = 0;
};

/// What sets the two generations apart, and their defaults.
struct Generation {
  /// Qwen3-VL writes each pair of frames after its time, and has one budget for a whole video.
  /// Qwen2.5-VL tells time by position, and has a budget for each frame.
  bool writes_time = false;
  int patch_size = 0;
  PixelScale::Defaults scale;
  Budget picture;
  Budget video;
};

constexpr Generation kQwen25{
    .patch_size = 14,
    .scale = {.mean = {0.48145466F, 0.4578275F, 0.40821073F}, .deviation = {0.26862954F, 0.26130258F, 0.27577711F}},
    .picture = {56 * 56, 1280 * 28 * 28},
    .video = {128 * 28 * 28, 768 * 28 * 28},
};
constexpr Generation kQwen3{
    .writes_time = true,
    .patch_size = 16,
    .picture = {64 * 32 * 32, 16384 * 32 * 32},
    .video = {128 * 32 * 32, 768 * 32 * 32},
};

/// The settings for pictures, or for videos.
struct Look {
  Look(const ProcessorConfig& config, const PixelScale::Defaults& usual_scale, const Budget& usual)
      : scale(config, usual_scale), filter(read_filter(config, Filter::bicubic)) {
    const Config size = config.has_object("size") ? config.child("size") : Config();
    budget.least = config.positive("min_pixels", size.positive("shortest_edge", static_cast<float>(usual.least)));
    budget.most = config.positive("max_pixels", size.positive("longest_edge", static_cast<float>(usual.most)));
    constexpr double kMostEnlarged = 1 << 30;
    if (budget.least > kMostEnlarged) {
      config.refuse(config.has("min_pixels") ? "min_pixels" : "size", "that is too large");
    }
  }

  PixelScale scale;
  Filter filter;
  Budget budget;
};

/// The request's bounds on one picture or frame replace the model's on `frames` of them.
Budget requested(Budget budget, const GenerationOptions& options, double frames) {
  if (options.min_pixels && options.max_pixels && *options.min_pixels > *options.max_pixels) {
    fail(ErrorKind::invalid_argument, "min-pixels is {}, but it must not be above max-pixels, which is {}",
         *options.min_pixels, *options.max_pixels);
  }
  if (options.min_pixels) budget = {*options.min_pixels * frames, std::max(budget.most, *options.min_pixels * frames)};
  if (options.max_pixels) budget = {std::min(budget.least, *options.max_pixels * frames), *options.max_pixels * frames};
  return budget;
}

/// The nearest size in multiples of `unit` at which `frames` pictures are within the budget.
ImageSize smart_resize(const MediaSource& medium, ImageSize size, int unit, const Budget& budget, double frames) {
  constexpr int kMostAspect = 200;
  if (std::max(size.width, size.height) > int64_t{kMostAspect} * std::min(size.width, size.height)) {
    fail(ErrorKind::invalid_argument, "{} is {} by {}, but this model takes no side over {} times the other; crop it",
         medium.name(), size.width, size.height, kMostAspect);
  }
  const auto scaled = [&](auto units_of) {
    return ImageSize{unit * static_cast<int>(units_of(size.width)), unit * static_cast<int>(units_of(size.height))};
  };
  const double area = frames * static_cast<double>(size.pixels());
  const ImageSize nearest = scaled([&](double side) { return std::nearbyint(side / unit); });
  const double nearest_area = frames * static_cast<double>(nearest.pixels());
  if (nearest_area > budget.most) {
    return scaled([&](double side) { return std::max(1.0, std::floor(side / std::sqrt(area / budget.most) / unit)); });
  }
  if (nearest_area < budget.least) {
    return scaled([&](double side) { return std::ceil(side * std::sqrt(budget.least / area) / unit); });
  }
  return nearest;
}

/// A video as the text model sees it: steps of a few frames each.
struct Clip {
  ImageSize size;
  std::vector<double> times;  ///< Of each step's middle, in seconds.
  double step_seconds = 0;
};

class QwenProcessor : public MediaProcessor {
 public:
  QwenProcessor(const ProcessorFiles& files, const Generation& generation)
      : writes_time_(generation.writes_time),
        patches_(files.model.child("vision_config"), generation.patch_size),
        tokens_per_second_(files.model.child("vision_config").positive("tokens_per_second", 4)),
        picture_(files.image, generation.scale, generation.picture),
        video_(files.video, generation.scale, generation.video),
        capped_tokens_(files.video.flag("cap_pixels_per_frame", false)
                           ? files.video.size("max_video_tokens", writes_time_ ? 768 : 128000)
                           : 0),
        vision_start_(files.spell(files.model, "vision_start_token_id", kVisionStart)),
        vision_end_(files.spell(files.model, "vision_end_token_id", kVisionEnd)),
        image_pad_(read_placeholder(files, "image_token_id", 151655)),
        video_pad_(read_placeholder(files, "video_token_id", 151656)) {
    if (!writes_time_) return;
    video_pad_.frame = {files.model.count("vision_start_token_id", kVisionStart),
                        files.model.count("vision_end_token_id", kVisionEnd)};
  }

  std::optional<Placeholder> placeholder(MediaKind kind) const override {
    if (kind == MediaKind::audio) return std::nullopt;
    return kind == MediaKind::image ? image_pad_ : video_pad_;
  }

  std::vector<std::string_view> options() const override { return {"resize_shape", "fps", "min_pixels", "max_pixels"}; }

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const override {
    if (medium.arrays() != nullptr) return plan_arrays(medium, options);
    return medium.kind() == MediaKind::image ? plan_picture(medium, options) : plan_video(medium, options);
  }

 private:
  static constexpr Token kVisionStart = 151652;
  static constexpr Token kVisionEnd = 151653;

  Placeholder read_placeholder(const ProcessorFiles& files, std::string_view key, Token usual) const {
    const std::string text = files.spell(files.model, key, usual);
    return {.text = text, .filler = files.model.count(key, usual), .in_message = vision_start_ + text + vision_end_};
  }

  FeatureRun picture_run(ImageSize size) const {
    const int height = size.height / patches_.token_side();
    const int width = size.width / patches_.token_side();
    return {.rows = height * width, .grid = FeatureGrid{height, width, 0, std::max(height, width)}};
  }

  MediaPlan lay_out(const Clip& clip) const {
    MediaPlan plan{.runs = std::vector(clip.times.size(), picture_run(clip.size))};
    if (writes_time_) {
      for (size_t step = 0; step < clip.times.size(); ++step) {
        plan.runs[step].text = fmt::format("{}<{:.1f} seconds>{}", plan.closing_text, clip.times[step], vision_start_);
        plan.closing_text = vision_end_;
      }
      return plan;
    }
    // All steps count from the video's first position. The product is in float32, as in transformers.
    constexpr float kLatest = Config::kMostSize;
    const float interval = tokens_per_second_ * static_cast<float>(clip.step_seconds);
    for (size_t step = 0; step < clip.times.size(); ++step) {
      FeatureGrid grid = plan.runs[step].grid.value_or(FeatureGrid{});
      grid.time = static_cast<int>(std::min(kLatest, static_cast<float>(step) * interval));
      grid.advance = step + 1 < clip.times.size() ? 0 : std::max(grid.advance, grid.time + 1);
      plan.runs[step].grid = grid;
    }
    return plan;
  }

  Arrays arrays_of(MediaKind kind, ImageSize size, std::vector<float> pixels) const {
    const QwenArrayNames names = QwenArrayNames::of(kind);
    const int height = size.height / patches_.size;
    const int width = size.width / patches_.size;
    Arrays arrays;
    arrays[names.pixels] = {{int64_t{height} * width, patches_.values()}, std::move(pixels)};
    arrays[names.grid] = {{1, 3}, {1, static_cast<float>(height), static_cast<float>(width)}};
    return arrays;
  }

  /// The patches of one step. Its last frame is repeated if there are too few.
  Arrays cut(MediaKind kind, std::span<const Image> frames) const {
    const PixelScale& scale = (kind == MediaKind::image ? picture_ : video_).scale;
    const ImageSize size{frames.front().width, frames.front().height};
    const size_t side = patches_.size;
    const int count = static_cast<int>(size.pixels() / patches_.size / patches_.size);
    std::vector<float> pixels(static_cast<size_t>(count) * patches_.values());
    float* target = pixels.data();
    for (int index = 0; index < count; ++index) {
      const auto [line, column] = patches_.place(index, size.width / patches_.token_side());
      for (int plane = 0; plane < 3 * patches_.frames; ++plane) {
        const int channel = plane / patches_.frames;
        const uint8_t* rgb = frames[std::min<size_t>(plane % patches_.frames, frames.size() - 1)].rgb.data();
        for (size_t y = line * side; y < (line + 1) * side; ++y) {
          const uint8_t* source = rgb + (y * size.width + column * side) * 3 + channel;
          for (size_t x = 0; x < side; ++x) *target++ = scale(channel, source[3 * x]);
        }
      }
    }
    return arrays_of(kind, size, std::move(pixels));
  }

  RunArrays cut_by_step(MediaKind kind, std::vector<Image> frames) const {
    return [this, kind, frames = std::move(frames)](int step) {
      return cut(kind, std::span(frames).subspan(static_cast<size_t>(step) * patches_.frames));
    };
  }

  MediaPlan plan_picture(const MediaSource& medium, const GenerationOptions& options) const {
    const ImageSize size = smart_resize(medium, fitted_size(medium.size(), options.resize_shape), patches_.token_side(),
                                        requested(picture_.budget, options, 1), 1);
    return {.runs = {picture_run(size)}, .preprocess = [this, &medium, &options, size] {
              return cut_by_step(MediaKind::image, read_picture(medium, options, size, picture_.filter));
            }};
  }

  /// The cap is on the tokens of a frame where the budget is for a video, and the other way round.
  Budget video_budget(int frames) const {
    const auto [least, most] = video_.budget;
    if (capped_tokens_ == 0) return video_.budget;
    const double cap = static_cast<double>(capped_tokens_) * patches_.token_side() * patches_.token_side();
    const double each = writes_time_ ? std::min(cap, std::floor(most / frames))
                                     : std::min(most, std::floor(std::floor(0.9 * cap) * patches_.frames / frames));
    return {least, std::max(each, std::floor(1.05 * least)) * (writes_time_ ? frames : 1)};
  }

  ImageSize frame_size(const MediaSource& medium, const GenerationOptions& options, int frames) const {
    const int unit = patches_.token_side();
    ImageSize size = medium.size();
    if (!writes_time_) return smart_resize(medium, size, unit, requested(video_budget(frames), options, 1), 1);
    if (const int shorter = std::min(size.width, size.height); shorter < unit) {
      const double factor = static_cast<double>(unit) / shorter;
      size = {static_cast<int>(size.width * factor), static_cast<int>(size.height * factor)};
    }
    return smart_resize(medium, size, unit, requested(video_budget(frames), options, frames), frames);
  }

  MediaPlan plan_video(const MediaSource& medium, const GenerationOptions& options) const {
    const FrameChoice choice = choose_frames(medium, options.fps);
    const std::vector<int>& indices = choice.indices;
    const auto steps = static_cast<int>((indices.size() + patches_.frames - 1) / patches_.frames);
    Clip clip{frame_size(medium, options, steps * patches_.frames), std::vector<double>(steps),
              patches_.frames / choice.fps};
    const double fps = medium.video().fps;
    const auto time_of = [&](int frame) { return indices[std::min<size_t>(frame, indices.size() - 1)] / fps; };
    for (int step = 0; step < steps; ++step) {
      clip.times[step] = (time_of(step * patches_.frames) + time_of((step + 1) * patches_.frames - 1)) / 2;
    }
    MediaPlan plan = lay_out(clip);
    plan.preprocess = [this, &medium, indices, size = clip.size] {
      return cut_by_step(MediaKind::video, read_frames(medium, indices, size, video_.filter));
    };
    return plan;
  }

  /// The steps and size of ready-made arrays. They do not say when their frames were taken, so `fps` does.
  Clip measure_arrays(const MediaSource& medium, double fps) const {
    const QwenArrayNames names = QwenArrayNames::of(medium.kind());
    const auto count =
        static_cast<double>(require_array(medium, names.pixels, {kAnyExtent, patches_.values()}).shape[0]);
    const std::vector<float>& thw = require_array(medium, names.grid, {1, 3}).values;
    const auto is_multiple = [](double extent, int unit) { return extent >= 1 && std::fmod(extent, unit) == 0; };
    if (!is_multiple(thw[0], 1) || (medium.kind() == MediaKind::image && thw[0] != 1) ||
        !is_multiple(thw[1], patches_.merge) || !is_multiple(thw[2], patches_.merge) ||
        static_cast<double>(thw[0]) * thw[1] * thw[2] != count) {
      fail(ErrorKind::invalid_argument,
           "{} is [{}, {}, {}], which is no grid for the {} patches of {}; use this model's processor", names.grid,
           thw[0], thw[1], thw[2], count, names.pixels);
    }
    Clip clip{{static_cast<int>(thw[2]) * patches_.size, static_cast<int>(thw[1]) * patches_.size},
              std::vector<double>(static_cast<size_t>(thw[0])),
              patches_.frames / fps};
    for (int step = 0; step < std::ssize(clip.times); ++step) {
      clip.times[step] = (step * patches_.frames / fps + ((step + 1) * patches_.frames - 1) / fps) / 2;
    }
    return clip;
  }

  MediaPlan plan_arrays(const MediaSource& medium, const GenerationOptions& options) const {
    constexpr const char* kStepSeconds = "second_per_grid_ts";
    const MediaKind kind = medium.kind();
    const QwenArrayNames names = QwenArrayNames::of(kind);
    Clip clip = measure_arrays(medium, options.fps);
    if (kind == MediaKind::video && !writes_time_ && medium.arrays()->contains(kStepSeconds)) {
      allow_arrays(medium, {names.pixels, names.grid, kStepSeconds});
      clip.step_seconds = require_array(medium, kStepSeconds, {1}).values[0];
      if (clip.step_seconds < 0) fail(ErrorKind::invalid_argument, "{} must not be negative", kStepSeconds);
    } else {
      allow_arrays(medium, {names.pixels, names.grid});
    }
    MediaPlan plan = kind == MediaKind::image ? MediaPlan{.runs = {picture_run(clip.size)}} : lay_out(clip);
    const std::span<const float> pixels = medium.arrays()->at(names.pixels).values;
    const RunArrays of_step = [this, kind, pixels, size = clip.size,
                               each = pixels.size() / clip.times.size()](int step) {
      const std::span part = pixels.subspan(step * each, each);
      return arrays_of(kind, size, {part.begin(), part.end()});
    };
    plan.preprocess = [of_step] { return RunArrays(of_step); };
    return plan;
  }

  bool writes_time_;
  QwenPatches patches_;
  float tokens_per_second_;
  Look picture_;
  Look video_;
  int capped_tokens_;  // 0 without cap_pixels_per_frame
  std::string vision_start_;
  std::string vision_end_;
  Placeholder image_pad_;
  Placeholder video_pad_;
};

}  // namespace

std::unique_ptr<MediaProcessor> load_qwen2_5_vl_processor(const ProcessorFiles& files) {
  return std::make_unique<QwenProcessor>(files, kQwen25);
}

std::unique_ptr<MediaProcessor> load_qwen3_vl_processor(const ProcessorFiles& files) {
  return std::make_unique<QwenProcessor>(files, kQwen3);
}

}  // namespace impasto
