#include "text/jinja/template.hpp"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "support/errors.hpp"

namespace impasto::jinja {
namespace {

std::string render(std::string_view source, const Json& variables = Json::object()) {
  return Template(source, "'test.jinja'").render(variables);
}

testing::AssertionResult refuses(std::string_view source, std::initializer_list<std::string_view> phrases) {
  return test::refuses([&] { render(source); }, phrases);
}

std::string times(int count, std::string_view text) {
  std::string out;
  for (int i = 0; i < count; ++i) out += text;
  return out;
}

/// Runs `ns.x = step` 100,000 times.
std::string iterated(std::string_view start, std::string_view step) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for i in range(100000) %}}{{% set ns.x = {} %}}{{% endfor %}}", start, step);
}

TEST(JinjaErrors, NameTheFileTheLineAndTheCause) {
  EXPECT_TRUE(refuses("a\n{# \n #}\n{{ 1 +\n }}", {"'test.jinja', line 5", "expected an expression but found '}}'"}));
  EXPECT_TRUE(refuses("a\r\n{% if x %}\r\nb\r\n", {"line 2", "no 'endif'"}));
  EXPECT_TRUE(refuses("\n\n{{ 'a }}\n\n", {"line 3", "string is never closed"}));
  EXPECT_TRUE(refuses("{% macro m() %}\n{{ user.name }}\n{% endmacro %}\n{{ m() }}", {"line 2", "'user' (undefined)"}));
  EXPECT_TRUE(refuses("{% macro m() %}\nx{% endmacro %}\n{{ m() + 1 }}", {"line 3", "a string and an integer"}));
  EXPECT_TRUE(refuses("\xFF", {"'test.jinja'", "UTF-8"}));
}

TEST(JinjaErrors, NameWhatIsNotSupported) {
  EXPECT_TRUE(refuses("\n{{ 1 | urlize }}", {"line 2", "filter 'urlize'"}));
  EXPECT_TRUE(refuses("{% if true %}\n\n{{ 1 | urlize }}{% endif %}", {"line 3", "filter 'urlize'"}));
  EXPECT_TRUE(refuses("{{ [1] | map('urlize') | list }}", {"filter 'urlize'"}));
  EXPECT_TRUE(refuses("{{ 1 is prime }}", {"test 'prime'"}));
  EXPECT_TRUE(refuses("{% include 'other' %}", {"tag 'include'"}));
  EXPECT_TRUE(refuses("{% for x in [] recursive %}{% endfor %}", {"'recursive'"}));
  EXPECT_TRUE(refuses("{{ 'a'.encode() }}", {"'encode'"}));
  EXPECT_TRUE(refuses("{{ 2 ** 63 }}", {"64 bits"}));
  EXPECT_TRUE(refuses("{{ (-9223372036854775807 - 1) // -1 }}", {"64 bits"}));
}

TEST(JinjaLimits, BoundTheSource) {
  EXPECT_EQ(render(std::string(kMostSourceBytes, 'a')).size(), kMostSourceBytes);
  EXPECT_TRUE(refuses(std::string(kMostSourceBytes + 1, 'a'), {"limit of 1 MB"}));
  EXPECT_TRUE(refuses("{{ " + times(300, "a") + " }}", {"limit of 256 bytes"}));
}

TEST(JinjaLimits, BoundNesting) {
  EXPECT_EQ(render("{{ " + times(63, "(") + "1" + times(63, ")") + " }}"), "1");
  for (const char* opening : {"(", "[", "{1:", "-", "not ", "f(", "a[", "1 if 1 else "}) {
    EXPECT_TRUE(refuses("{{ " + times(1000, opening) + " 1" + times(1000, "}") + " }}", {"limit of 64 levels"}))
        << opening;
  }
  EXPECT_TRUE(refuses(times(1000, "{% if 1 %}"), {"limit of 64 levels"}));
  EXPECT_TRUE(refuses("{% set " + times(1000, "(") + " %}", {"limit of 64 levels"}));
  for (const char* link : {" + 1", " | abs", ".a", "()", " if 1", " or 1"}) {
    EXPECT_TRUE(refuses("{{ x" + times(1000, link) + " }}", {"limit of 256 operations"})) << link;
  }
}

TEST(JinjaLimits, BoundRecursion) {
  EXPECT_EQ(render("{% macro m(n) %}{% if n %}{{ m(n - 1) }}{% else %}end{% endif %}{% endmacro %}{{ m(150) }}"),
            "end");
  EXPECT_TRUE(refuses("{% macro m() %}\n{{ m() }}{% endmacro %}{{ m() }}", {"line 2", "limit of 512 levels"}));
  EXPECT_TRUE(
      refuses("{% macro m() %}{% call m() %}{{ caller }}{% endcall %}{% endmacro %}{{ m() }}", {"limit of 512"}));
  EXPECT_TRUE(refuses("{{ 'a' | map(" + times(1000, "'map',") + ") }}", {"limit of 512 levels"}));
}

TEST(JinjaLimits, BoundTheDepthOfValues) {
  for (const char* step : {"[ns.x]", "{'a': ns.x}", "[ns.x].index", "[ns.x] | select"}) {
    EXPECT_TRUE(refuses(iterated("1", step), {"limit of 192 levels"})) << step;
  }
}

TEST(JinjaLimits, BoundSteps) {
  EXPECT_TRUE(refuses("{% set s = 'a' * 1000000 %}" + iterated("0", "'b' in s"), {"limit of 50000000 steps"}));
  EXPECT_TRUE(
      refuses("{% set r = range(100000) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}", {"steps"}));
}

TEST(JinjaLimits, BoundSizes) {
  EXPECT_TRUE(refuses("{{ range(100001) }}", {"limit of 100000 items"}));
  EXPECT_TRUE(refuses("{{ [0] * 10 ** 18 }}", {"limit of 1000000 items"}));
  EXPECT_TRUE(refuses(iterated("[0]", "ns.x + ns.x"), {"limit of 1000000 items"}));
  for (const char* text : {"'ab' * 10 ** 18", "'a' | center(10 ** 18)", "[1] | tojson(indent=10 ** 18)"}) {
    EXPECT_TRUE(refuses(fmt::format("{{{{ {} }}}}", text), {"limit of 64 MB"})) << text;
  }
  EXPECT_TRUE(refuses("{% set s = 'a' * 100000 %}{% for i in range(1000) %}{{ s }}{% endfor %}", {"limit of 64 MB"}));
  EXPECT_TRUE(refuses("{% set s = 'a' * 1000000 %}" + iterated("[]", "ns.x + [s ~ i]"), {"limit of 256 MB"}));
  EXPECT_TRUE(refuses("{{ 'a' | map(*['map'] * 1000000) }}", {"limit of 256 MB"}));
}

TEST(JinjaLimits, CountOnlyMemoryThatIsStillHeld) {
  EXPECT_EQ(render("{% set s = 'a' * 1000000 %}{% for i in range(140) %}{% set t = s ~ i %}{% endfor %}done"), "done");
}

TEST(JinjaNamespaces, MayFormChainsAndCycles) {
  EXPECT_EQ(render(iterated("1", "namespace(next=ns.x, root=ns)") + "{{ ns.x.root == ns }}"), "True");
}

TEST(JinjaNamespaces, CannotReviveAnEndedBlock) {
  const std::string start = "{% set ns = namespace() %}{% for i in [1] if i %}";
  EXPECT_TRUE(refuses(start + "{% set ns.x = loop %}{% endfor %}{{ ns.x.length }}", {"has ended"}));
  EXPECT_TRUE(
      refuses(start + "{% macro m() %}{{ i }}{% endmacro %}{% set ns.x = m %}{% endfor %}{{ ns.x() }}", {"has ended"}));
}

TEST(JinjaVariables, AreCheckedBeforeRendering) {
  EXPECT_TRUE(test::refuses([] { render("", {{"x", "\xC3"}}); }, {"UTF-8"}));
  EXPECT_TRUE(test::refuses([] { render("", {{"x", UINT64_MAX}}); }, {"18446744073709551615"}));
}

}  // namespace
}  // namespace impasto::jinja
