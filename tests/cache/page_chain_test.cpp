#include "cache/page_chain.hpp"

#include <gtest/gtest.h>

namespace impasto {
namespace {

// Users' folders have files under such keys. The digest was worked out apart from this code, with Python's hashlib.
TEST(PageChain, KeysOfFormat1StayAsTheyAre) {
  std::vector<Entry> entries(70);
  for (int position = 0; position < std::ssize(entries); ++position)
    entries[position] = {1000 + position, position + 1};
  entries[3].content[0] = 7;
  EXPECT_EQ(to_hex(PageChain({9}, entries).key(1, 70)),
            "be5f2707f01e2ae305de5c6b1ed269e18e6a416873c62317936f2e1e79ac6e07");
}

}  // namespace
}  // namespace impasto
