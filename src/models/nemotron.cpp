#include "models/nemotron.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "models/llama.hpp"
#include "models/nemotron_adapter.hpp"
#include "models/nemotron_canvas.hpp"
#include "models/rope.hpp"

namespace impasto {
namespace {

using Role = NemotronCanvas::Role;

Role role_of(const Canvas& canvas) { return NemotronCanvas::from(canvas.features).role; }
bool is_draft(const Canvas& canvas) { return role_of(canvas) == Role::draft; }

/// For each row of the batch's canvases, whether it is a draft's. Absent if none is.
Tensor mark_draft_rows(Pass& pass) {
  const std::vector<Canvas>& canvases = pass.batch().canvases;
  if (std::ranges::none_of(canvases, is_draft)) return {};
  return pass.input(pass.batch().canvas_rows(), [&](int row) {
    return is_draft(*(std::ranges::upper_bound(canvases, row, {}, &Canvas::first_row) - 1)) ? 1 : 0;
  });
}

void scale_rows(Pass& pass, Tensor in, float factor, Tensor out) {
  pass.add(NormOp{.in = in, .scales = pass.input(1, [&](int) { return factor; }), .out = out});
}

/// h[i] = (1 - w) h[i] + w h_causal[i - 1], over the two passes of a step with ar_weight w.
void mix_with_causal_pass(Pass& pass, const Canvas& canvas, Tensor hidden) {
  const auto [role, weight] = NemotronCanvas::from(canvas.features);
  const Tensor set_aside = Tensor::dense(canvas.state, DType::f32, canvas.rows - 1, hidden.cols);
  if (role == Role::causal) scale_rows(pass, hidden.row_slice(canvas.first_row, set_aside.rows), weight, set_aside);
  if (role != Role::mixed) return;
  const Tensor rows = hidden.row_slice(canvas.first_row + 1, set_aside.rows);
  scale_rows(pass, rows, 1 - weight, rows);
  pass.add_normalized(set_aside, {}, rows);
}

class Nemotron : public Transformer {
 public:
  Nemotron(const TransformerSizes& sizes, const Config& rope)
      : Transformer(sizes),
        trained_context_(rope.size("original_max_position_embeddings", sizes.context)),
        query_growth_(rope.number("llama_4_scaling_beta", 0)) {
    set_state_floats(static_cast<size_t>(NemotronCanvas::kMostRows) * sizes.hidden);
  }

  void load_adapter(const std::filesystem::path& file, Backend& backend) { adapter_.emplace(file, backend, layers()); }

  void forward(Pass& pass) const override {
    pass.phase("embedding");
    const Tensor x = pass.embed(*embed_tokens, pass.tokens());
    const Tensor scales = query_scales(pass);
    const Tensor draft_rows = adapter_ ? mark_draft_rows(pass) : Tensor{};
    for (size_t index = 0; index < layers().size(); ++index) {
      const TransformerLayer& layer = layers()[index];
      const Pass::Scope scope(pass);
      const Tensor attended = layer.self_attn.attend(pass, x, layer.input_layernorm, scales);
      pass.add_linear(attended, layer.self_attn.o_proj, x);
      if (draft_rows) adapter_->add(pass, index, attended, draft_rows, x);
      layer.add_feed_forward(pass, x);
    }

    const std::vector<Canvas>& canvases = pass.batch().canvases;
    const bool is_mixing = !std::ranges::all_of(canvases, is_draft);
    pass.phase("head");
    const Tensor hidden = is_mixing ? pass.normalize(x, norm) : x;
    for (const Canvas& canvas : canvases) mix_with_causal_pass(pass, canvas, hidden);
    if (pass.wants_summaries()) pass.summarize(pass.summary_rows(hidden), is_mixing ? Norm{} : norm, lm_head);
  }

 private:
  /// As in Llama 4, attention sharpens with each multiple of the trained context.
  Tensor query_scales(Pass& pass) const {
    const std::vector<int>& positions = pass.batch().positions;
    return pass.input(pass.batch().rows(), [&](int row) {
      const int multiples = positions[row] / trained_context_;
      return 1 + query_growth_ * std::log1p(static_cast<float>(multiples));
    });
  }

  int trained_context_;
  float query_growth_;
  std::optional<DraftAdapter> adapter_;
};

}  // namespace

std::unique_ptr<Network> load_nemotron(const Config& config, const Weights& root) {
  const auto sizes =
      TransformerSizes::read(config, {.context = 262144, .heads = {.keys = 8, .size = 128}, .epsilon = 1e-5F});
  const Config parameters = config.has("rope_parameters") ? config.child("rope_parameters") : rope_parameters(config);
  const Rope rope =
      load_rope(root.store(), parameters, sizes.heads.size, config.positive("rope_theta", 1e6F), sizes.context);

  auto network = std::make_unique<Nemotron>(sizes, parameters);
  load_llama_trunk(*network, config, root.find({"encoder.", "language_model.model."}, "norm.weight"), sizes, rope);
  const Weights head = root.find({"", "language_model."}, "diffusion_head.weight");
  network->lm_head = head.linear({{"diffusion_head", sizes.vocabulary}}, sizes.hidden);
  return network;
}

void load_nemotron_draft_adapter(Network& network, Backend& backend, const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "linear_spec_lora" / "adapter_model.safetensors";
  if (std::error_code absent; exists(file, absent)) dynamic_cast<Nemotron&>(network).load_adapter(file, backend);
}

}  // namespace impasto
