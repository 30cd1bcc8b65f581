#include "engine/speculation/shelf.hpp"

#include "core/error.hpp"
#include "engine/engine.hpp"
#include "engine/speculation/checkpoint.hpp"

namespace impasto {

void DrafterShelf::add(const std::shared_ptr<const DrafterCheckpoint>& drafter) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(drafters_, [](const auto& each) { return each.expired(); });
  drafters_.emplace_back(drafter);
}

std::vector<std::shared_ptr<const DrafterCheckpoint>> DrafterShelf::all() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<const DrafterCheckpoint>> held;
  for (const auto& each : drafters_) {
    if (auto drafter = each.lock()) held.push_back(std::move(drafter));
  }
  return held;
}

std::shared_ptr<DrafterShelf> shelve_drafters(const LoadedModel& model, const LoadOptions& options) {
  check_option_values({.draft_kind = options.draft_kind});
  auto shelf = std::make_shared<DrafterShelf>();
  if (!names_a_drafter(options.draft_kind)) shelf->default_kind = options.draft_kind;
  if (!options.draft_model.empty()) {
    const Source source{
        .model = options.draft_model, .progress = options.source.progress, .notice = options.source.notice};
    shelf->default_drafter = read_drafter(model, source, options.draft_kind);
    shelf->add(shelf->default_drafter);
  } else if (names_a_drafter(options.draft_kind)) {
    refuse_kind_without_drafter(options.draft_kind);
  }
  return shelf;
}

std::shared_ptr<Drafter> Drafter::load(const Model& model, const Source& source, std::string_view kind) {
  const LoadedModel& loaded = model.engine()->model();
  if (!loaded.drafters) fail(ErrorKind::invalid_argument, "a model with no tokenizer takes no drafter");
  std::shared_ptr<const DrafterCheckpoint> checkpoint = read_drafter(loaded, source, kind);
  loaded.drafters->add(checkpoint);
  return std::make_shared<Drafter>(std::move(checkpoint));
}

const DrafterInfo& Drafter::info() const { return checkpoint_->info; }

}  // namespace impasto
