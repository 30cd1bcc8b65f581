#include "models/diffusion_gemma.hpp"

#include "models/gemma.hpp"
#include "models/towers/gemma_towers.hpp"

namespace impasto {
namespace {

/// Every row of a canvas is summarized, and leaves its expected embedding as the signal for the next step.
class DiffusionGemma : public Network {
 public:
  DiffusionGemma(const Config& config, const Weights& root) : trunk_(config, root), shape_(trunk_.stack.shape) {
    shape_.state_floats = static_cast<size_t>(trunk_.canvas_length) * trunk_.stack.sizes.hidden;
    towers = load_gemma_towers(config, root, trunk_.stack.sizes.hidden);
  }

  const NetworkShape& shape() const override { return shape_; }

  void forward(Pass& pass) const override {
    const Gemma4Stack& stack = trunk_.stack;
    const int canvas_rows = pass.batch().canvas_rows();
    const Tensor x = trunk_.embed(pass);
    if (canvas_rows > 0) {
      const Pass::Scope scope(pass);
      pass.phase("self-conditioning");
      const Tensor expanded = trunk_.self_conditioning.expand(pass, recall_signal(pass), trunk_.pre_norm);
      pass.add_linear(expanded, trunk_.self_conditioning.down_proj, x.row_slice(0, canvas_rows));
    }
    trunk_.run(pass, x);
    if (!pass.wants_summaries()) return;

    const Tensor hidden = pass.summary_rows(x);
    const Tensor probabilities = canvas_rows > 0 ? pass.activations(hidden.rows, shape_.vocabulary) : Tensor{};
    pass.summarize(hidden, stack.norm, {stack.embed_tokens}, trunk_.soft_cap, probabilities);
    pass.phase("self-conditioning");
    for (const Canvas& canvas : pass.batch().canvases) {
      pass.add(MixOp{.shares = probabilities.row_slice(canvas.first_summary, canvas.rows),
                     .table = stack.embed_tokens,
                     .scale = stack.embed_scale,
                     .out = signal_of(canvas).row_slice(0, canvas.rows)});
    }
  }

 private:
  Tensor signal_of(const Canvas& canvas) const {
    return Tensor::dense(canvas.state, DType::f32, trunk_.canvas_length, trunk_.stack.sizes.hidden);
  }

  Tensor recall_signal(Pass& pass) const {
    const Gemma4Stack& stack = trunk_.stack;
    const Tensor signal = pass.floats(pass.batch().canvas_rows(), stack.sizes.hidden);
    for (const Canvas& canvas : pass.batch().canvases) {
      const Tensor rows = signal.row_slice(canvas.first_row, canvas.rows);
      const Tensor certain = pass.input(canvas.rows, [&](int i) { return canvas.carry[i].token; });
      pass.add(EmbedOp{.table = stack.embed_tokens, .ids = certain, .scale = stack.embed_scale, .out = rows});
      pass.add(CopyRowsOp{.in = signal_of(canvas),
                          .from = pass.input(canvas.rows, [&](int i) { return canvas.carry[i].row; }),
                          .to = pass.input(canvas.rows, [&](int i) { return canvas.carry[i].token < 0 ? i : -1; }),
                          .out = rows});
    }
    return signal;
  }

  DiffusionGemmaTrunk trunk_;
  NetworkShape shape_;
};

}  // namespace

DiffusionGemmaTrunk::DiffusionGemmaTrunk(const Config& config, const Weights& root)
    : stack(text_config(config), root / "model.decoder",
            {.has_experts = true,
             .global_keys_are_values = true,
             .second_scalars = root / "model.encoder.language_model.layers"}),
      pre_norm(root.rms_norm("model.decoder.self_conditioning.pre_norm", stack.sizes.hidden, stack.sizes.epsilon)),
      self_conditioning(Mlp::load(root / "model.decoder.self_conditioning", stack.sizes.hidden,
                                  text_config(config).size("intermediate_size", 9216), stack.activation)),
      soft_cap(text_config(config).positive("final_logit_softcapping", 30)),
      canvas_length(config.size("canvas_length", 256)) {
  if (!config.flag("tie_word_embeddings", true)) {
    config.refuse("tie_word_embeddings", "the encoder and the decoder must share their weights",
                  ErrorKind::unsupported);
  }
  root.ignore("lm_head.weight");
  ignore_media_towers(root);
}

Tensor DiffusionGemmaTrunk::embed(Pass& pass) const { return pass.embed_batch(*stack.embed_tokens, stack.embed_scale); }

void DiffusionGemmaTrunk::run(Pass& pass, Tensor x) const {
  const int canvas_rows = pass.batch().canvas_rows();
  if (canvas_rows > 0) {
    const Tensor canvases = x.row_slice(0, canvas_rows);
    pass.add(NormOp{.in = canvases, .norm = Norm::rms(stack.sizes.epsilon), .out = canvases});
  }
  stack.run(pass, x, pass.input(x.rows, [&](int row) { return row < canvas_rows ? 0 : 1; }));
}

std::unique_ptr<Network> load_diffusion_gemma(const Config& config, const Weights& root) {
  return std::make_unique<DiffusionGemma>(config, root);
}

}  // namespace impasto
