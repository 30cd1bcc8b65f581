#pragma once

#include <cstddef>
#include <vector>

#include "backend/backend.hpp"

namespace impasto {

/// A stack of device memory. Its blocks never move, so the same requests get the same addresses in every pass.
class Arena {
 public:
  struct Mark {
    size_t block = 0;
    size_t used = 0;
  };

  Arena(Backend& backend, size_t alignment) : backend_(&backend), alignment_(alignment) {}

  void* take(size_t bytes);
  Mark mark() const { return top_; }
  void rewind(Mark mark) { top_ = mark; }
  void clear() { top_ = {}; }

 private:
  struct Block {
    Buffer memory;
    size_t bytes;
  };

  Backend* backend_;
  size_t alignment_;
  std::vector<Block> blocks_;
  Mark top_;
};

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace impasto
