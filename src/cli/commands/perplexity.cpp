#include "impasto/perplexity.hpp"

#include <algorithm>
#include <array>

#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"

namespace impasto::cli {
namespace {

constexpr std::array kCacheOptions{"max_kv_size", "kv_bits", "kv_quant_scheme", "kv_group_size", "quantized_kv_start"};

struct PerplexityCommand {
  PerplexityOptions options;
  std::string file;
  bool json = false;
};

std::string summary(const PerplexityResult& result) {
  const ModelInfo& model = result.model;
  std::string text = fmt::format("Model:          {}, {} of {} weights, on {}\nPerplexity:     {:.4f} over {} tokens\n",
                                 model.model_type, format_bytes(model.weight_bytes), model.weight_format, model.device,
                                 result.perplexity, result.tokens);
  if (!result.comparison) return text;
  const PerplexityResult::Comparison& comparison = *result.comparison;
  text += fmt::format("Reference:      {:.4f}\n", comparison.reference_perplexity);
  text += fmt::format("Change:         {:+.2f}% ± {:.2f}%\n", comparison.change * 100, comparison.change_error * 100);
  text += fmt::format("KL divergence:  {:.6f} nats per token\n", comparison.kl_divergence);
  return text + fmt::format("Same argmax:    {:.1f}%\n", comparison.same_argmax * 100);
}

/// A BOM and CRLF are how the file was saved, and no part of the text.
std::string read_text(const std::string& file) {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  const std::string saved = read_text_file(file);
  std::string text;
  for (size_t i = saved.starts_with(kBom) ? kBom.size() : 0; i < saved.size(); ++i) {
    if (saved.compare(i, 2, "\r\n") != 0) text += saved[i];
  }
  return text;
}

GenerationOptions read_cache_flags(const Flags& flags) {
  GenerationOptions options;
  for (const char* name : kCacheOptions) {
    std::string flag = fmt::format("--{}", name);
    std::ranges::replace(flag, '_', '-');
    const std::vector<std::string> words = flags.given(flag);
    if (!words.empty()) set_option(options, name, {&words.back(), 1});
  }
  return options;
}

int run(PerplexityCommand command) {
  attach_console(command.options.load.source, false);
  const PerplexityResult result = measure_perplexity(command.options, read_text(command.file));
  print_result(command.json ? result.to_json() + "\n" : summary(result));
  return 0;
}

void define(const Flags& flags) {
  const auto command = std::make_shared<PerplexityCommand>();
  PerplexityOptions& options = command->options;
  flags.value("--file", command->file, "The text; - is standard input").required();
  flags.value("--max-tokens", options.max_tokens, "Uses only the start of the text");
  flags.value("--window", options.window, "The tokens that are read together").shows_default();
  flags.value("--reference", options.reference, "The model to compare with, in float32; the same one if absent");
  flags.toggle("--compare,!--no-compare", options.compare, "Whether to load the reference");
  flags.toggle("--json", command->json, "Prints the result as one JSON object");
  add_load_flags(flags, options.load);
  for (const OptionInfo& info : describe_options()) {
    if (std::ranges::count(kCacheOptions, info.name) > 0) add_table_flag(flags, info);
  }
  flags.runs([=] {
    command->options.cache = read_cache_flags(flags);
    return run(*command);
  });
}

const Command kCommand("perplexity", "Measures what a quantization costs on a text", define);

}  // namespace
}  // namespace impasto::cli
