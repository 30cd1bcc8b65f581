#include "engine/media/feature_store.hpp"

#include <gtest/gtest.h>

#include "impasto/error.hpp"

namespace impasto {
namespace {

std::shared_ptr<Features> features_of(size_t bytes) {
  return std::make_shared<Features>(1, std::vector<float>(bytes / sizeof(float)));
}

TEST(VisionCache, DropsTheLeastRecentlyUsedEntry) {
  const VisionCache cache(2);
  cache.store().add("a", features_of(8));
  cache.store().add("b", features_of(8));
  EXPECT_TRUE(cache.store().find("a"));
  cache.store().add("c", features_of(8));
  EXPECT_FALSE(cache.store().find("b"));
  EXPECT_TRUE(cache.store().find("a"));
  EXPECT_TRUE(cache.store().find("c"));
  EXPECT_EQ(cache.statistics().hits, 3U);
  EXPECT_EQ(cache.statistics().misses, 1U);
}

TEST(VisionCache, StaysWithinItsBytes) {
  const VisionCache cache(10, 100);
  for (const char* key : {"a", "b", "b", "c"}) cache.store().add(key, features_of(40));
  EXPECT_EQ(cache.statistics().bytes, 80U);
  cache.store().add("too large", features_of(104));
  EXPECT_EQ(cache.statistics().entries, 2);
  EXPECT_FALSE(cache.store().find("a"));
  cache.clear();
  EXPECT_EQ(cache.statistics().bytes, 0U);
  EXPECT_FALSE(cache.store().find("c"));
}

TEST(VisionCache, CountsALateFindAsAHit) {
  const VisionCache cache;
  EXPECT_FALSE(cache.store().find("a"));
  EXPECT_FALSE(cache.store().find_again("a"));
  cache.store().add("a", features_of(8));
  EXPECT_TRUE(cache.store().find_again("a"));
  EXPECT_EQ(cache.statistics().hits, 1U);
  EXPECT_EQ(cache.statistics().misses, 0U);
}

TEST(VisionCache, MayKeepNothing) {
  const VisionCache cache(0);
  cache.store().add("a", features_of(8));
  EXPECT_FALSE(cache.store().find("a"));
  EXPECT_THROW(VisionCache(-1), Error);
}

}  // namespace
}  // namespace impasto
