#include <algorithm>
#include <atomic>

#include "checkpoint/file_source.hpp"
#include "core/turnstile.hpp"
#include "image/caption.hpp"
#include "image/drawing.hpp"
#include "image/references.hpp"
#include "models/families.hpp"

namespace impasto::image {
namespace {

bool needs_writer(const Request& request) {
  return !request.prompt_expansion_model.empty() && !is_caption(request.prompt);
}

/// All that can be known before the writer has written.
void check_caption(Request request, const Plan& plan, const Layout& layout) {
  if (needs_writer(request)) {
    const auto folder = locate_checkpoint(request_for({request.prompt_expansion_model}, FileSet::config));
    find_family(Config::load(folder / kConfigFile));
  } else if (!layout.tokenizer.empty()) {
    request.notice = nullptr;
    const Processor processor(std::make_shared<const TextModel>(layout.tokenizer));
    tokenize_prompt(processor, layout.design, make_caption(request, plan.size, nullptr));
  }
}

}  // namespace

struct Pipeline::State {
  /// The last one stays loaded, on the pipeline's device if that was chosen.
  const Model& writer_for(const Request& request) {
    if (!writer || writer_name != request.prompt_expansion_model) {
      writer.reset();
      writer_name = request.prompt_expansion_model;
      writer = Model::load({.source = {.model = writer_name, .progress = request.progress, .notice = request.notice},
                            .device = device,
                            .threads = threads,
                            .prefix_cache = {.enabled = false}});
    }
    return writer.value();
  }

  std::unique_ptr<LoadedPipeline> loaded;
  Device device = Device::automatic;
  int threads = 0;
  std::optional<Model> writer;
  std::string writer_name;
  Turnstile turnstile{1};
  std::atomic<uint64_t> images = 0;
  std::atomic<uint64_t> steps = 0;
};

Pipeline Pipeline::load(const LoadOptions& options, const Request* first) {
  if (first != nullptr) {
    check_request(*first);
    for (const Media& reference : first->references) read_reference(reference);
  }
  auto state = std::make_shared<State>();
  state->device = options.device;
  state->threads = options.threads;
  state->loaded = load_pipeline(options, [&](const Layout& layout) {
    if (first == nullptr) return;
    const Plan plan = make_plan(*first, layout);
    if (layout.design == Design::ideogram) check_caption(*first, plan, layout);
  });
  if (first != nullptr && needs_writer(*first)) state->writer_for(*first);
  return Pipeline(std::move(state));
}

const Info& Pipeline::info() const { return state_->loaded->info; }

Result Pipeline::generate(const Request& request) const {
  LoadedPipeline& loaded = *state_->loaded;
  const Plan plan = make_plan(request, loaded.layout);
  if (loaded.layout.design != Design::ideogram && loaded.layout.is_distilled && plan.guidance.front() > 1 &&
      request.notice) {
    request.notice("This model was distilled to need no guidance; with it, each step takes twice as long");
  }
  const Turnstile::Turn turn(state_->turnstile, request.check);
  const std::string text =
      loaded.layout.design == Design::ideogram
          ? make_caption(request, plan.size, needs_writer(request) ? &state_->writer_for(request) : nullptr)
          : request.prompt;
  try {
    Result result = draw(loaded, request, plan, text);
    ++state_->images;
    state_->steps += result.steps;
    return result;
  } catch (const Error& error) {
    // What a picture that was too large has taken must not be in the way of the next.
    if (error.kind() == ErrorKind::out_of_resources) loaded.space.emplace(*loaded.backend, loaded.is_on_gpu);
    throw;
  }
}

PipelineMetrics Pipeline::metrics() const {
  const int threads = state_->turnstile.threads();
  return {std::min(threads, 1), std::max(threads - 1, 0), state_->images, state_->steps};
}

bool is_pipeline_error(const Error& error) { return dynamic_cast<const ImageModelGiven*>(&error) != nullptr; }

}  // namespace impasto::image
