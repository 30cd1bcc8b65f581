#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <set>

#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "checkpoint/other_formats.hpp"
#include "core/error.hpp"
#include "core/json.hpp"

namespace impasto {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as stored, which is little-endian");

using nlohmann::json;

constexpr uint64_t kMostHeaderBytes = 100'000'000;  // The format's own limit.

/// The bits in one element, or 0 for a type newer than this list.
uint64_t bits_of(std::string_view type) {
  if (type == "F64" || type == "I64" || type == "U64" || type == "C64") return 64;
  if (type == "F32" || type == "I32" || type == "U32") return 32;
  if (type == "F16" || type == "BF16" || type == "I16" || type == "U16") return 16;
  if (type == "BOOL" || type == "I8" || type == "U8" || type.starts_with("F8_")) return 8;
  if (type.starts_with("F6_")) return 6;
  return type == "F4" ? 4 : 0;
}

template <typename... Args>
[[noreturn]] void fail_damaged(const MappedFile& file, fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_checkpoint, "{} is damaged: {}; fetch it again (--force-download for a Hub model)",
       quote(file.path().string()), fmt::format(format, std::forward<Args>(args)...));
}

json parse_object(const MappedFile& file, std::string_view text, std::string_view what) {
  require_shallow_json(text, quote(file.path().string()), ErrorKind::bad_checkpoint);
  json object = json::parse(text, nullptr, false);
  if (!object.is_object()) fail_damaged(file, "{} is not a JSON object", what);
  return object;
}

std::string_view header_text(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  uint64_t size = 0;
  if (bytes.size() < sizeof(size)) fail_damaged(file, "it is truncated to {} bytes", bytes.size());
  std::memcpy(&size, bytes.data(), sizeof(size));
  if (size > kMostHeaderBytes) {
    fail_damaged(file, "its header claims {} bytes, over the limit of {}", size, format_bytes(kMostHeaderBytes));
  }
  if (size > bytes.size() - sizeof(size)) {
    fail_damaged(file, "it is truncated to {} bytes, within a header of {}", bytes.size(), size);
  }
  return bytes.substr(sizeof(size), size);
}

std::vector<int64_t> read_counts(const MappedFile& file, const std::string& name, const json& tensor, const char* key) {
  const auto is_count = [](const json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()};
  };
  const auto list = tensor.find(key);
  if (list == tensor.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    fail_damaged(file, "tensor {} has no valid {}", quote(name), key);
  }
  return list->get<std::vector<int64_t>>();
}

void require_matching_size(const MappedFile& file, const SafetensorsEntry& entry) {
  uint64_t bits = bits_of(entry.type);
  if (bits == 0) return;
  for (const int64_t extent : entry.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) {
      fail_damaged(file, "the shape of tensor {} is impossibly large", quote(entry.name));
    }
  }
  if (bits != uint64_t{8} * entry.bytes.size()) {
    fail_damaged(file, "the shape and type of tensor {} need {} bytes, but its offsets give it {}", quote(entry.name),
                 bits / 8, entry.bytes.size());
  }
}

SafetensorsEntry read_entry(const MappedFile& file, const std::string& name, const json& tensor,
                            std::string_view data) {
  const auto type = tensor.find("dtype");
  if (type == tensor.end() || !type->is_string()) fail_damaged(file, "tensor {} has no valid dtype", quote(name));
  const std::vector<int64_t> offsets = read_counts(file, name, tensor, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail_damaged(file, "tensor {} has no valid data_offsets", quote(name));
  }
  if (static_cast<uint64_t>(offsets[1]) > data.size()) {
    fail_damaged(file, "it is truncated, for tensor {} ends at byte {} of {}", quote(name), offsets[1], data.size());
  }
  SafetensorsEntry entry{.name = name,
                         .type = type->get<std::string>(),
                         .shape = read_counts(file, name, tensor, "shape"),
                         .bytes = data.substr(offsets[0], offsets[1] - offsets[0])};
  require_matching_size(file, entry);
  return entry;
}

void require_exact_cover(const MappedFile& file, std::vector<SafetensorsEntry>& entries, std::string_view data) {
  std::ranges::sort(entries, {}, [](const auto& entry) { return std::pair(entry.bytes.data(), entry.bytes.size()); });
  const char* end = data.data();
  std::string_view previous;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.bytes.data() < end) fail_damaged(file, "tensor {} overlaps {}", quote(entry.name), quote(previous));
    if (entry.bytes.data() > end) fail_damaged(file, "no tensor owns the bytes before {}", quote(entry.name));
    end += entry.bytes.size();
    previous = entry.name;
  }
  if (const auto surplus = data.data() + data.size() - end; surplus > 0) {
    fail_damaged(file, "no tensor owns its last {} bytes", surplus);
  }
}

}  // namespace

std::optional<DType> float_type(std::string_view type) {
  if (type == "F32") return DType::f32;
  if (type == "F16") return DType::f16;
  if (type == "BF16") return DType::bf16;
  return std::nullopt;
}

std::vector<SafetensorsEntry> read_safetensors(const MappedFile& file) {
  refuse_other_formats(file);
  const std::string_view text = header_text(file);
  const std::string_view data = file.bytes().substr(sizeof(uint64_t) + text.size());
  const json header = parse_object(file, text, "its header");

  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, tensor] : header.get_ref<const json::object_t&>()) {
    if (name != "__metadata__") entries.push_back(read_entry(file, name, tensor, data));
  }
  require_exact_cover(file, entries, data);
  return entries;
}

std::vector<std::string> read_shard_names(const std::filesystem::path& index) {
  const MappedFile file(index);
  if (file.bytes().size() > kMostHeaderBytes) {
    fail_damaged(file, "it is larger than the limit of {}", format_bytes(kMostHeaderBytes));
  }
  json contents = parse_object(file, file.bytes(), "it");
  const json& weight_map = contents["weight_map"];
  if (!weight_map.is_object() || weight_map.empty()) fail_damaged(file, "it has no weight_map");

  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map.get_ref<const json::object_t&>()) {
    if (!shard.is_string()) fail_damaged(file, "it names no file for tensor {}", quote(tensor));
    const auto& name = shard.get_ref<const std::string&>();
    if (!is_contained_path(name)) fail_damaged(file, "shard {} is not a path within its folder", quote(name));
    shards.insert(name);
  }
  return {shards.begin(), shards.end()};
}

}  // namespace impasto
