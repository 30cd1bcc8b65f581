#include <string>

#include <gtest/gtest.h>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "support/errors.hpp"

namespace impasto {
namespace {

/// With a question mark for each piece that is not a character.
std::string mark_invalid(std::string_view text) {
  std::string marked;
  while (!text.empty()) {
    const Utf8Char next = decode_utf8(text);
    marked += next.status == Utf8Status::valid ? text.substr(0, next.size) : "?";
    text.remove_prefix(next.size);
  }
  return marked;
}

TEST(Utf8, EncodesAsTheCompilerDoes) {
  std::string text;
  for (const char32_t each : std::u32string_view(U"\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF"))
    append_utf8(text, each);
  EXPECT_EQ(text, "\x7F\u0080\u07FF\u0800\uFFFF\U00010000\U0010FFFF");
}

TEST(Utf8, DecodesEveryScalarValueAndNoSurrogate) {
  std::string text;
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    text.clear();
    append_utf8(text, code_point);
    const Utf8Char decoded = decode_utf8(text);
    const bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    ASSERT_TRUE(surrogate ? decoded.status == Utf8Status::invalid
                          : decoded.status == Utf8Status::valid && decoded.code_point == code_point &&
                                decoded.size == text.size())
        << static_cast<uint32_t>(code_point);
  }
}

TEST(Utf8, SplitsBadBytesIntoMaximalSubparts) {
  EXPECT_EQ(mark_invalid("\xC0\xAF\xE0\x80\xBF\xF0\x81\x82z"), "????????z");  // overlong
  EXPECT_EQ(mark_invalid("\xED\xA0\x80z"), "???z");                           // a surrogate
  EXPECT_EQ(mark_invalid("\xF4\x91\x92\x93\xFFz\x80\xBFz"), "?????z??z");     // past U+10FFFF
  EXPECT_EQ(mark_invalid("\xE1\x80\xE2\xF0\x91\x92\xF1\xBFz"), "????z");      // cut short
}

TEST(Utf8, CallsAnEndIncompleteOnlyIfMoreBytesCouldMendIt) {
  for (const std::string_view text : {"\xC3", "\xE2\x82", "\xF0", "\xF0\x9F\x98"}) {
    EXPECT_EQ(decode_utf8(text).status, Utf8Status::incomplete);
    EXPECT_EQ(decode_utf8(text).size, text.size());
  }
  for (const std::string_view text : {"\xC1", "\xF5", "\xE0\x80", "\xF4\x90"}) {
    EXPECT_EQ(decode_utf8(text).status, Utf8Status::invalid);
  }
}

TEST(Utf8, RefusalNamesTheFirstBadByte) {
  EXPECT_NO_THROW(require_utf8("Zürich", "the prompt"));
  EXPECT_TRUE(test::refuses([] { require_utf8("ü\xFCr", "the prompt"); }, {"the prompt", "0xfc", "offset 2"}));
  EXPECT_TRUE(test::refuses([] { require_utf8("z\xE2\x82", "the prompt"); }, {"offset 1"}));
}

TEST(Utf8, DropsOnlyALeadingBom) {
  EXPECT_EQ(without_bom("\uFEFFz\uFEFF"), "z\uFEFF");
  EXPECT_EQ(without_bom("z"), "z");
}

TEST(Quote, EscapesWhatATerminalWouldObey) {
  EXPECT_EQ(quote(""), "''");
  EXPECT_EQ(quote("Zürich"), "'Zürich'");
  EXPECT_EQ(quote("a\r\n\x1B[0m\u009B\x7F"), R"('a\u000d\n\u001b[0m\u009b\u007f')");
  EXPECT_EQ(quote(std::string_view("\0\xFF\xE2\x82", 4)), R"('\u0000\xff\xe2\x82')");
}

TEST(Quote, CutsLongTextBetweenCharacters) {
  std::string text;
  for (int i = 0; i < 1000; ++i) text += "€";
  const std::string quoted = quote(text);
  EXPECT_LT(quoted.size(), 320);
  EXPECT_TRUE(quoted.ends_with("€...'")) << quoted;
}

TEST(FormatBytes, UsesDecimalUnits) {
  EXPECT_EQ(format_bytes(999), "999 bytes");
  EXPECT_EQ(format_bytes(1000), "1 kB");
  EXPECT_EQ(format_bytes(723'674'912), "724 MB");
  EXPECT_EQ(format_bytes(51'640'000'000), "51.6 GB");
}

}  // namespace
}  // namespace impasto
