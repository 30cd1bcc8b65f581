// The form of a caption: once as checks that name a fault, and once as a schema that prevents it.

#include <algorithm>
#include <span>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/utf8.hpp"
#include "image/caption.hpp"

namespace impasto::image {
namespace {

enum class Kind : uint8_t { words, lettering, tag, box, palette, object, list };

struct Member;
using Shape = std::vector<Member>;

/// A key of an object. Those of a Shape must come in its order.
struct Member {
  std::string_view key;
  Kind kind = Kind::words;
  bool is_required = true;
  std::string_view tag;
  int most_colours = 0;
  std::vector<Shape> shapes;  ///< Of an object, or of a list's items: any one of them.
};

constexpr int kMostCoordinate = 1000;

const Shape& caption_shape() {
  static const Shape kShape = [] {
    const auto palette = [](int most) { return Member{"color_palette", Kind::palette, false, {}, most}; };
    const Member box{"bbox", Kind::box, false};
    const Shape photo = {{"aesthetics"}, {"lighting"}, {"photo"}, {"medium"}, palette(16)};
    const Shape art = {{"aesthetics"}, {"lighting"}, {"medium"}, {"art_style"}, palette(16)};
    const Shape thing = {{"type", Kind::tag, true, "obj"}, box, {"desc"}, palette(5)};
    const Shape text = {{"type", Kind::tag, true, "text"}, box, {"text", Kind::lettering}, {"desc"}, palette(5)};
    const Shape parts = {{"background"}, {.key = "elements", .kind = Kind::list, .shapes = {thing, text}}};
    return Shape{{"high_level_description", Kind::words, false},
                 {.key = "style_description", .kind = Kind::object, .is_required = false, .shapes = {photo, art}},
                 {.key = "compositional_deconstruction", .kind = Kind::object, .shapes = std::vector(1, parts)}};
  }();
  return kShape;
}

using Faults = std::vector<std::string>;

bool is_colour(const Json& value) {
  if (!value.is_string()) return false;
  const auto& text = value.get_ref<const std::string&>();
  return text.size() == 7 && text.front() == '#' && text.find_first_not_of("0123456789ABCDEF", 1) == std::string::npos;
}

bool is_box(const Json& value) {
  const auto is_coordinate = [](const Json& item) { return item.is_number_unsigned() && item <= kMostCoordinate; };
  return value.is_array() && value.size() == 4 && std::ranges::all_of(value, is_coordinate) && value[0] < value[2] &&
         value[1] < value[3];
}

/// Empty if the value is what it should be, as far as can be told without looking into objects.
std::string expectation(const Json& value, const Member& member) {
  switch (member.kind) {
    case Kind::words:
      return value.is_string() && !trimmed(value.get_ref<const std::string&>()).empty() ? "" : "a text, and not empty";
    case Kind::lettering: return value.is_string() ? "" : "a text";
    case Kind::tag: return value == std::string(member.tag) ? "" : R"("obj" or "text")";
    case Kind::box: return is_box(value) ? "" : "[top, left, bottom, right] in whole numbers up to 1000, with an area";
    case Kind::palette:
      if (value.is_array() && std::ssize(value) <= member.most_colours && std::ranges::all_of(value, is_colour)) {
        return {};
      }
      return fmt::format("a list of at most {} colours, each as #RRGGBB in upper case", member.most_colours);
    case Kind::list: return value.is_array() ? "" : "a list";
    case Kind::object: break;
  }
  return {};
}

Faults faults_of(const Json& value, const std::string& path, std::span<const Shape> shapes);

void add_member_faults(Faults& faults, const Json& value, const std::string& path, const Member& member) {
  const auto add = [&](const Faults& more) { faults.insert(faults.end(), more.begin(), more.end()); };
  if (const std::string expected = expectation(value, member); !expected.empty()) {
    faults.push_back(fmt::format("{} should be {}", path, expected));
  } else if (member.kind == Kind::object) {
    add(faults_of(value, path, member.shapes));
  } else if (member.kind == Kind::list) {
    for (size_t i = 0; i < value.size(); ++i) add(faults_of(value[i], fmt::format("{}[{}]", path, i), member.shapes));
  }
}

Faults faults_of_shape(const Json& object, const std::string& path, const Shape& shape) {
  Faults faults;
  auto latest = shape.begin();
  for (const auto& item : object.items()) {
    const auto member = std::ranges::find(shape, item.key(), &Member::key);
    if (member == shape.end()) {
      faults.push_back(fmt::format("{} should have no key {}", path, quote(item.key())));
      continue;
    }
    if (member < latest) faults.push_back(fmt::format("{}.{} should come before {}", path, member->key, latest->key));
    latest = std::max(latest, member);
    add_member_faults(faults, item.value(), fmt::format("{}.{}", path, member->key), *member);
  }
  for (const Member& member : shape) {
    if (!member.is_required || object.contains(std::string(member.key))) continue;
    faults.push_back(fmt::format("{} should have the key {}", path, member.key));
  }
  return faults;
}

/// Against the shape that the value comes closest to, among those whose tag it has if there is one.
Faults faults_of(const Json& value, const std::string& path, std::span<const Shape> shapes) {
  if (!value.is_object()) return {path + " should be an object"};
  std::vector<Faults> candidates;
  for (const Shape& shape : shapes) {
    candidates.push_back(faults_of_shape(value, path, shape));
    const Member& first = shape.front();
    if (first.kind == Kind::tag && value.value("type", Json()) == std::string(first.tag)) return candidates.back();
  }
  return std::ranges::min(candidates, {}, [](const Faults& faults) { return faults.size(); });
}

std::string schema_of(std::span<const Shape> shapes);

std::string schema_of(const Member& member) {
  switch (member.kind) {
    case Kind::words: return R"({"type":"string","minLength":1})";
    case Kind::lettering: return R"({"type":"string"})";
    case Kind::tag: return fmt::format(R"({{"const":"{}"}})", member.tag);
    case Kind::box:
      return fmt::format(
          R"({{"type":"array","items":{{"type":"integer","minimum":0,"maximum":{}}},"minItems":4,"maxItems":4}})",
          kMostCoordinate);
    case Kind::palette:
      return fmt::format(R"({{"type":"array","items":{{"type":"string","pattern":"^#[0-9A-F]{{6}}$"}},"maxItems":{}}})",
                         member.most_colours);
    case Kind::list: return fmt::format(R"({{"type":"array","items":{}}})", schema_of(member.shapes));
    case Kind::object: break;
  }
  return schema_of(member.shapes);
}

std::string schema_of(std::span<const Shape> shapes) {
  std::vector<std::string> choices;
  for (const Shape& shape : shapes) {
    std::vector<std::string> properties;
    std::vector<std::string> required;
    for (const Member& member : shape) {
      properties.push_back(fmt::format(R"("{}":{})", member.key, schema_of(member)));
      if (member.is_required) required.push_back(fmt::format(R"("{}")", member.key));
    }
    choices.push_back(
        fmt::format(R"({{"type":"object","properties":{{{}}},"required":[{}],"additionalProperties":false}})",
                    fmt::join(properties, ","), fmt::join(required, ",")));
  }
  return choices.size() == 1 ? choices.front() : fmt::format(R"({{"anyOf":[{}]}})", fmt::join(choices, ","));
}

}  // namespace

bool is_caption(std::string_view prompt) { return trimmed(without_bom(prompt)).starts_with('{'); }

std::vector<std::string> caption_faults(std::string_view caption) {
  const Json json = parse_json(caption, "the prompt, which starts like a caption,", ErrorKind::invalid_argument);
  return faults_of(json, "caption", {&caption_shape(), 1});
}

std::string caption_schema() { return schema_of({&caption_shape(), 1}); }

}  // namespace impasto::image
