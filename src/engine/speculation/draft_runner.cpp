#include "engine/speculation/draft_runner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "core/stopwatch.hpp"

namespace impasto {
namespace {

/// A whole model reads more tokens than these in passes of their own.
constexpr int kFewTokens = 8;
constexpr int kChunkRows = 512;
/// A model attends to its first tokens whatever they are, and writes nonsense without them.
constexpr int kSinkTokens = 4;

/// A step takes as long as reading its weights does.
double guess_cost(DraftKind kind, const WeightStore& weights, const LoadedModel& model) {
  constexpr double kLeast = 0.03;
  const size_t borrowed = kind == DraftKind::dflash ? model.network->trunk().lm_head.weight->bytes() : 0;
  return std::max(kLeast,
                  static_cast<double>(weights.bytes() + borrowed) / static_cast<double>(model.weights->bytes()));
}

int size_of_history(const DraftCall& call) { return static_cast<int>(call.exchange->history.size()); }

bool wants_more(const DraftCall* call) { return std::ssize(call->exchange->drafts) < call->drafts; }

}  // namespace

DraftRunner::DraftRunner(std::shared_ptr<const DrafterCheckpoint> checkpoint, const LoadedModel& model,
                         const PassCosts& passes)
    : checkpoint_(std::move(checkpoint)),
      kind_(checkpoint_->kind),
      backend_(model.backend.get()),
      passes_(&passes),
      weights_(backend_, checkpoint_->stored(), checkpoint_->store),
      network_(checkpoint_->load(weights_, *model.network)),
      cost_(guess_cost(kind_, weights_, model)),
      memories_(*backend_, network_->shape.network.cache_groups),
      pass_(*backend_),
      batch_(*backend_, network_->shape,
             static_cast<int>(
                 (kind_ == DraftKind::mtp ? model.network->shape() : network_->shape.network).cache_groups.size()),
             model.info.vocabulary, pass_.program()) {}

int DraftRunner::count_unread(DraftMemory& memory, std::span<const Token> history) const {
  const int last = static_cast<int>(history.size()) - 1;
  const bool is_new = !memory.has_text();
  memory.follow(history);
  memory.forget_from(last);
  if (is_new) memories_.recall(memory, last, 0);
  return last - memory.end();
}

void DraftRunner::run(std::span<DraftCall*> calls, const Pass& model_pass) {
  // Those that go on longest come first, so each keeps its row of the carry from pass to pass.
  std::ranges::sort(calls, std::greater{}, &DraftCall::drafts);
  const Stopwatch clock;
  effort_ = 0;
  is_usual_ = calls.front()->drafts > 0;
  has_overflowed_ = false;
  try {
    draft(calls, model_pass);
  } catch (...) {
    memories_.wipe();
    throw;
  }
  if (has_overflowed_) memories_.wipe();
  if (is_usual_ && passes_->unit_seconds() > 0) cost_.record(clock.seconds() / (passes_->unit_seconds() * effort_));
}

void DraftRunner::draft(Calls calls, const Pass& model_pass) {
  prepare_memories(calls);
  draft_once(calls, kind_ == DraftKind::model ? nullptr : &model_pass);
  while (wants_more(calls.front())) draft_once(calls, nullptr);
  for (const DraftCall* call : calls) {
    // What was made from the drafter's own states is made again from the model's.
    if (stores_rows()) call->memory->forget_from(call->rows.end);
    call->memory->release_old_pages();
  }
}

void DraftRunner::prepare_memories(Calls calls) {
  int entries = 0;
  for (const DraftCall* call : calls) {
    entries += std::min(size_of_history(*call) - call->memory->length(), memories_.limit_of(*call->memory));
  }
  memories_.make_room(entries);
  for (DraftCall* call : calls) {
    if (kind_ == DraftKind::model) catch_up(*call);
    if (stores_rows()) find_earlier_rows(*call);
  }
  if (!stores_rows()) return;
  // Only now, as no memory may share a page that has yet to be stored.
  for (const DraftCall* call : calls) call->memory->add(call->rows.start, call->rows.end);
}

void DraftRunner::draft_once(Calls calls, const Pass* model_pass) {
  const Calls drafting{calls.begin(), std::ranges::find_if_not(calls, wants_more)};
  batch_.clear();
  for (const DraftCall* call : drafting) add_leading_rows(*call);
  batch_.end_leading_rows();
  if (model_pass != nullptr && stores_rows()) {
    for (const DraftCall* call : calls) add_other_rows(*call);
  }
  auto summary = run_pass(model_pass).begin();
  for (const DraftCall* call : drafting) {
    for (int left = kind_ == DraftKind::dflash ? call->drafts : 1; left > 0; --left, ++summary) {
      has_overflowed_ = has_overflowed_ || std::isnan(summary->entropy);
      call->exchange->drafts.push_back(batch_.token_of(*summary));
    }
  }
}

/// Reads all but the last few tokens, or as many of the latest as the call and the memory allow.
void DraftRunner::catch_up(DraftCall& call) {
  DraftMemory& memory = *call.memory;
  const int last = size_of_history(call) - 1;
  memories_.recall(memory, last, 0);
  const int limit = memories_.limit_of(memory) - call.drafts;
  int most = std::min(call.most_unread, limit);
  if (memory.length() < memory.end() && last <= most) memory.forget_from(0);  // closes the gaps
  if (memory.length() + std::min(last - memory.end(), most) > limit) memory.forget_from(0);
  if (memory.length() == 0 && last > limit) most = std::min(most, limit / 2);

  const int first_entry = memory.length();
  const int first = std::max(memory.end(), last - most);
  call.tokens_read = last - first;
  if (first == memory.end() && call.tokens_read <= kFewTokens) return;
  if (first_entry == 0) memory.add(0, std::min(first, kSinkTokens));
  memory.add(first, last);
  for (int entry = first_entry; entry < memory.length(); entry += kChunkRows) {
    batch_.clear();
    add_entries(memory, entry, std::min(entry + kChunkRows, memory.length()));
    batch_.end_leading_rows();
    run_pass(nullptr);
  }
  is_usual_ = false;
}

/// Brings the memory up to the call's rows, as far as anything is known. A memory that is full starts again.
void DraftRunner::find_earlier_rows(DraftCall& call) {
  DraftMemory& memory = *call.memory;
  PassRows& rows = call.rows;
  memory.follow(call.exchange->history);
  memory.forget_from(rows.start);
  memories_.recall(memory, rows.start, kind_ == DraftKind::eagle3 ? 1 : 0);
  const int limit = memories_.limit_of(memory) - call.drafts - 1;
  if (memory.length() + rows.end - rows.start > limit) {
    memory.forget_from(0);
    const int start = std::max(rows.start, rows.end - limit / 2);
    rows = {rows.first_row + start - rows.start, start, rows.end};
  }
  if (rows.end - rows.start > kMostDrafts + 1) is_usual_ = false;
}

/// Adds the row that gives the call's next draft, or for DFlash the block that gives them all.
void DraftRunner::add_leading_rows(const DraftCall& call) {
  DraftMemory& memory = *call.memory;
  const DraftExchange& exchange = *call.exchange;
  const int last = size_of_history(call) - 1;
  const int position = last + static_cast<int>(exchange.drafts.size());
  const bool is_first = exchange.drafts.empty();
  const std::span<const Token> newest = (is_first ? exchange.history : std::span(exchange.drafts)).last(1);
  const int source = is_first ? call.rows.first_row + last - 1 - call.rows.start : -1;

  if (kind_ == DraftKind::dflash) {
    add_block(call);
  } else if (kind_ == DraftKind::mtp) {
    batch_.add_draw(batch_.add({call.model_cache, last - 1, newest, last - 1, source}), exchange.sampling, position);
  } else if (kind_ == DraftKind::eagle3) {
    if (!is_first) memory.add(position - 1, position);
    const int row = batch_.add({&memory.cache(), memory.length() - 1, newest, position, source});
    batch_.add_draw(row, exchange.sampling, position);
  } else {
    if (!is_first) memory.guess(newest.front());
    const int first_entry = memory.length();
    memory.add(memory.end(), position + 1);
    const int first_row = add_entries(memory, first_entry, memory.length());
    batch_.add_draw(first_row + memory.length() - 1 - first_entry, exchange.sampling, position);
  }
}

void DraftRunner::add_block(const DraftCall& call) {
  const DraftShape& shape = network_->shape;
  const int last = size_of_history(call) - 1;
  const int first_entry = call.memory->length();
  tokens_.assign(call.drafts + 1, shape.mask_token);
  tokens_.front() = call.exchange->history.back();
  call.memory->add(last, last + call.drafts + 1);
  const Blocks blocks = shape.is_causal ? Blocks::causal() : Blocks::bidirectional(first_entry);
  const int first_row = batch_.add({&call.memory->cache(), first_entry, tokens_, last, -1, blocks});
  for (int draft = 0; draft < call.drafts; ++draft) {
    batch_.add_draw(first_row + 1 + draft, call.exchange->sampling, last + draft);
  }
}

/// The model's rows that only need storing. EAGLE-3 pairs each with the next token, and drafts from the last.
void DraftRunner::add_other_rows(const DraftCall& call) {
  const int shift = kind_ == DraftKind::eagle3 ? 1 : 0;
  const PassRows& rows = call.rows;
  const int count = rows.end - rows.start - (call.drafts > 0 ? shift : 0);
  if (count == 0) return;
  batch_.add({&call.memory->cache(), call.memory->entry_of(rows.start),
              call.exchange->history.subspan(rows.start + shift, count), rows.start + shift, rows.first_row});
}

/// A whole model never learns of gaps: to it, an entry's number is its position.
int DraftRunner::add_entries(const DraftMemory& memory, int first, int end) {
  tokens_.resize(end - first);
  for (int entry = first; entry < end; ++entry) tokens_[entry - first] = memory.token_of(entry);
  return batch_.add({&memory.cache(), first, tokens_, first});
}

std::span<const RowSummary> DraftRunner::run_pass(const Pass* model_pass) {
  const Batch& batch = batch_.finish();
  pass_.begin(batch);
  const DraftRows rows{batch_.leading_rows(), model_pass == nullptr ? Tensor{} : gather_tapped(*model_pass),
                       carry_for(batch_.leading_rows())};
  if (const Tensor scores = network_->forward(pass_, rows)) {
    Program& program = pass_.program();
    std::vector<Draw> draws = std::exchange(program.draws, {});
    backend_->run(program, {});
    program.draws = std::move(draws);
    scores_.resize(scores.elements());
    backend_->download(scores_.data(), scores.data, scores_.size() * sizeof(float));
    pass_.begin(batch);
    network_->choose(pass_, rows, scores_);
  }
  summaries_.resize(pass_.program().draws.size());
  backend_->run(pass_.program(), summaries_);
  effort_ += passes_->of(batch_.leading_rows());
  return summaries_;
}

/// The model's pass also has the taps of other drafters.
Tensor DraftRunner::gather_tapped(const Pass& model_pass) {
  const std::vector<int>& all = model_pass.batch().taps;
  const std::vector<int>& taps = network_->shape.taps;
  const int width = model_pass.tapped().cols / static_cast<int>(all.size());
  const Tensor sources = pass_.input<int>(batch_.sources());
  const Tensor rows = pass_.floats(sources.cols, static_cast<int>(taps.size()) * width);
  for (int index = 0; index < std::ssize(taps); ++index) {
    const auto place = static_cast<int>(std::ranges::find(all, taps[index]) - all.begin());
    pass_.add(CopyRowsOp{.in = model_pass.tapped().col_slice(place * width, width),
                         .from = sources,
                         .out = rows.col_slice(index * width, width)});
  }
  return rows;
}

/// The first pass of a run has the most rows, so the carry never moves while it holds anything.
Tensor DraftRunner::carry_for(int rows) {
  const int width = network_->shape.carry_width;
  if (width == 0) return {};
  if (rows > carry_rows_) {
    const auto more = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows)));
    carry_ = backend_->allocate(sizeof(float) * more * width);
    carry_rows_ = more;
  }
  return Tensor::dense(carry_.get(), DType::f32, rows, width);
}

}  // namespace impasto
