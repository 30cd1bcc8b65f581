#include "models/adapter.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>

#include "checkpoint/file_source.hpp"
#include "core/digest.hpp"
#include "core/error.hpp"
#include "core/weight_format.hpp"
#include "models/adapter_config.hpp"

namespace impasto {
namespace {

/// The tensors of one module.
struct Factors {
  const SafetensorsEntry* down = nullptr;
  const SafetensorsEntry* up = nullptr;
  const SafetensorsEntry* magnitudes = nullptr;
};

struct Ending {
  std::string_view text;
  const SafetensorsEntry* Factors::* role;
};

constexpr std::array<Ending, 11> kEndings = {{
    {".lora_A.weight", &Factors::down},
    {".lora_B.weight", &Factors::up},
    {".lora_embedding_A", &Factors::down},
    {".lora_embedding_B", &Factors::up},
    {".lora_magnitude_vector", &Factors::magnitudes},
    {".lora_magnitude_vector.weight", &Factors::magnitudes},
    {".lora_a", &Factors::down},
    {".lora_b", &Factors::up},
    {".m", &Factors::magnitudes},
    {".A", &Factors::down},
    {".B", &Factors::up},
}};

[[noreturn]] void refuse(const SafetensorsEntry& tensor, std::string_view problem) {
  fail(ErrorKind::bad_checkpoint, "the adapter's tensor {} {}; save the adapter again", quote(tensor.name), problem);
}

std::vector<float> read_values(const SafetensorsEntry& tensor) {
  const std::optional<DType> dtype = float_type(tensor.type);
  if (!dtype) refuse(tensor, "is not float32, float16 or bfloat16");
  std::vector<float> values(tensor.bytes.size() / size_of(*dtype));
  read_floats(tensor.bytes.data(), *dtype, values);
  if (!are_finite(values)) refuse(tensor, "holds an infinity or a NaN");
  return values;
}

std::vector<float> transpose(std::span<const float> values, size_t cols) {
  std::vector<float> result(values.size());
  const size_t rows = values.size() / cols;
  for (size_t index = 0; index < values.size(); ++index) result[index % cols * rows + index / cols] = values[index];
  return result;
}

/// A tensor as matrices of one shape, one after another.
struct Stack {
  explicit Stack(const SafetensorsEntry& tensor) : values(read_values(tensor)) {
    const std::vector<int64_t>& shape = tensor.shape;
    const auto is_size = [](int64_t size) { return size > 0 && size <= Config::kMostSize; };
    if (shape.size() < 2 || shape.size() > 3 || !std::ranges::all_of(shape, is_size)) refuse(tensor, "is no matrix");
    count = shape.size() == 3 ? static_cast<int>(shape[0]) : 0;
    rows = static_cast<int>(shape[shape.size() - 2]);
    cols = static_cast<int>(shape.back());
  }

  void flip() {
    values = transpose(values, cols);
    std::swap(rows, cols);
  }

  std::vector<float> take_rows(size_t first, size_t size) const {
    const auto part = std::span(values).subspan(first * cols, size * cols);
    return {part.begin(), part.end()};
  }

  std::vector<float> values;
  int count = 0;  ///< 0 for a tensor with two axes.
  int rows = 0;
  int cols = 0;
};

class UpdateReader {
 public:
  UpdateReader(const AdapterConfig& config, Adapter& adapter) : config_(&config), adapter_(&adapter) {}

  void read(std::string_view module, const Factors& factors) {
    check(factors);
    constexpr std::string_view kWrapper = "base_model.model.";
    if (module.starts_with(kWrapper)) module.remove_prefix(kWrapper.size());
    source_ = factors.down;
    Stack down(*factors.down);
    Stack up(*factors.up);
    if (!config_->is_peft() && down.count == 0) {
      down.flip();
      up.flip();
    }
    if (down.rows != up.cols || down.count != up.count) refuse(*factors.up, "has another rank than its other half");

    const std::string name = common_name(module);
    if (down.count > 0) {
      read_mlx_experts(name, down, up);
    } else if (name.ends_with(".experts")) {
      read_peft_experts(module, down, up);
    } else {
      if (config_->is_peft() && config_->rank(module) != down.rows) {
        refuse(*source_, "has another rank than adapter_config.json gives");
      }
      add(name, config_->scale(module),
          {.outputs = up.rows,
           .rank = up.cols,
           .inputs = down.cols,
           .up = std::move(up.values),
           .down = std::move(down.values),
           .magnitudes = factors.magnitudes != nullptr ? read_values(*factors.magnitudes) : std::vector<float>{}});
    }
  }

 private:
  void check(const Factors& factors) const {
    for (const SafetensorsEntry* tensor : {factors.down, factors.up, factors.magnitudes}) {
      if (tensor != nullptr && (factors.down == nullptr || factors.up == nullptr))
        refuse(*tensor, "lacks its other half");
    }
    if (config_->is_dora() != (factors.magnitudes != nullptr)) {
      refuse(*factors.down, config_->is_dora() ? "has no magnitudes, though adapter_config.json asks for DoRA"
                                               : "has magnitudes, though adapter_config.json does not ask for DoRA");
    }
    const bool is_table_or_stack = factors.down->name.ends_with("embedding_A") || factors.down->shape.size() == 3;
    if (config_->is_dora() && is_table_or_stack) {
      fail(ErrorKind::unsupported, "Impasto has no DoRA of the kind of {}; merge this adapter into its model",
           quote(factors.down->name));
    }
  }

  void read_mlx_experts(const std::string& name, const Stack& down, const Stack& up) {
    const size_t dot = name.rfind('.') + 1;
    for (size_t expert = 0; std::cmp_less(expert, down.count); ++expert) {
      add(fmt::format("{}{}.{}", name.substr(0, dot), expert, name.substr(dot)), config_->scale(name),
          {.outputs = up.rows,
           .rank = up.cols,
           .inputs = down.cols,
           .up = up.take_rows(expert * up.rows, up.rows),
           .down = down.take_rows(expert * down.rows, down.rows)});
    }
  }

  /// PEFT wraps the module once for each parameter, first for gate_up_proj. The rows of `down` run through one expert's
  /// ranks, but the columns of `up` through one rank's experts.
  void read_peft_experts(std::string_view module, const Stack& down, const Stack& up) {
    constexpr std::string_view kInner = ".base_layer";
    const bool is_inner = module.ends_with(kInner);
    if (is_inner) module.remove_suffix(kInner.size());
    const bool is_gate_up = is_inner || !config_->targets_parameter("down_proj");
    const std::string parameter = fmt::format("{}.{}", module, is_gate_up ? "gate_up_proj" : "down_proj");
    const int rank = config_->rank(parameter);
    const float scale = config_->scale(parameter);
    if (down.rows % rank != 0) refuse(*source_, "has another rank than adapter_config.json gives");
    const int experts = down.rows / rank;
    const int outputs = is_gate_up ? up.rows / 2 : up.rows;

    const auto add_projection = [&](int expert, std::string_view projection, size_t first_row) {
      std::vector<float> columns(static_cast<size_t>(outputs) * rank);
      for (size_t i = 0; i < columns.size(); ++i) columns[i] = up.values[(first_row * rank + i) * experts + expert];
      add(fmt::format("{}.{}.{}", common_name(module), expert, projection), scale,
          {.outputs = outputs,
           .rank = rank,
           .inputs = down.cols,
           .up = std::move(columns),
           .down = down.take_rows(static_cast<size_t>(expert) * rank, rank)});
    };
    for (int expert = 0; expert < experts; ++expert) {
      add_projection(expert, is_gate_up ? "gate_proj" : "down_proj", 0);
      if (is_gate_up) add_projection(expert, "up_proj", outputs);
    }
  }

  void add(const std::string& name, float scale, LowRankUpdate update) {
    update.source = source_->name;
    for (float& value : update.up) value *= scale;
    if (!adapter_->updates.emplace(name, std::move(update)).second) refuse(*source_, "is there under two names");
  }

  const AdapterConfig* config_;
  Adapter* adapter_;
  const SafetensorsEntry* source_ = nullptr;
};

std::filesystem::path weights_in(const std::filesystem::path& folder) {
  FolderSource source(folder);
  return folder / Adapter::find_weights(source);
}

}  // namespace

LowRankUpdate LowRankUpdate::transposed() const {
  return {source, inputs, rank, outputs, transpose(down, inputs), transpose(up, rank), magnitudes};
}

std::string Adapter::find_weights(FileSource& source) {
  if (!source.has(kConfigFile)) {
    fail(ErrorKind::not_found, "{} has no {}; give --adapter-path the folder or repository of an adapter",
         quote(source.label()), kConfigFile);
  }
  for (const char* name : {"adapters.safetensors", "adapter_model.safetensors", "weights.safetensors"}) {
    if (source.has(name)) return name;
  }
  fail(ErrorKind::not_found, "{} has neither adapters.safetensors nor adapter_model.safetensors; save the adapter so",
       quote(source.label()));
}

Adapter::Adapter(const std::filesystem::path& folder) : file(weights_in(folder)) {
  const AdapterConfig config(folder / kConfigFile);
  is_peft = config.is_peft();
  const std::vector<SafetensorsEntry> tensors = read_safetensors(file);
  if (tensors.empty()) {
    fail(ErrorKind::bad_checkpoint, "{} holds no tensor; save the adapter again", quote(file.path().string()));
  }

  std::map<std::string_view, Factors> modules;
  for (const SafetensorsEntry& tensor : tensors) {
    const std::string_view name = tensor.name;
    const auto* ending = std::ranges::find_if(kEndings, [&](const Ending& each) { return name.ends_with(each.text); });
    const bool is_new = ending == kEndings.end()
                            ? replacements.emplace(common_name(name), tensor).second
                            : std::exchange(modules[name.substr(0, name.size() - ending->text.size())].*ending->role,
                                            &tensor) == nullptr;
    if (!is_new) refuse(tensor, "is there under two names");
  }
  UpdateReader reader(config, *this);
  for (const auto& [module, factors] : modules) reader.read(module, factors);
  digest = to_hex(Hasher().text(MappedFile(folder / kConfigFile).bytes()).text(file.bytes()).finish());
}

std::string common_name(std::string_view name) {
  constexpr std::array<std::string_view, 9> kWrappers = {"base_model",     "model",      "vision_model",
                                                         "language_model", "text_model", "base_layer",
                                                         "linear",         "embedding",  "switch_glu"};
  std::string common;
  while (!name.empty()) {
    std::string_view part = name.substr(0, name.find('.'));
    name.remove_prefix(std::min(part.size() + 1, name.size()));
    if (std::ranges::count(kWrappers, part) > 0) continue;
    if (part == "visual") part = "vision_tower";
    if (part == "switch_mlp") part = "experts";
    if (!common.empty()) common += '.';
    common += part;
  }
  return common;
}

}  // namespace impasto
