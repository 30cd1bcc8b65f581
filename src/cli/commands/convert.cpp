#include "impasto/convert.hpp"

#include <csignal>
#include <optional>

#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"

namespace impasto::cli {
namespace {

struct Setting {
  std::optional<ConvertMode> mode = ConvertMode::affine;  ///< Absent for fp8, which is listed to be refused helpfully.
  int bits = 0;
};

struct ConvertCommand {
  ConvertOptions options;
  std::string output;
  Setting setting;
};

struct Stopped {
  int signal;
};

/// A signal that would end the process first lets the unfinished folder be removed.
ConvertResult convert_until_stopped(ConvertOptions options) {
  std::optional<DeferredSignals> deferred;  // only once progress is reported, since that is where they are obeyed
  options.source.progress = [&deferred, show = options.source.progress](const Progress& progress) {
    if (!deferred) deferred.emplace();
    if (const std::optional<int> signal = DeferredSignals::take()) {
      if (*signal != SIGTSTP) throw Stopped{*signal};
      DeferredSignals::obey(*signal);
    }
    if (show) show(progress);
  };
  try {
    return convert(options);
  } catch (const Stopped& stopped) {
    DeferredSignals::obey(stopped.signal);
    throw Error(ErrorKind::invalid_argument, "the conversion was interrupted");
  }
}

int run(ConvertCommand command) {
  if (!command.setting.mode) {
    fail(ErrorKind::invalid_argument,
         "MLX's layout has no fp8 with a scale per row; convert with --quantize mxfp8, or load the model with "
         "--quantize fp8");
  }
  ConvertOptions& options = command.options;
  options.mode = *command.setting.mode;
  options.bits = command.setting.bits;
  options.output = command.output;
  attach_console(options.source, false);
  const ConvertResult result = convert_until_stopped(options);
  print_result(fmt::format("Saved {} of {} weights, from {}, in {}\n", format_bytes(result.weight_bytes),
                           result.weight_format, format_bytes(result.source_bytes), command.output));
  return 0;
}

void define(const Flags& flags) {
  const auto command = std::make_shared<ConvertCommand>();
  ConvertOptions& options = command->options;
  std::map<std::string, Setting> settings = {{"mxfp4", {ConvertMode::mxfp4}},
                                             {"mxfp8", {ConvertMode::mxfp8}},
                                             {"nvfp4", {ConvertMode::nvfp4}},
                                             {"fp8", {std::nullopt}}};
  for (const int bits : {2, 3, 4, 5, 6, 8}) settings[std::to_string(bits)] = {ConvertMode::affine, bits};

  add_source_flags(flags, options.source);
  flags.value("--output", command->output, "The folder to make").required();
  flags.choice("--quantize", command->setting, settings, "The bits of MLX's affine mode, or another mode; 4 if absent");
  flags.value("--group-size", options.group_size,
              "The weights that share an affine scale: 32, 64 or 128; 64 if absent");
  flags.bytes("--shard-size", options.shard_bytes, "The largest file; 5GB if absent");
  flags.value("--threads", options.threads, "CPU threads; 0 is one per core");
  flags.runs([=] { return run(*command); });
}

const Command kCommand("convert", "Saves a quantized copy of a checkpoint in MLX's layout", define);

}  // namespace
}  // namespace impasto::cli
