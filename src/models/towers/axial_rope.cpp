#include "models/towers/axial_rope.hpp"

#include "core/error.hpp"
#include "models/rope.hpp"

namespace impasto {

AxialRope::AxialRope(const Config& config, int head_size, int pair_distance, float theta)
    : head_size_(head_size), pair_distance_(pair_distance) {
  if (head_size < 4 || head_size > kMostHeadSize || head_size % 4 != 0) {
    fail(ErrorKind::unsupported,
         "config.json gives the vision tower a head size of {}, but it must be a multiple of 4 up to {}", head_size,
         kMostHeadSize);
  }
  theta = rope_parameters(config).positive("rope_theta", theta);
  frequencies_ = plain_frequencies(head_size / 4, head_size / 2, theta);
}

Turns AxialRope::turns(Pass& pass, std::span<const Place> places) const {
  const int per_axis = head_size_ / 4;
  return make_turns(pass, static_cast<int>(places.size()), head_size_, pair_distance_, [&](int row, int pair) {
    return static_cast<float>(places[row][pair / per_axis]) * frequencies_[pair % per_axis];
  });
}

}  // namespace impasto
