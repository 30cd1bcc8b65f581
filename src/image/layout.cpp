#include "image/layout.hpp"

#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "engine/text_model.hpp"
#include "image/files.hpp"

namespace impasto::image {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSmallDecoder = "black-forest-labs/FLUX.2-small-decoder";

// Bonsai need not bring configs: its shapes are klein 4B's.
constexpr const char* kBonsaiTransformer =
    R"({"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24, "joint_attention_dim": 7680})";
constexpr const char* kBonsaiTextEncoder = R"({"model_type": "qwen3", "vocab_size": 151936, "hidden_size": 2560,
  "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8,
  "head_dim": 128, "rope_theta": 1000000})";

Layout layout_of(Design design, const Config& index) {
  Layout layout{.design = design, .is_distilled = design != Design::klein || index.flag("is_distilled", false)};
  layout.taps = design == Design::ideogram ? std::vector{1, 4, 7, 10, 13, 16, 19, 22, 25, 28, 31, 34, 36}
                                           : std::vector{9, 18, 27};
  return layout;
}

/// The config of a Qwen3 that ends at the last tap and has no head. On text alone, Qwen3-VL is a Qwen3.
Config cut_text_encoder(const Json& whole, const std::string& name, const Layout& layout) {
  const Config outer = Config::parse(whole.dump(), name);
  if (const std::string type = outer.text("model_type"); type != "qwen3" && !type.starts_with("qwen3_vl")) {
    outer.refuse("model_type", "the text encoder must be a Qwen3 or a Qwen3-VL", ErrorKind::unsupported);
  }
  Json text = outer.has_object("text_config") ? whole["text_config"] : whole;
  const Config config = Config::parse(text.dump(), name);
  // For klein, transformers would norm the rows of a tap after the very last layer.
  const int least = layout.taps.back() + (layout.design == Design::ideogram ? 0 : 1);
  if (config.size("num_hidden_layers") < least) {
    config.refuse("num_hidden_layers", fmt::format("this pipeline needs at least {}", least));
  }
  if (config.flag("use_sliding_window", false)) {
    config.refuse("use_sliding_window", "a text encoder must see all of the prompt", ErrorKind::unsupported);
  }
  text["num_hidden_layers"] = layout.taps.back();
  text["tie_word_embeddings"] = true;
  return Config::parse(text.dump(), name);
}

void add_component(Layout& layout, Component component, const Json& json, const std::string& name,
                   const fs::path& folder) {
  ComponentSource& source = layout.components[component] = {folder, Config::parse(json.dump(), name)};
  // Ideogram's FP8 shows in its tensors alone.
  const bool names_method = source.config.child("quantization_config").has("quant_method");
  if (layout.design == Design::bonsai && component != Component::vae) {
    source.declared.method = "MLX";
  } else if (layout.design != Design::ideogram || names_method) {
    source.declared = DeclaredQuantization::read(source.config, {});
  }
  if (component == Component::text_encoder) source.config = cut_text_encoder(json, name, layout);
}

void add_folder(Layout& layout, Component component, const fs::path& folder) {
  const fs::path file = folder / kConfigFile;
  const char* usual = component == Component::transformer ? kBonsaiTransformer : kBonsaiTextEncoder;
  const bool is_implied = layout.design == Design::bonsai && !exists(file);
  add_component(layout, component, is_implied ? Json::parse(usual) : read_json(file), quote(file.string()), folder);
}

void check_klein_scheduler(const Config& scheduler) {
  constexpr std::string_view kReason = "Impasto has only the Euler schedule that klein was published with";
  const auto require = [&](bool is_usual, std::string_view key) {
    if (!is_usual) scheduler.refuse(key, kReason, ErrorKind::unsupported);
  };
  require(scheduler.text("_class_name", "FlowMatchEuler").starts_with("FlowMatchEuler"), "_class_name");
  require(scheduler.flag("use_dynamic_shifting", true), "use_dynamic_shifting");
  require(scheduler.text("time_shift_type", "exponential") == "exponential", "time_shift_type");
  require(scheduler.number("shift_terminal", 0) == 0, "shift_terminal");
  for (const char* key :
       {"invert_sigmas", "stochastic_sampling", "use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas"}) {
    require(!scheduler.flag(key, false), key);
  }
}

fs::path locate_small_decoder(const Source& pipeline, bool with_weights) {
  Source source = pipeline;
  source.model = kSmallDecoder;
  source.revision = "main";
  CheckpointRequest request = request_for(source, FileSet::all);
  request.choose_files = [&](FileSource& files) { return component_file_names(files, with_weights); };
  return locate_checkpoint(request);
}

/// Its index may name the plain pipeline. A whole copy has this file, which is not fetched from the Hub.
bool is_published_kv(FileSource& files, const Source& source) {
  return files.has("flux-2-klein-9b-kv.safetensors") ||
         lowercase(source.model) == "black-forest-labs/flux.2-klein-9b-kv";
}

Layout read_folder(const fs::path& folder, const Source& source, bool with_weights) {
  FolderSource files(folder);
  Design design = find_design(files);
  if (design == Design::klein && is_published_kv(files, source)) design = Design::klein_kv;
  Layout layout = layout_of(design, design == Design::bonsai ? Config() : Config::load(folder / kPipelineFile));
  if (design != Design::ideogram && files.has(kSchedulerFile)) {
    check_klein_scheduler(Config::load(folder / kSchedulerFile));
  }
  for (const auto& [component, name] : folders_of(design)) add_folder(layout, component, folder / name);
  if (design == Design::bonsai) add_folder(layout, Component::vae, locate_small_decoder(source, with_weights));
  layout.tokenizer = folder / kTokenizerFolder;
  return layout;
}

Layout read_shape_file(const fs::path& file) {
  const Json json = read_json(file);
  const Config index = Config::load(file);
  Layout layout = layout_of(design_named_in(index), index);
  for (const auto& [component, name] : folders_of(layout.design)) {
    if (!index.has_object(name)) index.refuse(name, "it must be that component's config");
    add_component(layout, component, json[name], fmt::format("{} in {}", name, quote(file.string())), {});
  }
  return layout;
}

}  // namespace

bool is_shape_file(const Source& source) {
  std::error_code absent;
  const fs::path path = expand_home(source.model);
  return is_regular_file(path, absent) && lowercase(path.extension().string()) == ".json";
}

Layout locate_layout(const LoadOptions& options, const LayoutCheck& check) {
  if (options.random_weights && is_shape_file(options.source))
    return read_shape_file(expand_home(options.source.model));
  const bool with_weights = !options.random_weights;
  CheckpointRequest request = request_for(options.source, FileSet::all);
  request.choose_files = [&](FileSource& files) { return pipeline_file_names(files, with_weights); };
  request.check_config = [&](const fs::path& folder, uint64_t weight_bytes) {
    check(read_folder(folder, options.source, false), weight_bytes);
  };
  return read_folder(locate_checkpoint(request), options.source, with_weights);
}

}  // namespace impasto::image
