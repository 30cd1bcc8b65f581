#include "models/latent_deliberation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cache/layouts.hpp"
#include "cache/page_pool.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

// The attention patterns, in the order of their layouts.
constexpr int kLocal = 0;
constexpr int kTokensReadMemory = 1;
constexpr int kMemoryReadsTokens = 2;
constexpr int kPatterns = 3;
static_assert(kPatterns <= kNetworkLayouts);

/// Of a page in float32, which has room for any type of cache.
int page_floats(int width) { return static_cast<int>(page_layer_bytes(1, width, DType::f32) / sizeof(float)); }

LatentDeliberation::Sizes read_sizes(const Config& config, int canvas_length, int hidden) {
  constexpr int kMostLatent = 1 << 16;
  const LatentDeliberation::Sizes sizes{.canvas = canvas_length,
                                        .hidden = hidden,
                                        .latent = config.size("latent_dim", 1536),
                                        .slots = config.size("latent_memory_slots", 64),
                                        .heads = config.size("latent_num_heads", 16),
                                        .window = config.size("latent_local_attention_window", 128)};
  if (sizes.latent > kMostLatent) config.refuse("latent_dim", "the limit is 65536", ErrorKind::unsupported);
  if (sizes.latent % sizes.heads != 0)
    config.refuse("latent_num_heads", fmt::format("it must divide latent_dim, which is {}", sizes.latent));
  if (const int size = sizes.latent / sizes.heads; size % 2 != 0 || size > kMostHeadSize) {
    config.refuse("latent_num_heads",
                  fmt::format("the head size must be even and at most {}, not {}", kMostHeadSize, size),
                  ErrorKind::unsupported);
  }
  return sizes;
}

Norm load_layer_norm(const Weights& module, int width) {
  constexpr float kEpsilon = 1e-5F;
  return Norm::layer(kEpsilon, module.vector("weight", width), module.vector("bias", width));
}

/// PyTorch stores q, k and v as one matrix, and MLX as three.
Linear load_in_proj(const Weights& module, int width) {
  if (module.contains("query_proj.weight"))
    return module.linear({{"query_proj", width}, {"key_proj", width}, {"value_proj", width}}, width, true);
  const Part weight{module.path("in_proj_weight"), {3 * width}};
  return {module.store().matrix({&weight, 1}, width, Role::exact), module.vector("in_proj_bias", 3 * width)};
}

/// Each row is scaled to a root mean square of 1.
Tensor load_slot_identity(const Weights& weights, int slots, int width) {
  std::vector<float> values = weights.store().values({weights.path("memory_slot_identity"), {slots}}, width, 1);
  for (size_t first = 0; first < values.size(); first += width) {
    const std::span<float> row = std::span(values).subspan(first, width);
    const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    for (float& value : row) value *= static_cast<float>(std::sqrt(width) / std::max(length, 1e-12));
  }
  return Tensor::dense(weights.store().constant(values).data, DType::f32, slots, width);
}

/// Adds a sequence of `keys` rows, stored in `pages`, whose query i sees key j if |i - j| < window.
void add_sequence(KvLayout& layout, Tensor pages, int queries, int keys, int window = Config::kMostSize) {
  const int first = static_cast<int>(layout.pages.size()) * kPageSlots;
  layout.segments.push_back({static_cast<int>(layout.visible.size()), queries});
  for (int page = 0; page < pages.rows; ++page) layout.pages.push_back(pages.at(page));
  for (int j = 0; j < keys; ++j) layout.slots.push_back(first + j);
  for (int i = 0; i < queries; ++i)
    layout.visible.push_back({first + std::max(i - window + 1, 0), first + std::min(i + window, keys)});
}

}  // namespace

LatentDeliberation::LatentDeliberation(const Config& config, const Weights& weights, int canvas_length, int hidden,
                                       int first_layout)
    : sizes_(read_sizes(config, canvas_length, hidden)),
      first_layout_(first_layout),
      heavy_projection_(weights.linear({{"heavy_projection", sizes_.latent}}, hidden)),
      embedding_projection_(weights.linear({{"embedding_projection", sizes_.latent}}, hidden)),
      scalar_projection_(weights.linear({{"scalar_projection", sizes_.latent}}, kFeatures)),
      slot_identity_(load_slot_identity(weights, sizes_.slots, sizes_.latent)),
      output_norm_(load_layer_norm(weights / "output_norm", sizes_.latent)),
      output_projection_(weights.linear({{"output_projection", hidden}}, sizes_.latent)) {
  constexpr int kMostBlocks = 1024;
  const int blocks = config.size("latent_num_layers", 4);
  if (blocks > kMostBlocks) config.refuse("latent_num_layers", "the limit is 1024", ErrorKind::unsupported);
  for (int index = 0; index < blocks; ++index) blocks_.push_back(load_block(weights / "blocks" / index));
}

LatentDeliberation::Block LatentDeliberation::load_block(const Weights& weights) const {
  const int width = sizes_.latent;
  const auto norm = [&](const std::string& name) { return load_layer_norm(weights / name, width); };
  const auto attention = [&](std::string_view name) -> MultiheadAttention {
    return {load_in_proj(weights / name, width), (weights / name).linear({{"out_proj", width}}, width, true)};
  };
  const auto feed_forward = [&](const std::string& name) -> FeedForward {
    const Weights layers = (weights / name).find({"", "layers."}, "0.weight");
    return {norm(name + "_norm"), layers.linear({{"0", 4 * width}}, width, true),
            layers.linear({{"2", width}}, 4 * width, true)};
  };
  return {
      .state_norm = norm("state_norm"),
      .observation_norm = norm("observation_norm"),
      .temporal_update = weights.linear({{"temporal_update", 2 * width}}, 2 * width, true),
      .local_attention = attention("local_attention"),
      .memory_address_norm = norm("memory_address_norm"),
      .memory_value_norm = norm("memory_value_norm"),
      .token_memory_attention = attention("token_memory_attention"),
      .token_ff = feed_forward("token_ff"),
      .memory_token_attention = attention("memory_token_attention"),
      .memory_ff = feed_forward("memory_ff"),
      .stored_token_norm = norm("stored_token_norm"),
      .stored_memory_norm = norm("stored_memory_norm"),
  };
}

size_t LatentDeliberation::state_floats() const {
  const size_t pages = pages_for(sizes_.slots) + pages_for(sizes_.canvas);
  const size_t canvas = sizes_.canvas;
  return pages * page_floats(sizes_.latent) + canvas * sizes_.hidden + (canvas + sizes_.slots) * sizes_.latent;
}

LatentDeliberation::State LatentDeliberation::state_of(const Canvas& canvas) const {
  float* next = canvas.state;
  const auto take = [&](int rows, int cols) {
    const Tensor part = Tensor::dense(next, DType::f32, rows, cols);
    next += part.elements();
    return part;
  };
  return {.pages = take(pages_for(sizes_.slots) + pages_for(sizes_.canvas), page_floats(sizes_.latent)),
          .history = take(sizes_.canvas, sizes_.hidden),
          .latents = take(sizes_.canvas, sizes_.latent),
          .memory = take(sizes_.slots, sizes_.latent)};
}

Tensor LatentDeliberation::operator()(Pass& pass, Tensor embeddings) const {
  lay_out(pass);
  pass.phase("latent products");
  const Rows rows = recall(pass);
  Tensor observation = observe(pass, embeddings);
  for (const Block& block : blocks_) {
    const Pass::Scope scope(pass);
    run_block(pass, block, observation, rows);
    observation = rows.latents;
  }
  store(pass, rows);
  return pass.linear(rows.latents, output_norm_, output_projection_);
}

void LatentDeliberation::lay_out(Pass& pass) const {
  std::vector<KvLayout>& all = pass.program().layouts;
  all.resize(std::max<size_t>(all.size(), first_layout_ + kPatterns));
  const std::span<KvLayout> layouts = std::span(all).subspan(first_layout_);
  for (const Canvas& canvas : pass.batch().canvases) {
    if (canvas.rows > sizes_.canvas || std::ssize(canvas.features) != int64_t{canvas.rows} * kFeatures) {
      fail(ErrorKind::internal, "a canvas of {} rows and {} features does not fit the latent module", canvas.rows,
           canvas.features.size());
    }
    const Tensor pages = state_of(canvas).pages;
    const Tensor memory_pages = pages.row_slice(0, pages_for(sizes_.slots));
    const Tensor token_pages = pages.row_slice(memory_pages.rows, pages_for(canvas.rows));
    add_sequence(layouts[kLocal], token_pages, canvas.rows, canvas.rows, sizes_.window);
    add_sequence(layouts[kTokensReadMemory], memory_pages, canvas.rows, sizes_.slots);
    add_sequence(layouts[kMemoryReadsTokens], token_pages, sizes_.slots, canvas.rows);
  }
}

Tensor LatentDeliberation::recall_rows(Pass& pass, Tensor State::* part, int width) const {
  const Tensor rows = pass.floats(pass.batch().canvas_rows(), width);
  for (const Canvas& canvas : pass.batch().canvases) {
    pass.add(CopyRowsOp{.in = state_of(canvas).*part,
                        .from = pass.input(canvas.rows, [&](int i) { return canvas.carry[i].row; }),
                        .out = rows.row_slice(canvas.first_row, canvas.rows)});
  }
  return rows;
}

LatentDeliberation::Rows LatentDeliberation::recall(Pass& pass) const {
  const std::vector<Canvas>& canvases = pass.batch().canvases;
  const int slots = sizes_.slots;
  const Tensor memory = pass.floats(static_cast<int>(canvases.size()) * slots, sizes_.latent);
  for (int index = 0; const Canvas& canvas : canvases) {
    pass.add(CopyRowsOp{.in = state_of(canvas).memory,
                        .from = pass.input(slots, [&](int i) { return canvas.is_first ? -1 : i; }),
                        .out = memory.row_slice(slots * index++, slots)});
  }
  return {.latents = recall_rows(pass, &State::latents, sizes_.latent),
          .memory = memory,
          .identity = pass.gather(slot_identity_, pass.input(memory.rows, [&](int i) { return i % slots; }))};
}

Tensor LatentDeliberation::observe(Pass& pass, Tensor embeddings) const {
  const Tensor observation = pass.linear(recall_rows(pass, &State::history, sizes_.hidden), {}, heavy_projection_);
  pass.add_linear(embeddings, embedding_projection_, observation);
  for (const Canvas& canvas : pass.batch().canvases) {
    const Tensor features = Tensor::dense(pass.input(canvas.features).data, DType::f32, canvas.rows, kFeatures);
    pass.add_linear(features, scalar_projection_, observation.row_slice(canvas.first_row, canvas.rows));
  }
  return observation;
}

void LatentDeliberation::run_block(Pass& pass, const Block& block, Tensor observation, const Rows& rows) const {
  const auto& [latents, memory, identity] = rows;
  const int width = sizes_.latent;

  const Tensor joined = pass.floats(latents.rows, 2 * width);
  pass.add(NormOp{.in = latents, .norm = block.state_norm, .out = joined.col_slice(0, width)});
  pass.add(NormOp{.in = observation, .norm = block.observation_norm, .out = joined.col_slice(width, width)});
  pass.add(CombineOp{Combination::gated_update, latents, pass.linear(joined, {}, block.temporal_update), latents});

  const Tensor local = pass.project(latents, block.state_norm, block.local_attention.in_proj);
  pass.add_linear(attend(pass, kLocal, {local, local, local}), block.local_attention.out_proj, latents);

  const Tensor addresses = pass.floats(memory.rows, width);
  pass.add(NormOp{.in = memory, .addend = identity, .out = addresses});
  const MultiheadAttention& read = block.token_memory_attention;
  const Projections reading{.q = pass.project(latents, block.state_norm, read.in_proj),
                            .k = pass.project(addresses, block.memory_address_norm, read.in_proj),
                            .v = pass.project(memory, block.memory_value_norm, read.in_proj)};
  pass.add_linear(attend(pass, kTokensReadMemory, reading), read.out_proj, latents);
  block.token_ff.add_to(pass, latents);

  const MultiheadAttention& write = block.memory_token_attention;
  const Tensor queries = pass.project(addresses, block.memory_address_norm, write.in_proj);
  const Tensor tokens = pass.project(latents, block.state_norm, write.in_proj);
  pass.add_linear(attend(pass, kMemoryReadsTokens, {queries, tokens, tokens}), write.out_proj, memory);
  block.memory_ff.add_to(pass, memory);

  pass.add(NormOp{.in = latents, .norm = block.stored_token_norm, .out = latents});
  pass.add(NormOp{.in = memory, .norm = block.stored_memory_norm, .addend = identity, .out = memory});
}

Tensor LatentDeliberation::attend(Pass& pass, int pattern, const Projections& from) const {
  const int width = sizes_.latent;
  const int head_size = width / sizes_.heads;
  const Tensor out = pass.activations(from.q.rows, width);
  pass.phase("latent attention");
  pass.add(AttentionOp{.q = from.q.col_slice(0, width),
                       .k = from.k.col_slice(width, width),
                       .v = from.v.col_slice(2 * width, width),
                       .heads = sizes_.heads,
                       .kv_heads = sizes_.heads,
                       .head_size = head_size,
                       .scale = 1 / std::sqrt(static_cast<float>(head_size)),
                       .layout = first_layout_ + pattern,
                       .out = out});
  pass.phase("latent products");
  return out;
}

void LatentDeliberation::FeedForward::add_to(Pass& pass, Tensor x) const {
  pass.add_linear(pass.linear(x, norm, up, Activation::silu), down, x);
}

void LatentDeliberation::store(Pass& pass, const Rows& rows) const {
  for (int index = 0; const Canvas& canvas : pass.batch().canvases) {
    const State state = state_of(canvas);
    pass.add(NormOp{.in = rows.latents.row_slice(canvas.first_row, canvas.rows),
                    .out = state.latents.row_slice(0, canvas.rows)});
    pass.add(NormOp{.in = rows.memory.row_slice(sizes_.slots * index++, sizes_.slots), .out = state.memory});
  }
}

}  // namespace impasto
