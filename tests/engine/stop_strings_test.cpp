#include "engine/stop_strings.hpp"

#include <random>

#include <gtest/gtest.h>

namespace impasto {
namespace {

TEST(StopStrings, HoldBackOnlyWhatCouldBeAStop) {
  StopStrings stops({"END"});
  EXPECT_EQ(stops.push("the E"), "the ");
  EXPECT_EQ(stops.push("NVY EN"), "ENVY ");
  EXPECT_EQ(stops.finish(), "EN");
  EXPECT_FALSE(stops.has_stopped());
}

TEST(StopStrings, CutWhereASearchOfTheWholeTextWould) {
  std::mt19937 random(3);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int round = 0; round < 2000; ++round) {
    const std::string stop = word(1 + random() % 5);
    StopStrings stops({stop});
    std::string text;
    std::string passed;
    for (int pieces = 0; pieces < 12; ++pieces) {
      const std::string piece = word(random() % 4);
      text += piece;
      passed += stops.push(piece);
    }
    ASSERT_EQ(passed + stops.finish(), text.substr(0, text.find(stop)));
    ASSERT_EQ(stops.has_stopped(), text.find(stop) != std::string::npos);
  }
}

}  // namespace
}  // namespace impasto
