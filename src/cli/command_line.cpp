#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/words.hpp"
#include "core/error.hpp"

namespace impasto::cli {
namespace {

/// Flags of mlx-vlm's for features that Impasto lacks, and what to tell whoever passes one.
struct AbsentFeature {
  std::vector<std::string_view> flags;
  std::string_view reason;
};

const std::array<AbsentFeature, 6> kAbsentFeatures = {{
    {{"--image", "--audio", "--video", "--fps", "--resize-shape"}, "Impasto's models are text-only"},
    {{"--max-kv-size", "--kv-bits", "--kv-quant-scheme", "--kv-group-size", "--quantized-kv-start"},
     "Impasto keeps the whole key-value cache, unquantized"},
    {{"--draft-model", "--draft-kind", "--draft-block-size"}, "Impasto takes no draft model"},
    {{"--adapter-path"}, "Impasto takes no adapter; merge it into the weights"},
    {{"--quantize-activations"}, "Impasto does not quantize"},
    {{"--task", "--output", "--size", "--guidance", "--prompt-expansion-model"}, "Impasto makes no images"},
}};

/// Their defaults, which ask for nothing.
constexpr std::array<std::string_view, 5> kIdleSettings = {"--fps 2", "--fps 2.0", "--kv-group-size 64",
                                                           "--kv-quant-scheme uniform", "--quantized-kv-start 5000"};

std::string to_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

CLI::Option* add_words(CLI::App& app, const std::string& flags, const std::string& help) {
  return app.add_option(flags)->description(help)->type_name("TEXT")->expected(1, -1)->allow_extra_args();
}

// CLI11 reads "[a,b]" as a list, "- item" as a flag and "generate" as a command, but a prompt must arrive as typed.
// So values are hidden from it behind a character that no argument can hold.
constexpr char kShield = '\0';

std::string shielded(const std::string& word, std::string_view previous) {
  const size_t dashes = word.find_first_not_of('-');
  const std::string name = word.substr(0, word.find('='));
  const auto is_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  // A word with one dash is a value just after a flag, and otherwise a mistyped flag.
  const bool is_flag = (dashes == 2 || (dashes == 1 && !previous.starts_with("--"))) &&
                       std::isalpha(static_cast<unsigned char>(word[dashes])) != 0 &&
                       std::ranges::all_of(name, is_name);
  if (word == "-qa") return "--quantize-activations";
  if (!is_flag) return word == "-h" ? word : kShield + word;
  return name == word ? word : name + '=' + kShield + word.substr(name.size() + 1);
}

std::string unshielded(std::string word) {
  std::erase(word, kShield);
  return word;
}

std::vector<std::string> words_of(const CLI::App& app, const std::string& flag) {
  const CLI::Option* option = app.get_option_no_throw(flag);
  std::vector<std::string> words = option == nullptr ? std::vector<std::string>{} : option->results();
  std::ranges::transform(words, words.begin(), unshielded);
  return words;
}

template <typename Choice>
void add_choice(CLI::App& app, const std::string& flag, Choice& target, const std::map<std::string, Choice>& choices,
                const std::string& help) {
  std::vector<std::string> names;
  names.reserve(choices.size());
  for (const auto& choice : choices) names.push_back(choice.first);
  app.add_option_function<std::string>(
         flag, [&target, choices](const std::string& name) { target = choices.at(name); }, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case));
}

void add_source_flags(CLI::App& app, Source& source) {
  app.add_option("--model", source.model, "A folder, or a Hub id: org/repo[/subfolder]")->capture_default_str();
  app.add_option("--revision", source.revision, "A branch, tag or commit on the Hub")->capture_default_str();
  app.add_flag("--force-download", source.force_download, "Fetches the files again");
  app.add_flag("--trust-remote-code")
      ->description("Accepted for other engines' commands; a repository's code is never run");
}

void add_load_flags(CLI::App& app, LoadOptions& load) {
  add_source_flags(app, load.source);
  add_choice(app, "--device", load.device, {{"auto", Device::automatic}, {"cpu", Device::cpu}, {"cuda", Device::cuda}},
             "Where to run; auto takes a GPU that the model fits");
  add_choice(app, "--dtype", load.dtype,
             {{"auto", Precision::automatic},
              {"float32", Precision::float32},
              {"float16", Precision::float16},
              {"bfloat16", Precision::bfloat16}},
             "The type of the cache and, on a GPU, of weights and activations");
  app.add_option("--threads", load.threads, "CPU threads; 0 is one per core");
  app.add_flag("--mlock", load.mlock, "Keeps the weights from being paged out");
}

void add_table_flag(CLI::App& app, const OptionInfo& info) {
  std::string flags = to_flag(info.name);
  for (const std::string& alias : info.aliases) {
    if (app.get_option_no_throw(to_flag(alias)) == nullptr) flags += "," + to_flag(alias);
  }
  const std::string help =
      info.fallback.empty() ? info.help : fmt::format("{} (default: {})", info.help, info.fallback);
  CLI::Option* option = nullptr;
  switch (info.arity) {
    case OptionInfo::Arity::none: option = app.add_flag(flags)->description(help); break;
    case OptionInfo::Arity::one: option = app.add_option(flags)->description(help)->take_last(); break;
    case OptionInfo::Arity::many: option = add_words(app, flags, help)->take_all(); break;
  }
  option->type_name(info.value)->group(info.decoders.empty() ? "Generation" : "Generation, for some decoders");
}

void add_generation_flags(CLI::App& app) {
  for (const OptionInfo& info : describe_options()) add_table_flag(app, info);
  for (const char* flag : {"--processor-kwargs", "--gen-kwargs"}) {
    app.add_option(flag)
        ->description("Options as a JSON object; they override the flags")
        ->type_name("JSON")
        ->take_all()
        ->group("Generation");
  }
}

GenerationOptions read_generation_flags(const CLI::App& app) {
  GenerationOptions options;
  for (const OptionInfo& info : describe_options()) {
    std::vector<std::string> words = words_of(app, to_flag(info.name));
    if (words.empty()) continue;
    if (info.arity != OptionInfo::Arity::many) words = {words.back()};
    for (std::string& word : words) word = resolve_word(info.name, word);
    set_option(options, info.name, words);
  }
  for (const char* flag : {"--processor-kwargs", "--gen-kwargs"}) {
    for (const std::string& object : words_of(app, flag)) set_options(options, object);
  }
  return options;
}

CLI::App* add_generate(CLI::App& parent, GenerateCommand& command) {
  CLI::App& app = *parent.add_subcommand("generate", "Writes a reply to a prompt");
  CLI::Option* prompt = add_words(app, "--prompt", "What to answer; each value is a message of its own")->take_all();
  app.add_option("--prompt-file", command.prompt_file, "Reads the prompt from a file; - is standard input")
      ->excludes(prompt);
  CLI::Option* system = app.add_option("--system", command.system, "A system message");
  CLI::Option* chat = app.add_flag("--chat", command.chat, "Converses, a line at a time, until an empty line");
  app.add_flag("--raw", command.raw, "Continues the prompt as it is, with no chat template")->excludes(system, chat);
  app.add_flag("--describe-schema", command.describe_schema,
               "Adds the JSON schema to the last message; otherwise the model never sees it");
  app.add_flag("--json", command.json, "Prints the result as one JSON object");
  app.add_flag("--verbose,!--no-verbose", command.verbose, "Shows the device, the prompt and the rates (the default)");
  app.add_flag("--live,!--no-live", command.live_view,
               "Shows a diffusion canvas as it resolves, on a terminal (the default)");
  app.add_option("--output-modality")->check(CLI::IsMember({"text"}))->group("");
  add_load_flags(app, command.load);
  add_generation_flags(app);
  for (const AbsentFeature& feature : kAbsentFeatures) {
    for (const std::string_view flag : feature.flags)
      app.add_option(std::string(flag))->expected(0, -1)->allow_extra_args()->group("");
  }
  return &app;
}

GenerateCommand finish_generate(const CLI::App& app, GenerateCommand command) {
  for (const AbsentFeature& feature : kAbsentFeatures) {
    for (const std::string_view flag : feature.flags) {
      const std::vector<std::string> words = words_of(app, std::string(flag));
      if (words.empty() || std::ranges::count(kIdleSettings, fmt::format("{} {}", flag, fmt::join(words, " "))) > 0)
        continue;
      fail(ErrorKind::invalid_argument, "{} cannot be used: {}", flag, feature.reason);
    }
  }
  command.prompts = words_of(app, "--prompt");
  command.options = read_generation_flags(app);
  return command;
}

CLI::App* add_bench(CLI::App& parent, BenchCommand& command) {
  CLI::App& app = *parent.add_subcommand("bench", "Times a checkpoint, or a bare config.json with random weights");
  BenchmarkOptions& options = command.options;
  app.add_option("--prompt-tokens", options.prompt_tokens, "The length of the random prompt")->capture_default_str();
  app.add_option("--steps", options.steps, "The most steps to time after each prompt")->capture_default_str();
  app.add_option("--repeats", options.repeats, "How many runs the medians are of")->capture_default_str();
  app.add_option("--batch", options.batch, "How many requests run together")->capture_default_str();
  app.add_option("--commit-tokens", options.commit_tokens, "Makes each rolling step commit this many tokens");
  app.add_flag("--random-weights", options.random_weights, "Reads only the model's config.json");
  app.add_flag("--profile", command.profile, "Prints the time of each phase, as for every diffusion model");
  app.add_flag("--json", command.json, "Prints the result as one JSON object");
  add_load_flags(app, options.load);
  add_generation_flags(app);
  return &app;
}

CLI::App* add_check(CLI::App& parent) {
  CLI::App& app =
      *parent.add_subcommand("check", "Prints accept or reject for each line of standard input, under a constraint");
  constexpr std::array kNames = {"json_schema", "any_key_order", "regex", "choice", "grammar"};
  for (const OptionInfo& info : describe_options()) {
    if (std::ranges::count(kNames, info.name) > 0) add_table_flag(app, info);
  }
  return &app;
}

void unshield_values(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_expected_max() > 0) option->transform(unshielded);
  }
}

}  // namespace

int run(const PrintCommand& command) {
  print_result(command.text);
  return 0;
}

Command parse_command_line(std::vector<std::string> words) {
  CLI::App app("Runs language models that write token by token, or many tokens at once.", "impasto");
  app.set_version_flag("--version", "impasto " IMPASTO_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  app.allow_extras();  // to name them below, without their shields

  GenerateCommand generate;
  const CLI::App* generate_app = add_generate(app, generate);
  TokenizeCommand tokenize;
  CLI::App* tokenize_app = app.add_subcommand("tokenize", "Prints the token ids of a file's exact text");
  tokenize_app->add_option("--file", tokenize.file, "The text; - is standard input")->required();
  add_source_flags(*tokenize_app, tokenize.source);
  const CLI::App* check_app = add_check(app);
  BenchCommand bench;
  const CLI::App* bench_app = add_bench(app, bench);
  for (CLI::App* subcommand : app.get_subcommands({})) unshield_values(*subcommand);

  for (size_t i = words.size(); i-- > 1;) words[i] = shielded(words[i], words[i - 1]);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::CallForVersion&) {
    return PrintCommand{app.version() + "\n"};
  } catch (const CLI::Success&) {
    return PrintCommand{app.help()};
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::invalid_argument, "{}; --help lists the commands and their flags", error.what());
  }
  if (const std::vector<std::string> extras = app.remaining(true); !extras.empty()) {
    fail(ErrorKind::invalid_argument, "{} is no command or flag here; --help lists them",
         quote(unshielded(extras.front())));
  }
  if (generate_app->parsed()) return finish_generate(*generate_app, std::move(generate));
  if (tokenize_app->parsed()) return tokenize;
  if (check_app->parsed()) return CheckCommand{read_generation_flags(*check_app)};
  if (!bench_app->parsed()) return PrintCommand{app.help()};
  bench.options.generation = read_generation_flags(*bench_app);
  return bench;
}

}  // namespace impasto::cli
