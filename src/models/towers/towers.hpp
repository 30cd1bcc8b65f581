#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/sight.hpp"
#include "core/config.hpp"
#include "impasto/media.hpp"
#include "impasto/options.hpp"

// What a family gives so that its models take media. A MediaProcessor plans and preprocesses on the host, on any
// thread, and lasts as long as the tokenizer. Towers hold weights on the device, and come and go with their Network.

namespace impasto {

class Tokenizer;
class TowerPass;

inline constexpr std::array kMediaKinds = {MediaKind::image, MediaKind::video, MediaKind::audio};

/// Tensors under the names and in the shapes that transformers' processor gives them for one medium.
using Arrays = std::map<std::string, Array>;
/// Gives the part of them that one run needs, from what is more compact, such as 8-bit pixels. The medium and the
/// processor outlive it.
using RunArrays = std::function<Arrays(int run)>;

/// Where the rows of a run lie, for a model that rotates by time, height and width. From the run's first position p,
/// row (y, x) is at (p + time, p + y, p + x), and what follows the run is at p + advance.
struct FeatureGrid {
  int height = 1;
  int width = 1;
  int time = 0;
  int advance = 1;
};

/// Consecutive positions whose embeddings come from a tower, in one go: a picture, a tile, a frame or a sound.
struct FeatureRun {
  std::string text;  ///< What stands before it.
  int rows = 0;
  Sight sight = Sight::causal;
  std::optional<FeatureGrid> grid;  ///< Absent: its rows count on as text does.
};

/// What takes the place of one medium's placeholder.
struct MediaPlan {
  std::vector<FeatureRun> runs;
  std::string closing_text;
  /// Decodes and preprocesses. It is called at most once, while the processor, the medium and the options still live,
  /// and not at all if a cache has the features.
  std::function<RunArrays()> preprocess;
  /// The ready-made arrays, if any, for want of which the texts are unknown. Only an expanded prompt will do then.
  std::string lacking_arrays;
};

/// What a chat template leaves where a medium goes.
struct Placeholder {
  std::string text;  ///< One added token; or plain text, which counts only in a request that brings such a medium.
  Token filler = 0;  ///< The id at the positions of features.
  /// What to put into a message's text if the template does not write the placeholder itself. Empty is `text`.
  std::string in_message;
  std::optional<std::pair<Token, Token>> frame;  ///< Tokens that are replaced with it, if they stand on its two sides.
};

/// The settings for one kind of medium.
struct ProcessorConfig : Config {
  std::vector<float> image_mean;  ///< For red, green and blue; empty if the file has none.
  std::vector<float> image_std;
};

/// What a checkpoint says about preprocessing. Files that it lacks are empty objects.
struct ProcessorFiles {
  static ProcessorFiles load(const std::filesystem::path& folder, const Tokenizer& tokenizer);

  /// How the tokenizer spells the id that `config` has at `key`.
  std::string spell(const Config& config, std::string_view key, std::optional<Token> fallback = {}) const;

  Config model;           ///< config.json.
  Config processor;       ///< processor_config.json.
  ProcessorConfig image;  ///< Its image_processor, or else preprocessor_config.json.
  ProcessorConfig video;  ///< Its video_processor, or else video_preprocessor_config.json, or else the latter again.
  ProcessorConfig audio;  ///< Its feature_extractor, or else preprocessor_config.json.
  const Tokenizer* tokenizer = nullptr;  ///< It outlives the processor.
};

class MediaProcessor {
 public:
  MediaProcessor() = default;
  MediaProcessor(const MediaProcessor&) = delete;
  MediaProcessor& operator=(const MediaProcessor&) = delete;
  virtual ~MediaProcessor() = default;

  /// Absent for a kind that the model does not take.
  virtual std::optional<Placeholder> placeholder(MediaKind kind) const = 0;
  /// The names of the media options that it heeds. The others are refused.
  virtual std::vector<std::string_view> options() const = 0;
  /// Quick, and in little memory: it goes by the medium's header. It checks the shapes of ready-made arrays.
  virtual MediaPlan plan(const MediaSource& medium, const GenerationOptions& options) const = 0;
};

class Towers {
 public:
  Towers() = default;
  Towers(const Towers&) = delete;
  Towers& operator=(const Towers&) = delete;
  virtual ~Towers() = default;

  /// Whether the checkpoint has the weights for it.
  virtual bool takes(MediaKind kind) const = 0;
  /// The features of one run: its rows one after another, each as MediaRows describes.
  virtual std::vector<float> encode(TowerPass& pass, MediaKind kind, const Arrays& arrays) const = 0;
};

}  // namespace impasto
