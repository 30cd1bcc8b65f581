#include "decode/rolling_variants.hpp"

#include "core/error.hpp"
#include "decode/block_settings.hpp"
#include "decode/masked_settings.hpp"
#include "decode/noise_canvas.hpp"

namespace impasto {
namespace {

using Cell = RollingCanvas::Cell;

/// What the models of uniform noise share.
RollingVariant noise_variant(const Task& task) {
  if (task.options.threshold) {
    fail(ErrorKind::invalid_argument, "threshold does not apply to the rolling decoder on a {} model; leave it out",
         task.model->model_type);
  }
  const BlockSettings block(task);
  return {.canvas_length = block.most_canvas, .temperature = block.t_max};
}

/// Every draw is kept, and the latent module judges it.
RollingVariant modilify_variant(const Task& task) {
  const Config& config = task.model->config;
  RollingVariant variant = noise_variant(task);
  variant.temperature = config.positive("denoise_temperature", 0.8F);
  variant.turn_end = config.count("turn_end_token_id", 106);
  variant.reads_features = true;
  variant.revise = [](RollingCanvas& canvas, uint32_t /*step*/) {
    for (int i = 0; i < canvas.size(); ++i) {
      Cell& cell = canvas.cells[i];
      cell.token = canvas.now[i].draw.token;
      cell.is_guess = true;
      cell.carry = {.row = i};
    }
  };
  return variant;
}

/// The model was trained on noise and not on its own bad guesses, so what its sampler rejects is noise again.
RollingVariant diffusion_gemma_variant(const Task& task) {
  RollingVariant variant = noise_variant(task);
  variant.revise = [&task, sampler = EntropyBound(task.model->generation_config)](RollingCanvas& canvas,
                                                                                  uint32_t step) mutable {
    for (Cell& cell : canvas.cells) cell.is_guess = cell.is_pinned;
    for (const int i : sampler.accept(canvas.now)) canvas.cells[i].is_guess = true;
    for (int i = 0; i < canvas.size(); ++i) {
      Cell& cell = canvas.cells[i];
      cell.token = cell.is_guess ? canvas.now[i].draw.token : noise_token(task, canvas.start + i, step);
      cell.carry = cell.is_pinned ? Carry{.token = cell.token} : Carry{.row = i};
    }
  };
  return variant;
}

/// Reveals the masks above the threshold, and the likeliest one in any case.
void reveal(RollingCanvas& canvas, float threshold) {
  int likeliest = -1;
  float most = -1;
  for (int i = 0; i < canvas.size(); ++i) {
    if (canvas.cells[i].is_pinned) continue;
    const TokenProbability draw = canvas.now[i].draw;
    if (draw.probability > most) {
      most = draw.probability;
      likeliest = i;
    }
    if (draw.probability > threshold) canvas.pin(i, draw.token);
  }
  if (likeliest >= 0) canvas.pin(likeliest, canvas.now[likeliest].draw.token);
}

/// The canvas is one block.
RollingVariant masked_variant(const Task& task) {
  const MaskedSettings settings(task);
  if (settings.is_bidirectional()) {
    fail(ErrorKind::invalid_argument,
         "decoder rolling cannot run the fully bidirectional {} loop, which can cache no text; choose masked",
         settings.loop == MaskedLoop::dream ? "dream" : "mdlm");
  }
  if (!settings.is_block_causal()) {
    fail(ErrorKind::invalid_argument, "decoder rolling needs a block-causal model, and {} is not one; choose masked",
         task.model->model_type);
  }
  if (task.options.diffusion_max_canvas_length.value_or(settings.blocks.size) < settings.blocks.size) {
    fail(ErrorKind::invalid_argument,
         "diffusion_max_canvas_length cannot cut a masked model's block of {}; set block_length instead",
         settings.blocks.size);
  }
  return {.canvas_length = settings.blocks.size,
          .draws = settings.sampling.draw_temperature > 0,
          .context = settings.blocks,
          .mask = settings.mask,
          .revise = [threshold = settings.threshold](RollingCanvas& canvas, uint32_t) { reveal(canvas, threshold); }};
}

}  // namespace

RollingVariant RollingVariant::of(const Task& task) {
  if (task.model->model_type == "modilify_mk1") return modilify_variant(task);
  if (task.model->model_type == "diffusion_gemma") return diffusion_gemma_variant(task);
  return masked_variant(task);
}

}  // namespace impasto
