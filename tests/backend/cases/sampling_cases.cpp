#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "backend/cases/builders.hpp"

namespace impasto::test {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

/// Rows take these in turn. The first few matter most, as the largest vocabularies get no further.
constexpr std::array<Draw, 16> kDraws{{
    {.temperature = 0.7F, .draw_temperature = 1, .filters = {50, 0.9F, 0.02F, true}, .top_count = 5},
    {.temperature = 1.3F, .draw_temperature = 1},
    {.top_count = kMostTopTokens},
    {.draw_temperature = 1, .filters = {.top_p = 0.9F}},
    {.draw_temperature = 2, .filters = {.top_k = 40}},
    {.draw_temperature = 1.5F, .filters = {.min_p = 0.05F}},
    {.draw_temperature = 3, .filters = {.top_k = 5, .top_p = 0.6F}},
    {.draw_temperature = 3, .filters = {.top_k = 5, .top_p = 0.6F, .top_p_within_top_k = true}},
    {.temperature = 0.8F, .filters = {3, 0.5F, 0.5F}},
    {.draw_temperature = 1, .filters = {.top_k = 1}, .top_count = 1},
    {.temperature = 2, .draw_temperature = 1, .filters = {.top_k = 3000}},
    {.temperature = 0.05F, .draw_temperature = 1, .filters = {.top_p = 0.999F}, .top_count = 3},
    {.temperature = 20, .draw_temperature = 1, .filters = {.top_p = 0.3F}},
    {.draw_temperature = 5, .filters = {.top_p = 1e-6F}},
    {.draw_temperature = 5, .filters = {.min_p = 1}},
    {.draw_temperature = 0.3F},
}};

enum class Logits : uint8_t {
  spread,
  peaked,  ///< A few tokens hold most of the mass, as in a trained model.
  tied,
  flat,
  broken,  ///< Rows with a NaN, all NaNs and nothing finite stand among sound ones.
};

enum class Adjusted : uint8_t { none, few, mostly_banned };

struct Form {
  const char* name;
  Logits logits = Logits::spread;
  Adjusted adjusted = Adjusted::none;
  float soft_cap = 0;
  bool outputs = false;  ///< Probabilities and kept logits.
  Placement placement = Placement::dense;
  bool masked = false;
  bool guided = false;  ///< A part of the vocabulary, in which some rows have a partner and some a drawable range.
};

constexpr Form kPeaked{"peaked", Logits::peaked};
constexpr Form kTied{"tied", Logits::tied};
constexpr Form kEverything{"capped_adjusted_outputs", Logits::peaked, Adjusted::few, 30, true};
constexpr Form kBanned{"banned", Logits::spread, Adjusted::mostly_banned};
constexpr Form kBroken{"broken", Logits::broken};

constexpr Form kMasked{.name = "masked", .logits = Logits::peaked, .masked = true};

constexpr Form kGuided{.name = "guided", .logits = Logits::peaked, .guided = true};

constexpr std::array<Form, 14> kForms{{
    kGuided,
    {"guided_capped_adjusted_outputs", Logits::peaked, Adjusted::few, 30, true, Placement::sliced, true, true},
    {"guided_tight_cap", Logits::spread, Adjusted::none, 4, false, Placement::unaligned, false, true},
    kMasked,
    {"masked_capped_adjusted_outputs", Logits::peaked, Adjusted::few, 30, true, Placement::sliced, true},
    {"spread"},
    kPeaked,
    kTied,
    kEverything,
    kBanned,
    kBroken,
    {"flat", Logits::flat},
    {"tight_cap", Logits::spread, Adjusted::none, 4, false, Placement::sliced},
    {"banned_outputs", Logits::spread, Adjusted::mostly_banned, 0, true, Placement::unaligned},
}};

std::vector<float> make_row(RandomStream& random, Logits kind, int vocabulary, int turn) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  std::vector<float> row = random.normals(vocabulary, kind == Logits::flat ? 0 : 2.5F, -1);
  if (kind == Logits::tied) std::ranges::transform(row, row.begin(), [](float x) { return std::round(x); });
  if (kind == Logits::peaked) {
    for (const int token : random.integers(12, 0, vocabulary)) row[token] = 14 + 5 * static_cast<float>(random.unit());
    (turn % 2 == 0 ? row.back() : row.front()) = 18.5F;
  }
  if (kind == Logits::broken && turn % 5 == 0) row[random.below(vocabulary)] = kNan;
  if (kind == Logits::broken && turn % 5 == 1) std::ranges::fill(row, kNan);
  if (kind == Logits::broken && turn % 5 == 2) std::ranges::fill(row, kBan);
  return row;
}

void adjust(RandomStream& random, Adjusted kind, std::span<const float> row, std::vector<Adjustment>& adjustments) {
  if (kind == Adjusted::none) return;
  const auto vocabulary = static_cast<int>(row.size());
  const int spared = random.below(vocabulary);
  const float best = std::ranges::max(row);
  for (Token token = 0; token < vocabulary; ++token) {
    if (token == spared) continue;
    if (kind == Adjusted::mostly_banned) {
      if (random.below(vocabulary) > vocabulary / 200) adjustments.push_back({token, kBan});
    } else if (row[token] > best - 2 || random.below(vocabulary) < 30) {
      const std::array<Adjustment, 5> choices{
          {{token, kBan}, {token, 3}, {token, 0, 1.3F}, {token, 0, 1, 0.7F}, {token, -2, 1.1F, -1}}};
      adjustments.push_back(choices[random.below(choices.size())]);
    }
  }
}

/// Words that allow nothing, one token, or about half. Their bits fit a float, which is how the rig holds values.
Tensor make_masks(Rig& rig, int rows, int vocabulary) {
  RandomStream& random = rig.random();
  std::vector<int> words(static_cast<size_t>(rows) * ((vocabulary + 31) / 32));
  for (int& word : words) {
    const auto some = static_cast<uint32_t>(random.bits()) & 0xFFFFFFU;
    const std::array<uint32_t, 5> choices{0, 1U << random.below(32), some, some << 8, ~0U};
    word = static_cast<int>(choices[random.below(choices.size())]);
  }
  return rig.indices("allowed", words, rows);
}

void guide(RandomStream& random, int turn, int partners, int vocabulary, Draw& draw) {
  if (turn % 4 != 3) {
    draw.partner = random.below(partners);
    draw.guidance = std::array{2.0F, 0.5F, 4.5F}[turn % 3];
  }
  if (turn % 2 == 1) {
    const Token first = random.below(vocabulary);
    draw.drawable = {first, first + 1 + random.below(vocabulary)};
  }
}

void add_summaries(Rig& rig, const Form& form, int rows, int vocabulary, Program& program) {
  RandomStream& random = rig.random();
  const auto first_draw = static_cast<int>(program.draws.size());
  const int partners = rows / 2 + 1;
  std::vector<float> logits;
  for (int r = 0; r < rows; ++r) {
    const int turn = r + rows * rig.round();
    const std::vector<float> row = make_row(random, form.logits, vocabulary, turn);
    logits.insert(logits.end(), row.begin(), row.end());
    Draw draw = kDraws[(turn + turn / kDraws.size()) % kDraws.size()];
    draw.key = {random.bits(), static_cast<uint32_t>(random.below(9999)), static_cast<uint32_t>(random.below(48)),
                r % 3 == 2 ? RandomPurpose::reveal : RandomPurpose::draw};
    draw.top_count = std::min(draw.top_count, vocabulary);
    draw.first_adjustment = static_cast<int>(program.adjustments.size());
    adjust(random, form.adjusted, row, program.adjustments);
    draw.adjustment_count = static_cast<int>(program.adjustments.size()) - draw.first_adjustment;
    if (form.guided) guide(random, turn, partners, vocabulary, draw);
    program.draws.push_back(draw);
  }
  rig.place(form.placement);
  program.ops.emplace_back(
      SummarizeOp{rig.updated("logits", DType::f32, rows, logits), form.soft_cap, first_draw, form.outputs,
                  form.outputs ? rig.output("probabilities", rig.activation(), rows, vocabulary) : Tensor{},
                  form.masked ? make_masks(rig, rows, vocabulary) : Tensor{}});
  if (!form.guided) return;
  auto& op = std::get<SummarizeOp>(program.ops.back());
  op.unconditional = rig.input("unconditional", DType::f32, partners, vocabulary, 2.5F, -1);
  op.noise_offset = 151552;
}

void add(std::vector<Case>& table, const Form& form, int rows, int vocabulary, Use use) {
  table.push_back({fmt::format("summarize/{}/{}x{}{}", form.name, rows, vocabulary, suffix_of(form.placement)),
                   [=](Rig& rig) {
                     Program program;
                     add_summaries(rig, form, rows, vocabulary, program);
                     return program;
                   },
                   use});
}

}  // namespace

void add_sampling_cases(std::vector<Case>& table) {
  for (const Form& form : kForms) {
    add(table, form, 32, 7, Use::check);
    add(table, form, 17, 1000, Use::check);
  }
  add(table, kPeaked, 6, 1, Use::check);
  add(table, kEverything, 256, 2048, Use::check_once);
  add(table, kPeaked, 6, 50257, Use::check_once);
  for (const Form& form : {kTied, kEverything, kBanned, kBroken, kMasked, kGuided})
    add(table, form, 2, 50257, Use::check_once);
  add(table, kPeaked, 1, 262144, Use::check_once);
  add(table, kEverything, 2, 262144, Use::check_once);
  table.push_back({"summarize/two_operations", [](Rig& rig) {
                     Program program;
                     add_summaries(rig, kEverything, 3, 1000, program);
                     add_summaries(rig, kBanned, 5, 300, program);
                     return program;
                   }});
}

}  // namespace impasto::test
