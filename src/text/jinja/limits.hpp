#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.hpp"

// Templates come with checkpoints and are not trusted, so everything that they can consume is bounded.
namespace impasto::jinja {

inline constexpr size_t kMostSourceBytes = 1'000'000;
inline constexpr size_t kMostNameBytes = 256;
inline constexpr int kMostNesting = 64;            ///< Tags and brackets inside one another.
inline constexpr int kMostExpressionHeight = 256;  ///< Operators applied to one another's results.

inline constexpr size_t kMostSteps = 50'000'000;
inline constexpr int kMostRecursion = 512;  ///< Tags, expressions and calls in progress.
inline constexpr int kMostValueDepth = 192;
inline constexpr size_t kMostTextBytes = 64'000'000;  ///< The output, or any one string.
inline constexpr size_t kMostItems = 1'000'000;       ///< In one list or dict.
inline constexpr size_t kMostRangeItems = 100'000;    ///< As in Jinja's sandbox.
inline constexpr size_t kMostHeldBytes = 256'000'000;

/// Stops a rendering. Template::render adds the line.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_argument, format, std::forward<Args>(args)...);
}

/// Stops at something that Jinja may allow but this implementation lacks.
[[noreturn]] void refuse_unsupported(std::string_view what);

/// What one rendering has used. While it lives, the rest of this header charges the thread's work to it, so that no
/// operation on values can escape the count. It must outlive the values made under it.
struct Budget {
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  size_t steps = 0;
  size_t held_bytes = 0;
  int recursion = 0;
};

/// A step is the work of evaluating one node or visiting one item.
void spend(size_t steps);

/// Charges for copying or scanning text in bulk.
void spend_on_bytes(size_t bytes);

/// Memory that counts against the budget until this is destroyed.
class HeldMemory {
 public:
  explicit HeldMemory(size_t bytes);
  HeldMemory(const HeldMemory&) = delete;
  HeldMemory& operator=(const HeldMemory&) = delete;
  ~HeldMemory();

  void grow(size_t bytes);

 private:
  Budget* budget_;
  size_t bytes_ = 0;
};

/// One level of recursion, and one step.
class Descent {
 public:
  Descent();
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent();
};

/// Text under construction, held to the limits as it grows.
class Buffer {
 public:
  Buffer& operator+=(std::string_view text);
  void repeat(std::string_view text, size_t count);
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  HeldMemory held_{0};
};

}  // namespace impasto::jinja
