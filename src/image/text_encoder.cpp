#include "image/text_encoder.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "cache/page_pool.hpp"
#include "models/qwen.hpp"
#include "models/transformer.hpp"

namespace impasto::image {
namespace {

KvLayout padded_layout(std::span<const PagePool::Page> pages, int rows, int length) {
  KvLayout layout{.segments = {{0, rows}}};
  for (const PagePool::Page& page : pages) layout.pages.push_back(page.get());
  for (int row = 0; row < rows; ++row) {
    layout.slots.push_back(row < length ? row : -1);
    layout.visible.push_back({0, std::min(row + 1, length)});
  }
  return layout;
}

}  // namespace

TextEncoder::TextEncoder(const Config& config, const Weights& root, std::vector<int> taps)
    : taps_(std::move(taps)), hidden_(config.size("hidden_size")) {
  const Weights text = root.find({"", "language_model."}, "norm.weight");
  network_ = load_qwen3(config, text);
  const Weights model = find_text_model(text);
  for (int index = taps_.back(); (model / "layers" / index).contains("input_layernorm.weight"); ++index) {
    model.ignore(fmt::format("layers.{}.", index));
  }
  for (const char* unused : {"lm_head.", "visual.", "model.visual."}) root.ignore(unused);
}

Tensor TextEncoder::encode(Workspace& space, std::span<const Token> tokens, int length) const {
  PagePool pool(space.backend(), network_->shape().cache_groups.front());
  std::vector<PagePool::Page> pages((length + kPageSlots - 1) / kPageSlots);
  pool.expect(pages.size());
  for (PagePool::Page& page : pages) page = pool.take();

  Batch batch{.tokens = {tokens.begin(), tokens.end()}, .positions = std::vector<int>(tokens.size()), .taps = taps_};
  std::iota(batch.positions.begin(), batch.positions.end(), 0);
  Pass& pass = space.pass();
  pass.begin(batch);
  pass.program().layouts = {padded_layout(pages, batch.rows(), length)};
  network_->forward(pass);
  space.run();
  return pass.tapped();
}

}  // namespace impasto::image
