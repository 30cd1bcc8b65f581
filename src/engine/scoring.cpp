#include "engine/scoring.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "engine/engine.hpp"

namespace impasto {
namespace {

class ForcedDecoder : public Decoder {
 public:
  ForcedDecoder(const Task& task, Reply& reply, std::span<const Token> tokens)
      : task_(&task), reply_(&reply), tokens_(tokens) {}

  void plan(std::vector<Span>& spans) override {
    constexpr int kMostLogits = 8 << 20;
    const int count = std::min(std::clamp(kMostLogits / task_->model->vocabulary, 1, 512), reply_->remaining());
    const int end = next_position() + count - 1;
    queries_.clear();
    for (int position = end - count; position < end; ++position) queries_.push_back({position - cached_});
    spans.push_back({.start = cached_,
                     .tokens = tokens_.subspan(cached_, end - cached_),
                     .queries = queries_,
                     .wants_logits = true});
    cached_ = end;
  }

  void absorb(const Answers& answers) override {
    const auto vocabulary = static_cast<size_t>(task_->model->vocabulary);
    for (size_t row = 0; row < queries_.size(); ++row) {
      reply_->emit(tokens_[next_position()], answers.logits.subspan(row * vocabulary, vocabulary));
    }
  }

 private:
  int next_position() const { return task_->prompt_size() + reply_->size(); }

  const Task* task_;
  Reply* reply_;
  std::span<const Token> tokens_;
  int cached_ = 0;
  std::vector<Query> queries_;
};

/// Its reply is the tokens from `first` on, whatever the model makes of them, each with its logprobs.
Order order_for_scoring(const LoadedModel& model, std::span<const Token> tokens, int first) {
  const ModelInfo& info = model.info;
  if (std::ranges::count(info.decoders, DecoderKind::autoregressive) == 0) {
    fail(ErrorKind::unsupported, "a {} model does not predict the next token, so it cannot score a text",
         info.model_type);
  }
  if (std::ssize(tokens) > info.context) {
    fail(ErrorKind::invalid_argument, "the text to score has {} tokens, but the model's context holds {}; shorten it",
         tokens.size(), info.context);
  }
  if (first < 1 || first > std::ssize(tokens)) {
    fail(ErrorKind::invalid_argument, "the first position to score must be from 1 to the text's {} tokens, not {}",
         tokens.size(), first);
  }
  for (const Token token : tokens) require_in_vocabulary(token, "the text to score", info);
  return {.task = {.model = &model.facts, .prompt = {tokens.begin(), tokens.begin() + first}},
          .max_tokens = static_cast<int>(tokens.size()) - first,
          .make_decoder = [tokens](const Task& task, Reply& reply) {
            return std::make_unique<ForcedDecoder>(task, reply, tokens);
          }};
}

}  // namespace

void score(Engine& engine, std::span<const Token> tokens, int first, const GenerationOptions& options,
           const ScoreCallback& callback) {
  check_option_values(options);
  Order order = order_for_scoring(engine.model(), tokens, first);
  if (order.max_tokens == 0) return;
  order.task.options = {.max_kv_size = options.max_kv_size,
                        .kv_bits = options.kv_bits,
                        .kv_quant_scheme = options.kv_quant_scheme,
                        .kv_group_size = options.kv_group_size,
                        .quantized_kv_start = options.quantized_kv_start};
  std::vector<Generation> generations = engine.start({std::move(order)});
  for (int position = first; position < std::ssize(tokens); ++position) {
    callback(position, generations.front().next().value().logprobs);
  }
}

}  // namespace impasto
