#include "checkpoint/quantization.hpp"

#include <string_view>
#include <vector>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/weight_format.hpp"

namespace impasto {
namespace {

[[noreturn]] void refuse_method(const Config& config, std::string_view key) {
  config.refuse(key,
                "Impasto reads only MLX's formats, FP8 and ModelOpt's NVFP4; use the unquantized repository with "
                "--quantize 4, 8 or fp8",
                ErrorKind::unsupported);
}

/// Returns whether products can round their inputs to this mode.
bool check_mlx_mode(const Config& settings) {
  const std::string mode = settings.text("mode", "affine");
  if (mode != "affine" && mode != "mxfp4" && mode != "mxfp8" && mode != "nvfp4") refuse_method(settings, "mode");
  if (mode == "affine" && !is_affine_bits(settings.size("bits", 4))) {
    settings.refuse("bits", "Impasto reads 2, 3, 4, 5, 6 and 8; use another conversion", ErrorKind::unsupported);
  }
  return mode == "mxfp8" || mode == "nvfp4";
}

DeclaredQuantization read_mlx(const Config& settings) {
  DeclaredQuantization declared{.method = "MLX", .can_round_inputs = check_mlx_mode(settings)};
  for (const std::string& module : settings.keys()) {
    if (settings.has_object(module) && check_mlx_mode(settings.child(module))) declared.can_round_inputs = true;
  }
  return declared;
}

void read_block(DeclaredQuantization& declared, const Config& settings, std::string_view key) {
  if (!settings.has(key)) return;
  const std::vector<int> block = settings.counts(key);
  if (block.size() != 2 || block[0] == 0 || block[1] == 0) settings.refuse(key, "it must be two sizes above 0");
  declared.block_rows = block[0];
  declared.block_cols = block[1];
}

bool is_fp8(const Config& arguments) {
  return arguments.text("type", "int") == "float" && arguments.size("num_bits", 8) == 8 &&
         arguments.flag("symmetric", true);
}

DeclaredQuantization read_compressed_tensors(const Config& settings) {
  const std::string format = settings.text("format", "float-quantized");
  if (format != "float-quantized" && format != "naive-quantized") refuse_method(settings, "format");
  // These change what the stored weights mean, and leave no tensor behind that would give it away.
  if (!settings.child("transform_config").keys().empty()) refuse_method(settings, "transform_config");
  if (settings.child("sparsity_config").text("format", "dense") != "dense") refuse_method(settings, "sparsity_config");

  DeclaredQuantization declared{.method = "compressed-tensors", .can_round_inputs = true, .rounds_inputs = true};
  const Config groups = settings.child("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.child(name);
    const Config weights = group.child("weights");
    if (!is_fp8(weights)) refuse_method(group, "weights");
    read_block(declared, weights, "block_structure");
    if (weights.text("strategy", "") == "group") {
      declared.block_rows = 1;
      declared.block_cols = weights.size("group_size");
    }
    if (!is_fp8(group.child("input_activations"))) declared.rounds_inputs = false;
  }
  return declared;
}

DeclaredQuantization read_transformers_fp8(const Config& settings) {
  DeclaredQuantization declared{.method = "FP8", .can_round_inputs = true, .rounds_inputs = true};
  read_block(declared, settings, "weight_block_size");
  return declared;
}

DeclaredQuantization read_modelopt(const Config& outer) {
  const Config settings = outer.has("quantization") ? outer.child("quantization") : outer;
  const std::string algorithm = lowercase(settings.text("quant_algo", ""));
  if (algorithm != "nvfp4" && algorithm != "fp8") refuse_method(settings, "quant_algo");
  return {.method = "ModelOpt", .can_round_inputs = true, .rounds_inputs = algorithm == "fp8"};
}

}  // namespace

DeclaredQuantization DeclaredQuantization::read(const Config& config, const std::filesystem::path& folder) {
  for (const Config& parent : {config, config.child("text_config")}) {
    for (const char* key : {"quantization", "quantization_config"}) {
      if (!parent.has(key)) continue;
      const Config settings = parent.child(key);
      const std::string method = lowercase(settings.text("quant_method", ""));
      if (method == "compressed-tensors") return read_compressed_tensors(settings);
      if (method == "fp8") return read_transformers_fp8(settings);
      if (method.starts_with("modelopt") || settings.has("quant_algo")) return read_modelopt(settings);
      if (!method.empty()) refuse_method(settings, "quant_method");
      if (!settings.has("group_size")) refuse_method(parent, key);
      return read_mlx(settings);
    }
  }
  std::error_code absent;
  if (folder.empty() || !exists(folder / kModelOptFile, absent)) return {};
  return read_modelopt(Config::load(folder / kModelOptFile));
}

}  // namespace impasto
