// Attention of a block of queries over packed pages. Included once per target.

HWY_BEFORE_NAMESPACE();
namespace impasto::cpu::HWY_NAMESPACE {

using Words = hn::Vec<hn::RebindToUnsigned<Floats>>;
constexpr hn::RebindToSigned<Floats> kIntegers;
/// A tile is this many elements of every slot of a page.
constexpr int kTileElements = 64;

// What codes stand for, before their factors.

struct OwnValues {
  HWY_INLINE Vec operator()(Words codes) const { return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, codes)); }
};

struct LevelsInOneVector {
  Vec levels;

  HWY_INLINE Vec operator()(Words codes) const {
    return hn::TableLookupLanes(levels, hn::IndicesFromVec(kFloats, hn::BitCast(kIntegers, codes)));
  }
};

struct LevelsInTwoVectors {
  LevelsInOneVector lower;
  LevelsInOneVector upper;

  HWY_INLINE Vec operator()(Words codes) const {
    const Words lane = hn::And(codes, hn::Set(kWords, kLanes - 1));
    return hn::IfThenElse(hn::RebindMask(kFloats, hn::Eq(lane, codes)), lower(lane), upper(lane));
  }
};

struct LevelsInMemory {
  const float* levels;

  HWY_INLINE Vec operator()(Words codes) const {
    return hn::GatherIndex(kFloats, levels, hn::BitCast(kIntegers, codes));
  }
};

template <typename Function>
HWY_INLINE void with_levels(const PackedSide& side, const Function& function) {
  if (side.turboquant == nullptr) {
    function(OwnValues{});
    return;
  }
  const float* levels = side.turboquant->levels().data();
  const int count = 1 << side.bits;
  if (count <= kLanes) {
    function(LevelsInOneVector{count == kLanes ? load(levels) : load_first(levels, count)});
  } else if (count == 2 * kLanes) {
    function(LevelsInTwoVectors{{load(levels)}, {load(levels + kLanes)}});
  } else {
    function(LevelsInMemory{levels});
  }
}

/// Calls use(stream, codes) with code `index` of the first `count` of `streams` interleaved streams.
template <typename Use>
HWY_INLINE void unpack(const uint32_t* words, ptrdiff_t streams, int count, int bits, unsigned index, const Use& use) {
  const unsigned shift = index * bits % 32;
  const Words mask = hn::Set(kWords, (1U << bits) - 1);
  const Words down = hn::Set(kWords, shift);
  words += index * bits / 32 * streams;
  if (shift + bits <= 32) {
    IMPASTO_UNROLL_BY_4
    for (int i = 0; i < count; i += kLanes) use(i, hn::And(hn::LoadU(kWords, words + i) >> down, mask));
    return;
  }
  const Words up = hn::Set(kWords, 32 - shift);
  for (int i = 0; i < count; i += kLanes) {
    use(i, hn::And(hn::Or(hn::LoadU(kWords, words + i) >> down, hn::LoadU(kWords, words + streams + i) << up), mask));
  }
}

/// Decodes the keys or the values of one head of one page, and meanwhile fetches those of the next.
class TileDecoder {
 public:
  TileDecoder(const PackedSide& side, int head_size, const void* page, const void* next_page)
      : side_(side),
        head_size_(head_size),
        page_(static_cast<const std::byte*>(page)),
        upcoming_(static_cast<const std::byte*>(next_page) + side.codes) {
    prefetch(static_cast<const std::byte*>(next_page) + side.factors);
  }

  /// The elements [first, end) of all slots, as [element][slot].
  HWY_NOINLINE void decode_keys(int first, int end, Rows tile) {
    for (int start = first, stop = 0; start < end; start = stop) {
      stop = std::min(end, enter_group(start));
      with_levels(side_, [&](const auto level_of) HWY_ATTR {
        const uint32_t* words = codes();
        const int bits = side_.bits;
        for (int element = start; element < stop; ++element) {
          prefetch(upcoming_ + ptrdiff_t{element} * bits * (kPageSlots / 8));
          float* out = tile[element - first];
          unpack(words, kPageSlots, kPageSlots, bits, element, [&](int slot, Words codes) HWY_ATTR {
            store(hn::MulAdd(level_of(codes), load(&scales_[slot]), load(&biases_[slot])), out + slot);
          });
        }
      });
    }
  }

  /// The same elements of some slots, as [slot][element].
  HWY_NOINLINE void decode_values(int first, int end, SlotRange slots, Rows tile) {
    for (int start = first, stop = 0; start < end; start = stop) {
      stop = std::min(end, enter_group(start));
      with_levels(side_, [&](const auto level_of) HWY_ATTR {
        const uint32_t* words = codes() + start;
        const int bits = side_.bits;
        const int count = stop - start;
        const ptrdiff_t streams = head_size_;
        for (int slot = slots.first; slot < slots.end; ++slot) {
          prefetch(upcoming_ + (start * kPageSlots + slot * count) * bits / 8);
          const Vec scale = splat(scales_[slot]);
          const Vec bias = splat(biases_[slot]);
          float* out = tile[slot] + (start - first);
          unpack(words, streams, count, bits, slot,
                 [&](int i, Words codes) HWY_ATTR { store(hn::MulAdd(level_of(codes), scale, bias), out + i); });
        }
      });
    }
  }

 private:
  const uint32_t* codes() const { return reinterpret_cast<const uint32_t*>(page_ + side_.codes); }

  /// Reads the factors of an element's group, and returns where the group ends.
  HWY_INLINE int enter_group(int element) {
    const int group = element / side_.group;
    read_factors(2 * group, scales_.data());
    if (side_.turboquant == nullptr) read_factors(2 * group + 1, biases_.data());
    return (group + 1) * side_.group;
  }

  HWY_INLINE void read_factors(int row, float* out) const {
    const std::byte* factors = page_ + side_.factors;
    for (int slot = 0; slot < kPageSlots; slot += kLanes) {
      const int index = row * kPageSlots + slot;
      store(side_.factor_dtype == DType::f32 ? Float32::load(factors, index) : Float16::load(factors, index),
            out + slot);
    }
  }

  const PackedSide& side_;
  int head_size_;
  const std::byte* page_;
  const std::byte* upcoming_;
  alignas(kCacheLine) std::array<float, kPageSlots> scales_{};
  alignas(kCacheLine) std::array<float, kPageSlots> biases_{};
};

inline void attend_to_packed_page(const Kernels& kernels, const QueryBlock& block, const PackedHead& head, int page) {
  const SlotRange seen = within_page({block.visible.front().first, block.visible.back().end}, page);
  const auto queries = static_cast<int>(block.visible.size());
  const int size = block.head_size;
  const void* next_page = block.pages[std::min(page + 1, block.end_page - 1)];
  alignas(kCacheLine) std::array<float, size_t{kTileElements} * kPageSlots> tile;
  alignas(kCacheLine) std::array<float, size_t{kBlockQueries} * kPageSlots> score_buffer;
  const Rows scores = {score_buffer.data(), kPageSlots};
  std::fill_n(score_buffer.begin(), queries * kPageSlots, 0.0F);

  TileDecoder keys(head.keys, size, block.pages[page], next_page);
  const Rows key_tile = {tile.data(), kPageSlots};
  for (int first = 0; first < size; first += kTileElements) {
    const int count = std::min(kTileElements, size - first);
    keys.decode_keys(first, first + count, key_tile);
    kernels.multiply_add(block.queries.from(0, first), queries, count, key_tile.read_only(), padded(seen.end), scores);
  }
  for (int i = 0; i < queries; ++i) {
    weigh_scores(scores[i], within_page(block.visible[i], page), block.states[i], block.sums[i], size);
  }

  TileDecoder values(head.values, size, block.pages[page], next_page);
  const Rows value_tile = {tile.data(), kTileElements};
  for (int first = 0; first < size; first += kTileElements) {
    const int count = std::min(kTileElements, size - first);
    values.decode_values(first, first + count, seen, value_tile);
    kernels.multiply_add(scores.from(0, seen.first).read_only(), queries, seen.end - seen.first,
                         value_tile.from(seen.first, 0).read_only(), count, block.sums.from(0, first));
  }
}

inline void attend_packed(const Kernels& kernels, const QueryBlock& block, const PackedHead& head) {
  for (int query = 0; query < std::ssize(block.visible); ++query) {
    block.states[query] = {std::numeric_limits<float>::lowest(), 0};
    std::fill_n(block.sums[query], padded(block.head_size), 0.0F);
  }
  for (int page = block.first_page; page < block.end_page; ++page) attend_to_packed_page(kernels, block, head, page);
}

}  // namespace impasto::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
