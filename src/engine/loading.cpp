#include "engine/loading.hpp"

#include <algorithm>
#include <array>
#include <future>

#include "core/error.hpp"
#include "engine/adapter_source.hpp"
#include "engine/placement.hpp"
#include "engine/prefix/identity.hpp"
#include "engine/speculation/shelf.hpp"
#include "models/adapter.hpp"

namespace impasto {
namespace {

void notify(const LoadOptions& options, const std::string& notice) {
  if (options.source.notice) options.source.notice(notice);
}

/// A checkpoint that can write both ways may say which is its own.
std::vector<DecoderKind> find_decoders(const Family& family, const Config& config) {
  std::vector<DecoderKind> decoders = family.decoders;
  if (decoders.front() == DecoderKind::autoregressive && config.text("default_generation_mode", "ar") != "ar") {
    std::ranges::rotate(decoders, decoders.begin() + 1);
  }
  return decoders;
}

/// The CPU reads 8-bit floats from a checkpoint's files, as it does plain weights.
bool copies_weights(const WeightPlan& plan) {
  if (plan.tally.packed_bytes.empty()) return false;
  const std::string format = plan.format_name(plan.store.stored);
  return plan.store.recipe.format.is_packed() || (format != "fp8" && format != "mxfp8");
}

void lock_weights(const LoadedModel& model, const LoadOptions& options, bool is_on_gpu) {
  if (is_on_gpu) {
    notify(options, "--mlock is not needed: weights on a GPU are never paged out");
  } else if (copies_weights(model.plan)) {
    notify(options, "--mlock is left out: it pins a checkpoint's files, but packed weights are copies in memory");
  } else if (model.files) {
    model.files->lock_in_memory();
  }
}

std::shared_ptr<const Adapter> load_adapter(const LoadOptions& options) {
  if (options.adapter_path.empty()) return nullptr;
  if (options.random_weights) fail(ErrorKind::invalid_argument, "random weights take no adapter; drop one of the two");
  return std::make_shared<const Adapter>(locate_adapter(options.adapter_path, options.source));
}

void put_on_device(LoadedModel& model) {
  model.weights =
      std::make_unique<WeightStore>(model.backend.get(), model.files ? &*model.files : nullptr, model.plan.store);
  model.network = model.plan.family->load(model.facts.config, Weights(*model.weights));
  model.weights->finish();
  if (model.files && model.plan.family->load_extras != nullptr) {
    model.plan.family->load_extras(*model.network, *model.backend, model.files->folder());
  }
}

void build_network(LoadedModel& model, const std::filesystem::path& folder, const LoadOptions& options,
                   std::shared_ptr<const Adapter> adapter) {
  if (adapter) model.adapter_digest = adapter->digest;
  const Config& config = model.facts.config;
  model.plan = plan_weights(config, folder, model.files ? &*model.files : nullptr, options, to_format(options.quantize),
                            std::move(adapter));
  notify_of_unfit(model.plan, options.source.notice);
  model.placement = place_weights(config, model.plan, options, model.backend);
  if (!model.placement.is_on_gpu)
    model.most_chunk_rows = 512;  // longer chunks are no faster there, and take more memory
  if (options.mlock) lock_weights(model, options, model.placement.is_on_gpu);
  model.plan.store.progress = options.source.progress;
  put_on_device(model);
  model.plan.store.progress = nullptr;

  const Family& family = *model.plan.family;
  const DType plain = model.backend->matrix_dtype(model.plan.store.stored);
  const NetworkShape& shape = model.network->shape();
  model.facts.model_type = family.model_type;
  model.facts.vocabulary = shape.vocabulary;
  model.facts.context = shape.context;
  model.info = {.model_type = model.facts.model_type,
                .decoders = find_decoders(family, config),
                .vocabulary = shape.vocabulary,
                .context = shape.context,
                .device = model.backend->description(),
                .dtype = std::string(name_of(plain)),
                .weight_bytes = model.weights->bytes(),
                .weight_format = model.plan.format_name(plain)};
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
  // Some of SmolVLM's configs name only the stop token of the text model that it was made from.
  if (const auto token = model.text->tokenizer().find("<end_of_utterance>")) tokens.push_back(*token);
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
  std::shared_ptr<const Adapter> adapter = load_adapter(options);
  CheckpointRequest request = request_for(options.source, options.random_weights ? FileSet::text : FileSet::all);
  request.check_config = [&](const std::filesystem::path& file, uint64_t weight_bytes) {
    check_before_download(file, weight_bytes, options);
  };
  request.smaller_model = [&](uint64_t room) { return smaller_repository(options.source.model, room); };
  const std::filesystem::path folder = locate_checkpoint(request);

  auto model = std::make_unique<LoadedModel>();
  model->facts.name = name_of_checkpoint(folder);
  model->stamp = stamp_checkpoint(folder);  // first, so that it is never newer than what is read
  model->facts.config = Config::load(folder / "config.json");
  find_family(model->facts.config);
  if (const auto path = folder / "generation_config.json"; exists(path))
    model->facts.generation_config = Config::load(path);

  if (!options.random_weights) model->files = WeightFiles::open(folder);
  auto text = std::async([&] { return std::make_shared<const TextModel>(folder); });
  build_network(*model, folder, options, std::move(adapter));
  model->text = text.get();
  model->info.media = media_kinds(*model);
  model->stop_tokens = find_stop_tokens(*model);
  model->end_of_turn = find_end_of_turn(*model);
  model->facts.mask_token = find_mask_token(*model);
  model->drafters = shelve_drafters(*model, options);
  return model;
}

std::unique_ptr<LoadedModel> load_random_model(const Config& config, const LoadOptions& options) {
  auto model = std::make_unique<LoadedModel>();
  model->facts.config = config;
  LoadOptions random = options;
  random.random_weights = true;
  build_network(*model, {}, random, load_adapter(random));
  model->facts.mask_token = find_mask_token(*model);
  return model;
}

void leave_device(LoadedModel& model) {
  model.network.reset();
  model.weights.reset();
  model.backend.reset();
}

void return_to_device(LoadedModel& model) {
  if (model.network) return;
  try {
    model.backend = model.placement.make_backend();
    put_on_device(model);
  } catch (...) {
    leave_device(model);
    throw;
  }
}

}  // namespace impasto
