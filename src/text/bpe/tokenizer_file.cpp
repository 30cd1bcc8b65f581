#include "text/bpe/tokenizer_file.hpp"

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/utf8.hpp"
#include "text/bpe/vocabulary.hpp"

namespace impasto::bpe {
namespace {

/// Receives the parser's events. It builds the document, but diverts the entries of the long lists.
class Reader {
 public:
  enum class Place : uint8_t { outside, top, model, vocabulary, merges, merge_pair, added_tokens, other };

  /// `root` says what the outermost object is.
  Reader(TokenizerFile& file, Json& document, Place root) : file_(&file), document_(&document), root_(root) {}

  bool null() { return add_scalar(nullptr); }
  bool boolean(bool value) { return add_scalar(value); }
  bool number_integer(int64_t value) { return add_scalar(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return add_scalar(value); }
  static bool binary(const Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (place() != Place::vocabulary || value > kGreatestToken) return add_scalar(value);
    require_room(file_->ids.size(), "model.vocab");
    file_->spellings.push_back(key_);
    file_->ids.push_back(static_cast<Token>(value));
    return true;
  }

  bool string(const std::string& value) {
    if (place() == Place::merges) {
      add_spaced_merge(value);
    } else if (place() == Place::merge_pair && file_->merge_halves.size() < 2 * merges_ + 2) {
      file_->merge_halves.push_back(value);
    } else {
      add_scalar(value);
    }
    return true;
  }

  bool key(const std::string& name) {
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) {
    Place inner = Place::other;
    if (place() == Place::outside) inner = root_;
    if (place() == Place::top && key_ == "model") inner = Place::model;
    if (place() == Place::model && key_ == "vocab") inner = Place::vocabulary;
    return open(inner, Json::object());
  }

  bool start_array(size_t /*size*/) {
    if (place() == Place::merges) {
      open_.push_back({Place::merge_pair, nullptr});
      return true;
    }
    Place inner = Place::other;
    if (place() == Place::top && key_ == "added_tokens") inner = Place::added_tokens;
    if (place() == Place::model && key_ == "merges") inner = Place::merges;
    return open(inner, Json::array());
  }

  bool end_object() { return close(); }
  bool end_array() { return close(); }

  static bool parse_error(size_t offset, const std::string& /*token*/, const Json::exception& /*error*/) {
    fail(ErrorKind::bad_checkpoint, "the file is cut short or is not valid JSON, at byte {}", offset);
  }

  void add_spaced_merge(std::string_view merge) {
    if (merge.starts_with("#version")) return;  // The first line of a merges.txt.
    if (std::ranges::count(merge, ' ') != 1) refuse_merge();
    const size_t space = merge.find(' ');
    file_->merge_halves.push_back(merge.substr(0, space));
    file_->merge_halves.push_back(merge.substr(space + 1));
    end_merge();
  }

 private:
  struct Container {
    Place place;
    Json* value;
  };

  Place place() const { return open_.back().place; }

  static void require_room(size_t entries, std::string_view list, size_t most = HashIndex::kMostEntries) {
    if (entries >= most) fail(ErrorKind::unsupported, "{} has more than {} entries", list, most);
  }

  Json& add(Json value) {
    constexpr size_t kMostMembers = 1000;  // Each new key is compared with all the others.
    if (place() == Place::outside) return *document_ = std::move(value);
    if (place() == Place::merges || place() == Place::merge_pair) refuse_merge();
    if (place() == Place::vocabulary) {
      Setting(value, "the id of " + quote(key_)).expected(fmt::format("a whole number from 0 to {}", kGreatestToken));
    }
    Json& parent = *open_.back().value;
    if (parent.is_array()) return parent.emplace_back(std::move(value));
    require_room(parent.size(), "an object other than model.vocab", kMostMembers);
    return parent[key_] = std::move(value);
  }

  bool add_scalar(Json value) {
    add(std::move(value));
    take_added_token();
    return true;
  }

  bool open(Place inner, Json empty) {
    if (open_.size() > kMostJsonDepth) {
      fail(ErrorKind::bad_checkpoint, "the file nests deeper than the limit of {} levels", kMostJsonDepth);
    }
    open_.push_back({inner, &add(std::move(empty))});
    return true;
  }

  bool close() {
    if (place() == Place::merge_pair) end_merge();
    open_.pop_back();
    take_added_token();
    return true;
  }

  /// Called when a value is complete.
  void take_added_token() {
    if (place() != Place::added_tokens) return;
    Json& list = *open_.back().value;
    const size_t index = file_->added_tokens.size();
    require_room(index, "added_tokens");
    file_->added_tokens.push_back(read_added_token({list.back(), fmt::format("added_tokens[{}]", index)}));
    list.clear();
  }

  void end_merge() {
    if (file_->merge_halves.size() != 2 * merges_ + 2) refuse_merge();
    require_room(merges_++, "model.merges");
  }

  [[noreturn]] void refuse_merge() const {
    fail(ErrorKind::bad_checkpoint, "model.merges[{}] should be two tokens, in a list or with a space between",
         merges_);
  }

  TokenizerFile* file_;
  Json* document_;
  Place root_;
  std::vector<Container> open_{{Place::outside, nullptr}};
  std::string key_;
  int merges_ = 0;
};

}  // namespace

AddedToken read_added_token(const Setting& setting) {
  const bool special = setting["special"].flag_or(false);
  AddedToken token{.content = setting["content"].text(),
                   .id = setting["id"].count(kGreatestToken),
                   .special = special,
                   .normalized = setting["normalized"].flag_or(!special),
                   .single_word = setting["single_word"].flag_or(false),
                   .lstrip = setting["lstrip"].flag_or(false),
                   .rstrip = setting["rstrip"].flag_or(false)};
  if (token.content.empty()) setting["content"].expected("some text");
  return token;
}

TokenizerFile parse_tokenizer_file(std::string_view json) {
  TokenizerFile file;
  const auto document = std::make_shared<Json>();
  Reader reader(file, *document, Reader::Place::top);
  Json::sax_parse(json, &reader);
  file.rest = document;
  return file;
}

void parse_vocabulary(std::string_view json, TokenizerFile& file) {
  Json document;
  Reader reader(file, document, Reader::Place::vocabulary);
  Json::sax_parse(json, &reader);
  if (!document.is_object() || file.ids.empty()) {
    fail(ErrorKind::bad_checkpoint, "the file should hold an object with at least one token and its id");
  }
}

void parse_merges(std::string_view lines, TokenizerFile& file) {
  Json unused;
  Reader reader(file, unused, Reader::Place::merges);
  for (lines = without_bom(lines); !lines.empty();) {
    const std::string_view line = lines.substr(0, lines.find_first_of("\r\n"));
    if (!line.empty()) reader.add_spaced_merge(line);
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
  if (file.merge_halves.size() == 0) fail(ErrorKind::bad_checkpoint, "the file holds no merges");
}

}  // namespace impasto::bpe
