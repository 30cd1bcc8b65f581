#include "engine/loading.hpp"

#include <algorithm>
#include <array>
#include <future>

#include "core/error.hpp"
#include "core/memory.hpp"
#include "models/families.hpp"

namespace impasto {
namespace {

std::optional<DType> to_dtype(Precision precision) {
  switch (precision) {
    case Precision::float32: return DType::f32;
    case Precision::float16: return DType::f16;
    case Precision::bfloat16: return DType::bf16;
    case Precision::automatic: break;
  }
  return std::nullopt;
}

/// The type of the matrices, which says more than the config does: that is often copied from another checkpoint.
DType stored_dtype(const WeightFiles& files) {
  for (const std::string& name : files.names()) {
    if (name.ends_with("proj.weight")) return files.at(name).dtype;
  }
  return DType::bf16;
}

DType declared_dtype(const Config& config) {
  const std::string name = config.text(config.has("dtype") ? "dtype" : "torch_dtype", "bfloat16");
  for (const DType dtype : {DType::f32, DType::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return DType::bf16;
}

void notify(const LoadOptions& options, const std::string& notice) {
  if (options.source.notice) options.source.notice(notice);
}

void require_room(size_t needed, size_t available, const Backend& backend) {
  if (needed <= available) return;
  fail(ErrorKind::out_of_resources,
       "the weights need {}, but only {} of memory is free on {}; free some or use a smaller model",
       format_bytes(needed), format_bytes(available), backend.description());
}

/// Returns whether that is the GPU.
bool choose_backend(LoadedModel& model, const LoadOptions& options, DType stored, size_t host_memory) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::invalid_argument, "threads must be between 0 and {}, not {}", kMostThreads, options.threads);
  }
  const BackendOptions wanted{to_dtype(options.dtype), stored, options.threads};
  const size_t stored_bytes = model.files ? model.files->bytes() : 0;
  if (options.device != Device::cpu) {
    try {
      model.backend = make_cuda_backend(wanted);
      const size_t needed = stored_bytes / size_of(stored) * size_of(model.backend->matrix_dtype(stored));
      require_room(needed, model.backend->memory().available, *model.backend);
      return true;
    } catch (const Error& error) {
      if (options.device == Device::cuda) throw;
      notify(options, fmt::format("Using the CPU: {}", error.what()));
    }
  }
  model.backend = make_cpu_backend(wanted);
  model.most_chunk_rows = 512;  // longer chunks are no faster there, and take more memory
  require_room(stored_bytes, host_memory, *model.backend);
  return false;
}

/// A checkpoint that can write both ways may say which is its own.
std::vector<DecoderKind> find_decoders(const Family& family, const Config& config) {
  std::vector<DecoderKind> decoders = family.decoders;
  if (decoders.front() == DecoderKind::autoregressive && config.text("default_generation_mode", "ar") != "ar") {
    std::ranges::rotate(decoders, decoders.begin() + 1);
  }
  return decoders;
}

void build_network(LoadedModel& model, const Family& family, const LoadOptions& options, size_t host_memory) {
  const Config& config = model.facts.config;
  const DType stored = model.files ? stored_dtype(*model.files) : declared_dtype(config);
  const bool is_on_gpu = choose_backend(model, options, stored, host_memory);
  if (options.mlock && is_on_gpu) notify(options, "--mlock is not needed: weights on a GPU are never paged out");
  if (options.mlock && !is_on_gpu && model.files) model.files->lock_in_memory();

  model.weights =
      std::make_unique<WeightStore>(*model.backend, model.files ? &*model.files : nullptr,
                                    to_dtype(options.dtype).value_or(stored), is_on_gpu, options.source.progress);
  model.network = family.load(config, Weights(*model.weights));
  model.weights->finish();

  const NetworkShape& shape = model.network->shape();
  model.facts.model_type = family.model_type;
  model.facts.vocabulary = shape.vocabulary;
  model.facts.context = shape.context;
  model.info = {.model_type = model.facts.model_type,
                .decoders = find_decoders(family, config),
                .vocabulary = shape.vocabulary,
                .context = shape.context,
                .device = model.backend->description(),
                .dtype = std::string(name_of(model.backend->matrix_dtype(stored))),
                .weight_bytes = model.weights->bytes()};
}

constexpr std::array kEndsOfTurn = {"<turn|>", "<end_of_turn>", "<|im_end|>", "<|eot_id|>", "<|role_end|>"};

/// The tokenizer's own counts too: fine-tunes often name the end of a turn only there.
std::vector<Token> find_stop_tokens(const LoadedModel& model) {
  const Config& config = model.facts.config;
  std::vector<Token> tokens = model.facts.generation_config.counts("eos_token_id");
  if (tokens.empty()) tokens = config.counts("eos_token_id");
  if (tokens.empty()) tokens = config.child("text_config").counts("eos_token_id");
  if (model.facts.model_type == "modilify_mk1") {
    if (tokens.empty()) tokens = {1};
    tokens.push_back(config.count("turn_end_token_id", 106));
  }
  if (const auto token = model.text->special_token("eos_token")) tokens.push_back(*token);
  if (model.info.decoders.front() == DecoderKind::masked) {
    // Their configs name the token that pads a block, which follows the end of the turn.
    for (const char* spelling : kEndsOfTurn) {
      if (const auto token = model.text->tokenizer().find(spelling)) tokens.push_back(*token);
    }
  }
  std::erase_if(tokens, [&](Token token) { return token >= model.facts.vocabulary; });
  return tokens;
}

Token find_end_of_turn(const LoadedModel& model) {
  for (const char* spelling : kEndsOfTurn) {
    const std::optional<Token> token = model.text->tokenizer().find(spelling);
    if (token && std::ranges::count(model.stop_tokens, *token) > 0) return *token;
  }
  return model.stop_tokens.empty() ? 0 : model.stop_tokens.back();
}

/// The folder's own name, or in the Hub's cache all from the repository's on.
std::string name_of_checkpoint(const std::filesystem::path& folder) {
  const std::filesystem::path path = (absolute(folder) / "").lexically_normal().parent_path();
  const size_t repository = path.string().rfind("/models--");
  return repository == std::string::npos ? path.filename().string() : path.string().substr(repository + 1);
}

std::optional<Token> find_mask_token(const LoadedModel& model) {
  const Config& config = model.facts.config;
  if (config.has("mask_token_id")) {
    const Token token = config.count("mask_token_id");
    if (token >= model.facts.vocabulary) config.refuse("mask_token_id", "it must be below vocab_size");
    return token;
  }
  if (!model.text) return model.facts.vocabulary - 1;
  std::optional<Token> token = model.text->special_token("mask_token");
  if (!token) token = model.text->tokenizer().find("<|mask|>");
  return token < model.facts.vocabulary ? token : std::nullopt;
}

}  // namespace

std::unique_ptr<LoadedModel> load_model(const LoadOptions& options) {
  CheckpointRequest request = request_for(options.source, FileSet::all);
  request.check_config = [](const std::filesystem::path& file) { find_family(Config::load(file)); };
  const std::filesystem::path folder = locate_checkpoint(request);

  auto model = std::make_unique<LoadedModel>();
  model->facts.name = name_of_checkpoint(folder);
  model->facts.config = Config::load(folder / "config.json");
  const Family& family = find_family(model->facts.config);
  if (const auto path = folder / "generation_config.json"; exists(path))
    model->facts.generation_config = Config::load(path);

  const size_t host_memory = available_host_memory();
  model->files = WeightFiles::open(folder);
  auto text = std::async([&] { return std::make_shared<const TextModel>(folder); });
  build_network(*model, family, options, host_memory);
  if (family.load_extras != nullptr) family.load_extras(*model->network, *model->backend, folder);
  model->text = text.get();
  model->stop_tokens = find_stop_tokens(*model);
  model->end_of_turn = find_end_of_turn(*model);
  model->facts.mask_token = find_mask_token(*model);
  return model;
}

std::unique_ptr<LoadedModel> load_random_model(const Config& config, const LoadOptions& options) {
  auto model = std::make_unique<LoadedModel>();
  model->facts.config = config;
  build_network(*model, find_family(config), options, available_host_memory());
  model->facts.mask_token = find_mask_token(*model);
  return model;
}

}  // namespace impasto
