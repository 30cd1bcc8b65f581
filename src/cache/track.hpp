#pragma once

#include <limits>
#include <span>
#include <vector>

#include "cache/page_pool.hpp"
#include "impasto/options.hpp"

namespace impasto {

/// How many positions a sequence can always go back.
inline constexpr int kRollback = 128;

/// One row of a sequence's pages, and the rows that use it. A cache group has one track of floats or of packed pages;
/// or both, when rows see floats up to some position and packed pages from there on.
struct Track {
  static constexpr int kEndless = std::numeric_limits<int>::max();

  PageKind kind;
  int group = 0;         ///< Its index among the network's.
  int window = 0;        ///< The group's, or what max_kv_size makes of it.
  int sinks = 0;         ///< The first positions, which stay in sight of the window.
  int from = 0;          ///< The blocks that start before it are stored here, but attend to the other track.
  int until = kEndless;  ///< The blocks that start at it or later have nothing to do with this track.

  /// Whether a sequence needs all its pages, however long it grows.
  bool is_lasting() const { return window == 0 && until == kEndless; }
  /// The first page, but for that of the sinks, that the row at this position sees.
  int first_page(int position) const;
  /// Whether it takes this page to continue from some position between `least` and `most`.
  bool needs(int page, int least, int most) const;
};

/// What a network's cache is made of.
struct CacheShape {
  std::vector<CacheGroup> groups;
  DType dtype = DType::f32;
};

/// How a request wants its keys and values kept. What a row sees depends on these and on its position alone.
struct CacheSettings {
  int max_size = 0;  ///< 0 is no limit.
  KvFormat format;
  int packed_from = 0;

  /// Refuses a setting that would have no effect.
  static CacheSettings from_options(const GenerationOptions& options);
  /// Refuses a format that the shape cannot take.
  std::vector<Track> tracks_for(const CacheShape& shape) const;
};

}  // namespace impasto
