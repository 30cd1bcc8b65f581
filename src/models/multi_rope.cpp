#include "models/multi_rope.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "models/media_pass.hpp"

namespace impasto {

MultiRope::MultiRope(const Config& parameters, RopeWaves waves, int head_size, Order order)
    : waves_(std::move(waves)), axes_(head_size / 2) {
  constexpr const char* kKey = "mrope_section";
  const int pairs = head_size / 2;
  if (std::ssize(waves_.frequencies) != pairs) {
    parameters.refuse("partial_rotary_factor", "mRoPE turns whole heads", ErrorKind::unsupported);
  }
  std::vector<int> shares = order == Order::contiguous ? std::vector{16, 24, 24} : std::vector{24, 20, 20};
  if (parameters.has(kKey)) shares = parameters.counts(kKey);
  if (shares.size() != 3 || (order == Order::contiguous && shares[0] + shares[1] + shares[2] != pairs)) {
    parameters.refuse(kKey, fmt::format("it must share out a head's {} pairs among three axes", pairs));
  }
  for (int pair = 0; pair < pairs; ++pair) {
    if (order == Order::contiguous) {
      axes_[pair] = static_cast<int>(pair >= shares[0]) + static_cast<int>(pair >= shares[0] + shares[1]);
    } else if (pair / 3 < shares[pair % 3]) {
      axes_[pair] = pair % 3;
    }
  }
}

Rotation MultiRope::operator()(Pass& pass) const {
  const std::vector<Coordinates>& places = pass.batch().coordinates;
  if (places.empty()) return {};
  const int rows = pass.batch().rows();
  if (std::ranges::all_of(places,
                          [](const Coordinates& place) { return place[0] == place[1] && place[0] == place[2]; })) {
    return {.positions = pass.input(rows, [&](int row) { return places[row][0]; })};
  }
  Turns turns = make_turns(pass, rows, 2 * waves_.pair_distance, waves_.pair_distance, [&](int row, int pair) {
    return static_cast<float>(places[row][axes_[pair]]) * waves_.frequencies[pair];
  });
  if (waves_.amplitude != 1) {
    for (Tensor* part : {&turns.cosines, &turns.sines}) *part = map(pass, {.in = *part, .scale = waves_.amplitude});
  }
  return {.turns = turns};
}

}  // namespace impasto
