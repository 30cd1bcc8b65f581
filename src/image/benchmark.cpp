#include <algorithm>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "image/drawing.hpp"

namespace impasto::image {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

BenchmarkResult benchmark(LoadOptions options, const Request& request, int repeats) {
  constexpr int kMostRepeats = 1000;
  if (repeats < 1 || repeats > kMostRepeats) {
    fail(ErrorKind::invalid_argument, "repeats must be between 1 and {}, not {}", kMostRepeats, repeats);
  }
  check_request(request);
  if (is_shape_file(options.source)) options.random_weights = true;
  const auto pipeline = load_pipeline(options, [&](const Layout& layout) { make_plan(request, layout); });
  const Plan plan = make_plan(request, pipeline->layout);
  BenchmarkResult result{pipeline->info, plan.size.width, plan.size.height, plan.steps()};
  // This also warms the device up: its libraries load, and the weights are paged in.
  result.stages = draw(*pipeline, request, plan, request.prompt, &result.phases).stages;

  std::vector<double> totals;
  std::vector<std::vector<double>> stages(result.stages.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const Stopwatch clock;
    const Result picture = draw(*pipeline, request, plan, request.prompt);
    totals.push_back(clock.seconds());
    for (size_t stage = 0; stage < stages.size(); ++stage) stages[stage].push_back(picture.stages[stage].seconds);
  }
  result.seconds = median(totals);
  for (size_t stage = 0; stage < stages.size(); ++stage) result.stages[stage].seconds = median(stages[stage]);
  result.peak_memory = pipeline->backend->memory().peak;
  return result;
}

}  // namespace impasto::image
