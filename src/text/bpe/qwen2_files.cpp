#include "text/bpe/qwen2_files.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/file.hpp"

namespace impasto::bpe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStages = R"json({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex":
      "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "model": {"type": "BPE", "vocab": {}, "merges": []},
  "decoder": {"type": "ByteLevel"}})json";

/// An absent file reads as an empty object.
Json read_object(const fs::path& path) {
  if (std::error_code ignored; status(path, ignored).type() == fs::file_type::not_found) return Json::object();
  Json object = read_json(path);
  if (!object.is_object()) {
    fail(ErrorKind::bad_checkpoint, "{} must hold a JSON object; fetch it again", quote(path.string()));
  }
  return object;
}

void require_qwen2(const Setting& config) {
  const std::string name = config["tokenizer_class"].text();
  if (name != "Qwen2Tokenizer" && name != "Qwen2TokenizerFast" && name != "DreamTokenizer") {
    config["tokenizer_class"].unsupported("Qwen2Tokenizer and DreamTokenizer without a tokenizer.json");
  }
  // Versions of transformers disagree on whether these do anything.
  for (const char* key : {"add_bos_token", "add_eos_token", "add_prefix_space", "split_special_tokens"}) {
    if (config[key].flag_or(false)) config[key].unsupported("false without a tokenizer.json");
  }
}

/// In the order in which transformers numbers those that are new.
std::vector<std::string> special_spellings(const Json& config) {
  std::vector<std::string> spellings;
  const auto add = [&](const Json& token, const std::string& key) {
    const Setting setting(token, key);
    if (!token.is_null()) spellings.push_back((token.is_object() ? setting["content"] : setting).text());
  };
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const bool has_default = role == "eos" || role == "unk" || role == "pad";
    add(config.value(role + "_token", has_default ? Json("<|endoftext|>") : Json()), role + "_token");
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : config.value(key, Json())) add(token, key);
  }
  std::erase(spellings, "");
  return spellings;
}

std::vector<AddedToken> read_decoder(const Json& decoder) {
  if (!decoder.is_object()) Setting(decoder, "added_tokens_decoder").expected("an object");
  std::vector<AddedToken> tokens;
  for (const auto& item : decoder.items()) {
    Json entry = item.value();
    const Json id = Json::parse(item.key(), nullptr, false);
    if (entry.is_object()) entry["id"] = id.is_number() ? id : Json(item.key());
    tokens.push_back(read_added_token({entry, fmt::format("added_tokens_decoder[{}]", quote(item.key()))}));
  }
  return tokens;
}

/// Older checkpoints map spellings to ids in added_tokens.json.
std::vector<AddedToken> read_ids(const Json& ids) {
  std::vector<AddedToken> tokens;
  for (const auto& item : ids.items()) {
    const Json entry = {{"content", item.key()}, {"id", item.value()}};
    tokens.push_back(read_added_token({entry, quote(item.key())}));
  }
  return tokens;
}

/// Adds a token that is not listed: under its id in the vocabulary, or else the next free one.
void make_special(TokenizerFile& file, const std::string& spelling) {
  auto token = std::ranges::find(file.added_tokens, spelling, &AddedToken::content);
  if (token == file.added_tokens.end()) {
    Token id = 0;
    for (const Token other : file.ids) id = std::max(id, other + 1);
    for (const AddedToken& other : file.added_tokens) id = std::max(id, other.id + 1);
    for (int i = 0; i < file.spellings.size(); ++i) {
      if (file.spellings[i] == spelling) id = file.ids[i];
    }
    token = file.added_tokens.insert(token, {.content = spelling, .id = id});
  }
  token->special = true;
  token->normalized = false;
}

}  // namespace

TokenizerFile read_qwen2_files(const fs::path& folder) {
  constexpr size_t kMostSpecialTokens = 10'000;  // Each is sought in the whole vocabulary.
  TokenizerFile file = parse_tokenizer_file(kStages);
  const fs::path config_path = folder / "tokenizer_config.json";
  Json config = read_object(config_path);
  naming_file(config_path, [&] { require_qwen2({config, ""}); });

  const auto add = [&](const fs::path& path, const auto& parse) {
    const std::string text = read_file(path, kMostFileBytes);
    naming_file(path, [&] { parse(text, file); });
  };
  add(folder / "vocab.json", parse_vocabulary);
  add(folder / "merges.txt", parse_merges);

  if (config.contains("added_tokens_decoder")) {
    file.added_tokens = naming_file(config_path, [&] { return read_decoder(config["added_tokens_decoder"]); });
  } else {
    config.update(read_object(folder / "special_tokens_map.json"));
    const Json ids = read_object(folder / "added_tokens.json");
    file.added_tokens = naming_file(folder / "added_tokens.json", [&] { return read_ids(ids); });
  }
  std::ranges::sort(file.added_tokens, {}, &AddedToken::id);
  naming_file(config_path, [&] {
    const std::vector<std::string> spellings = special_spellings(config);
    if (spellings.size() > kMostSpecialTokens) {
      fail(ErrorKind::unsupported, "it names more than {} special tokens", kMostSpecialTokens);
    }
    for (const std::string& spelling : spellings) make_special(file, spelling);
  });
  return file;
}

}  // namespace impasto::bpe
