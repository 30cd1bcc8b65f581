#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

// Reading the headers of files, whose offsets cannot be trusted: what lies past the end is empty, or zero.

namespace impasto {

inline std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size = UINT64_MAX) {
  return bytes.substr(std::min<uint64_t>(offset, bytes.size()), std::min<uint64_t>(size, bytes.size()));
}

inline uint8_t byte_at(std::string_view bytes, uint64_t offset) {
  return offset < bytes.size() ? static_cast<uint8_t>(bytes[offset]) : 0;
}

inline uint64_t big_endian(std::string_view bytes, uint64_t offset, int size) {
  uint64_t number = 0;
  for (int i = 0; i < size; ++i) number = number << 8 | byte_at(bytes, offset + i);
  return number;
}

inline uint64_t little_endian(std::string_view bytes, uint64_t offset, int size) {
  uint64_t number = 0;
  for (int i = size - 1; i >= 0; --i) number = number << 8 | byte_at(bytes, offset + i);
  return number;
}

inline const uint8_t* data_of(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

}  // namespace impasto
