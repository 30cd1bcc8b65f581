#include "models/network.hpp"

#include <algorithm>

namespace impasto {

CachePlace NetworkShape::add_cache_layer(int kv_heads, int head_size, int window) {
  auto group = std::ranges::find_if(cache_groups, [&](const CacheGroup& other) {
    return other.kv_heads == kv_heads && other.head_size == head_size && other.window == window;
  });
  if (group == cache_groups.end()) group = cache_groups.insert(group, {kv_heads, head_size, window});
  for (CacheGroup& each : cache_groups) each.has_last_layer = &each == &*group;
  return {static_cast<int>(group - cache_groups.begin()), group->layers++};
}

}  // namespace impasto
