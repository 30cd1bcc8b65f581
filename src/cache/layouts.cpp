#include "cache/layouts.hpp"

#include <algorithm>

namespace impasto {

void clear_layouts(std::vector<KvLayout>& layouts) {
  for (KvLayout& layout : layouts) {
    layout.pages.clear();
    layout.slots.clear();
    layout.visible.clear();
    layout.segments.clear();
    layout.packing = {};
    layout.next = -1;
  }
}

KvLayout& layout_for(std::vector<KvLayout>& layouts, int groups, int group, const KvPacking& packing) {
  int index = group;
  while (layouts[index].packing != packing && layouts[index].next >= 0) index = layouts[index].next;
  if (layouts[index].packing == packing) return layouts[index];

  int spare = groups + kNetworkLayouts;
  while (spare < std::ssize(layouts) && layouts[spare].packing != KvPacking{}) ++spare;
  layouts.resize(std::max<size_t>(layouts.size(), spare + 1));
  layouts[index].next = spare;
  layouts[spare].packing = packing;
  return layouts[spare];
}

void pad_layout(KvLayout& layout, int rows) {
  layout.slots.resize(rows, -1);
  layout.visible.resize(rows, {0, 1});
}

void pad_layouts(std::vector<KvLayout>& layouts, int groups, int rows) {
  for (int group = 0; group < groups; ++group) {
    for (int index = group; index >= 0; index = layouts[index].next) pad_layout(layouts[index], rows);
  }
}

}  // namespace impasto
