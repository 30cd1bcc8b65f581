#include "models/modilify.hpp"

#include "models/diffusion_gemma.hpp"
#include "models/latent_deliberation.hpp"
#include "models/towers/gemma_towers.hpp"

namespace impasto {
namespace {

class Modilify : public Network {
 public:
  Modilify(const Config& config, const Weights& root)
      : trunk_(config, root),
        shape_(trunk_.stack.shape),
        latent_deliberation_(config, root / "latent_deliberation", trunk_.canvas_length, trunk_.stack.sizes.hidden,
                             static_cast<int>(shape_.cache_groups.size())) {
    shape_.state_floats = latent_deliberation_.state_floats();
    towers = load_gemma_towers(config, root, trunk_.stack.sizes.hidden);
  }

  const NetworkShape& shape() const override { return shape_; }

  void forward(Pass& pass) const override {
    const Gemma4Stack& stack = trunk_.stack;
    const Tensor x = trunk_.embed(pass);
    if (const int canvas_rows = pass.batch().canvas_rows(); canvas_rows > 0) {
      const Pass::Scope scope(pass);
      const Tensor embeddings = x.row_slice(0, canvas_rows);
      const Tensor context = latent_deliberation_(pass, embeddings);
      pass.phase("bridge");
      pass.add(CombineOp{Combination::capped_sum, embeddings, trunk_.condition(pass, context), embeddings});
    }
    trunk_.run(pass, x);

    pass.phase("bridge");
    for (const Canvas& canvas : pass.batch().canvases) {
      pass.add(NormOp{.in = x.row_slice(canvas.first_row, canvas.rows),
                      .norm = stack.norm,
                      .out = latent_deliberation_.state_of(canvas).history.row_slice(0, canvas.rows)});
    }
    if (pass.wants_summaries()) pass.summarize(pass.summary_rows(x), stack.norm, {stack.embed_tokens}, trunk_.soft_cap);
  }

 private:
  DiffusionGemmaTrunk trunk_;
  NetworkShape shape_;
  LatentDeliberation latent_deliberation_;
};

}  // namespace

std::unique_ptr<Network> load_modilify(const Config& config, const Weights& root) {
  return std::make_unique<Modilify>(config, root);
}

}  // namespace impasto
