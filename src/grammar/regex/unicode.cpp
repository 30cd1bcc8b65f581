#include "grammar/regex/unicode.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <pcre2.h>
#include <utf8proc.h>

#include "core/error.hpp"
#include "core/utf8.hpp"

namespace impasto::grammar {
namespace {

// PCRE2 knows general categories only by their short names.
constexpr std::string_view kCategoryNames =
    " letter=l casedletter=l& lc=l& uppercaseletter=lu lowercaseletter=ll titlecaseletter=lt modifierletter=lm"
    " otherletter=lo mark=m nonspacingmark=mn spacingmark=mc enclosingmark=me number=n decimalnumber=nd digit=nd"
    " letternumber=nl othernumber=no punctuation=p punct=p connectorpunctuation=pc dashpunctuation=pd"
    " openpunctuation=ps closepunctuation=pe initialpunctuation=pi finalpunctuation=pf otherpunctuation=po symbol=s"
    " mathsymbol=sm currencysymbol=sc modifiersymbol=sk othersymbol=so separator=z spaceseparator=zs"
    " lineseparator=zl paragraphseparator=zp other=c control=cc format=cf privateuse=co unassigned=cn ";

/// Property names are compared without case, spaces, hyphens and underscores.
std::string canonical_name(std::string_view name) {
  std::string result;
  for (const unsigned char c : name) {
    if (c != ' ' && c != '_' && c != '-') result.push_back(c == ':' ? '=' : static_cast<char>(std::tolower(c)));
  }
  for (const std::string_view prefix : {"generalcategory=", "gc="}) {
    if (result.starts_with(prefix)) result.erase(0, prefix.size());
  }
  const size_t entry = kCategoryNames.find(" " + result + "=");
  if (entry == std::string_view::npos) return result;
  const std::string_view rest = kCategoryNames.substr(entry + result.size() + 2);
  return std::string(rest.substr(0, rest.find(' ')));
}

/// PCRE2 has the tables but no way to list them, so this runs the property over a text of every character.
std::optional<CharSet> scan_property(const std::string& name) {
  const std::string pattern = "\\p{" + name + "}++";
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  const std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF, &error, &error_offset,
                    nullptr),
      pcre2_code_free);
  if (!code) return std::nullopt;
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  std::string text;
  for (char32_t c = 0; c <= kLastChar; ++c) {
    // The other planes are uniform but for their last two code points, so each part is stood for by its first.
    const bool varies = c < 0x34000 || (c >= 0xE0000 && c <= 0xE1000);
    if (varies ? !is_surrogate(c) : (c & 0xFFFF) == 0 || (c & 0xFFFF) == 0xFFFE) append_utf8(text, c);
  }
  const auto char_at = [&](size_t offset) {
    return offset < text.size() ? decode_utf8(std::string_view(text).substr(offset)).code_point : kLastChar + 1;
  };
  std::vector<CharRange> ranges;
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  for (size_t offset = 0; pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                                      PCRE2_NO_UTF_CHECK, match.get(), nullptr) > 0;
       offset = found[1]) {
    ranges.push_back({char_at(found[0]), char_at(found[1]) - 1});
  }
  return CharSet(std::move(ranges));
}

CharSet required_property(std::string_view name) {
  auto set = unicode_property(name);
  if (!set) fail(ErrorKind::unsupported, "this PCRE2 lacks the Unicode property {}; use version 10.40 or later", name);
  return *std::move(set);
}

/// Each group of characters that differ only in case.
std::vector<std::u32string> case_groups() {
  constexpr int32_t kLastCased = 0x1F000;
  std::map<int32_t, std::u32string> by_lowercase;
  for (int32_t c = 0; c < kLastCased; ++c) {
    const bool is_turkish_i = c == 0x130 || c == 0x131;  // which Unicode's simple folding leaves alone
    const int32_t lower = utf8proc_tolower(utf8proc_toupper(c));
    if (lower != c && !is_turkish_i) by_lowercase[lower].push_back(static_cast<char32_t>(c));
  }
  std::vector<std::u32string> groups;
  groups.reserve(by_lowercase.size());
  for (const auto& [lower, others] : by_lowercase) groups.push_back(others + static_cast<char32_t>(lower));
  return groups;
}

}  // namespace

std::optional<CharSet> unicode_property(std::string_view name) {
  static std::mutex mutex;
  static std::map<std::string, CharSet> known;
  const std::string canonical = canonical_name(name);
  if (canonical.find_first_not_of("abcdefghijklmnopqrstuvwxyz=&") != std::string::npos) return std::nullopt;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(canonical); found != known.end()) return found->second;
  // A bare script name would mean its extensions to PCRE2.
  auto set = scan_property("sc=" + canonical);
  if (!set) set = scan_property(canonical);
  if (set) known.emplace(canonical, *set);
  return set;
}

// The ranges here are the additions since Unicode 14, which the oldest usable PCRE2 has.
const CharSet& unicode_digits() {
  static const CharSet kDigits =
      required_property("Nd") | CharSet{{0x10D40, 0x10D49}, {0x116D0, 0x116E3}, {0x11BF0, 0x11BF9},
                                        {0x11F50, 0x11F59}, {0x16130, 0x16139}, {0x16D70, 0x16D79},
                                        {0x1CCF0, 0x1CCF9}, {0x1E4F0, 0x1E4F9}, {0x1E5F1, 0x1E5FA}};
  return kDigits;
}

const CharSet& unicode_word() {
  static const CharSet kAdditions = {
      {0x897, 0x897},     {0xCF3, 0xCF3},     {0xECE, 0xECE},     {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},
      {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3}, {0x10D40, 0x10D65}, {0x10D69, 0x10D6D}, {0x10D6F, 0x10D85},
      {0x10EC2, 0x10EC4}, {0x10EFC, 0x10EFF}, {0x1123F, 0x11241}, {0x11380, 0x11389}, {0x1138B, 0x1138B},
      {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113C0}, {0x113C2, 0x113C2}, {0x113C5, 0x113C5},
      {0x113C7, 0x113CA}, {0x113CC, 0x113D3}, {0x113E1, 0x113E2}, {0x116D0, 0x116E3}, {0x11BC0, 0x11BE0},
      {0x11BF0, 0x11BF9}, {0x11F00, 0x11F10}, {0x11F12, 0x11F3A}, {0x11F3E, 0x11F42}, {0x11F50, 0x11F5A},
      {0x1342F, 0x1342F}, {0x13440, 0x13455}, {0x13460, 0x143FA}, {0x16100, 0x16139}, {0x16D40, 0x16D6C},
      {0x16D70, 0x16D79}, {0x18CFF, 0x18CFF}, {0x1B132, 0x1B132}, {0x1B155, 0x1B155}, {0x1CCF0, 0x1CCF9},
      {0x1DF25, 0x1DF2A}, {0x1E030, 0x1E06D}, {0x1E08F, 0x1E08F}, {0x1E4D0, 0x1E4F9}, {0x1E5D0, 0x1E5FA},
      {0x2B739, 0x2B739}, {0x2EBF0, 0x2EE5D}, {0x31350, 0x323AF}};
  static const CharSet kWord = required_property("Alphabetic") | required_property("M") | required_property("Pc") |
                               CharSet{{0x200C, 0x200D}} | unicode_digits() | kAdditions;
  return kWord;
}

CharSet with_other_cases(const CharSet& set) {
  static const std::vector<std::u32string> kGroups = case_groups();
  std::vector<CharRange> ranges(set.ranges().begin(), set.ranges().end());
  for (const std::u32string& group : kGroups) {
    if (std::ranges::none_of(group, [&](char32_t c) { return set.contains(c); })) continue;
    for (const char32_t c : group) ranges.push_back({c, c});
  }
  return CharSet(std::move(ranges));
}

}  // namespace impasto::grammar
