#include "engine/speculation/checkpoint.hpp"

#include <algorithm>
#include <cstdlib>

#include "checkpoint/file_source.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

/// Only a whole model has a tokenizer.
std::vector<std::string> choose_files(FileSource& source) {
  source.fetch(needed_file_names(source, FileSet::config));
  const Config config = Config::load(source.folder() / kConfigFile);
  if (find_draft_kind(config) == DraftKind::model) {
    find_family(config);
    return needed_file_names(source, FileSet::all);
  }
  std::vector<std::string> names = weight_file_names(source);
  if (source.has(kModelOptFile)) names.emplace_back(kModelOptFile);
  return names;
}

/// Relatives differ in their special tokens and add a few others at the end, which costs only the drafts of those.
void require_same_tokens(const Tokenizer& drafter, const Tokenizer& model) {
  constexpr int kMostAdded = 1024;
  if (std::abs(drafter.size() - model.size()) > kMostAdded) {
    throw DrafterMismatch(fmt::format("its tokenizer has {} tokens, not {}", drafter.size(), model.size()));
  }
  for (Token token = 0; token < std::min(drafter.size(), model.size()); ++token) {
    if (drafter.bytes(token) == model.bytes(token) || drafter.is_special(token) || model.is_special(token)) continue;
    throw DrafterMismatch(fmt::format("its tokenizer's token {} is {}, not {}", token, quote(drafter.bytes(token)),
                                      quote(model.bytes(token))));
  }
}

/// A drafter that is stored plain is quantized as its model was.
StoreOptions plan_drafter_store(const DrafterCheckpoint& drafter, const LoadedModel& model) {
  const DeclaredQuantization declared =
      DeclaredQuantization::read(drafter.config, drafter.files ? drafter.files->folder() : "");
  StoreOptions store = plan_store(drafter.config, declared, drafter.stored(),
                                  {.threads = model.plan.store.threads, .random_weights = !drafter.files},
                                  declared ? WeightFormat{} : model.plan.store.recipe.format);
  store.dtype = model.placement.options.dtype.value_or(store.dtype);
  if (!drafter.files) store.stored = model.plan.store.stored;
  return store;
}

/// Loads both networks with no device, which checks every size and tensor.
void survey(DrafterCheckpoint& drafter, const LoadedModel& model) {
  if (drafter.kind == DraftKind::model && drafter.files) {
    require_same_tokens(Tokenizer::load_folder(drafter.files->folder()), model.text->tokenizer());
  }
  WeightStore model_store(nullptr, model.files ? &*model.files : nullptr, model.plan.store);
  const std::unique_ptr<Network> network = model.plan.family->load(model.facts.config, Weights(model_store));
  WeightStore store(nullptr, drafter.stored(), drafter.store);
  drafter.shape = drafter.load(store, *network)->shape;
  drafter.info.block_size = drafter.shape.block_size;
  drafter.info.weight_bytes =
      store.tally().bytes(model.placement.is_on_gpu ? drafter.store.dtype : drafter.store.stored);
}

void require_room(const DrafterCheckpoint& drafter, const LoadedModel& model) {
  const uint64_t budget = model.placement.memory_budget;
  if (budget == 0 || model.info.weight_bytes + drafter.info.weight_bytes < budget) return;
  fail(ErrorKind::out_of_resources,
       "the drafter needs {} beside the model's {}, but the memory budget is {}; raise it, or use --draft-kind lookup "
       "and no drafter",
       format_bytes(drafter.info.weight_bytes), format_bytes(model.info.weight_bytes), format_bytes(budget));
}

}  // namespace

std::unique_ptr<DraftNetwork> DrafterCheckpoint::load(WeightStore& weights, const Network& model) const {
  std::unique_ptr<DraftNetwork> network =
      load_draft_network(kind, config, Weights(weights), stored(), DraftTarget(model));
  weights.finish();
  return network;
}

std::string DrafterCheckpoint::mismatch_warning() const {
  return fmt::format("Warning: decoding without the drafter {}, as {}", quote(name), info.mismatch);
}

std::string DrafterCheckpoint::kind_notice(std::string_view asked) const {
  return fmt::format("Drafting as {}, not {}: that is what the config of {} describes", info.kind, asked, quote(name));
}

bool names_a_drafter(std::string_view kind) { return !kind.empty() && kind != "lookup" && kind != "none"; }

void refuse_kind_without_drafter(std::string_view kind) {
  fail(ErrorKind::invalid_argument, "draft_kind {} needs a drafter; give --draft-model, or draft_kind lookup", kind);
}

std::shared_ptr<DrafterCheckpoint> check_drafter(const LoadedModel& model, std::string name, Config config,
                                                 std::optional<WeightFiles> files) {
  auto drafter = std::make_shared<DrafterCheckpoint>();
  drafter->name = std::move(name);
  drafter->config = std::move(config);
  drafter->files = std::move(files);
  drafter->kind = find_draft_kind(drafter->config);
  drafter->info.kind = name_of(drafter->kind);
  drafter->store = plan_drafter_store(*drafter, model);
  try {
    survey(*drafter, model);
  } catch (const DrafterMismatch& mismatch) {
    drafter->info.mismatch = mismatch.what();
  }
  require_room(*drafter, model);
  return drafter;
}

std::shared_ptr<const DrafterCheckpoint> read_drafter(const LoadedModel& model, const Source& source,
                                                      std::string_view kind) {
  check_option_values({.draft_kind = std::string(kind)});
  if (std::ranges::count(model.info.decoders, DecoderKind::autoregressive) == 0) {
    fail(ErrorKind::invalid_argument, "draft_model does not apply to the {} decoder of a {} model; leave it out",
         name_of(model.info.decoders.front()), model.info.model_type);
  }
  CheckpointRequest request = request_for(source, model.files ? FileSet::all : FileSet::config);
  if (model.files) request.choose_files = choose_files;
  const std::filesystem::path folder = locate_checkpoint(request);
  std::shared_ptr<DrafterCheckpoint> drafter =
      check_drafter(model, source.model, Config::load(folder / kConfigFile),
                    model.files ? std::optional(WeightFiles::open(folder)) : std::nullopt);

  if (!source.notice) return drafter;
  if (!drafter->info.mismatch.empty()) {
    source.notice(drafter->mismatch_warning());
    drafter->is_mismatch_known = true;
  } else if (names_a_drafter(kind) && kind != drafter->info.kind) {
    source.notice(drafter->kind_notice(kind));
    drafter->overruled_kind = kind;
  }
  return drafter;
}

}  // namespace impasto
