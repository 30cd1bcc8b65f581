#include "decode/reply_form.hpp"

#include <limits>
#include <map>

namespace impasto {
namespace {

constexpr float kBan = -std::numeric_limits<float>::infinity();

std::vector<Adjustment> to_adjustments(const std::map<Token, float>& biases) {
  std::vector<Adjustment> adjustments;
  adjustments.reserve(biases.size());
  for (const auto& [token, bias] : biases) adjustments.push_back({token, bias});
  return adjustments;
}

}  // namespace

ReplyForm::ReplyForm(const Task& task, const Reply& reply, std::optional<Token> banned)
    : template_(task.reply_template) {
  std::map<Token, float> biases = task.options.logit_bias;
  if (banned) biases[*banned] = kBan;
  anywhere_ = to_adjustments(biases);
  for (const Token stop : reply.stop_tokens()) biases[stop] = kBan;
  for (const Token token : task.not_in_holes) biases[token] = kBan;
  in_holes_ = to_adjustments(biases);
  for (const Token token : task.not_in_spaced_holes) biases[token] = kBan;
  in_spaced_holes_ = to_adjustments(biases);
}

std::optional<Token> ReplyForm::fixed_at(int offset) const {
  if (offset < 0 || offset >= std::ssize(template_) || template_[offset] < 0) return std::nullopt;
  return template_[offset];
}

std::span<const Adjustment> ReplyForm::adjustments_at(int offset) const {
  if (offset < 0 || offset >= std::ssize(template_)) return anywhere_;
  return template_[offset] == kSpacedHole ? in_spaced_holes_ : in_holes_;
}

}  // namespace impasto
