#include <map>
#include <set>

#include <gtest/gtest.h>

#include "grammar/random_walk.hpp"
#include "server/reply_parser.hpp"

namespace impasto::server {
namespace {

using grammar::Grammar;
using grammar::Matcher;

const std::vector<Tool> kTools = {
    {"none"},
    {"any", "", "{}"},
    {"tree", "",
     R"({"properties": {"up": {"$ref": "#"}, "a:b": {"type": "integer", "maximum": 5}}, "required": ["a:b"]})"},
    {"tree.2", "", R"({"type": "object", "additionalProperties": false, "required": ["tags", "two words"],
       "$defs": {"word": {"type": "string", "minLength": 2, "maxLength": 9}},
       "properties": {"tags": {"type": "array", "items": {"enum": ["x", "\"\n", 1]}, "uniqueItems": true, "minItems": 2},
                      "two words": {"anyOf": [{"$ref": "#/$defs/word"}, {"type": "null"}]}}})"},
};

bool accepts(const Grammar& grammar, std::string_view text) {
  Matcher matcher(grammar);
  return matcher.is_accepting(matcher.step_bytes(matcher.start(), text));
}

class ToolCalls : public testing::TestWithParam<ToolFormat> {};

TEST_P(ToolCalls, WhateverTheGrammarAllowsParsesToValidArguments) {
  Matcher matcher(Grammar::tool_calls({GetParam(), kTools, true}));
  std::map<std::string, Matcher> schemas;
  for (const Tool& tool : kTools) {
    schemas.emplace(tool.name,
                    Grammar::json_schema(tool.parameters.empty() ? R"({"const": {}})" : tool.parameters, true));
  }
  std::set<std::string> called;
  for (uint32_t seed = 0; seed < 1000; ++seed) {
    std::string text = grammar::random_prefix(matcher, seed);
    const grammar::State state = matcher.step_bytes(matcher.start(), text);
    const std::string closing = matcher.closing_bytes(state).value();
    ASSERT_EQ(closing.size(), matcher.closing_bound(state));
    text += closing;

    Delta delta;
    ReplyParser({.calls = GetParam()}).push(text, delta);
    ASSERT_FALSE(delta.calls.empty()) << text;
    for (const CallDelta& call : delta.calls) {
      Matcher& schema = schemas.at(call.name);
      ASSERT_TRUE(schema.is_accepting(schema.step_bytes(schema.start(), call.arguments))) << text << call.arguments;
      called.insert(call.name);
    }
  }
  EXPECT_EQ(called.size(), kTools.size());
}

INSTANTIATE_TEST_SUITE_P(Formats, ToolCalls, testing::Values(ToolFormat::qwen, ToolFormat::gemma4));

TEST(ToolGrammar, AllowsTextOnlyBeforeCallsThatAreNotRequired) {
  const std::string call = "<|tool_call>call:none{}<tool_call|>";
  const Grammar free = Grammar::tool_calls({ToolFormat::gemma4, kTools});
  const Grammar one = Grammar::tool_calls({ToolFormat::gemma4, kTools, true, false});
  const Grammar or_number = Grammar::tool_calls({ToolFormat::gemma4, kTools}, R"({"type": "number"})");
  const auto verdicts = [&](const std::string& text) {
    return std::vector{accepts(free, text), accepts(one, text), accepts(or_number, text)};
  };
  EXPECT_EQ(verdicts(call), std::vector({true, true, true}));
  EXPECT_EQ(verdicts(call + call), std::vector({true, false, true}));
  EXPECT_EQ(verdicts("7"), std::vector({true, false, true}));
  EXPECT_EQ(verdicts("<|tool" + call), std::vector({true, false, false}));
  EXPECT_EQ(verdicts(call + "7"), std::vector({false, false, false}));
  EXPECT_EQ(verdicts("<|tool_call>call:other{}<tool_call|>"), std::vector({false, false, false}));
}

TEST(ToolGrammar, HoldsGemmasNotationToTheSchema) {
  const Grammar grammar = Grammar::tool_calls({ToolFormat::gemma4, kTools, true});
  const auto takes = [&](const std::string& words) {
    return accepts(grammar, "<|tool_call>call:tree.2{two words:" + words + ",tags:[1,<|\"|>\"\n<|\"|>]}<tool_call|>");
  };
  EXPECT_TRUE(takes("null"));
  EXPECT_TRUE(takes("<|\"|>\\n<|\"|>"));
  EXPECT_FALSE(takes("<|\"|>\n<|\"|>"));
  EXPECT_FALSE(takes("<|\"|>a<|\"|>b<|\"|>"));
  EXPECT_FALSE(takes("\"ab\""));
}

}  // namespace
}  // namespace impasto::server
