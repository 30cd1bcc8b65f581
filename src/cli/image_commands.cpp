#include "cli/image_commands.hpp"

#include <array>
#include <filesystem>
#include <limits>
#include <optional>

#include <fmt/format.h>

#include "checkpoint/names.hpp"
#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/interrupt.hpp"
#include "core/error.hpp"

namespace impasto::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAnyPrompt = "A lighthouse at dusk";

constexpr std::array kImageFlags = {"--task",
                                    "--output",
                                    "--size",
                                    "--guidance",
                                    "--prompt-expansion-model",
                                    "--sampler-preset",
                                    "--no-auto-json-caption",
                                    "--reference-cache"};
/// Besides the options of the table.
constexpr std::array kTextFlags = {"--system",
                                   "--chat",
                                   "--raw",
                                   "--live",
                                   "--describe-schema",
                                   "--processor-kwargs",
                                   "--audio",
                                   "--video",
                                   "--prompt-tokens",
                                   "--batch",
                                   "--commit-tokens",
                                   "--music",
                                   "--max-request-tokens",
                                   "--cached-conversations",
                                   "--cache-dir-size"};

std::optional<std::string> last_word(const Flags& flags, const std::string& flag) {
  const std::vector<std::string> words = flags.given(flag);
  return words.empty() ? std::nullopt : std::optional(words.back());
}

/// Whether a flag with two choices has the second.
bool is_second(const Flags& flags, const std::string& flag, std::string_view first, std::string_view second) {
  const std::string word = last_word(flags, flag).value_or(std::string(first));
  if (lowercase(word) == first || lowercase(word) == second) return lowercase(word) == second;
  fail(ErrorKind::invalid_argument, "{} must be {} or {}, not {}", flag, first, second, quote(word));
}

void refuse_text_flags(const Flags& flags) {
  std::vector<std::string> names(kTextFlags.begin(), kTextFlags.end());
  for (const OptionInfo& info : describe_options()) {
    if (info.name != "seed" && info.name != "max_denoising_steps") names.push_back(to_flag(info.name));
  }
  std::erase_if(names, [&](const std::string& name) { return flags.given(name).empty(); });
  if (names.empty()) return;
  fail(ErrorKind::invalid_argument, "{} cannot be used for an image; leave {} out", fmt::join(names, ", "),
       names.size() == 1 ? "it" : "them");
}

image::Request read_request(const Flags& flags, std::string prompt) {
  image::Request request{.prompt = std::move(prompt)};
  if (const auto steps = last_word(flags, "--max-denoising-steps")) image::set_field(request, "steps", *steps);
  for (const char* name : {"size", "steps", "guidance", "seed", "sampler_preset", "prompt_expansion_model"}) {
    if (const auto word = last_word(flags, to_flag(name))) image::set_field(request, name, *word);
  }
  if (!flags.given("--reference-cache").empty()) request.reference_cache = true;
  request.auto_json_caption = flags.given("--no-auto-json-caption").empty();
  for (const std::string& object : flags.given("--gen-kwargs")) image::set_fields(request, object);
  return request;
}

void read_references(const Flags& flags, image::Request& request) {
  const std::vector<std::string> locations = flags.given("--image");
  if (is_second(flags, "--task", "generate", "edit") == locations.empty()) {
    fail(ErrorKind::invalid_argument, "{}",
         locations.empty() ? "--task edit has nothing to edit; add --image FILE"
                           : "--image names a picture to edit; add --task edit, or leave it out");
  }
  if (locations.empty() && request.reference_cache) {
    fail(ErrorKind::invalid_argument, "--reference-cache is for --task edit; leave it out");
  }
  for (const std::string& location : locations) request.references.push_back(Media::open(MediaKind::image, location));
}

fs::path usual_output(const image::Request& request, uint64_t seed) {
  return fs::path("outputs") / fmt::format("{}-{}.png", request.references.empty() ? "image" : "edit", seed);
}

void print_saved(const image::Result& result, const fs::path& path, bool json) {
  if (json) {
    print_result(result.to_json(path) + "\n");
    return;
  }
  print_result(fmt::format("Saved {} seed={} size={}x{} steps={} variant={}\n", path.string(), result.seed,
                           result.image.width, result.image.height, result.steps, result.variant));
}

std::string table_of(std::string_view heading, const std::vector<image::Timing>& timings) {
  std::string text = fmt::format("\n{:<22}{:>12}\n", heading, "ms");
  for (const auto& [name, seconds] : timings) text += fmt::format("{:<22}{:>12.1f}\n", name, seconds * 1e3);
  return text;
}

}  // namespace

void add_image_flags(const Flags& flags, ImageUse use) {
  const auto add = [&](const char* name, const char* value, const std::string& help) {
    flags.words(name, *value == '\0' ? Words::none : Words::one, help).takes(value).group("Images");
  };
  add("--output-modality", "text|image", fmt::format("With image, the default model is {}", image::kDefaultPipeline));
  add("--size", "WxH", "Sides of 256 to 2048, in steps of 16 (default: 512x512; for an edit, the first picture's)");
  add("--guidance", "X", "How hard to follow the prompt; 1 is no guidance (default: the model's)");
  add("--sampler-preset", "NAME", "Ideogram 4: V4_DEFAULT_20, V4_QUALITY_48 or V4_TURBO_12");
  if (use == ImageUse::timing) return;
  add("--reference-cache", "", "klein 9b-kv: reads the pictures to edit once, and apart from the rest");
  add("--prompt-expansion-model", "MODEL", "Ideogram 4: a language model that writes the JSON caption");
  add("--no-auto-json-caption", "", "Ideogram 4: passes plain text on as it is");
  if (use == ImageUse::serving) return;
  add("--task", "generate|edit", "An edit starts from the pictures of --image (default: generate)");
  add("--output", "FILE", "The PNG to write (default: outputs/image-SEED.png or outputs/edit-SEED.png)");
}

bool wants_image(const Flags& flags) {
  if (is_second(flags, "--output-modality", "text", "image")) {
    refuse_text_flags(flags);
    return true;
  }
  for (const char* flag : kImageFlags) {
    if (flags.given(flag).empty()) continue;
    fail(ErrorKind::invalid_argument, "{} is for making images; add --output-modality image, or leave it out", flag);
  }
  return false;
}

void choose_image_model(const Flags& flags, Source& source) {
  if (flags.given("--model").empty()) source.model = image::kDefaultPipeline;
}

image::Request read_image_defaults(const Flags& flags) {
  refuse_text_flags(flags);
  return read_request(flags, kAnyPrompt);
}

int make_image(const Flags& flags, ImageCommand command) {
  const std::string prompt = fmt::format("{}", fmt::join(command.prompts, " "));
  image::Request request = read_request(flags, prompt);
  if (command.prompts.empty() && request.prompt.empty()) {
    fail(ErrorKind::invalid_argument, "there is nothing to draw; give --prompt TEXT or --prompt-file FILE");
  }
  if (!command.prompts.empty() && request.prompt != prompt) {
    fail(ErrorKind::invalid_argument, "--gen-kwargs has a prompt too; give only one");
  }
  read_references(flags, request);
  std::optional<fs::path> output;
  if (const auto word = last_word(flags, "--output")) output = expand_home(*word);
  image::check_output(output.value_or(usual_output(request, std::numeric_limits<uint64_t>::max())));  // no name in use

  Source& source = command.load.source;
  choose_image_model(flags, source);
  attach_console(source, command.verbose);
  request.progress = source.progress;
  request.notice = source.notice;
  const image::Pipeline pipeline = image::Pipeline::load(command.load, &request);
  if (command.verbose) {
    print_aside(fmt::format("Device: {}, {} weights\n", pipeline.info().device, pipeline.info().weight_format));
  }
  const image::Result result = pipeline.generate(request);
  if (command.verbose && !result.revised_prompt.empty()) {
    print_aside(fmt::format("Caption: {}\n", result.revised_prompt));
  }

  const DeferredSignals until_saved;  // before this, Ctrl-C ends the process at once and leaves nothing behind
  print_saved(result,
              output ? image::save(result, *output, image::IfPresent::replace)
                     : image::save(result, usual_output(request, result.seed), image::IfPresent::renumber),
              command.json);
  return 0;
}

int time_image(const Flags& flags, LoadOptions load, int repeats, bool json) {
  choose_image_model(flags, load.source);
  attach_console(load.source, true);
  const image::BenchmarkResult result = image::benchmark(load, read_request(flags, kAnyPrompt), repeats);
  if (json) {
    print_result(result.to_json() + "\n");
    return 0;
  }
  print_result(fmt::format(
      "Model:    {}, {} of {} weights\nDevice:   {}\nPicture:  {:.3f} s for {}x{} in {} steps\nMemory:   {} at its "
      "peak\n{}{}",
      result.model.variant, format_bytes(result.model.weight_bytes), result.model.weight_format, result.model.device,
      result.seconds, result.width, result.height, result.steps, format_bytes(result.peak_memory),
      table_of("Stage", result.stages), table_of("Phase of a step", result.phases)));
  return 0;
}

}  // namespace impasto::cli
