#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "impasto/model.hpp"

// ACE-Step 1.5's planner: from a caption and lyrics to a song's metadata and its audio codes, five for each second.
// docs/music.md describes the modes, the fields and the results.

namespace impasto::music {

inline constexpr std::string_view kDefaultPlanner = "ACE-Step/Ace-Step1.5/acestep-5Hz-lm-1.7B";
inline constexpr int kCodesPerSecond = 5;
inline constexpr int kCodebookSize = 64000;

enum class Mode : uint8_t {
  generate,    ///< A caption and lyrics to metadata and codes.
  plan,        ///< The same, as far as the metadata.
  understand,  ///< Codes to metadata and lyrics.
  inspire,     ///< A query to metadata and lyrics.
  format,      ///< A rough caption and lyrics to metadata and tidy lyrics.
  score,       ///< How well codes fit a caption, lyrics and metadata.
  complete,    ///< Continues a prompt that the caller has formatted.
};

std::string_view name_of(Mode mode);
Mode mode_named(std::string_view name);

/// Each field as the planner spells it; empty where there is none.
struct Metadata {
  std::string bpm;
  std::string caption;
  std::string duration;  ///< In whole seconds.
  std::string genres;
  std::string keyscale;
  std::string language;
  std::string timesignature;

  bool operator==(const Metadata&) const = default;
  /// bpm and duration are numbers if they read as such.
  std::string to_json() const;
};

/// What any mode is asked. One that has no use for a field refuses it, unless it has its default.
struct Request {
  std::string caption;
  std::string lyrics;
  std::string query;
  bool instrumental = false;
  std::string audio_codes;  ///< As token text, or as numbers with commas between them.
  std::string prompt;
  std::string phase = "plan";

  std::optional<int> bpm;
  std::optional<double> duration;
  std::string keyscale;
  std::string timesignature;
  std::string language;
  std::string genres;
  std::string fixed_caption;

  std::string infer_type = "llm_dit";
  bool use_cot_metas = true;
  bool use_cot_caption = true;
  bool use_cot_language = true;
  bool use_constrained_decoding = true;
  bool trace = false;
  bool stop_at_reasoning = false;
  std::string genres_vocab;  ///< The text of a word list, not its path.
  std::optional<int> max_duration;
  std::optional<int> max_tokens;

  std::optional<float> temperature;
  std::optional<float> metadata_temperature;
  std::optional<float> codes_temperature;
  int top_k = 0;
  float top_p = 1;
  float repetition_penalty = 1;
  float cfg_scale = 1;
  std::string negative_prompt;
  bool use_legacy_cfg_prompt = false;

  int batch = 1;
  std::optional<uint64_t> seed;
  std::vector<uint64_t> seeds;

  /// In thousandths of the whole call, after each token, on the calling thread. It may throw to cancel.
  ProgressCallback progress;
  NoticeCallback notice;  ///< Also gets the lines of a trace.
};

/// A request with the sampling of ACE-Step's application, as the command line and the server use it: top_p 0.9, and
/// cfg_scale 2 for codes. Request's own defaults are those of ACE-Step's library.
Request application_request(Mode mode);

/// The fields that a mode takes, from the one table that makes the flags and the JSON keys.
std::vector<OptionInfo> describe_fields(Mode mode);
/// Sets one field from the words that follow its flag.
void set_field(Request& request, std::string_view name, std::span<const std::string> words);
/// Sets the fields that a JSON object names. An unknown key is an error, and null changes nothing.
void set_fields(Request& request, std::string_view json_object);
/// Refuses what no planner could do. Every call checks; this lets a caller learn of it before loading.
void check_request(Mode mode, const Request& request);

/// The result of generate and plan.
struct Song {
  Metadata metadata;
  std::vector<std::vector<int>> codes;  ///< One list for each item of the batch; empty ones for a plan.
  uint64_t seed = 0;                    ///< Of the plan.
  std::vector<uint64_t> seeds;          ///< Of each item's codes.
  bool is_cut = false;                  ///< A token limit ended it, which only a song of no set length can meet.
  double plan_seconds = 0;
  std::optional<double> codes_seconds;
  std::string error;  ///< Empty on success.
  ErrorKind error_kind = ErrorKind::internal;

  void throw_if_failed() const;
  /// With ACE-Step's keys: metadata, audio_codes, success, error and extra_outputs.
  std::string to_json() const;
};

/// The result of understand, inspire, format and complete.
struct Description {
  Metadata metadata;
  std::string lyrics;
  std::optional<bool> instrumental;  ///< For inspire.
  std::vector<int> codes;            ///< For complete.
  std::string text;                  ///< All that the planner wrote.
  uint64_t seed = 0;
  bool is_cut = false;  ///< A token limit ended it.
  double seconds = 0;

  std::string to_json() const;
};

struct Score {
  struct Part {
    std::string name;  ///< Of a field, or "lyrics".
    double value = 0;
  };

  double total = 0;  ///< From 0 to 1, like each part.
  std::vector<Part> parts;

  std::string to_json() const;
};

/// The audio stages that can take a song over.
enum class AudioStage : uint8_t {
  ace_step,         ///< The body of ACE-Step's POST /release_task.
  ace_step_params,  ///< The arguments of its GenerationParams.
  diffusers,        ///< The arguments of AceStepPipeline's call.
  acestep_cpp,      ///< A request of acestep.cpp's ace-synth.
};

/// "ace-step", "ace-step-params", "diffusers" or "acestep-cpp".
AudioStage audio_stage_named(std::string_view name);
/// The JSON object that a stage takes for one item of the song that `request` gave.
std::string hand_over(AudioStage stage, const Request& request, const Song& song, int item = 0);

/// The first prompt of a mode.
std::string build_prompt(Mode mode, const Request& request);
std::string build_codes_prompt(const Request& request, const Metadata& metadata);
/// The unconditional prompts of guidance.
std::string build_negative_plan_prompt(const Request& request);
std::string build_negative_codes_prompt(const Request& request);
/// The metadata as the codes prompt holds it.
std::string to_yaml(const Metadata& metadata);

/// Reads the metadata, lyrics and codes out of what a planner wrote.
Description parse_output(std::string_view text);
/// Token text, or numbers with commas between them. Refuses anything else, and a code beyond the codebook.
std::vector<int> read_codes(std::string_view text);
std::string to_token_text(std::span<const int> codes);

/// The paths of the folders named acestep-5Hz-lm-* in `folder`, sorted.
std::vector<std::string> find_planners(const std::string& folder);

struct PlannerOptions {
  /// The source may also be a folder that find_planners can search.
  LoadOptions load{.source = {.model = std::string(kDefaultPlanner)}};
  bool offload_to_cpu = false;  ///< The weights are on the GPU only during a call.
};

/// Copies share it, and threads may share a copy: their calls then share passes of the model.
class Planner {
 public:
  static Planner load(const PlannerOptions& options = {});
  /// Refuses a model whose tokenizer lacks the audio codes. It cannot be reloaded.
  explicit Planner(Model model);

  /// A request that check_request refuses throws. Any later failure comes back in Song::error, with the metadata if
  /// the plan was made.
  Song generate(const Request& request) const;
  Song plan(const Request& request) const;

  Description understand(const Request& request) const;
  Description inspire(const Request& request) const;
  Description format(const Request& request) const;
  Description complete(const Request& request) const;
  Score score(const Request& request) const;

  /// The JSON of any mode's result. Every failure throws.
  std::string run(Mode mode, const Request& request) const;

  /// Frees all that the planner holds, once the calls in progress have ended. Either may be repeated.
  void unload() const;
  void reload() const;
  bool is_loaded() const;
  /// The model, which stays in memory for as long as the caller keeps it.
  Model model() const;
  ModelInfo info() const;

 private:
  class State;
  explicit Planner(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

struct BenchmarkOptions {
  LoadOptions load;  ///< The source is a config.json; the weights are random.
  int prompt_tokens = 512;
  int duration = 240;
  std::vector<int> batches = {1, 8};
  int repeats = 3;
};

struct BenchmarkResult {
  ModelInfo model;
  int codes = 0;                ///< Of each item.
  std::vector<double> seconds;  ///< For each batch size: the median time of the codes phase, with its two prefills.
};

/// Times the codes phase with the application's sampling, so with guidance.
BenchmarkResult benchmark(const BenchmarkOptions& options);

}  // namespace impasto::music
