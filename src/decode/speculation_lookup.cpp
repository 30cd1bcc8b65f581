#include "decode/speculation_lookup.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace impasto {
namespace {

struct Prior {
  int least_strength;
  double chance;
};

constexpr std::array<Prior, 8> kPriors{
    {{1, 0.1}, {2, 0.25}, {3, 0.4}, {4, 0.5}, {6, 0.65}, {9, 0.8}, {16, 0.9}, {32, 0.96}}};

constexpr int kLongMatch = 8;
constexpr int kLongestMatch = 64;
constexpr int kMostCandidates = 12;
/// An edit replaces, adds or drops at most this many tokens before the copy goes on.
constexpr int kLongestEdit = 12;

}  // namespace

PromptLookup::PromptLookup(std::span<const Token> prompt, int longest) {
  constexpr int kMostHeads = 1 << 16;
  for (Index& index : indices_) {
    index.heads.resize(std::bit_ceil(static_cast<unsigned>(std::min(longest, kMostHeads))));
    index.earlier.push_back(0);
  }
  odds_.reserve(kPriors.size());
  for (const Prior& prior : kPriors) odds_.emplace_back(prior.chance);
  for (const Token token : prompt) append(token);
  search();
}

void PromptLookup::append(Token token) {
  text_.push_back(token);
  for (Index& index : indices_) {
    uint64_t hash = 0;
    for (const Token each : std::span(text_).last(std::min<size_t>(index.length, text_.size()))) {
      hash = (hash + static_cast<uint64_t>(each) + 1) * 0x9E3779B97F4A7C15U;
    }
    int& head = index.heads[(hash >> 32) & (index.heads.size() - 1)];
    index.earlier.push_back(head);
    head = static_cast<int>(text_.size());
  }
}

void PromptLookup::follow(std::span<const Token> history) {
  for (const Token token : history.subspan(text_.size())) {
    const bool was_right = match_.strength > 0 && text_[match_.next] == token;
    if (match_.strength > 0) odds_at(match_.strength).count(was_right);
    ++since_broken_;
    if (!was_right && match_.strength >= kLongMatch) {
      broken_ = match_;
      since_broken_ = 0;
    }
    match_ = was_right ? Match{match_.next + 1, match_.strength + 1} : Match{};
    append(token);
    if (match_.strength < kLongestMatch) search();
  }
}

/// The nearest candidate wins a tie, and the match in hand wins over all.
void PromptLookup::search() {
  const auto size = static_cast<int>(text_.size());
  if (broken_.strength > 0 && since_broken_ <= kLongestEdit && match_.strength < kLongMatch) {
    const int bonus = std::min(broken_.strength / 4, 5);
    for (int next = broken_.next + 1; next <= std::min(broken_.next + kLongestEdit, size - 1); ++next) {
      consider(next, bonus);
    }
  }
  for (const Index& index : indices_) {
    int next = index.earlier[size];
    for (int tried = 0; next > 0 && tried < kMostCandidates; ++tried, next = index.earlier[next]) consider(next, 0);
  }
}

void PromptLookup::consider(int next, int bonus) {
  const int most = std::min(next, kLongestMatch);
  int length = 0;
  while (length < most && text_[next - 1 - length] == text_[text_.size() - 1 - length]) ++length;
  if (length > 0 && length + bonus > match_.strength) match_ = {next, length + bonus};
}

Odds& PromptLookup::odds_at(int strength) {
  return odds_[std::ranges::upper_bound(kPriors, strength, {}, &Prior::least_strength) - kPriors.begin() - 1];
}

std::span<const double> PromptLookup::chances(int count) {
  chances_.resize(match_.strength > 0 ? count : 0);
  for (int index = 0; index < std::ssize(chances_); ++index)
    chances_[index] = odds_at(match_.strength + index).chance();
  return chances_;
}

void PromptLookup::copy(int count, std::vector<Token>& drafts) const {
  // A copy that reaches the end of the text goes on with itself.
  const std::span<const Token> period = std::span(text_).subspan(match_.next);
  drafts.resize(count);
  for (int index = 0; index < count; ++index) drafts[index] = period[index % period.size()];
}

}  // namespace impasto
