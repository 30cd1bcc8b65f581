#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

struct evp_md_ctx_st;

namespace impasto {

/// A SHA-256, which stands for a content where nobody must be able to pass another one off as it.
using Digest = std::array<uint8_t, 32>;

std::string to_hex(std::span<const uint8_t> bytes);

/// Each part goes in with its length, so different lists of parts have different digests.
class Hasher {
 public:
  Hasher();

  Hasher& text(std::string_view part);

  template <typename Value>
  Hasher& values(std::span<const Value> part) {
    static_assert(std::is_arithmetic_v<Value> || std::is_enum_v<Value>, "padding would be hashed");
    return text({reinterpret_cast<const char*>(part.data()), part.size_bytes()});
  }

  template <typename Value>
  Hasher& value(Value part) {
    return values<Value>({&part, 1});
  }

  Hasher& digest(const Digest& part) { return values<uint8_t>(part); }

  /// Nothing may be added afterwards.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace impasto
