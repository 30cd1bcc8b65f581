#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.hpp"
#include "models/towers/pixels.hpp"
#include "models/towers/smolvlm.hpp"

namespace impasto {
namespace {

constexpr std::string_view kEdge = "<fake_token_around_image>";
constexpr std::string_view kWhole = "<fake_token_around_image><global-img>";
constexpr int kMostSide = 4096;
constexpr int kUsualLongestEdge = 4 * 364;

/// As the num2words package writes a number below 1000, which is what the model was trained on.
std::string in_words(int number) {
  constexpr std::array kUnits = {"zero",     "one",     "two",     "three",     "four",     "five",    "six",
                                 "seven",    "eight",   "nine",    "ten",       "eleven",   "twelve",  "thirteen",
                                 "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
  constexpr std::array kTens = {"twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"};
  std::string words = number < 100 ? "" : std::string(kUnits.at(number / 100)) + " hundred";
  const int rest = number % 100;
  if (rest == 0) return words;
  if (!words.empty()) words += " and ";
  if (rest < 20) return words + kUnits.at(rest);
  words += kTens.at(rest / 10 - 2);
  return rest % 10 == 0 ? words : words + "-" + kUnits.at(rest % 10);
}

/// Gives the longer side the length `longer`, and the shorter one `round` of what keeps the proportions. The arithmetic
/// is transformers', since one rounding less would move a side by a pixel now and then.
template <typename Round>
ImageSize with_longer_side(ImageSize size, int longer, Round round) {
  const double ratio = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {longer, std::max(round(static_cast<int>(longer / ratio)), 1)};
  return {std::max(round(static_cast<int>(longer * ratio)), 1), longer};
}

/// How pictures, or frames, are brought to size.
struct Sizing {
  Sizing(const ProcessorConfig& config, int tile) : filter(read_filter(config, Filter::lanczos)), scale(config, {}) {
    const Config size = config.has("size") ? config.child("size") : config.child("video_sampling").child("video_size");
    if (config.flag("do_resize", true))
      longest_edge = std::min(size.size("longest_edge", kUsualLongestEdge), kMostSide);
    if (const Config most = config.child("max_image_size"); most.size("longest_edge", tile) != tile) {
      most.refuse("longest_edge", fmt::format("the tower takes tiles of {}", tile));
    }
  }

  ImageSize first_size(ImageSize size) const {
    if (longest_edge == 0) return size;
    return with_longer_side(size, longest_edge, [](int side) { return side + side % 2; });
  }

  /// In two steps, which blur more than one would, but the model is used to that.
  Image to_size(const Image& image, ImageSize size) const {
    return resized(resized(image, first_size({image.width, image.height})), size);
  }

  Image resized(const Image& image, ImageSize size) const {
    return resize(image, size, filter, Resampler::torchvision);
  }

  Filter filter;
  PixelScale scale;
  int longest_edge = 0;
};

class SmolVlmProcessor : public MediaProcessor {
 public:
  SmolVlmProcessor(const ProcessorFiles& files, const SmolVlmSizes& sizes, const ProcessorConfig& video)
      : tile_(sizes.tower.image),
        tile_rows_(sizes.tile_rows()),
        image_token_(files.model.count("image_token_id", 128257)),
        image_text_(files.spell(files.model, "image_token_id", image_token_)),
        pictures_(files.image, tile_),
        frames_(video, tile_),
        splits_(files.image.flag("do_image_splitting", true)),
        most_frames_(video.child("video_sampling").size("max_frames", video.size("num_frames", 64))) {
    if (files.processor.size("image_seq_len", tile_rows_) != tile_rows_) {
      files.processor.refuse("image_seq_len", fmt::format("the tower makes {} rows of a tile", tile_rows_));
    }
  }

  std::optional<Placeholder> placeholder(MediaKind kind) const override {
    if (kind == MediaKind::audio) return std::nullopt;
    return Placeholder{kind == MediaKind::image ? image_text_ : "<video>", image_token_};
  }

  std::vector<std::string_view> options() const override { return {"do_image_splitting", "fps", "resize_shape"}; }

  MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const override {
    if (medium.arrays() != nullptr) return plan_ready_made(medium);
    return medium.kind() == MediaKind::image ? plan_picture(medium, options) : plan_video(medium, options);
  }

 private:
  /// The tiles line by line, if there are any, and then the whole picture.
  MediaPlan lay_out(int lines, int across) const {
    MediaPlan plan{.closing_text = std::string(kEdge)};
    for (int tile = 0; tile < lines * across; ++tile) {
      const char* gap = tile > 0 && tile % across == 0 ? "\n" : "";
      plan.runs.push_back(
          {fmt::format("{}{}<row_{}_col_{}>", gap, kEdge, tile / across + 1, tile % across + 1), tile_rows_});
    }
    plan.runs.push_back({fmt::format("{}{}", plan.runs.empty() ? "" : "\n\n", kWhole), tile_rows_});
    return plan;
  }

  Arrays as_arrays(std::vector<float> planes) const {
    Arrays arrays;
    arrays["pixel_values"] = {{1, 3, tile_, tile_}, std::move(planes)};
    return arrays;
  }

  Arrays cut_tile(const Image& image, int tile, const PixelScale& scale) const {
    const int across = image.width / tile_;
    std::vector<float> planes;
    scale.append_planes(image, tile % across * tile_, tile / across * tile_, {tile_, tile_}, planes);
    return as_arrays(std::move(planes));
  }

  ImageSize in_whole_tiles(ImageSize size) const {
    const auto round = [&](int side) { return static_cast<int>(round_up(std::max(side, 1), tile_)); };
    return with_longer_side(size, round(std::max(size.width, size.height)), round);
  }

  MediaPlan plan_picture(const MediaSource& medium, const GenerationOptions& options) const {
    const ImageSize one{tile_, tile_};
    const ImageSize first = pictures_.first_size(fitted_size(medium.size(), options.resize_shape));
    const ImageSize tiled = options.do_image_splitting.value_or(splits_) ? in_whole_tiles(first) : one;
    MediaPlan plan = tiled == one ? lay_out(0, 0) : lay_out(tiled.height / tile_, tiled.width / tile_);
    plan.preprocess = [this, &medium, &options, tiled, one, tiles = std::ssize(plan.runs) - 1]() -> RunArrays {
      Image large = pictures_.to_size(fit(medium.image(), options.resize_shape), tiled);
      Image whole = pictures_.resized(large, one);
      return [this, tiles, large = std::move(large), whole = std::move(whole)](int run) {
        return run < tiles ? cut_tile(large, run, pictures_.scale) : cut_tile(whole, 0, pictures_.scale);
      };
    };
    return plan;
  }

  MediaPlan plan_video(const MediaSource& medium, const GenerationOptions& options) const {
    const VideoInfo video = medium.video();
    const double most_fps = (most_frames_ + 0.5) / video.seconds();
    const std::vector<int> indices = choose_frames(medium, std::min<double>(options.fps, most_fps)).indices;
    const auto length = static_cast<int64_t>(video.seconds());
    std::string before =
        fmt::format("You are provided the following series of {} frames from a {}:{:02}:{:02} [H:MM:SS] video.\n",
                    in_words(static_cast<int>(indices.size())), length / 3600, length / 60 % 60, length % 60);
    MediaPlan plan{.closing_text = fmt::format("{}\n\n", kEdge)};
    for (const int index : indices) {
      const auto second = static_cast<int64_t>(index / video.fps);
      plan.runs.push_back(
          {fmt::format("{}\nFrame from {:02}:{:02}:{}", before, second / 60, second % 60, kWhole), tile_rows_});
      before = kEdge;
    }
    plan.preprocess = [this, &medium, indices]() -> RunArrays {
      std::vector<Image> frames;
      medium.read_frames(indices,
                         [&](const Image& frame) { frames.push_back(frames_.to_size(frame, {tile_, tile_})); });
      return [this, frames = std::move(frames)](int run) { return cut_tile(frames[run], 0, frames_.scale); };
    };
    return plan;
  }

  /// The tiles of `pixel_values` but for those of zeros, which only pad a batch.
  std::vector<std::span<const float>> find_tiles(const MediaSource& medium) const {
    const auto given = medium.arrays()->find("pixel_values");
    const bool is_batch = given == medium.arrays()->end() || given->second.shape.size() != 4;
    const Array& pixels = is_batch ? require_array(medium, "pixel_values", {1, kAnyExtent, 3, tile_, tile_})
                                   : require_array(medium, "pixel_values", {kAnyExtent, 3, tile_, tile_});
    std::vector<std::span<const float>> tiles;
    const size_t size = size_t{3} * tile_ * tile_;
    for (size_t first = 0; first < pixels.values.size(); first += size) {
      const auto tile = std::span(pixels.values).subspan(first, size);
      if (std::ranges::any_of(tile, [](float value) { return value != 0; })) tiles.push_back(tile);
    }
    if (tiles.empty()) fail(ErrorKind::invalid_argument, "pixel_values is all zeros, which stand for padding");
    const auto mask = medium.arrays()->find("pixel_attention_mask");
    if (mask != medium.arrays()->end() &&
        std::ranges::count(mask->second.values, 1.0F) != std::ssize(tiles) * tile_ * tile_) {
      fail(ErrorKind::unsupported,
           "pixel_attention_mask must be 1 over the whole of each tile; resize, and do not pad");
    }
    return tiles;
  }

  MediaPlan plan_ready_made(const MediaSource& medium) const {
    allow_arrays(medium, {"pixel_values", "pixel_attention_mask", "rows", "cols"});
    const std::vector<std::span<const float>> tiles = find_tiles(medium);
    const auto count = static_cast<int>(tiles.size());
    const auto read_count = [&](const char* name) {
      const auto found = medium.arrays()->find(name);
      if (found == medium.arrays()->end() || found->second.values.size() != 1) return 0;
      return static_cast<int>(std::clamp<float>(found->second.values.front(), 0, static_cast<float>(count)));
    };
    const int lines = read_count("rows");
    const int across = read_count("cols");
    const bool is_known = medium.kind() == MediaKind::image && int64_t{lines} * across == count - 1;
    MediaPlan plan = is_known ? lay_out(lines, across) : lay_out(1, count - 1);
    if (!is_known) plan.lacking_arrays = "an image's rows and cols that match its tiles";
    plan.preprocess = [this, tiles]() -> RunArrays {
      return [this, tiles](int run) { return as_arrays({tiles[run].begin(), tiles[run].end()}); };
    };
    return plan;
  }

  int tile_;  // its side, in pixels
  int tile_rows_;
  Token image_token_;
  std::string image_text_;
  Sizing pictures_;
  Sizing frames_;
  bool splits_;
  int most_frames_;
};

}  // namespace

std::unique_ptr<MediaProcessor> load_smolvlm_processor(const ProcessorFiles& files) {
  if (files.image.keys().empty()) {
    fail(ErrorKind::bad_checkpoint, "this model has no preprocessor_config.json; get a complete copy to give it media");
  }
  return std::make_unique<SmolVlmProcessor>(files, SmolVlmSizes::read(files.model),
                                            files.video.keys().empty() ? files.image : files.video);
}

}  // namespace impasto
