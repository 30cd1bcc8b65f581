#pragma once

#include <initializer_list>
#include <span>
#include <vector>

namespace impasto::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;

constexpr bool is_surrogate(char32_t c) { return c >= 0xD800 && c <= 0xDFFF; }

struct CharRange {
  char32_t first;
  char32_t last;
};

/// A set of Unicode scalar values. Surrogates are never members, so every member has a UTF-8 form.
class CharSet {
 public:
  CharSet() = default;
  explicit CharSet(std::vector<CharRange> ranges);
  CharSet(std::initializer_list<CharRange> ranges) : CharSet(std::vector(ranges)) {}

  static CharSet all() { return {{0, kLastChar}}; }

  /// Sorted, with gaps between them.
  std::span<const CharRange> ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t c) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator-(const CharSet& other) const { return ~(~*this | other); }

 private:
  std::vector<CharRange> ranges_;
};

}  // namespace impasto::grammar
