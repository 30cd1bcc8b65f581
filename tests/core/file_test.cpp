#include "core/file.hpp"

#include <array>
#include <limits>
#include <string>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "core/json.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto {
namespace {

using test::refuses;

Json parse(std::string_view text) { return parse_json(text, "the schema", ErrorKind::invalid_argument); }
std::string nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(ReadFile, ReturnsEveryByteUpToTheLimit) {
  const test::TemporaryFolder folder;
  for (const size_t size : {0, 1, 1 << 16, 200'001}) {
    std::string contents(size, 0);
    for (size_t i = 0; i < size; ++i) contents[i] = static_cast<char>(i % 251);
    EXPECT_TRUE(read_file(folder.write("data", contents), size) == contents) << size;
  }
}

TEST(ReadFile, ReadsAPipeWhoseSizeIsUnknown) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_EQ(write(ends[1], "abc", 3), 3);
  close(ends[1]);
  EXPECT_EQ(read_file("/dev/fd/" + std::to_string(ends[0]), std::numeric_limits<size_t>::max()), "abc");
  close(ends[0]);
}

TEST(ReadFile, RefusesByName) {
  const test::TemporaryFolder folder;
  EXPECT_TRUE(refuses([&] { read_file(folder.write("long.txt", "12345"), 4); }, {"long.txt", "limit of 4 bytes"}));
  EXPECT_TRUE(refuses([&] { read_file(folder.path() / "ab\nsent", 4); }, {"ab\\nsent", "No such file"}));
  EXPECT_TRUE(refuses([&] { read_file(folder.path(), 4); }, {"directory"}));
}

TEST(Json, KeepsKeyOrderAndAcceptsABomAndCrlf) {
  EXPECT_EQ(parse("\uFEFF{\"b\": 1,\r\n\"a\": [2]}\r\n").dump(), R"({"b":1,"a":[2]})");
}

TEST(Json, LimitsDepthAndNotLength) {
  EXPECT_NO_THROW(parse(nested(kMostJsonDepth)));
  EXPECT_NO_THROW(parse("[" + nested(100) + "," + nested(100) + "]"));
  EXPECT_TRUE(refuses([] { parse(nested(kMostJsonDepth + 1)); }, {"the schema", "128 levels"}));
  EXPECT_TRUE(refuses([] { parse(nested(1'000'000)); }, {"128 levels"}));
}

TEST(Json, DoesNotCountBracketsInStrings) {
  EXPECT_NO_THROW(parse(R"("\")" + nested(500) + "\""));
  EXPECT_TRUE(refuses([] { parse(R"(["\\",)" + nested(500) + "]"); }, {"128 levels"}));
}

TEST(Json, RefusesBadTextInOneLine) {
  EXPECT_TRUE(refuses([] { parse("{\n\"a\": }"); }, {"the schema", "line 2"}));
  using std::string_view_literals::operator""sv;
  for (const std::string_view text : {""sv, "{} {}"sv, "\"\xFF\""sv, "1e999"sv, "[1,]"sv, "{}\0{}"sv}) {
    EXPECT_TRUE(refuses([&] { parse(text); }, {"the schema is not valid JSON"})) << text;
  }
}

TEST(Json, BlamesTheCheckpointForABadFile) {
  const test::TemporaryFolder folder;
  EXPECT_EQ(read_json(folder.write("config.json", R"({"layers": 2})")).at("layers"), 2);
  try {
    read_json(folder.write("config.json", "{"));
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::bad_checkpoint);
    EXPECT_NE(std::string_view(error.what()).find("config.json"), std::string_view::npos);
  }
}

}  // namespace
}  // namespace impasto
