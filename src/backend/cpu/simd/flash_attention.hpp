// Attention of a block of queries, page by page with an online softmax. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

/// The part of `slots` that lies in a page, counted from the page's start. It may be empty.
HWY_INLINE SlotRange within_page(SlotRange slots, int page) {
  const int start = page * kPageSlots;
  return {std::clamp(slots.first - start, 0, kPageSlots), std::clamp(slots.end - start, 0, kPageSlots)};
}

/// Turns one query's scores for a page into weights, and rescales what it has summed so far if the peak rose.
HWY_INLINE void weigh_scores(float* scores, SlotRange seen, SoftmaxState& state, float* sums, int head_size) {
  std::fill(scores, scores + seen.first, -kInfinity);
  std::fill(scores + seen.end, scores + kPageSlots, -kInfinity);

  Vec peaks = splat(state.peak);
  for (int slot = 0; slot < kPageSlots; slot += kLanes) peaks = hn::Max(peaks, load(scores + slot));
  if (const float peak = max_of_lanes(peaks); peak > state.peak) {
    const Vec decay = exponential(splat(state.peak - peak));
    for (int i = 0; i < head_size; i += kLanes) store(hn::Mul(load(sums + i), decay), sums + i);
    state = {peak, state.total * hn::GetLane(decay)};
  }

  Vec total = zeros();
  for (int slot = 0; slot < kPageSlots; slot += kLanes) {
    const Vec weights = exponential(hn::Sub(load(scores + slot), splat(state.peak)));
    store(weights, scores + slot);
    total = hn::Add(total, weights);
  }
  state.total += sum_of_lanes(total);
}

template <typename Format>
void attend_to_page(const QueryBlock& block, int page, int first_query, int queries) {
  const SlotRange seen =
      within_page({block.visible[first_query].first, block.visible[first_query + queries - 1].end}, page);
  if (seen.first == seen.end) return;

  const auto* data = static_cast<const std::byte*>(block.pages[page]);
  // Each of the two products fetches half of the next keys and values.
  const std::byte* next = page + 1 < block.end_page
                              ? static_cast<const std::byte*>(block.pages[page + 1]) + block.place.values
                              : block.next_values;
  const ptrdiff_t stream_bytes = Format::bytes(2 * kPageSlots * block.head_size) / kFetchStreams;
  alignas(kCacheLine) std::array<float, size_t{kStripRows} * kPageSlots> buffer;
  const Rows scores = {buffer.data(), kPageSlots};
  const Rows sums = block.sums.from(first_query, 0);

  multiply_strip<Format>({.a = block.queries.from(first_query, 0),
                          .b = {data + block.place.keys, Format::bytes(kPageSlots)},
                          .depth = block.head_size,
                          .cols = padded(seen.end),
                          .out = scores,
                          .upcoming = {next, stream_bytes}},
                         queries);
  for (int i = 0; i < queries; ++i) {
    const int query = first_query + i;
    weigh_scores(scores[i], within_page(block.visible[query], page), block.states[query], sums[i], block.head_size);
  }
  const ptrdiff_t value_bytes = Format::bytes(block.head_size);
  multiply_strip<Format>({.a = scores.from(0, seen.first).read_only(),
                          .b = {data + block.place.values + seen.first * value_bytes, value_bytes},
                          .depth = seen.end - seen.first,
                          .cols = block.head_size,
                          .out = sums,
                          .accumulate = true,
                          .upcoming = {next + stream_bytes / 2, stream_bytes}},
                         queries);
}

inline void attend(const QueryBlock& block) {
  const auto queries = static_cast<int>(block.visible.size());
  for (int query = 0; query < queries; ++query) {
    block.states[query] = {std::numeric_limits<float>::lowest(), 0};
    std::fill_n(block.sums[query], padded(block.head_size), 0.0F);
  }
  with_format(block.dtype, [&](auto format) HWY_ATTR {
    for (int page = block.first_page; page < block.end_page; ++page) {
      for (int query = 0; query < queries; query += kStripRows) {
        attend_to_page<decltype(format)>(block, page, query, std::min(kStripRows, queries - query));
      }
    }
  });
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
