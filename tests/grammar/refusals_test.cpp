#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "grammar/matcher.hpp"
#include "support/errors.hpp"

namespace impasto::grammar {
namespace {

using test::refuses;
using Phrases = std::initializer_list<std::string_view>;

auto refuses_schema(std::string_view text, Phrases phrases) {
  return refuses([&] { Grammar::json_schema(text); }, phrases);
}
auto refuses_regex(std::string_view text, Phrases phrases) {
  return refuses([&] { Grammar::regex(text); }, phrases);
}
auto refuses_gbnf(std::string_view text, Phrases phrases) {
  return refuses([&] { Grammar::gbnf(text); }, phrases);
}

/// `count` copies of `part`, with each @ replaced by the copy's number and each ^ by the next number.
std::string numbered(std::string_view part, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) {
    for (const char c : part) text += c == '@' || c == '^' ? std::to_string(c == '@' ? i : i + 1) : std::string(1, c);
  }
  return text;
}

TEST(SchemaRefusals, NameTheKeywordAndItsPath) {
  EXPECT_TRUE(refuses_schema(R"({"properties": {"a/b": {"minimum": "3"}}})", {"'minimum' at '#/properties/a~1b'"}));
  EXPECT_TRUE(refuses_schema(R"({"items": {"type": "strnig"}})", {"'type' at '#/items'", "strnig"}));
  EXPECT_TRUE(refuses_schema(R"({"items": {"uniqueItems": true}})", {"'uniqueItems' at '#/items'"}));
  EXPECT_TRUE(refuses_schema(R"({"anyOf": [{"pattern": "(a)\\1"}]})", {"'pattern' at '#/anyOf/0'", "column 4"}));
  EXPECT_TRUE(refuses_schema(R"({"contains": true, "maxContains": 2})", {"'maxContains' at '#'"}));
  EXPECT_TRUE(refuses_schema(R"({"anyOf": [{}], "unevaluatedProperties": false})", {"'unevaluatedProperties'"}));
  EXPECT_TRUE(refuses_schema(R"({"maxLength": -1})", {"'maxLength'", "whole number"}));
  EXPECT_TRUE(refuses_schema(R"({"multipleOf": 0})", {"'multipleOf'", "above zero"}));
  EXPECT_TRUE(refuses_schema(R"({"required": "a"})", {"'required'", "array"}));
  EXPECT_TRUE(refuses_schema(R"({"items": {"minProperties": 2}})", {"'items' at '#'", "minProperties"}));
}

TEST(SchemaRefusals, GiveARemedyForSetsOfTooManyValues) {
  for (const std::string type : {"string", "integer", "number", "object"}) {
    EXPECT_TRUE(refuses_schema(R"({"uniqueItems": true, "items": {"type": ")" + type + R"("}})",
                               {"'uniqueItems' at '#'", "enum", "list instead of set"}));
  }
}

TEST(SchemaRefusals, CoverWhatValidatorsReadDifferently) {
  EXPECT_TRUE(refuses_schema(R"({"pattern": "^a{,3}$"})", {"'pattern' at '#'", "column 3", "{0,n}"}));
  EXPECT_TRUE(refuses_schema(R"({"not": {"propertyNames": {"format": "email"}}})", {"'not' at '#'", "format"}));
}

TEST(SchemaRefusals, CoverTextThatIsNoSchema) {
  EXPECT_TRUE(refuses_schema("{\n\"type\": }", {"not valid JSON", "line 2"}));
  EXPECT_TRUE(refuses_schema("", {"not valid JSON"}));
  EXPECT_TRUE(refuses_schema("[]", {"must be a schema"}));
  EXPECT_TRUE(refuses_schema("\"\xFF\"", {"UTF-8"}));
  EXPECT_TRUE(refuses_schema(std::string(100'000, '['), {"deeper", "128"}));
  EXPECT_TRUE(refuses_schema(std::string(2'000'001, ' '), {"limit of 2000000"}));
}

TEST(SchemaRefusals, CoverBadReferences) {
  EXPECT_TRUE(refuses_schema(R"({"$ref": "https://example.com/a.json"})", {"'$ref' at '#'", "never fetched"}));
  EXPECT_TRUE(refuses_schema(R"({"$ref": "#/$defs/a"})", {"'$ref' at '#'", "does not exist"}));
  EXPECT_TRUE(refuses_schema(R"({"$ref": "#"})", {"leads back to itself"}));
}

TEST(SchemaRefusals, PointToWhatIsUnsatisfiable) {
  EXPECT_TRUE(refuses_schema(R"({"type": "object", "required": ["a"], "properties": {
      "a": {"type": "integer", "minimum": 1.2, "maximum": 1.8}}})",
                             {"'a' at '#/properties'", "unsatisfiable"}));
  EXPECT_TRUE(
      refuses_schema(R"({"type": "string", "pattern": "^(aa)*$", "minLength": 7, "maxLength": 7})", {"unsatisfiable"}));
  EXPECT_TRUE(refuses_schema(R"({"type": "array", "minItems": 1, "items": {"$ref": "#"}})", {"unsatisfiable"}));
}

TEST(SchemaRefusals, StopExplosions) {
  const std::string choices = numbered(R"({"anyOf": [{"required": ["a@"]}, {"required": ["b@"]}]},)", 40);
  EXPECT_TRUE(refuses_schema(R"({"allOf": [)" + choices + "true]}", {"'anyOf' at '#/allOf/10'", "1024"}));
  const std::string rules = numbered(R"({"if": {"required": ["a@"]}, "then": {"required": ["b@"]}},)", 12);
  EXPECT_TRUE(refuses_schema(R"({"type": "object", "allOf": [)" + rules + "true]}", {"'if' at '#/allOf/10'", "1024"}));
  const std::string pairs = numbered(R"("a@": ["b@"],)", 12);
  EXPECT_TRUE(refuses_schema(R"({"type": "object", "dependentRequired": {)" + pairs + R"("c": []}})",
                             {"'dependentRequired' at '#'", "1024"}));
  const std::string chain = numbered(R"("d@": {"$ref": "#/$defs/d^"},)", 5000);
  EXPECT_TRUE(refuses_schema(R"({"$ref": "#/$defs/d0", "$defs": {)" + chain + R"("d5000": true}})", {"500 levels"}));
  EXPECT_TRUE(refuses_schema(R"({"type": "array", "minItems": 9000, "items": {"type": "string", "minLength": 9000}})",
                             {"shortest text", "1000000"}));
  EXPECT_TRUE(refuses_schema(R"({"type": "string", "pattern": "a.{40}$", "not": {"pattern": "[ab].{40}$"}})",
                             {"too complex", "steps"}));
}

TEST(SchemaWarnings, CoverUnknownFormatsAndKeywordsThatTheDraftIgnores) {
  const Grammar grammar = Grammar::json_schema(R"({"$schema": "http://json-schema.org/draft-07/schema#",
      "properties": {"a": {"format": "colour"}, "b": {"$ref": "#/properties/a", "maxLength": 3, "title": "B"}}})");
  ASSERT_EQ(grammar.warnings().size(), 2U);
  EXPECT_NE(grammar.warnings()[0].find("'format' at '#/properties/a' names the unknown format 'colour'"),
            std::string::npos);
  EXPECT_NE(grammar.warnings()[1].find("'maxLength' at '#/properties/b'"), std::string::npos);
  EXPECT_TRUE(Grammar::json_schema(R"({"format": "date"})").warnings().empty());
}

TEST(SchemaWarnings, CoverKeywordsOfALaterDraft) {
  const Grammar grammar = Grammar::json_schema(R"({"$schema": "http://json-schema.org/draft-07/schema#",
      "prefixItems": [{"const": 1}], "properties": {"prefixItems": true}})");
  ASSERT_EQ(grammar.warnings().size(), 1U);
  EXPECT_NE(grammar.warnings()[0].find("'prefixItems' at '#' is not in draft 7"), std::string::npos);
  EXPECT_TRUE(Grammar::json_schema(R"({"prefixItems": [{"const": 1}]})").warnings().empty());
}

TEST(RegexRefusals, GiveTheColumn) {
  EXPECT_TRUE(refuses_regex("é(b", {"line 1, column 2", "never closed"}));
  EXPECT_TRUE(refuses_regex("a)", {"column 2"}));
  EXPECT_TRUE(refuses_regex("[z-a]", {"column 2", "backwards"}));
  EXPECT_TRUE(refuses_regex("*a", {"nothing to repeat"}));
  EXPECT_TRUE(refuses_regex("a{3,2}", {"column 2"}));
  EXPECT_TRUE(refuses_regex("a{99999999999}", {"at most"}));
  EXPECT_TRUE(refuses_regex("(?<=a)b", {"lookbehind"}));
  EXPECT_TRUE(refuses_regex("(?m)a", {"flags"}));
  EXPECT_TRUE(refuses_regex("\\p{Nope}", {"'Nope'"}));
  EXPECT_TRUE(refuses_regex("a^b", {"unsatisfiable"}));
  EXPECT_TRUE(refuses_regex(std::string(100'000, '('), {"128"}));
  EXPECT_TRUE(refuses_regex("((a{1000}){1000}){1000}", {"shortest text"}));
}

TEST(GbnfRefusals, GiveTheLineAndColumn) {
  EXPECT_TRUE(refuses_gbnf("root ::= a\r\na ::= \"x\" b", {"line 2, column 11", "'b' is not defined"}));
  EXPECT_TRUE(refuses_gbnf("start ::= \"x\"", {"root"}));
  EXPECT_TRUE(refuses_gbnf("root ::= \"x", {"column 10", "never closed"}));
  EXPECT_TRUE(refuses_gbnf("root ::= \"x\"\nroot ::= \"y\"", {"line 2", "twice"}));
  EXPECT_TRUE(refuses_gbnf("root ::= <think>", {"tokens"}));
  EXPECT_TRUE(refuses_gbnf("root ::= a\na ::= \"x\"? b\nb ::= a \"y\" | \"z\"", {"line 2", "left-recursive"}));
  EXPECT_TRUE(refuses_gbnf("root ::= \"x\" root", {"unsatisfiable"}));
  EXPECT_TRUE(refuses_gbnf("root ::= " + std::string(100'000, '('), {"128"}));
  EXPECT_TRUE(refuses_gbnf("root ::= r0\n" + numbered("r@ ::= r^ r^\n", 40) + "r40 ::= \"x\"", {"shortest text"}));
}

TEST(ChoiceRefusals, CoverAnEmptyListAndBadText) {
  EXPECT_TRUE(refuses([] { Grammar::choice({}); }, {"empty"}));
  EXPECT_TRUE(refuses([] { Grammar::choice(std::vector<std::string>{"a", "\xC3"}); }, {"choice 2", "UTF-8"}));
}

}  // namespace
}  // namespace impasto::grammar
