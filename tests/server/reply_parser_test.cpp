#include "server/reply_parser.hpp"

#include <random>

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace impasto::server {
namespace {

const ReplyFormat kQwen{.reasoning = {{"<think>", "", "</think>"}}, .calls = ToolFormat::qwen};
const ReplyFormat kGemma{.reasoning = {{"<|channel>", "thought", "<channel|>"}}, .calls = ToolFormat::gemma4};

/// reasoning|content, then |name:arguments for each call.
std::string parse(const ReplyFormat& format, std::string_view text, size_t piece = std::string::npos) {
  ReplyParser parser(format);
  Delta delta;
  for (; !text.empty(); text.remove_prefix(std::min(piece, text.size()))) parser.push(text.substr(0, piece), delta);
  parser.finish(delta);
  std::string parts = delta.reasoning + "|" + delta.content;
  for (const CallDelta& call : delta.calls) parts += fmt::format("|{}:{}", call.name, call.arguments);
  return parts;
}

TEST(ReplyParser, TakesReasoningOnlyFromTheStart) {
  EXPECT_EQ(parse(kQwen, "\n<think>\na b\n</think>\n\nc\n"), "a b|c\n");
  EXPECT_EQ(parse(kQwen, " a <think>b</think>"), "| a <think>b</think>");
  EXPECT_EQ(parse(kGemma, "<|channel>thought\n<channel|>a"), "|a");
}

TEST(ReplyParser, GivesUpTheStartOfAMarkerAtTheEnd) {
  EXPECT_EQ(parse(kQwen, "<thi"), "|<thi");
  EXPECT_EQ(parse(kQwen, "<think>a </thi"), "a </thi|");
  EXPECT_EQ(parse(kQwen, "a <tool_"), "|a <tool_");
}

TEST(ReplyParser, GoesOnFromAPromptThatOpenedTheReasoning) {
  ReplyFormat format = kQwen;
  format.starts_in_reasoning = true;
  EXPECT_EQ(parse(format, "a</think> b"), "a|b");
  format.is_verbatim = true;
  EXPECT_EQ(parse(format, "a</think> b"), "a| b");
}

TEST(ReplyParser, CanBeToldThatAMarkerIsMereText) {
  ReplyParser parser(kQwen);
  Delta delta;
  parser.push("<think>a</think>b", delta, false);
  parser.push("</think>c", delta);
  EXPECT_EQ(delta.reasoning, "a</think>b");
  EXPECT_EQ(delta.content, "c");
}

TEST(ReplyParser, LeavesMarkersInADocumentAlone) {
  ReplyFormat format = kQwen;
  format.is_document = true;
  EXPECT_EQ(parse(format, R"( ["<tool_call>"])", 1), R"(| ["<tool_call>"])");
  EXPECT_EQ(parse(format, R"( <tool_call>{"name":"f","arguments":{}}</tool_call>)", 1), "||f:{}");
}

TEST(ReplyParser, TurnsGemmasArgumentsIntoJson) {
  EXPECT_EQ(parse(kGemma, "<|tool_call>call:f{a b :[1,<|\"|>\"}\t<|\"<|\"|>,{}],<|\"|>x:y<|\"|>:{z:null}}<tool_call|>"),
            R"(||f:{"a b":[1,"\"}\u0009<|\"",{}],"x:y":{"z":null}})");
}

TEST(ReplyParser, DoesNotDependOnHowTheTextIsCutUp) {
  std::vector<std::string> words = {"<think>", "</think>", "<|channel>", "thought\n", "<channel|>", "<tool_call>"};
  words.insert(words.end(), {"<|tool_call>", "call:f", R"(<|"|>)", R"("name":"f")"});
  for (const char c : std::string_view("{}[]:,\"\\< \nab")) words.emplace_back(1, c);
  std::mt19937 random(1);
  for (int trial = 0; trial < 4000; ++trial) {
    ReplyFormat format = trial % 2 == 0 ? kQwen : kGemma;
    format.starts_in_reasoning = random() % 4 == 0;
    format.is_document = random() % 4 == 0;
    if (random() % 2 == 0) format.stop = {"aab", "a ", " <tool_call>b", "\n\n"};
    std::string text;
    for (size_t count = random() % 24; count > 0; --count) text += words[random() % words.size()];
    for (const size_t piece : {1, 2, 7}) ASSERT_EQ(parse(format, text, piece), parse(format, text)) << text;
  }
}

}  // namespace
}  // namespace impasto::server
