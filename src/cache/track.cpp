#include "cache/track.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace impasto {
namespace {

constexpr int kSinks = 4;

/// A layer with a window of its own was never trained to see the first positions from afar, so it gets no sinks.
Track float_track(const CacheShape& shape, int index, int max_size) {
  const CacheGroup& group = shape.groups[index];
  Track track{.kind = {group, {}, shape.dtype}, .group = index, .window = group.window};
  if (max_size == 0) return track;
  track.sinks = group.window == 0 ? kSinks : 0;
  track.window = group.window == 0 ? max_size - kSinks : std::min(group.window, max_size);
  return track;
}

KvPacking packing_of(const CacheGroup& group, const CacheShape& shape, const KvFormat& format) {
  if (group.window > 0) return {};
  int layers = 0;
  for (const CacheGroup& each : shape.groups) layers += each.layers;
  return KvPacking::of(format, group.layers, group.has_last_layer && layers > 2);
}

}  // namespace

int Track::first_page(int position) const {
  return window == 0 ? 0 : std::max(0, position - (window - 1)) / kPageSlots;
}

bool Track::needs(int page, int least, int most) const {
  if (least >= until || page >= pages_for(std::min(most, until))) return false;
  return page >= first_page(least) || (page == 0 && sinks > 0);
}

CacheSettings CacheSettings::from_options(const GenerationOptions& options) {
  const GenerationOptions usual;
  const KvFormat format = KvFormat::from_options(options.kv_bits, options.kv_quant_scheme, options.kv_group_size);
  if (options.kv_group_size != usual.kv_group_size && format.scheme != KvScheme::uniform) {
    fail(ErrorKind::invalid_argument, "kv_group_size applies only with kv_bits in the uniform scheme; leave it out");
  }
  if (options.quantized_kv_start != usual.quantized_kv_start && !format.is_packed()) {
    fail(ErrorKind::invalid_argument, "quantized_kv_start applies only with kv_bits; set that too, or leave it out");
  }
  return {options.max_kv_size.value_or(0), format, format.is_packed() ? options.quantized_kv_start : 0};
}

std::vector<Track> CacheSettings::tracks_for(const CacheShape& shape) const {
  std::vector<Track> tracks;
  bool packs_any = false;
  for (int index = 0; index < std::ssize(shape.groups); ++index) {
    const CacheGroup& group = shape.groups[index];
    Track track = float_track(shape, index, max_size);
    if (const KvPacking packing = packing_of(group, shape, format); packing != KvPacking{}) {
      format.check_head_size(group.head_size);
      packs_any = true;
      if (packed_from > 0) tracks.emplace_back(track).until = packed_from;
      track.kind = {group, packing, shape.dtype};
      track.from = packed_from;
    }
    tracks.push_back(track);
  }
  if (format.is_packed() && !packs_any) {
    fail(ErrorKind::invalid_argument,
         "kv_bits does not apply to this model: its layers with a window stay floats, and under turboquant so does the "
         "last one; leave it out");
  }
  return tracks;
}

}  // namespace impasto
