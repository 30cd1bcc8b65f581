#include "models/arena.hpp"

#include <algorithm>
#include <bit>

namespace impasto {

void* Arena::take(size_t bytes) {
  constexpr size_t kLeastBlock = size_t{4} << 20;
  bytes = round_up(bytes, alignment_);
  while (top_.block < blocks_.size() && top_.used + bytes > blocks_[top_.block].bytes) top_ = {top_.block + 1, 0};
  if (top_.block == blocks_.size()) {
    // Powers of two bound the waste when passes grow little by little.
    const size_t size = std::bit_ceil(std::max(bytes, kLeastBlock));
    blocks_.push_back({backend_->allocate(size), size});
  }
  void* memory = static_cast<std::byte*>(blocks_[top_.block].memory.get()) + top_.used;
  top_.used += bytes;
  return memory;
}

}  // namespace impasto
