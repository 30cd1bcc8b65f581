#include "grammar/schema/formats.hpp"

#include <functional>
#include <map>
#include <string>

#include <fmt/core.h>

#include "grammar/regex/regex.hpp"

namespace impasto::grammar {
namespace {

// RFC 3339, less year 0 and leap seconds, which common date libraries refuse.
std::string date() {
  const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
  const std::string year = R"(([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  return fmt::format(R"(({0}-{1}|(\d\d{2}|{2}00)-02-29))", year, day, fourth);
}

std::string time_of_day() { return R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d))"; }

std::string duration() {
  const std::string time = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  return fmt::format(R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({0})?|{0}|\d+W))", time);
}

std::string ipv4() { return fmt::format(R"({0}(\.{0}){{3}})", R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))"); }

// RFC 3986, section 3.2.2.
std::string ipv6() {
  const std::string group = "[0-9A-Fa-f]{1,4}";
  const std::string last_two = fmt::format("({0}:{0}|{1})", group, ipv4());
  std::string forms = fmt::format("({0}:){{6}}{1}|::({0}:){{5}}{1}", group, last_two);
  for (int before = 0; before <= 6; ++before) {
    forms += fmt::format("|(({0}:){{0,{1}}}{0})?::", group, before);
    if (before <= 4) forms += fmt::format("({}:){{{}}}{}", group, 4 - before, last_two);
    if (before == 5) forms += group;
  }
  return "(" + forms + ")";
}

/// RFC 3986. `wide` are the further characters that RFC 3987 allows.
std::string uri(std::string_view wide, bool may_be_relative) {
  const auto unit = [&](std::string_view also) {
    return fmt::format(R"(([\w.~!$&'()*+,;={}{}-]|%[0-9A-Fa-f]{{2}}))", wide, also);
  };
  const std::string authority = fmt::format(R"(({}*@)?(\[{}\]|{}*)(:\d*)?)", unit(":"), ipv6(), unit(""));
  const std::string segments = fmt::format("(/{}*)?", unit(":@/"));
  const std::string rooted = fmt::format("//{0}{1}|/({2}+{1})?", authority, segments, unit(":@"));
  std::string start = fmt::format("[A-Za-z][A-Za-z0-9+.-]*:({}|{}+{})?", rooted, unit(":@"), segments);
  if (may_be_relative) start += fmt::format("|{}|{}+{}|", rooted, unit("@"), segments);
  return fmt::format(R"(({0})(\?{1}*)?(#{1}*)?)", start, unit(":@/?"));
}

struct Patterns {
  std::string surely;
  std::string possibly;  ///< All that its RFC or a lenient validator may take for the format, unless that is the same.
};

std::map<std::string, Patterns, std::less<>> make_patterns() {
  const std::string wide = R"(\xA0-\uD7FF\uF900-\uFDCF\uFDF0-\uFFEF\u{10000}-\u{1FFFD}\u{20000}-\u{2FFFD})";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?";
  const std::string domain_label = "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?";
  const std::string atom = R"([\w!#$%&'*+/=?^`{|}~-]+)";
  const std::string pointer = "(/([^~/]|~[01])*)*";
  const std::string variable = R"((\w|%[0-9A-Fa-f]{2})+(\.(\w|%[0-9A-Fa-f]{2})+)*(:[1-9]\d{0,3}|\*)?)";
  const std::string any_date = R"(\d{4}-\d\d-\d\d)";
  const std::string any_time = R"(\d\d:\d\d:\d\d[\d.:Zz+-]*)";
  const std::string any_uri = "[A-Za-z][A-Za-z0-9+.-]*:[^ ]*";
  return {
      {"date", {date(), any_date}},
      {"time", {time_of_day(), any_time}},
      {"date-time", {date() + "[Tt]" + time_of_day(), any_date + "[Tt ]" + any_time}},
      {"duration", {duration(), R"([+-]?[Pp][\dYMWDTHSymwdths.,:+-]+)"}},
      // As in common validators, the domain needs a dot.
      {"email", {fmt::format(R"({0}(\.{0})*@{1}(\.{1})+)", atom, domain_label), R"([^@]*@[\s\S]*)"}},
      {"hostname", {fmt::format(R"((?=.{{1,253}}$){0}(\.{0})*)", label), "[A-Za-z0-9.-]+"}},
      {"ipv4", {ipv4(), R"(\d{1,3}(\.\d{1,3}){3})"}},
      {"ipv6", {ipv6()}},
      {"uuid", {"[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"}},
      {"uri", {uri("", false), any_uri}},
      {"uri-reference", {uri("", true), "[^ ]*"}},
      {"iri", {uri(wide, false), any_uri}},
      {"iri-reference", {uri(wide, true), "[^ ]*"}},
      {"uri-template",
       {fmt::format(R"(([!#$&(-;=?-\[\]_a-z~{0}]|%[0-9A-Fa-f]{{2}}|\{{[+#./;?&]?{1}(,{1})*\}})*)", wide, variable),
        R"([^{}]*(\{[^}]*\}[^{}]*)*)"}},
      {"json-pointer", {pointer}},
      {"relative-json-pointer",
       {fmt::format(R"((0|[1-9]\d*)(#|{}))", pointer), fmt::format(R"(\d+([+-]\d+)?(#|{}))", pointer)}},
  };
}

}  // namespace

std::optional<Strings> compile_format(Terms& terms, std::string_view name) {
  static const auto kPatterns = make_patterns();
  const auto known = kPatterns.find(name);
  if (known == kPatterns.end()) return std::nullopt;
  const auto compile = [&](const std::string& pattern) {
    return compile_regex(terms, "^(" + pattern + ")$", Dialect::ecma, name);
  };
  const Term surely = compile(known->second.surely);
  return Strings{surely, known->second.possibly.empty() ? surely : compile(known->second.possibly)};
}

}  // namespace impasto::grammar
