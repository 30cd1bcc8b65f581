#include "grammar/schema/tool_syntax.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "grammar/schema/json_syntax.hpp"
#include "grammar/schema/respell.hpp"

namespace impasto::grammar {
namespace {

void check_name(std::string_view name) {
  constexpr size_t kMostBytes = 128;
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  if (!name.empty() && name.size() <= kMostBytes && name.find_first_not_of(kAllowed) == std::string_view::npos) return;
  fail(ErrorKind::invalid_argument,
       "a tool's name must be 1 to {} letters, digits, dots, dashes and underscores, not {}", kMostBytes, quote(name));
}

/// The subjects of frames with the symbol `rule`.
enum class Rule : uint8_t { calls, calls_or_nothing, calls_or_answer };

class ToolSyntax final : public JsonSyntax {
 public:
  ToolSyntax(const ToolCalling& calling, std::optional<std::string_view> answer, bool any_key_order) {
    const ToolMarkers markers = markers_of(calling.format);
    std::set<std::string_view> names;
    for (const Tool& tool : calling.tools) {
      check_name(tool.name);
      if (!names.insert(tool.name).second) {
        fail(ErrorKind::invalid_argument, "two tools are named {}; rename one", quote(tool.name));
      }
      calls_.push_back({head_of(tool, calling.format), arguments_of(tool, calling.format)});
    }
    tail_ = calling.format == ToolFormat::qwen ? spaced({"", "}", markers.close, ""}) : spaced({markers.close, ""});
    if (calling.is_parallel) after_call_ = rule(Rule::calls_or_nothing);

    if (calling.is_required) {
      start_ = {space(), rule(Rule::calls)};
    } else if (answer) {
      answer_ = add_schema(*parse_document(*answer), {any_key_order});
      start_ = {space(), rule(Rule::calls_or_answer)};
    } else {
      start_ = {{Symbol::text, text_without(lexicon.text, markers.open)}, rule(Rule::calls_or_nothing)};
    }
  }

  std::unique_ptr<Syntax> clone() const override { return std::make_unique<ToolSyntax>(*this); }

  std::vector<Frame> start() override { return start_; }

  Alternatives expand(const Frame& frame) override {
    if (frame.symbol != Symbol::rule) return JsonSyntax::expand(frame);
    Alternatives result;
    for (const Call& call : calls_) result.add({call.head, call.arguments, tail_, after_call_});
    if (frame == rule(Rule::calls_or_answer)) result.add({answer_});
    return result;
  }

  Cost cost(const Frame& frame) override {
    if (frame.symbol != Symbol::rule) return JsonSyntax::cost(frame);
    if (frame == rule(Rule::calls_or_nothing)) return 0;
    Cost best = kNever;
    for (const Call& call : calls_) {
      best = std::min(best, plus(lexicon.text.shortest(call.head.subject), cost(call.arguments)));
    }
    best = plus(best, lexicon.text.shortest(tail_.subject));
    return frame == rule(Rule::calls_or_answer) ? std::min(best, cost(answer_)) : best;
  }

  int rank(const Frame& frame) const override { return frame.symbol == Symbol::rule ? 1 : JsonSyntax::rank(frame); }

 private:
  struct Call {
    Frame head;
    Frame arguments;
  };

  static Frame rule(Rule rule) { return {Symbol::rule, static_cast<int32_t>(rule)}; }

  /// These texts, with optional whitespace between each two.
  Frame spaced(std::initializer_list<std::string_view> texts) {
    std::vector<Term> parts;
    for (const std::string_view text : texts) parts.insert(parts.end(), {lexicon.text.literal(text), space().subject});
    parts.pop_back();
    return {Symbol::text, lexicon.text.sequence(parts)};
  }

  Frame head_of(const Tool& tool, ToolFormat format) {
    const std::string_view open = markers_of(format).open;
    if (format == ToolFormat::gemma4) return spaced({fmt::format("{}call:{}", open, tool.name)});
    return spaced({open, "{", "\"name\"", ":", fmt::format("\"{}\"", tool.name), ",", "\"arguments\"", ":", ""});
  }

  Frame arguments_of(const Tool& tool, ToolFormat format) {
    constexpr std::string_view kNoArguments = R"({"additionalProperties": false})";
    const Notation notation{
        .any_key_order = true, .is_object = true, .quote = format == ToolFormat::qwen ? "" : markers_of(format).quote};
    try {
      return add_schema(*parse_document(tool.parameters.empty() ? kNoArguments : tool.parameters), notation);
    } catch (const Error& error) {
      fail(error.kind(), "in the tool {}, {}", quote(tool.name), error.what());
    }
  }

  std::vector<Call> calls_;
  Frame tail_;
  Frame after_call_;
  Frame answer_;
  std::vector<Frame> start_;
};

}  // namespace

std::unique_ptr<Syntax> compile_tool_calls(const ToolCalling& calling, std::optional<std::string_view> answer,
                                           bool any_key_order) {
  return std::make_unique<ToolSyntax>(calling, answer, any_key_order);
}

}  // namespace impasto::grammar
