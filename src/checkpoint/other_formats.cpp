#include "checkpoint/other_formats.hpp"

#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

#include "checkpoint/names.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

/// Reads the strings in the metadata of a GGUF file (versions 2 and 3), up to the first damage.
class GgufReader {
 public:
  explicit GgufReader(std::string_view file) : rest_(file) {}

  std::map<std::string_view, std::string_view> strings() {
    constexpr size_t kMagicVersionAndTensorCount = 16;
    constexpr uint64_t kMostKeys = 10'000;
    take(kMagicVersionAndTensorCount);
    std::map<std::string_view, std::string_view> found;
    for (auto left = std::min(number<uint64_t>(), kMostKeys); left > 0 && !rest_.empty(); --left) {
      const std::string_view key = string();
      const auto type = number<uint32_t>();
      if (type == kString) {
        found[key] = string();
      } else if (type == kArray) {
        const auto element_type = number<uint32_t>();
        skip(element_type, number<uint64_t>());
      } else {
        skip(type, 1);
      }
    }
    return found;
  }

 private:
  static constexpr uint32_t kString = 8;
  static constexpr uint32_t kArray = 9;
  static constexpr uint64_t kMostElements = 10'000'000;
  static constexpr std::array<uint8_t, 13> kSizeOfType = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) return rest_ = {};
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T number() {
    T value = 0;
    if (const std::string_view bytes = take(sizeof(T)); !bytes.empty()) std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string_view string() { return take(number<uint64_t>()); }

  void skip(uint32_t type, uint64_t count) {
    if (type == kArray || type >= kSizeOfType.size() || count > kMostElements) {
      rest_ = {};
    } else if (type == kString) {
      for (; count > 0 && !rest_.empty(); --count) string();
    } else {
      take(count * kSizeOfType[type]);
    }
  }

  std::string_view rest_;
};

/// "org/name-GGUF" is by convention made from "org/name". Gives "" for other names.
std::string without_gguf_suffix(std::string_view name) {
  constexpr std::string_view kSuffix = "-gguf";
  return std::string(lowercase(name).ends_with(kSuffix) ? name.substr(0, name.size() - kSuffix.size()) : "");
}

/// The repository that a file in huggingface_hub's cache belongs to, or "".
std::string cached_repo(const std::filesystem::path& path) {
  constexpr std::string_view kPrefix = "models--";
  for (const std::filesystem::path& part : path) {
    if (!part.native().starts_with(kPrefix)) continue;
    std::string repo = part.native().substr(kPrefix.size());
    if (const size_t slash = repo.find("--"); slash != std::string::npos) return repo.replace(slash, 2, "/");
  }
  return "";
}

[[noreturn]] void refuse_gguf(std::string_view what, std::string_view source_repo, std::string_view model_name) {
  fail(ErrorKind::unsupported, "{} is in GGUF format, and Impasto reads safetensors; use {} instead", quote(what),
       source_repo.empty() ? "the original repository of " + quote(model_name) : "--model " + quote(source_repo));
}

[[noreturn]] void refuse_gguf_file(const MappedFile& file) {
  constexpr std::string_view kHub = "https://huggingface.co/";
  auto metadata = GgufReader(file.bytes()).strings();
  // The base model comes last: for a fine-tune it may be the model before tuning.
  for (const std::string_view key : {"general.source.huggingface.repository", "general.source.repo_url",
                                     "general.source.url", "general.base_model.0.repo_url"}) {
    std::string_view value = metadata[key];
    if (value.starts_with(kHub)) value.remove_prefix(kHub.size());
    if (const auto id = parse_hub_id(value)) refuse_gguf(file.path().native(), id->repo, "");
  }
  const std::string_view name = metadata["general.name"];
  refuse_gguf(file.path().native(), without_gguf_suffix(cached_repo(file.path())),
              name.empty() ? file.path().stem().native() : name);
}

}  // namespace

void refuse_other_formats(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with("GGUF")) refuse_gguf_file(file);
  if (bytes.starts_with("version https://git-lfs")) {
    fail(ErrorKind::bad_checkpoint, "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
         quote(file.path().string()));
  }
  // A safetensors file could start with a ZIP signature too, but then its JSON follows.
  if (bytes.starts_with("PK\x03\x04") && bytes.size() > sizeof(uint64_t) && bytes[sizeof(uint64_t)] != '{') {
    fail(ErrorKind::unsupported, "{} is a PyTorch or ZIP archive; save the model as safetensors with save_pretrained()",
         quote(file.path().string()));
  }
}

void refuse_gguf_repository(std::string_view repo, std::string_view base_model) {
  const auto base = parse_hub_id(base_model);
  refuse_gguf(repo, base ? base->repo : without_gguf_suffix(repo), repo);
}

}  // namespace impasto
