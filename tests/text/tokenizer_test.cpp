#include "text/tokenizer.hpp"

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

#include "support/errors.hpp"
#include "support/temporary_folder.hpp"
#include "text/detokenizer.hpp"

// Agreement with `tokenizers` is tested in tests/python. These tests cover the rest of the interface, and bad files.

namespace impasto {
namespace {

using test::refuses;
using Tokens = std::vector<Token>;

// The merges come before the vocabulary, as they do when a tool sorts the keys. No token has the id 9.
constexpr std::string_view kFile = R"({
  "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 11, "content": "<x>", "normalized": false}],
  "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "_"},
  "pre_tokenizer": {"type": "Split", "pattern": {"Regex": "_"}, "behavior": "MergedWithNext", "invert": false},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
                     "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "_"}, "content": " "},
              {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": [["a", "b"], "_ ab"],
            "vocab": {"<s>": 0, "a": 1, "b": 2, "_": 3, "ab": 4, "_ab": 5, "<0xE2>": 6, "<0x82>": 7, "<0xAC>": 8,
                      "c": 10}}})";

Tokenizer load(std::string_view json = kFile) {
  return Tokenizer::load(test::TemporaryFolder().write("tokenizer.json", json));
}

Tokenizer load_edited(std::string_view from, std::string_view to) {
  std::string json(kFile);
  return load(json.replace(json.find(from), from.size(), to));
}

testing::AssertionResult refuses_edit(std::string_view from, std::string_view to, std::string_view phrase) {
  return refuses([&] { load_edited(from, to); }, {"tokenizer.json", phrase});
}

testing::AssertionResult refuses_pattern(const std::string& pattern, std::string_view phrase) {
  return refuses_edit(R"("Regex": "_")", R"("Regex": ")" + pattern + '"', phrase);
}

TEST(Tokenizer, LooksTokensUp) {
  const Tokenizer tokenizer = load();
  EXPECT_EQ(tokenizer.size(), 12);
  EXPECT_EQ(tokenizer.find("_ab"), 5);
  EXPECT_EQ(tokenizer.find("<x>"), 11);
  EXPECT_EQ(tokenizer.find(" ab"), std::nullopt);
  EXPECT_EQ(tokenizer.find(""), std::nullopt);
  EXPECT_TRUE(tokenizer.is_special(0));
  EXPECT_FALSE(tokenizer.is_special(11));
  EXPECT_EQ(tokenizer.bytes(5), " ab");
  EXPECT_EQ(tokenizer.bytes(6), "\xE2");
}

TEST(Tokenizer, IdsThatTheFileLacksDecodeToNothing) {
  const Tokenizer tokenizer = load();
  for (const Token token : {-1, 9, 12, 1 << 30}) {
    EXPECT_EQ(tokenizer.bytes(token), "");
    EXPECT_FALSE(tokenizer.is_special(token));
    EXPECT_EQ(tokenizer.decode(Tokens{token, 5, 6, token, 7, 8}, false), "ab€");
  }
}

TEST(Tokenizer, ReadsAFileWithABom) {
  EXPECT_EQ(load("\xEF\xBB\xBF" + std::string(kFile)).encode("ab ab€<x>", true), (Tokens{0, 4, 5, 6, 7, 8, 11}));
}

TEST(Tokenizer, ServesSeveralThreads) {
  const Tokenizer tokenizer = load();
  std::string text;
  for (int i = 0; i < 20'000; ++i) text += " ab";
  std::vector<Tokens> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (Tokens& result : results) threads.emplace_back([&] { result = tokenizer.encode(text, false); });
  for (std::thread& thread : threads) thread.join();
  for (const Tokens& result : results) EXPECT_EQ(result, Tokens(20'000, 5));
}

TEST(Tokenizer, RefusesTextThatItCannotEncode) {
  EXPECT_TRUE(refuses([] { load().encode("ab\xFF", false); }, {"UTF-8", "offset 2"}));
  const Tokenizer lacking = load_edited(R"("byte_fallback": true)", R"("unk_token": "<unk>")");
  EXPECT_EQ(lacking.encode("ab", false), Tokens{4});
  EXPECT_TRUE(refuses([&] { lacking.encode("z", false); }, {"'<unk>'", "unk_token"}));
  const Tokenizer exponential = load_edited(R"("Regex": "_")", R"("Regex": "(a+)+[bc]")");
  EXPECT_TRUE(refuses([&] { exponential.encode(std::string(100, 'a'), false); }, {"(a+)+", "gave up"}));
}

TEST(TokenizerFile, RefusesEveryTruncation) {
  for (size_t size = 0; size < kFile.size(); ++size) {
    ASSERT_TRUE(refuses([&] { load(kFile.substr(0, size)); }, {"tokenizer.json", "cut short"})) << size;
  }
}

TEST(TokenizerFile, RefusesWhatIsNoTokenizer) {
  EXPECT_TRUE(refuses([] { Tokenizer::load("absent.json"); }, {"absent.json"}));
  EXPECT_TRUE(refuses([] { load("[]"); }, {"the top level is a list"}));
  EXPECT_TRUE(refuses([] { load("{}"); }, {"model is missing"}));
  EXPECT_TRUE(refuses([] { load(std::string(100'000, '[')); }, {"128 levels"}));
}

TEST(TokenizerFile, RefusesBadIds) {
  for (const std::string id : {"-1", "4000000", "4294967297", "1e30", "1.5", "\"10\"", "null", "[10]", "{}"}) {
    EXPECT_TRUE(refuses_edit(R"("c": 10)", R"("c": )" + id, "the id of 'c'")) << id;
    EXPECT_TRUE(refuses_edit(R"("id": 11)", R"("id": )" + id, "added_tokens[1].id")) << id;
  }
  EXPECT_TRUE(refuses_edit(R"("c": 10)", R"("c": 2)", "'b' and 'c' share the id 2"));
  EXPECT_TRUE(refuses_edit(R"("c": 10)", R"("a": 10)", "'a' is listed twice"));
  EXPECT_TRUE(refuses_edit(R"("id": 11)", R"("id": 20)", "its place in the list makes it 11"));
  EXPECT_TRUE(refuses_edit(R"("id": 0)", R"("id": 1)", "model.vocab makes it 0"));
  EXPECT_TRUE(refuses_edit(R"("ids": [0])", R"("ids": [12])", "from 0 to 11"));
}

TEST(TokenizerFile, RefusesBadMerges) {
  for (const char* merge : {R"("ab")", R"("a b c")", R"(["a"])", R"(["a", "b", "c", "a"])", "[1, 2]", "7", "{}"}) {
    EXPECT_TRUE(refuses_edit(R"("_ ab")", merge, "model.merges[1] should be two tokens")) << merge;
  }
  EXPECT_TRUE(refuses_edit("_ ab", "_ z", "model.merges[1] needs the token 'z'"));
  EXPECT_TRUE(refuses_edit("_ ab", "b a", "model.merges[1] needs the token 'ba'"));
}

TEST(TokenizerFile, RefusesWrongTypes) {
  EXPECT_TRUE(refuses_edit(R"("vocab":)", R"("vocab": [], "other":)", "model.vocab is a list"));
  EXPECT_TRUE(refuses_edit(R"("merges":)", R"("merges": 1, "other":)", "model.merges is 1"));
  EXPECT_TRUE(refuses_edit(R"("added_tokens":)", R"("added_tokens": {}, "other":)", "added_tokens is an object"));
  EXPECT_TRUE(refuses_edit(R"("added_tokens": [)", R"("added_tokens": [3, )", "added_tokens[0] is 3"));
  EXPECT_TRUE(refuses_edit(R"("content": "<x>")", R"("content": "")", "added_tokens[1].content"));
  EXPECT_TRUE(refuses_edit(R"("invert": false)", R"("invert": "no")", "pre_tokenizer.invert is 'no'"));
  EXPECT_TRUE(refuses_edit(R"({"id": "<s>"})", R"({"id": "<\n>"})", R"(special_tokens['<\n>'] is missing)"));
}

TEST(TokenizerFile, NamesWhatIsNotSupported) {
  EXPECT_TRUE(refuses_edit("BPE", "WordPiece", "model.type is 'WordPiece'"));
  EXPECT_TRUE(refuses([] { load(R"({"model": {"vocab": [["a", -1.5]], "type": "Unigram"}})"); }, {"'Unigram'"}));
  EXPECT_TRUE(refuses_edit(R"("byte_fallback": true)", R"("dropout": 0.1)", "model.dropout is 0.1"));
  EXPECT_TRUE(refuses_edit(R"("byte_fallback": true)", R"("end_of_word_suffix": "</w>")", "end_of_word_suffix"));
  EXPECT_TRUE(refuses_edit("Replace", "Precompiled", "normalizer.type is 'Precompiled'"));
  EXPECT_TRUE(refuses_edit("Split", "UnicodeScripts", "pre_tokenizer.type is 'UnicodeScripts'"));
  EXPECT_TRUE(refuses_edit("TemplateProcessing", "BertProcessing", "post_processor.type is 'BertProcessing'"));
  EXPECT_TRUE(refuses_edit("Fuse", "CTC", "decoder.decoders[2].type is 'CTC'"));
  EXPECT_TRUE(refuses_edit(R"({"type": "Fuse"},)", "", "decoder.decoders[2].type is 'Strip'"));
  EXPECT_TRUE(refuses_edit(R"("stop": 0)", R"("stop": 1)", "stop is 1"));
}

TEST(TokenizerFile, RefusesPatternsThatPcre2WouldReadDifferently) {
  EXPECT_TRUE(refuses_pattern(R"(a\\h)", R"('\h')"));
  EXPECT_TRUE(refuses_pattern("[a-z&&b]", "'&&'"));
  EXPECT_TRUE(refuses_pattern("[a[b]]", "'[b'"));
  EXPECT_TRUE(refuses_pattern("a{1,3}+", "'{1,3}+'"));
  EXPECT_TRUE(refuses_pattern("(?m).", "'(?m'"));
  EXPECT_TRUE(refuses_pattern("(a", "cannot compile"));
}

TEST(Detokenizer, ReleasesACharacterWithItsLastByte) {
  const Tokenizer tokenizer = load();
  Detokenizer detokenizer(tokenizer, true);
  const std::vector<std::pair<Token, std::string>> steps{{0, ""}, {5, "ab"}, {5, " ab"}, {6, ""}, {7, ""}, {8, "€"}};
  for (const auto& [token, text] : steps) EXPECT_EQ(detokenizer.push(token), text);
  EXPECT_EQ(detokenizer.finish(), "");
}

// `tokenizers` would replace the whole run of byte tokens, which a stream could do only by holding it all back.
TEST(Detokenizer, KeepsTheGoodCharactersBesideBadBytes) {
  EXPECT_EQ(load().decode(Tokens{8, 6, 7, 8, 6, 7}, false), "\uFFFD€\uFFFD\uFFFD");
}

TEST(Detokenizer, ACopyContinuesOnItsOwn) {
  const Tokenizer tokenizer = load();
  Detokenizer original(tokenizer, false);
  original.push(6);
  original.push(7);
  Detokenizer copy = original;
  EXPECT_EQ(copy.push(1), "\uFFFD\uFFFDa");
  EXPECT_EQ(original.push(8), "€");
}

}  // namespace
}  // namespace impasto
