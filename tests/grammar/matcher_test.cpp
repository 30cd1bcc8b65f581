#include "grammar/matcher.hpp"

#include <cmath>
#include <filesystem>
#include <random>

#include <gtest/gtest.h>

#include "core/bitmask.hpp"
#include "core/file.hpp"
#include "grammar/exercise.hpp"
#include "support/errors.hpp"

namespace impasto::grammar {
namespace {

using test::refuses;

std::shared_ptr<const Vocabulary> vocabulary_of(const std::vector<std::string_view>& tokens) {
  return std::make_shared<const Vocabulary>(tokens);
}

State after(Matcher& matcher, std::string_view text) { return matcher.step_bytes(matcher.start(), text); }

std::string mutated(std::string text, std::mt19937& random) {
  constexpr std::string_view kBytes = "{}[]()\"\\,:|*+?^$.-019ab \n\xC3\xFF";
  const size_t at = random() % text.size();
  const char byte = kBytes[random() % kBytes.size()];
  switch (random() % 4) {
    case 0: return text.erase(at, 1 + random() % 8);
    case 1: return text.insert(at, text.substr(random() % text.size(), 1 + random() % 12));
    case 2: return text.insert(at, 1, byte);
    default: return text.replace(at, 1, 1, byte);
  }
}

void exercise_seeds(Language language, const char* folder) {
  int compiled = 0;
  int refused = 0;
  for (const auto& file : std::filesystem::directory_iterator(std::filesystem::path(IMPASTO_SEEDS) / folder)) {
    const std::string seed = read_file(file.path(), 10'000);
    EXPECT_TRUE(exercise(language, seed, 120)) << seed;
    std::mt19937 random(1);
    for (int i = 0; i < 300; ++i) {
      const std::string mutant = mutated(seed, random);
      SCOPED_TRACE(mutant);
      ++(exercise(language, mutant, 2) ? compiled : refused);
    }
  }
  EXPECT_GT(compiled, 100);
  EXPECT_GT(refused, 100);
}

TEST(Mutants, OfSchemasKeepEveryPromiseOrAreRefused) { exercise_seeds(Language::json_schema, "json_schema"); }
TEST(Mutants, OfPatternsKeepEveryPromiseOrAreRefused) { exercise_seeds(Language::regex, "regex"); }
TEST(Mutants, OfGrammarsKeepEveryPromiseOrAreRefused) { exercise_seeds(Language::gbnf, "gbnf"); }

TEST(Matcher, MergesEqualConfigurations) {
  Matcher matcher(Grammar::json_schema(R"({"items": {"type": ["string", "number"]}})"));
  EXPECT_EQ(after(matcher, R"(["a", 1, "x)"), after(matcher, R"([ 2.5,"\u00e9日)"));
  EXPECT_NE(after(matcher, R"(["a)"), after(matcher, R"("a)"));
}

TEST(Matcher, AllowsNothingFromTheDeadState) {
  Matcher matcher(Grammar::regex("a"), vocabulary_of({"a", ""}));
  EXPECT_EQ(matcher.step(matcher.start(), 1), kDead);
  EXPECT_EQ(matcher.step(matcher.start(), 2), kDead);
  EXPECT_EQ(matcher.step(matcher.start(), -1), kDead);
  EXPECT_EQ(matcher.step(kDead, 0), kDead);
  EXPECT_FALSE(matcher.is_accepting(kDead));
  EXPECT_FALSE(matcher.closing(kDead));
  EXPECT_TRUE(matcher.forced(kDead).empty());
  std::vector<uint32_t> words = {7, 7};
  matcher.fill_mask(kDead, words);
  EXPECT_EQ(words, std::vector<uint32_t>({0, 0}));
}

TEST(Matcher, ClearsSurplusWordsAndRefusesTooFew) {
  Matcher matcher(Grammar::regex("a"), vocabulary_of({"a", "", "b", "a"}));
  std::vector<uint32_t> words = {7, 7};
  matcher.fill_mask(matcher.start(), words);
  EXPECT_EQ(words, std::vector<uint32_t>({0b1001, 0}));
  EXPECT_TRUE(refuses([&] { matcher.fill_mask(matcher.start(), {}); }, {"1 words, not 0"}));
}

TEST(Matcher, HoldsBackTheLastForcedToken) {
  const std::vector<std::string> options = {"abcdef1", "abcdef2"};
  Matcher matcher(Grammar::choice(options), vocabulary_of({"a", "abc", "abcd", "de", "ef", "d", "f1"}));
  EXPECT_EQ(matcher.forced_bytes(matcher.start()), "abcdef");
  EXPECT_EQ(matcher.forced(matcher.start()), std::vector<Token>({2}));
}

TEST(Matcher, ForcesNothingWhereTheOutputMayEnd) {
  Matcher matcher(Grammar::regex("ab(cd)?"));
  EXPECT_EQ(matcher.forced_bytes(matcher.start()), "ab");
}

TEST(Matcher, ForcesTheRestOfAKey) {
  Matcher matcher(Grammar::json_schema(R"({"properties": {"a/name": true}, "required": ["a/name"]})"));
  EXPECT_EQ(matcher.forced_bytes(after(matcher, "{\"")), "a/name\"");
}

TEST(Matcher, ClosesWithTheShortestText) {
  Matcher matcher(Grammar::json_schema(R"({"type": "object", "required": ["n", "s"], "properties": {
      "skipped": true, "n": {"type": "integer", "minimum": 95, "multipleOf": 7},
      "s": {"type": "array", "minItems": 2, "items": {"type": "string", "minLength": 2}}}})"));
  EXPECT_EQ(matcher.closing_bytes(matcher.start()), R"({"n":98,"s":["aa","aa"]})");
  EXPECT_EQ(matcher.closing_bytes(after(matcher, R"({"n":105,"s":["xx","\ud83d)")), R"(\udcaaa"]})");
}

TEST(Matcher, ClosesWithWhatTheVocabularyCanSpell) {
  Matcher matcher(Grammar::regex("[a-z]{3}!"), vocabulary_of({"a", "x", "yz!", "!!"}));
  EXPECT_EQ(matcher.closing(after(matcher, "q")), std::vector<Token>({2}));
  EXPECT_FALSE(matcher.closing(after(matcher, "qq")));
}

TEST(Matcher, KeepsMasksRightWhileItsCacheTurnsOver) {
  std::vector<std::string> numerals(3000);
  for (size_t i = 0; i < numerals.size(); ++i) numerals[i] = std::to_string(i);
  Matcher matcher(Grammar::regex("[0-9]{0,600}"), vocabulary_of({numerals.begin(), numerals.end()}));
  std::vector<uint32_t> words((numerals.size() + 31) / 32);
  for (const bool backwards : {false, true}) {
    for (int i = 0; i <= 600; ++i) {
      const int room = backwards ? i : 600 - i;
      matcher.fill_mask(after(matcher, std::string(600 - room, '1')), words);
      int allowed = 0;
      for (const uint32_t word : words) allowed += std::popcount(word);
      ASSERT_EQ(allowed, room == 0 ? 0 : std::min(std::pow(10, room), 3000.0)) << room;
    }
  }
}

TEST(Matcher, DoesNotUnrollCounts) {
  Matcher matcher(Grammar::json_schema(R"({"maxItems": 900000000, "items": {"maxLength": 900000000}})"));
  EXPECT_TRUE(matcher.is_accepting(after(matcher, R"(["abc", "d"])")));
  EXPECT_LT(matcher.bytes_held(), 200'000U);
}

TEST(Matcher, TracksOnlyTheBestOfNestedCounts) {
  Matcher matcher(Grammar::regex("([a-z]{1,30} ?){1,100}"));
  EXPECT_TRUE(matcher.is_accepting(after(matcher, std::string(3000, 'a'))));
  EXPECT_EQ(after(matcher, std::string(3001, 'a')), kDead);
  EXPECT_LT(matcher.bytes_held(), 20'000'000U);
}

TEST(Matcher, NestsWithoutRecursion) {
  Matcher matcher(Grammar::json_schema("{}"));
  const size_t before = matcher.bytes_held();
  EXPECT_EQ(matcher.closing_bytes(after(matcher, std::string(20'000, '['))), std::string(20'000, ']'));
  EXPECT_GT(matcher.bytes_held(), before);
}

TEST(Matcher, SharesTheStacksOfAnAmbiguousGrammar) {
  Matcher matcher(Grammar::gbnf(R"~(root ::= "(" root ")" | "(" root "]" | "(" root root | "")~"));
  EXPECT_TRUE(matcher.is_accepting(after(matcher, std::string(100, '(') + std::string(50, ']'))));
  EXPECT_EQ(after(matcher, std::string(100, '(') + std::string(101, ')')), kDead);
}

TEST(Matcher, ReadsOnlyWellFormedUtf8) {
  Matcher matcher(Grammar::regex("(?s).*"));
  for (const char* text : {"\xC0", "\xC1", "\xE0\x9F", "\xED\xA0", "\xF0\x8F", "\xF4\x90", "\xF5", "\x80", "\xC3z"}) {
    EXPECT_EQ(after(matcher, text), kDead) << text;
  }
  std::string all;
  for (char32_t c = 0; c <= 0x10FFFF; c += 61) append_utf8(all, c >= 0xD800 && c < 0xE000 ? 0x10FFFF : c);
  EXPECT_TRUE(matcher.is_accepting(after(matcher, all)));
  EXPECT_FALSE(matcher.is_accepting(after(matcher, "\xE6\x97")));
}

TEST(Bitmask, ForbidsClearBitsAndTokensPastTheMask) {
  const std::vector<uint32_t> words = {0x80000005, 0, ~0U, 0xFFFF0001};
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const int count : {0, 3, 100, 128, 170}) {
      std::vector<float> values(171);
      for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
      std::vector<float> storage(values.size());
      write_floats(values, dtype, storage.data());
      apply_bitmask(words, storage.data(), dtype, count);
      read_floats(storage.data(), dtype, values);
      for (int i = 0; i < std::ssize(values); ++i) {
        const bool kept = i >= count || (i < 128 && (words[i / 32] >> i % 32 & 1) != 0);
        ASSERT_EQ(values[i], kept ? static_cast<float>(i) : -INFINITY) << name_of(dtype) << " " << count << " " << i;
      }
    }
  }
  EXPECT_TRUE(refuses([&] { apply_bitmask(words, nullptr, DType::i32, 0); }, {"int32"}));
}

}  // namespace
}  // namespace impasto::grammar
