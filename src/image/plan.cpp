#include "image/plan.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "image/caption.hpp"
#include "image/loading.hpp"
#include "image/references.hpp"
#include "image/schedule.hpp"

namespace impasto::image {
namespace {

constexpr int kLeastSide = 256;
constexpr int kMostSide = 2048;
constexpr int kUsualSide = 512;
constexpr int kMostSteps = 1000;
constexpr float kMostGuidance = 100;
constexpr size_t kMostPromptBytes = 100'000;

bool is_side(int side) { return side >= kLeastSide && side <= kMostSide && side % kTokenSide == 0; }

ImageSize size_of(const Request& request) {
  const ImageSize usual =
      request.references.empty() ? ImageSize{kUsualSide, kUsualSide} : reference_size(request.references.front());
  const ImageSize size{request.width.value_or(usual.width), request.height.value_or(usual.height)};
  if (is_side(size.width) && is_side(size.height)) return size;
  fail(ErrorKind::invalid_argument,
       "the size {}x{}{} cannot be made; give a size whose sides are multiples of {} from {} to {}", size.width,
       size.height, request.width || request.height ? "" : ", which the first picture implies,", kTokenSide, kLeastSide,
       kMostSide);
}

void check_prompt(const std::string& prompt) {
  if (prompt.size() > kMostPromptBytes) {
    fail(ErrorKind::invalid_argument, "the prompt has {} bytes, but the limit is {}; shorten it", prompt.size(),
         kMostPromptBytes);
  }
  require_utf8(prompt, "the prompt");
  if (trimmed(prompt).empty()) fail(ErrorKind::invalid_argument, "the prompt is empty; describe the picture");
  if (prompt.find('\0') != std::string::npos) {
    fail(ErrorKind::invalid_argument, "the prompt holds a NUL character; remove it, or save the text as UTF-8");
  }
}

void plan_klein(Plan& plan, const Request& request, const Info& info) {
  for (const auto& [name, is_given] : {std::pair("sampler_preset", !request.sampler_preset.empty()),
                                       {"prompt_expansion_model", !request.prompt_expansion_model.empty()},
                                       {"auto_json_caption", !request.auto_json_caption}}) {
    if (is_given) fail(ErrorKind::invalid_argument, "{} is for Ideogram 4, not {}; leave it out", name, info.variant);
  }
  const float guidance = request.guidance.value_or(info.guidance);
  if (guidance < 1) {
    fail(ErrorKind::invalid_argument, "guidance must be at least 1, which is none, for {}, not {}", info.variant,
         guidance);
  }
  plan.guidance.assign(request.steps.value_or(info.steps), guidance);
  plan.sigmas = klein_sigmas(plan.steps(), plan.size);
}

void plan_ideogram(Plan& plan, const Request& request) {
  constexpr int kMostRatio = 6;
  if (const auto [shorter, longer] = std::minmax(plan.size.width, plan.size.height); longer > kMostRatio * shorter) {
    fail(ErrorKind::invalid_argument, "the size {}x{} is too narrow for Ideogram 4; keep the sides within {} to 1",
         plan.size.width, plan.size.height, kMostRatio);
  }
  if (is_caption(request.prompt)) caption_faults(request.prompt);
  const Preset& preset = Preset::named(request.sampler_preset);
  const int steps = request.steps.value_or(preset.steps);
  const bool is_as_published = steps == preset.steps && !request.guidance;
  plan.preset = preset.name;
  plan.guidance =
      is_as_published ? preset.guidance() : std::vector(steps, request.guidance.value_or(kIdeogramGuidance));
  plan.sigmas = ideogram_sigmas(steps, plan.size, preset);
}

}  // namespace

void check_request(const Request& request) {
  check_prompt(request.prompt);
  if (request.references.size() > kMostReferences) {
    fail(ErrorKind::invalid_argument, "an edit takes at most {} pictures, not {}", kMostReferences,
         request.references.size());
  }
  for (const Media& picture : request.references) reference_size(picture);
  size_of(request);
  if (const int steps = request.steps.value_or(1); steps < 1 || steps > kMostSteps) {
    fail(ErrorKind::invalid_argument, "steps must be between 1 and {}, not {}", kMostSteps, steps);
  }
  if (const float guidance = request.guidance.value_or(1);
      std::isnan(guidance) || guidance < 0 || guidance > kMostGuidance) {
    fail(ErrorKind::invalid_argument, "guidance must be between 0 and {}, not {}", kMostGuidance, guidance);
  }
  Preset::named(request.sampler_preset);
}

Plan make_plan(const Request& request, const Layout& layout) {
  check_request(request);
  const Info info = describe(layout);
  if (!request.references.empty() && !info.can_edit) {
    fail(ErrorKind::invalid_argument, "{} cannot edit pictures; use {}", info.variant, kDefaultPipeline);
  }
  Plan plan{.size = size_of(request), .seed = request.seed ? *request.seed : std::random_device()()};
  plan.caches_references = request.reference_cache.value_or(layout.design == Design::klein_kv);
  if (plan.caches_references && !info.can_edit) {
    fail(ErrorKind::invalid_argument, "reference_cache is for klein 9b-kv, not {}; leave it out", info.variant);
  }
  if (layout.design == Design::ideogram) {
    plan_ideogram(plan, request);
  } else {
    plan_klein(plan, request, info);
  }
  return plan;
}

}  // namespace impasto::image
