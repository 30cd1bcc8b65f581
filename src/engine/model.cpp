#include "impasto/model.hpp"

#include <algorithm>

#include "engine/engine.hpp"

namespace impasto {

Conversation::Conversation() : kept_(std::make_shared<KeptCache>()) {}

Generation::Generation(std::shared_ptr<Engine> engine, std::unique_ptr<Job> job)
    : engine_(std::move(engine)), job_(std::move(job)) {
  engine_->add(*job_);
}

Generation::Generation(Generation&& other) noexcept = default;

Generation& Generation::operator=(Generation&& other) noexcept {
  Generation old(std::move(*this));
  engine_ = std::move(other.engine_);
  job_ = std::move(other.job_);
  return *this;
}

Generation::~Generation() {
  if (job_) engine_->remove(*job_);
}

std::optional<GenerationResult> Generation::next() { return engine_->next_event(*job_); }

void Generation::cancel() const noexcept { job_->is_cancelled = true; }

Model Model::load(const LoadOptions& options) { return Model(std::make_shared<Engine>(load_model(options))); }

const ModelInfo& Model::info() const { return engine_->model().info; }

Processor Model::processor() const { return Processor(engine_->model().text); }

DecoderKind Model::decoder_for(const GenerationOptions& options) const { return choose_decoder(info(), options); }

Generation Model::stream(Request request) const {
  const LoadedModel& model = engine_->model();
  auto job =
      std::make_unique<Job>(*engine_, check_request(model, std::move(request.prompt), std::move(request.options)));
  if (request.conversation) job->conversation = request.conversation->kept_;
  std::vector<std::string>& notices = job->results.reply().notices;
  if (job->constraint) {
    for (const std::string& warning : job->constraint->grammar.warnings()) notices.push_back("Warning: " + warning);
  }
  if (request.notice) std::ranges::for_each(notices, request.notice);
  job->progress = std::move(request.progress);
  return {engine_, std::move(job)};
}

GenerationResult Model::generate(Request request) const {
  Generation generation = stream(std::move(request));
  GenerationResult result;
  while (std::optional<GenerationResult> event = generation.next()) result.append(std::move(*event));
  return result;
}

}  // namespace impasto
