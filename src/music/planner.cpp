#include <algorithm>
#include <filesystem>
#include <mutex>

#include "core/error.hpp"
#include "impasto/music.hpp"
#include "music/modes.hpp"
#include "music/request_rules.hpp"

namespace impasto::music {
namespace {

/// A folder of checkpoints stands for the default planner in it, or else for the first.
void choose_among_planners(Source& source) {
  std::error_code absent;
  const std::filesystem::path folder = source.model;
  if (!is_directory(folder, absent) || exists(folder / "config.json", absent)) return;
  const std::vector<std::string> planners = find_planners(source.model);
  if (planners.empty()) return;
  const auto usual = std::ranges::find(planners, (folder / std::filesystem::path(kDefaultPlanner).filename()).string());
  source.model = usual == planners.end() ? planners.front() : *usual;
  if (source.notice) source.notice("Using the planner " + quote(source.model));
}

std::shared_ptr<const LoadedPlanner> load_planner(PlannerOptions options) {
  choose_among_planners(options.load.source);
  // The audio stage may have filled the GPU, and a slow plan is better than none.
  if (options.load.device == Device::cuda) options.load.device = Device::automatic;
  constexpr uint64_t kAudioStageBytes = uint64_t{2} << 30;
  if (options.load.memory_budget == 0 && options.load.gpu_reserve == 0) options.load.gpu_reserve = kAudioStageBytes;
  auto planner = std::make_shared<const LoadedPlanner>(Model::load(options.load));
  if (options.offload_to_cpu) planner->model.offload();
  return planner;
}

}  // namespace

class Planner::State {
 public:
  /// Keeps the weights where they are from a call's first phase to its last.
  class Call {
   public:
    explicit Call(State& state) : state_(&state) {
      const std::scoped_lock lock(state.mutex_);
      planner_ = state.loaded();
      ++state.calls_;
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() {
      const std::scoped_lock lock(state_->mutex_);
      if (--state_->calls_ == 0 && state_->offloads_) planner_->model.offload();
    }

    const LoadedPlanner& planner() const { return *planner_; }

   private:
    State* state_;
    std::shared_ptr<const LoadedPlanner> planner_;
  };

  State(std::shared_ptr<const LoadedPlanner> planner, std::optional<PlannerOptions> options)
      : options_(std::move(options)), offloads_(options_ && options_->offload_to_cpu), planner_(std::move(planner)) {}

  void unload() {
    const std::scoped_lock lock(mutex_);
    planner_.reset();
  }

  void reload() {
    const std::scoped_lock lock(mutex_);
    if (planner_) return;
    if (!options_) fail(ErrorKind::invalid_argument, "a planner made from a Model cannot be reloaded; make another");
    planner_ = load_planner(*options_);
  }

  bool is_loaded() {
    const std::scoped_lock lock(mutex_);
    return planner_ != nullptr;
  }

  Model model() {
    const std::scoped_lock lock(mutex_);
    return loaded()->model;
  }

 private:
  const std::shared_ptr<const LoadedPlanner>& loaded() const {
    if (!planner_) fail(ErrorKind::invalid_argument, "the planner has been unloaded; reload it first");
    return planner_;
  }

  std::optional<PlannerOptions> options_;
  bool offloads_;
  std::mutex mutex_;
  std::shared_ptr<const LoadedPlanner> planner_;
  int calls_ = 0;
};

std::vector<std::string> find_planners(const std::string& folder) {
  std::vector<std::string> planners;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    std::error_code dangling;
    if (entry.path().filename().string().starts_with("acestep-5Hz-lm-") && entry.is_directory(dangling)) {
      planners.push_back(entry.path().string());
    }
  }
  if (error) fail(ErrorKind::not_found, "cannot list {}: {}; check the path", quote(folder), error.message());
  std::ranges::sort(planners);
  return planners;
}

Planner Planner::load(const PlannerOptions& options) {
  return Planner(std::make_shared<State>(load_planner(options), options));
}

Planner::Planner(Model model)
    : state_(std::make_shared<State>(std::make_shared<const LoadedPlanner>(std::move(model)), std::nullopt)) {}

Song Planner::generate(const Request& request) const {
  return make_song(State::Call(*state_).planner(), checked(Mode::generate, request));
}

Song Planner::plan(const Request& request) const {
  Request short_request = checked(Mode::plan, request);
  short_request.infer_type = "dit";
  return generate(short_request);
}

Description Planner::understand(const Request& request) const {
  return describe(State::Call(*state_).planner(), Mode::understand, checked(Mode::understand, request));
}

Description Planner::inspire(const Request& request) const {
  return describe(State::Call(*state_).planner(), Mode::inspire, checked(Mode::inspire, request));
}

Description Planner::format(const Request& request) const {
  return describe(State::Call(*state_).planner(), Mode::format, checked(Mode::format, request));
}

Description Planner::complete(const Request& request) const {
  return complete_prompt(State::Call(*state_).planner(), checked(Mode::complete, request));
}

Score Planner::score(const Request& request) const {
  return score_codes(State::Call(*state_).planner(), checked(Mode::score, request));
}

std::string Planner::run(Mode mode, const Request& request) const {
  switch (mode) {
    case Mode::understand: return understand(request).to_json();
    case Mode::inspire: return inspire(request).to_json();
    case Mode::format: return format(request).to_json();
    case Mode::complete: return complete(request).to_json();
    case Mode::score: return score(request).to_json();
    case Mode::generate:
    case Mode::plan: break;
  }
  const Song song = mode == Mode::plan ? plan(request) : generate(request);
  song.throw_if_failed();
  return song.to_json();
}

void Planner::unload() const { state_->unload(); }

void Planner::reload() const { state_->reload(); }

bool Planner::is_loaded() const { return state_->is_loaded(); }

Model Planner::model() const { return state_->model(); }

ModelInfo Planner::info() const { return model().info(); }

}  // namespace impasto::music
