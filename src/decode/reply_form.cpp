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
  in_holes_ = to_adjustments(biases);
}

std::optional<Token> ReplyForm::fixed_at(int offset) const {
  if (offset < 0 || offset >= std::ssize(template_) || template_[offset] == kHole) return std::nullopt;
  return template_[offset];
}

std::span<const Adjustment> ReplyForm::adjustments_at(int offset) const {
  return offset < std::ssize(template_) ? in_holes_ : anywhere_;
}

}  // namespace impasto
