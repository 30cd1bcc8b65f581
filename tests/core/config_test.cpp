#include "core/config.hpp"

#include <gtest/gtest.h>

#include "support/errors.hpp"

namespace impasto {
namespace {

using test::refuses;

const Config kConfig = Config::parse(
    R"({"size": 4.0, "nothing": null, "ids": [1, 2], "id": 3, "inner": {"zero": 0, "name": "x"}})", "config.json");

TEST(Config, TakesNullForAbsent) {
  EXPECT_EQ(kConfig.size("size"), 4);
  EXPECT_EQ(kConfig.size("nothing", 7), 7);
  EXPECT_TRUE(kConfig.has_null("nothing"));
  EXPECT_FALSE(kConfig.has_null("other"));
  EXPECT_TRUE(kConfig.child("nothing").keys().empty());
}

TEST(Config, ReadsOneIdOrMany) {
  EXPECT_EQ(kConfig.counts("ids"), (std::vector{1, 2}));
  EXPECT_EQ(kConfig.counts("id"), std::vector{3});
}

TEST(Config, NamesTheFileTheKeyAndTheValue) {
  const Config inner = kConfig.child("inner");
  EXPECT_TRUE(refuses([&] { inner.size("zero"); }, {"config.json: inner.zero is '0'"}));
  EXPECT_TRUE(refuses([&] { inner.positive("zero"); }, {"above 0"}));
  EXPECT_TRUE(refuses([&] { inner.number("name"); }, {"inner.name is 'x'"}));
  EXPECT_TRUE(refuses([&] { inner.text("other"); }, {"inner.other is missing"}));
  EXPECT_TRUE(refuses([] { kConfig.child("ids"); }, {"object"}));
  EXPECT_TRUE(refuses([] { Config::parse("[]", "config.json"); }, {"config.json", "object"}));
}

}  // namespace
}  // namespace impasto
