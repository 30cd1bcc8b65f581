#include <iterator>

#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/image_commands.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"
#include "impasto/benchmark.hpp"

namespace impasto::cli {
namespace {

struct BenchCommand {
  BenchmarkOptions options;
  bool json = false;
  bool profile = false;
};

std::string summary(const BenchmarkOptions& options, const BenchmarkResult& result) {
  std::string text;
  const auto out = std::back_inserter(text);
  const ModelInfo& model = result.model;
  fmt::format_to(out, "Model:    {}, {} of {}{} weights, {} decoder\n", model.model_type,
                 format_bytes(model.weight_bytes), result.random_weights ? "random " : "", model.weight_format,
                 name_of(result.decoder));
  fmt::format_to(out, "Device:   {}, reads {:.1f} GB/s\n", model.device, result.read_bandwidth / 1e9);
  fmt::format_to(out, "Prefill:  {:.1f} tokens/s ({} x {} tokens)\n", result.prefill_tps, options.batch,
                 options.prompt_tokens);
  // Random weights never grow confident, so how many tokens a diffusion step yields would mean nothing.
  if (result.decoder == DecoderKind::autoregressive)
    fmt::format_to(out, "Decode:   {:.1f} tokens/s\n", result.decode_tps);
  fmt::format_to(out, "Step:     {:.3f} ms for {} rows; it reads {}, at {:.0f}% of the bandwidth\n",
                 result.step_seconds * 1e3, result.step_rows, format_bytes(result.step_bytes),
                 result.bandwidth_share * 100);
  if (result.experts_touched > 0)
    fmt::format_to(out, "Experts:  {:.1f} touched per layer and step\n", result.experts_touched);
  fmt::format_to(out, "Memory:   {} at its peak, with {} of keys and values\n", format_bytes(result.peak_memory),
                 format_bytes(result.kv_bytes));
  return text;
}

std::string phase_table(const BenchmarkResult& result) {
  std::string text = fmt::format("\n{:<22}{:>10}{:>10}{:>10}\n", "Phase", "ms", "floor ms", "GB/s");
  for (const PhaseTime& phase : result.phases) {
    const auto bytes = static_cast<double>(phase.bytes);
    text += fmt::format("{:<22}{:>10.3f}", phase.name, phase.seconds * 1e3);
    if (bytes > 0)
      text += fmt::format("{:>10.3f}{:>10.0f}", bytes / result.read_bandwidth * 1e3, bytes / phase.seconds / 1e9);
    text += "\n";
  }
  return text;
}

int run(BenchCommand command) {
  attach_console(command.options.load.source, true);
  const BenchmarkResult result = benchmark(command.options);
  if (command.json) {
    print_result(result.to_json() + "\n");
    return 0;
  }
  print_result(summary(command.options, result));
  if (command.profile || result.decoder != DecoderKind::autoregressive) print_result(phase_table(result));
  return 0;
}

void define(const Flags& flags) {
  const auto command = std::make_shared<BenchCommand>();
  BenchmarkOptions& options = command->options;
  flags.value("--prompt-tokens", options.prompt_tokens, "The length of the random prompt").shows_default();
  flags.value("--steps", options.steps, "The most steps to time after each prompt").shows_default();
  flags.value("--repeats", options.repeats, "How many runs the medians are of").shows_default();
  flags.value("--batch", options.batch, "How many requests run together").shows_default();
  flags.value("--commit-tokens", options.commit_tokens, "Makes each rolling step commit this many tokens");
  flags.toggle("--random-weights", options.random_weights, "Reads only the model's config.json");
  flags.value("--experts-touched", options.load.experts_touched, "Leaves random routers only this many experts each");
  flags.toggle("--profile", command->profile, "Prints the time of each phase, as for every diffusion model");
  flags.toggle("--json", command->json, "Prints the result as one JSON object");
  add_load_flags(flags, options.load);
  add_generation_flags(flags);
  add_image_flags(flags, ImageUse::timing);
  flags.runs([=] {
    if (wants_image(flags)) {
      command->options.load.random_weights = command->options.random_weights;
      return time_image(flags, command->options.load, command->options.repeats, command->json);
    }
    command->options.generation = read_generation_flags(flags);
    return run(*command);
  });
}

const Command kCommand("bench", "Times a checkpoint, or a bare config.json with random weights", define);

}  // namespace
}  // namespace impasto::cli
