#include "image/drawing.hpp"

#include <algorithm>
#include <array>
#include <future>

#include "core/error.hpp"
#include "core/stopwatch.hpp"
#include "image/latents.hpp"
#include "image/references.hpp"
#include "models/media_pass.hpp"

namespace impasto::image {
namespace {

constexpr int kKleinTextRows = 512;
constexpr int kMostCaptionTokens = 2048;

ImageSize in_tokens(int width, int height) { return {width / kTokenSide, height / kTokenSide}; }

class Drawing {
 public:
  Drawing(LoadedPipeline& pipeline, const Request& request, const Plan& plan)
      : pipeline_(pipeline),
        space_(pipeline.space.value()),
        denoiser_(*pipeline.networks.denoiser),
        request_(request),
        plan_(plan),
        scene_{.size = in_tokens(plan.size.width, plan.size.height),
               .is_guided = std::ranges::any_of(plan.guidance, [](float scale) { return scale != 1; }),
               .caches_references = plan.caches_references} {
    const size_t values = scene_.size.pixels() * denoiser_.channels();
    if (!request.noise.empty() && (request.noise.size() != values || !are_finite(request.noise))) {
      fail(ErrorKind::invalid_argument, "the noise must be {} finite values for this size; there are {}", values,
           request.noise.size());
    }
    if (request.noise.empty()) {
      noise_ = std::async(make_noise, plan.seed, static_cast<int>(scene_.size.pixels()), denoiser_.channels());
    }
    space_.start(request.check);
  }

  /// Returns the number of tokens that were read.
  int read_text(const std::string& text) {
    std::vector<Token> tokens = tokenize(text);
    if (!is_ideogram() && std::ssize(tokens) > kKleinTextRows) {
      if (request_.notice) {
        request_.notice(
            fmt::format("The model reads only {} of the prompt's {} tokens", kKleinTextRows, tokens.size()));
      }
      tokens.resize(kKleinTextRows);
    }
    report(0);
    scene_.text = encode(tokens);
    if (scene_.is_guided && !is_ideogram()) scene_.blank = encode(tokenize(""));
    return static_cast<int>(tokens.size());
  }

  void read_references() {
    std::vector<float> all;
    for (const Media& reference : request_.references) {
      const Image picture = read_reference(reference);
      const std::vector<float> tokens = to_tokens(space_, *pipeline_.networks.vae, denoiser_.patch_order(), picture);
      all.insert(all.end(), tokens.begin(), tokens.end());
      scene_.reference_sizes.push_back(in_tokens(picture.width, picture.height));
    }
    if (!all.empty()) scene_.references = space_.keep(all, denoiser_.channels());
  }

  /// Euler's method. One recording serves every step, which differ only in two small tensors.
  std::vector<float> denoise(std::vector<Timing>* phases) {
    const int channels = denoiser_.channels();
    const Tensor latents = space_.keep(noise_.valid() ? noise_.get() : request_.noise, channels);
    const Tensor time = space_.keep(DType::f32, 1, static_cast<int>(denoiser_.time_features(1).size()));
    const Tensor strides = space_.keep(DType::f32, 2, channels);
    const auto [prompted, unprompted] = denoiser_.record(space_, scene_, latents, time);
    map(space_.pass(), {.in = prompted, .factor = strides.row_slice(0, 1), .addend = latents, .out = latents});
    if (unprompted) {
      map(space_.pass(), {.in = unprompted, .factor = strides.row_slice(1, 1), .addend = latents, .out = latents});
    }
    for (int step = 0; step < plan_.steps(); ++step) {
      space_.upload(time, denoiser_.time_features(plan_.sigmas[step]));
      space_.upload(strides, strides_at(step));
      if (phases != nullptr && step + 1 == plan_.steps()) {
        *phases = space_.profile();
      } else {
        space_.run();
      }
      if (request_.on_step) request_.on_step(step, space_.download(latents));
      report(step + 1);
    }
    return space_.download(latents);
  }

  Image decode(std::span<const float> latents) {
    Image picture = to_picture(space_, *pipeline_.networks.vae, denoiser_.patch_order(), latents, scene_.size);
    report(plan_.steps() + 1);
    return picture;
  }

 private:
  bool is_ideogram() const { return pipeline_.layout.design == Design::ideogram; }

  /// Decoding counts as one more step.
  void report(int done) const {
    if (request_.progress) request_.progress({"Drawing", static_cast<uint64_t>(done), plan_.steps() + uint64_t{1}});
  }

  std::vector<Token> tokenize(const std::string& text) const {
    const int vocabulary = pipeline_.networks.text_encoder->vocabulary();
    if (!pipeline_.text) {  // random weights: any tokens will do
      std::vector<Token> tokens(text.size() + 1);
      std::ranges::transform(text, tokens.begin(), [&](unsigned char byte) { return byte % vocabulary; });
      return tokens;
    }
    std::vector<Token> tokens = tokenize_prompt(Processor(pipeline_.text), pipeline_.layout.design, text);
    if (tokens.empty() || std::max(std::ranges::max(tokens), pipeline_.padding) >= vocabulary) {
      fail(ErrorKind::bad_checkpoint,
           "the tokenizer in {} does not suit the text encoder; use the one that came with it",
           quote(pipeline_.layout.tokenizer.string()));
    }
    return tokens;
  }

  /// klein's transformer reads the padding too.
  Tensor encode(std::vector<Token> tokens) const {
    const TextEncoder& encoder = *pipeline_.networks.text_encoder;
    const auto length = static_cast<int>(tokens.size());
    if (!is_ideogram()) tokens.resize(kKleinTextRows, pipeline_.padding);
    return denoiser_.keep_text(space_, encoder.encode(space_, tokens, length), encoder.taps());
  }

  /// How far to follow the prompted velocity, and in a second row the unprompted one.
  std::vector<float> strides_at(int step) const {
    const float stride = plan_.sigmas[step + 1] - plan_.sigmas[step];
    std::vector<float> strides(denoiser_.channels(), stride * plan_.guidance[step]);
    strides.resize(2 * strides.size(), stride * (1 - plan_.guidance[step]));
    return strides;
  }

  const LoadedPipeline& pipeline_;
  Workspace& space_;
  const Denoiser& denoiser_;
  const Request& request_;
  const Plan& plan_;
  Scene scene_;
  std::future<std::vector<float>> noise_;  ///< Made while the text is read.
};

}  // namespace

std::vector<Token> tokenize_prompt(const Processor& processor, Design design, const std::string& text) {
  if (!processor.has_chat_template()) {
    fail(ErrorKind::bad_checkpoint, "the model's tokenizer has no chat template; get a complete copy of the model");
  }
  const std::array messages = {Message{"user", text}};
  // Qwen3's template adds an empty thought when thinking is off. klein was trained with that, and Ideogram asks for
  // none.
  const ChatOptions options{.enable_thinking = design == Design::ideogram};
  std::vector<Token> tokens =
      processor.encode(processor.apply_chat_template(messages, options), design != Design::ideogram);
  if (design == Design::ideogram && std::ssize(tokens) > kMostCaptionTokens) {
    fail(ErrorKind::invalid_argument, "the caption has {} tokens, but Ideogram 4 takes at most {}; shorten the prompt",
         tokens.size(), kMostCaptionTokens);
  }
  return tokens;
}

Result draw(LoadedPipeline& pipeline, const Request& request, const Plan& plan, const std::string& text,
            std::vector<Timing>* phases) {
  Result result{.prompt = request.prompt,
                .revised_prompt = text == request.prompt ? "" : text,
                .seed = plan.seed,
                .steps = plan.steps(),
                .guidance = plan.guidance.front(),
                .sampler_preset = plan.preset,
                .variant = pipeline.info.variant,
                .last_guidance = plan.guidance.back()};
  Stopwatch clock;
  const auto end_stage = [&](const char* name) {
    result.stages.push_back({name, clock.seconds()});
    clock = {};
  };
  Drawing drawing(pipeline, request, plan);
  result.prompt_tokens = drawing.read_text(text);
  end_stage("text");
  drawing.read_references();
  end_stage("references");
  const std::vector<float> latents = drawing.denoise(phases);
  end_stage("denoising");
  result.image = drawing.decode(latents);
  end_stage("decoding");
  result.peak_memory = static_cast<double>(pipeline.backend->memory().peak) / 1e9;
  return result;
}

}  // namespace impasto::image
