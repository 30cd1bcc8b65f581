#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/error.hpp"
#include "impasto/load.hpp"
#include "impasto/media.hpp"

// Making and editing pictures with FLUX.2 klein, Bonsai and Ideogram 4. docs/images.md has the fields and the limits.

namespace impasto::image {

inline constexpr std::string_view kDefaultPipeline = "black-forest-labs/FLUX.2-klein-4B";
inline constexpr size_t kMostReferences = 8;

/// An absent value or an empty name takes the model's default. The functions are called on the caller's thread, and
/// what they throw ends the request.
struct Request {
  std::string prompt;
  std::vector<Media> references;  ///< The pictures to edit.
  std::optional<int> width;
  std::optional<int> height;
  std::optional<int> steps;
  std::optional<float> guidance;
  std::optional<uint64_t> seed;

  /// For klein: the references see only each other and are read once, as 9b-kv was trained.
  std::optional<bool> reference_cache;

  // For Ideogram 4 alone.
  std::string sampler_preset;
  bool auto_json_caption = true;       ///< Wraps plain text in a caption.
  std::string prompt_expansion_model;  ///< A language model that writes the caption: a folder or a Hub id.

  /// In place of the seed's: for each 16 by 16 pixels, line after line, all channels of the transformer's input.
  std::vector<float> noise;
  /// Sees the latents after each step, laid out as the noise is.
  std::function<void(int step, std::span<const float> latents)> on_step;
  ProgressCallback progress;
  NoticeCallback notice;
  /// Called often, also while the request waits for its turn, so that it can be cancelled within a step.
  std::function<void()> check;
};

/// Sets the fields that a JSON object names; "size" is "WIDTHxHEIGHT". An unknown key is an error, and null is ignored.
void set_fields(Request& request, std::string_view json_object);
/// Sets one of them from the text of a flag or a form.
void set_field(Request& request, std::string_view name, const std::string& text);

/// Refuses what no model could make. A request is checked anyway; this lets a caller learn of it before loading.
void check_request(const Request& request);

struct Timing {
  std::string name;
  double seconds = 0;
};

struct Result {
  Image image;
  std::string prompt;
  std::string revised_prompt;  ///< The caption that the model read, if that is not the prompt.
  uint64_t seed = 0;
  int steps = 0;
  float guidance = 0;  ///< Of the first step.
  std::string sampler_preset;
  std::string variant;
  int prompt_tokens = 0;
  double peak_memory = 0;      ///< In gigabytes.
  std::vector<Timing> stages;  ///< "text", "references", "denoising" and "decoding".
  float last_guidance = 0;     ///< A preset lowers it for the last steps.

  /// With the prompt, the seed and the other settings as text chunks.
  std::string to_png() const;
  /// All but the pixels, and the path if they were saved.
  std::string to_json(const std::filesystem::path& path = {}) const;
};

/// Refuses a path at which save() could not write. It leaves nothing behind.
void check_output(const std::filesystem::path& path);

enum class IfPresent : uint8_t {
  replace,
  renumber,  ///< Takes the first free name among NAME-2.png, NAME-3.png and so on.
};

/// Writes the PNG, which appears only once it is whole, and returns its path. Missing folders are made.
std::filesystem::path save(const Result& result, const std::filesystem::path& path, IfPresent if_present);

struct Info {
  std::string family;   ///< "flux2", "bonsai" or "ideogram4".
  std::string variant;  ///< Such as "flux2-klein-base-4b", from the configs.
  bool can_edit = false;
  int steps = 0;  ///< The default, as is the guidance.
  float guidance = 1;
  std::string device;  ///< For people.
  uint64_t weight_bytes = 0;
  std::string weight_format;  ///< Of the transformer.
};

struct PipelineMetrics {
  int running = 0;
  int waiting = 0;
  uint64_t images = 0;
  uint64_t steps = 0;
};

/// An image model on a device. Copies share it, and threads may share a copy: their requests take turns.
class Pipeline {
 public:
  /// Whatever is wrong with `first`, a request that the caller means to make, is refused before any weights are
  /// fetched, and its caption writer is loaded too. With random_weights, the source may also be one JSON file that
  /// holds the configs.
  static Pipeline load(const LoadOptions& options, const Request* first = nullptr);

  const Info& info() const;
  Result generate(const Request& request) const;
  /// Never waits for a request.
  PipelineMetrics metrics() const;

 private:
  struct State;
  explicit Pipeline(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// Whether Model::load failed because its source holds an image model.
bool is_pipeline_error(const Error& error);

/// Medians over the repeats.
struct BenchmarkResult {
  Info model;
  int width = 0;
  int height = 0;
  int steps = 0;
  double seconds = 0;  ///< From the request to its pixels.
  std::vector<Timing> stages;
  std::vector<Timing> phases;  ///< Of one step, with each operation timed on its own.
  uint64_t peak_memory = 0;

  std::string to_json() const;
};

/// Times a request after making it once. A source that is a JSON file gets random weights.
BenchmarkResult benchmark(LoadOptions options, const Request& request, int repeats);

}  // namespace impasto::image
