#include "engine/media/prompt_media.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include <fmt/format.h>

#include "core/digest.hpp"
#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "engine/media/expansion.hpp"
#include "engine/media/feature_store.hpp"
#include "media/limits.hpp"
#include "media/source.hpp"
#include "models/towers/tower_pass.hpp"

namespace impasto {
namespace {

/// Stands for all that a medium's features depend on, but for the model.
std::string content_key(const MediaSource& source, const GenerationOptions& options) {
  std::string key = to_hex(source.digest());
  if (source.kind() == MediaKind::audio) return key;
  key += fmt::format(" {} {} {}", options.min_pixels.value_or(0), options.max_pixels.value_or(0),
                     options.max_soft_tokens.value_or(0));
  if (source.kind() == MediaKind::video) return fmt::format("{} {}", key, options.fps);
  const int splitting = options.do_image_splitting ? static_cast<int>(*options.do_image_splitting) : -1;
  return fmt::format("{} {} {}", key, splitting, fmt::join(options.resize_shape, "x"));
}

class ExpandedMedia : public PromptMedia {
 public:
  ExpandedMedia(const LoadedModel& model, Request& request)
      : text_(model.text),
        options_(request.options),
        cache_(request.vision_cache ? request.vision_cache : model.media.cache) {
    for (PlacedMedium& placed : expand_placeholders(model, request.prompt, request.media, options_)) {
      add(std::move(placed), model.media.serial);
    }
  }

  std::span<const MediaRun> runs() const override { return runs_; }

  bool has_coordinates() const override {
    return std::ranges::any_of(places_, [](const Place& place) { return place.grid.has_value(); });
  }

  Coordinates coordinates(int position) const override {
    const auto after = std::ranges::upper_bound(runs_, position, {}, &MediaRun::first);
    if (after == runs_.begin()) return {position, position, position};
    const MediaRun& run = after[-1];
    const Place& place = places_[after - runs_.begin() - 1];
    const int row = position - run.first;
    if (place.grid && position < run.end) {
      const int width = place.grid->width;
      return {place.start + place.grid->time, place.start + row / width, place.start + row % width};
    }
    const int all = place.start + (place.grid ? place.grid->advance + position - run.end : row);
    return {all, all, all};
  }

  void preprocess() override {
    for (Medium& medium : media_) {
      const auto preprocess_medium = std::exchange(medium.preprocess, nullptr);
      if (!preprocess_medium) continue;
      medium.features = cache_->store().find(medium.cache_key);
      if (medium.features) continue;
      medium.arrays = preprocess_medium();
      medium.features = std::make_shared<Features>(medium.runs);
    }
  }

  bool encode(const LoadedModel& model, int first, int end) override {
    constexpr double kSecondsBeforePause = 0.25;
    const Stopwatch clock;
    std::optional<TowerPass> pass;
    for (size_t index = first_run_after(first); index < runs_.size() && runs_[index].first < end; ++index) {
      const Place& place = places_[index];
      Medium& medium = media_[place.medium];
      if (medium.arrays && !medium.is_encoded) adopt_cached(medium);
      std::vector<float>& features = (*medium.features)[place.run];
      if (!features.empty()) continue;
      if (pass && clock.seconds() > kSecondsBeforePause) return false;
      if (!pass) pass.emplace(*model.backend);
      features = model.network->towers->encode(*pass, medium.source.kind(), medium.arrays(place.run));
      medium.is_encoded = true;
      if (std::ranges::any_of(*medium.features, &std::vector<float>::empty)) continue;
      medium.arrays = nullptr;
      cache_->store().add(medium.cache_key, medium.features);
    }
    return true;
  }

  void add_rows(int first, int end, int first_row, std::vector<MediaRows>& rows) const override {
    for (size_t index = first_run_after(first); index < runs_.size() && runs_[index].first < end; ++index) {
      const MediaRun& run = runs_[index];
      std::vector<float>& features = (*media_[places_[index].medium].features)[places_[index].run];
      const int count = run.end - run.first;
      const Tensor all = Tensor::dense(features.data(), DType::f32, count, static_cast<int>(features.size() / count));
      const int from = std::max(first, run.first);
      rows.push_back({first_row + from - first, all.row_slice(from - run.first, std::min(end, run.end) - from)});
    }
  }

  MediaStatistics statistics() const override {
    const auto encoded = static_cast<int>(std::ranges::count(media_, true, &Medium::is_encoded));
    return {.encoded = encoded, .reused = given_ - encoded};
  }

 private:
  /// One that a prompt has twice is here once.
  struct Medium {
    Media source;
    std::string cache_key;
    size_t runs = 0;
    std::function<RunArrays()> preprocess;
    RunArrays arrays;  // while any of its features are missing
    std::shared_ptr<Features> features;
    bool is_encoded = false;
  };

  struct Place {
    size_t medium = 0;
    int run = 0;    // of that medium
    int start = 0;  // the coordinate that text would have there
    std::optional<FeatureGrid> grid;
  };

  void add(PlacedMedium placed, uint64_t model_serial) {
    ++given_;
    const std::string key = content_key(placed.medium.source(), options_);
    const std::string cache_key = fmt::format("{} {}/{}", model_serial, key, options_.apc_tenant);
    const auto medium = static_cast<size_t>(std::ranges::find(media_, cache_key, &Medium::cache_key) - media_.begin());
    if (medium == media_.size()) {
      media_.push_back({placed.medium, cache_key, placed.plan.runs.size(), std::move(placed.plan.preprocess)});
    }
    for (int index = 0; index < std::ssize(placed.plan.runs); ++index) {
      const FeatureRun& run = placed.plan.runs[index];
      const int first = placed.firsts[index];
      if (!runs_.empty() && first < runs_.back().end) {
        fail(ErrorKind::invalid_argument, "the prompt has one medium inside another; give each its own arrays");
      }
      places_.push_back({medium, index, coordinates(first)[0], run.grid});
      runs_.push_back({first, first + run.rows, fmt::format("{} {}:{}", key, index, run.rows), run.sight});
    }
  }

  size_t first_run_after(int position) const {
    return std::ranges::upper_bound(runs_, position, {}, &MediaRun::end) - runs_.begin();
  }

  /// Requests that come together with the same medium all miss the cache, but only the first needs the tower.
  void adopt_cached(Medium& medium) {
    std::shared_ptr<Features> features = cache_->store().find_again(medium.cache_key);
    if (!features) return;
    medium.features = std::move(features);
    medium.arrays = nullptr;
  }

  std::shared_ptr<const TextModel> text_;  // plans refer to its processor, and to the options
  GenerationOptions options_;
  std::shared_ptr<VisionCache> cache_;
  std::vector<Medium> media_;
  std::vector<MediaRun> runs_;
  std::vector<Place> places_;  // of the runs
  int given_ = 0;
};

}  // namespace

std::shared_ptr<PromptMedia> expand_media(const LoadedModel& model, Request& request) {
  check_media_count(request.media.size());
  for (const Media& medium : request.media) require_media(model, medium.kind());
  check_media_options(model, request.options);
  if (model.info.media.empty()) return nullptr;
  notify_of_idle_options(request);
  auto media = std::make_shared<ExpandedMedia>(model, request);
  return request.media.empty() ? nullptr : media;
}

}  // namespace impasto
