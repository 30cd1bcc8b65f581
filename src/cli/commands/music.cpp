#include "impasto/music.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::cli {
namespace {

using music::Mode;

/// Each also has a flag that names a file.
constexpr std::array kLongFields = {"lyrics", "audio_codes", "prompt", "genres_vocab"};

struct MusicCommand {
  Mode mode = Mode::generate;
  music::PlannerOptions planner;
  std::optional<music::AudioStage> stage;
  bool json = false;
};

std::string to_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

std::string flag_names(const OptionInfo& field, const std::string& prefix = "", const std::string& suffix = "") {
  std::string names = to_flag(prefix + field.name + suffix);
  for (const std::string& alias : field.aliases) names += "," + to_flag(fmt::format("{}{}{}", prefix, alias, suffix));
  return names;
}

void add_field_flags(const Flags& flags, const OptionInfo& field) {
  const std::string help =
      field.fallback.empty() ? field.help : fmt::format("{} (default: {})", field.help, field.fallback);
  if (field.arity == OptionInfo::Arity::none) {
    const Flag on = flags.words(flag_names(field), Words::none, help).group("Request");
    if (field.fallback == "on")
      flags.words(flag_names(field, "no_"), Words::none, "Turns that off").excludes(on).group("Request");
    return;
  }
  const Words count = field.arity == OptionInfo::Arity::one ? Words::one : Words::many;
  const Flag text = flags.words(flag_names(field), count, help).takes(field.value).group("Request");
  if (std::ranges::count(kLongFields, field.name) == 0) return;
  flags.words(flag_names(field, "", "_file"), Words::one, "The same from a file; - is standard input")
      .takes("FILE")
      .excludes(text)
      .group("Request");
}

/// Editors leave blanks at the end of lines and of the file, which nobody sees but which would change the song.
std::string without_trailing_blanks(std::string_view text) {
  std::string kept;
  for (const char c : text) {
    if (c == '\n' || c == '\r') kept.erase(kept.find_last_not_of(" \t") + 1);
    kept += c;
  }
  return kept.erase(kept.find_last_not_of(" \t\r\n") + 1);
}

std::string read_field_file(const std::string& name, const std::string& path) {
  std::string text = read_text_file(path);
  std::string tidy = without_trailing_blanks(without_bom(text));
  if (tidy.empty()) fail(ErrorKind::invalid_argument, "{} is empty; give a file that holds the {}", quote(path), name);
  return name == "prompt" ? text : tidy;
}

void read_field_flags(const Flags& flags, const OptionInfo& field, music::Request& request) {
  std::vector<std::string> words = flags.given(to_flag(field.name));
  if (field.arity != OptionInfo::Arity::many && !words.empty()) words = {words.back()};
  if (!flags.given(to_flag("no_" + field.name)).empty()) words = {"false"};
  if (const auto paths = flags.given(to_flag(field.name + "_file")); !paths.empty()) {
    words = {read_field_file(field.name, paths.back())};
  }
  if (!words.empty()) music::set_field(request, field.name, words);
}

bool is_bar_hidden() {
  const char* value = std::getenv("ACESTEP_DISABLE_TQDM");  // NOLINT(concurrency-mt-unsafe)
  std::string word = value == nullptr ? "" : value;
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word == "1" || word == "true" || word == "yes" || word == "on";
}

music::Request read_request(const Flags& flags, Mode mode) {
  music::Request request = music::application_request(mode);
  for (const std::string& word : flags.given("--request")) {
    music::set_fields(request, without_bom(word).starts_with('{') ? word : read_text_file(word));
  }
  for (const OptionInfo& field : music::describe_fields(mode)) read_field_flags(flags, field, request);
  music::check_request(mode, request);
  return request;
}

std::string to_lines(const music::Metadata& metadata) {
  const std::string yaml = music::to_yaml(metadata);
  return (yaml.empty() ? "" : yaml + "\n") + (metadata.genres.empty() ? "" : "genres: " + metadata.genres + "\n");
}

void print_song(const MusicCommand& command, const music::Request& request, const music::Song& song) {
  if (command.json) print_result(song.to_json() + "\n");
  song.throw_if_failed();
  if (command.json) return;
  if (!command.stage) print_result(to_lines(song.metadata));
  for (int item = 0; item < std::ssize(song.codes); ++item) {
    if (command.stage) {
      print_result(music::hand_over(*command.stage, request, song, item) + "\n");
    } else if (song.codes_seconds) {
      print_result(fmt::format("audio_codes: {}\n", fmt::join(song.codes[item], ",")));
    }
  }
  if (!request.seed) print_aside(fmt::format("Seeds: {}\n", fmt::join(song.seeds, " ")));
}

std::string to_lines(const music::Description& description) {
  return to_lines(description.metadata) + (description.lyrics.empty() ? "" : "\n" + description.lyrics + "\n");
}

std::string to_lines(const music::Score& score) {
  std::string lines;
  for (const music::Score::Part& part : score.parts) lines += fmt::format("{}: {:.4f}\n", part.name, part.value);
  return lines + fmt::format("total: {:.4f}\n", score.total);
}

std::string text_of(const music::Planner& planner, Mode mode, const music::Request& request) {
  if (mode == Mode::understand) return to_lines(planner.understand(request));
  if (mode == Mode::inspire) return to_lines(planner.inspire(request));
  if (mode == Mode::format) return to_lines(planner.format(request));
  if (mode == Mode::score) return to_lines(planner.score(request));
  return planner.complete(request).text + "\n";
}

int run(MusicCommand command, music::Request request) {
  const Mode mode = command.mode;
  Source& source = command.planner.load.source;
  attach_console(source, false);
  if (is_bar_hidden()) source.progress = nullptr;
  request.progress = source.progress;
  request.notice = source.notice;
  const music::Planner planner = music::Planner::load(command.planner);
  if (mode == Mode::generate || mode == Mode::plan) {
    print_song(command, request, mode == Mode::plan ? planner.plan(request) : planner.generate(request));
  } else {
    print_result(command.json ? planner.run(mode, request) + "\n" : text_of(planner, mode, request));
  }
  return 0;
}

void define_mode(const Flags& music_flags, Mode mode, const std::string& help) {
  const Flags flags = music_flags.command(std::string(name_of(mode)), help);
  const auto command = std::make_shared<MusicCommand>(MusicCommand{.mode = mode});
  for (const OptionInfo& field : music::describe_fields(mode)) add_field_flags(flags, field);
  flags.words("--request", Words::one_each_time, "Fields as a JSON object, or a file of one; flags override them")
      .takes("JSON")
      .group("Request");
  const Flag json = flags.toggle("--json", command->json, "Prints the result as one JSON object");
  if (mode == Mode::generate || mode == Mode::plan) {
    flags.words("--format", Words::one, "Prints the request that an audio stage takes, one line of JSON for each item")
        .takes("ace-step|ace-step-params|diffusers|acestep-cpp")
        .excludes(json);
  }
  add_load_flags(flags, command->planner.load);
  flags.runs([=] {
    if (const auto names = flags.given("--format"); !names.empty())
      command->stage = music::audio_stage_named(names.back());
    return run(*command, read_request(flags, mode));
  });
}

void define_models(const Flags& flags) {
  const auto folder = std::make_shared<std::string>("checkpoints");
  flags.value("folder", *folder, "Where to look").shows_default();
  flags.runs([=] {
    for (const std::string& planner : music::find_planners(*folder)) print_result(planner + "\n");
    return 0;
  });
}

int run_bench(music::BenchmarkOptions options) {
  attach_console(options.load.source, false);
  const music::BenchmarkResult result = music::benchmark(options);
  print_result(fmt::format("Model:    {}, {} of random weights\nDevice:   {}\n", result.model.model_type,
                           format_bytes(result.model.weight_bytes), result.model.device));
  for (size_t index = 0; index < result.seconds.size(); ++index) {
    const double seconds = result.seconds[index];
    print_result(fmt::format("Batch {}:  {} codes each in {:.3f} s, {:.3f} ms a step, {:.2f}x\n",
                             options.batches[index], result.codes, seconds, seconds / result.codes * 1e3,
                             seconds / result.seconds.front()));
  }
  return 0;
}

void define_bench(const Flags& flags) {
  const auto options = std::make_shared<music::BenchmarkOptions>();
  options->load.source.model = "config.json";
  flags.value("--duration", options->duration, "Of the song, in seconds").shows_default();
  flags.value("--prompt-tokens", options->prompt_tokens, "The length of the random prompt").shows_default();
  flags.value("--batch", options->batches.back(), "The batch to compare with a single song").shows_default();
  flags.value("--repeats", options->repeats, "How many runs the medians are of").shows_default();
  add_load_flags(flags, options->load);
  flags.runs([=] { return run_bench(*options); });
}

void define(const Flags& flags) {
  define_mode(flags, Mode::generate, "From a caption and lyrics to metadata and audio codes");
  define_mode(flags, Mode::plan, "From a caption and lyrics to metadata");
  define_mode(flags, Mode::understand, "From audio codes to metadata and lyrics");
  define_mode(flags, Mode::inspire, "From an idea to metadata and lyrics");
  define_mode(flags, Mode::format, "From a rough caption and lyrics to metadata and tidy lyrics");
  define_mode(flags, Mode::score, "How well audio codes fit a caption, lyrics and metadata");
  define_mode(flags, Mode::complete, "Continues a prompt that is formatted already");
  define_models(flags.command("models", "Lists the planners in a folder"));
  define_bench(flags.command("bench", "Times the codes phase, with random weights in the shape of a config.json"));
}

const Command kCommand("music", "Plans songs for ACE-Step 1.5's audio stage", define);

}  // namespace
}  // namespace impasto::cli
