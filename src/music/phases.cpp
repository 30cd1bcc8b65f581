#include "music/phases.hpp"

#include <algorithm>
#include <limits>

#include "core/error.hpp"
#include "engine/engine.hpp"
#include "music/sampling.hpp"

namespace impasto::music {
namespace {

int room_after(const Model& model, const Prompts& prompts) {
  return model.info().context - static_cast<int>(std::max(prompts.conditional.size(), prompts.unconditional.size()));
}

Order make_order(const Model& model, const Request& request, Prompts prompts, int64_t most_tokens) {
  const GenerationOptions options{
      .max_tokens = static_cast<int>(std::min<int64_t>(most_tokens, room_after(model, prompts))),
      .repetition_penalty = request.repetition_penalty,
      .repetition_context_size = 0,
      .cfg_scale = prompts.unconditional.empty() ? 1 : request.cfg_scale};
  return impasto::check_request(model.engine()->model(), {.prompt = std::move(prompts.conditional),
                                                          .options = options,
                                                          .negative_prompt = std::move(prompts.unconditional)});
}

void ban(Order& order, TokenRange range) {
  for (Token token = range.first; token < range.end; ++token) {
    order.task.options.logit_bias[token] = -std::numeric_limits<float>::infinity();
  }
}

/// With no duration the model says when the song ends, so the range that it draws from must reach that token.
void allow_turn_end(Order& order, const CodeTokens& tokens) {
  const TokenRange valid = tokens.valid;
  order.task.sampling->drawable = {std::min(valid.first, tokens.turn_end), std::max(valid.end, tokens.turn_end + 1)};
  ban(order, {tokens.turn_end + 1, valid.first});
  ban(order, {valid.end, tokens.turn_end});
}

Order make_codes_order(const Model& model, const CodeTokens& tokens, const Request& request, Prompts prompts) {
  const bool has_count = request.duration && request.use_constrained_decoding;
  int count = has_count ? count_codes(*request.duration) : token_limit(request, kCodesSlack);
  if (!request.duration && request.max_duration) count = std::min(count, count_codes(*request.max_duration));
  require_room(model, prompts, request.duration ? count_codes(*request.duration) : 1, "codes");
  Order order = make_order(model, request, std::move(prompts), count);
  order.task.sampling = sampling_for(request, request.codes_temperature);
  order.stop_tokens = {tokens.turn_end};
  if (has_count) {
    order.task.sampling->drawable = tokens.valid;
    order.stop_tokens.clear();
  } else if (request.use_constrained_decoding) {
    allow_turn_end(order, tokens);
  } else {
    ban(order, {tokens.valid.end, tokens.all.end});
  }
  return order;
}

void report(const Request& request, const Stage& stage, int64_t done, int64_t total) {
  const int64_t share = std::min<int64_t>(stage.begin + (stage.end - stage.begin) * done / total, stage.end - 1);
  if (request.progress) request.progress({stage.task, static_cast<uint64_t>(share), kWholeCall});
}

std::vector<Written> run(const Model& model, std::vector<Order> orders, const Request& request, const Stage& stage) {
  const std::vector<Token> stops = orders.front().stop_tokens;
  const int64_t total = orders.front().max_tokens;
  int64_t longest = 0;
  report(request, stage, longest, total);

  // While one is read, all run.
  std::vector<Written> replies;
  for (Generation& generation : model.engine()->start(std::move(orders))) {
    Written& reply = replies.emplace_back();
    while (const std::optional<GenerationResult> event = generation.next()) {
      std::ranges::copy_if(event->token_ids, std::back_inserter(reply.tokens),
                           [&](Token token) { return std::ranges::count(stops, token) == 0; });
      reply.is_cut = event->finish_reason == FinishReason::length && !stops.empty();
      longest = std::max<int64_t>(longest, std::ssize(reply.tokens));
      report(request, stage, longest, total);
    }
  }
  return replies;
}

}  // namespace

void report_end(const Request& request, std::string_view task) {
  if (request.progress) request.progress({task, kWholeCall, kWholeCall});
}

void require_room(const Model& model, const Prompts& prompts, int count, std::string_view what) {
  const int room = room_after(model, prompts);
  if (count <= room) return;
  const bool blames_negative = prompts.unconditional.size() > prompts.conditional.size();
  fail(ErrorKind::invalid_argument,
       "the {}prompt takes {} tokens and the {} {}, but the planner's context holds {}; shorten the {}",
       blames_negative ? "unconditional " : "", model.info().context - room, what, count, model.info().context,
       blames_negative ? "negative_prompt or the song" : "lyrics, the caption or the song");
}

Written write_text(const Model& model, const Tokens& tokens, const Request& request, Prompts prompts, Sequel sequel,
                   uint64_t seed) {
  Script script = make_script(tokens, request, sequel);
  const int ruled = script.most_ruled_tokens();
  require_room(model, prompts, ruled, "metadata up to");
  const int64_t free = script.has_free_text() ? script.most_free_tokens : 0;
  Order order = make_order(model, request, std::move(prompts), ruled + free);
  order.task.seed = seed;
  order.stop_tokens = tokens.stops();
  order.make_decoder = [&](const Task& task, Reply& reply) { return make_script_decoder(tokens, script, task, reply); };

  Written written = run(model, {std::move(order)}, request, sequel == Sequel::codes ? kPlanning : kDescribing).front();
  if (request.notice) std::ranges::for_each(script.trace, request.notice);
  return written;
}

std::vector<Written> write_codes(const Model& model, const CodeTokens& tokens, const Request& request, Prompts prompts,
                                 std::span<const uint64_t> seeds) {
  std::vector<Order> orders(seeds.size(), make_codes_order(model, tokens, request, std::move(prompts)));
  for (size_t item = 0; item < seeds.size(); ++item) orders[item].task.seed = seeds[item];
  return run(model, std::move(orders), request, kWritingCodes);
}

}  // namespace impasto::music
