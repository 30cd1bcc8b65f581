#include "text/jinja/print.hpp"

#include <algorithm>
#include <cmath>

#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"

namespace impasto::jinja {
namespace {

std::string float_repr(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".ei") == std::string::npos) text += ".0";
  return text;
}

std::string_view short_escape(char32_t c) {
  switch (c) {
    case '\\': return "\\\\";
    case '\n': return "\\n";
    case '\r': return "\\r";
    case '\t': return "\\t";
    default: return {};
  }
}

std::string python_escape(uint32_t c) {
  if (c <= 0xFF) return fmt::format("\\x{:02x}", c);
  return c <= 0xFFFF ? fmt::format("\\u{:04x}", c) : fmt::format("\\U{:08x}", c);
}

void write_string_repr(Buffer& out, std::string_view text) {
  const bool apostrophes_only = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
  const std::string_view mark = apostrophes_only ? "\"" : "'";
  out += mark;
  for_each_character(text, [&](char32_t c, std::string_view bytes) {
    if (bytes == mark) out += "\\";
    if (const std::string_view escape = short_escape(c); !escape.empty()) {
      out += escape;
    } else if (is_printable(c)) {
      out += bytes;
    } else {
      out += python_escape(c);
    }
  });
  out += mark;
}

void write_repr(Buffer& out, const Value& value);

void write_items(Buffer& out, std::string_view open, const Items& items, std::string_view close) {
  out += open;
  for (const Value& item : items) {
    if (&item != items.data()) out += ", ";
    write_repr(out, item);
  }
  out += close;
}

void write_entries(Buffer& out, const Entries& entries) {
  out += "{";
  for (const auto& entry : entries) {
    if (&entry != entries.data()) out += ", ";
    write_repr(out, entry.first);
    out += ": ";
    write_repr(out, entry.second);
  }
  out += "}";
}

void write_repr(Buffer& out, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined: out += "Undefined"; break;
    case Kind::none: out += "None"; break;
    case Kind::boolean: out += value.truthy() ? "True" : "False"; break;
    case Kind::integer: out += std::to_string(value.as_integer()); break;
    case Kind::floating: out += float_repr(value.as_float()); break;
    case Kind::string: write_string_repr(out, value.text()); break;
    case Kind::markup: write_items(out, "Markup(", {Value::string(value.text())}, ")"); break;
    case Kind::list: write_items(out, "[", value.items(), "]"); break;
    case Kind::tuple: write_items(out, "(", value.items(), value.length() == 1 ? ",)" : ")"); break;
    case Kind::dict_keys: write_items(out, "dict_keys([", value.items(), "])"); break;
    case Kind::dict_values: write_items(out, "dict_values([", value.items(), "])"); break;
    case Kind::dict_items: write_items(out, "dict_items([", value.items(), "])"); break;
    case Kind::dict: write_entries(out, value.entries()); break;
    case Kind::range:
    case Kind::object: refuse_unsupported("printing " + value.describe());
  }
}

std::string json_escape(uint32_t c) {
  if (c == '\b') return "\\b";
  if (c == '\f') return "\\f";
  if (c <= 0xFFFF) return fmt::format("\\u{:04x}", c);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

std::string json_scalar(const Value& value) {
  if (value.is(Kind::none)) return "null";
  if (value.is(Kind::boolean)) return value.truthy() ? "true" : "false";
  if (!value.is_number()) refuse("{} cannot be written as JSON", value.describe());
  if (std::isnan(value.as_float())) return "NaN";
  if (std::isinf(value.as_float())) return value.as_float() > 0 ? "Infinity" : "-Infinity";
  return to_repr(value);
}

class JsonWriter {
 public:
  JsonWriter(Buffer& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is_string()) {
      write_string(value.text());
    } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
      write_members("[", value.length(), "]", [&](size_t i) { write(value.items()[i]); });
    } else if (value.is(Kind::dict)) {
      write_dict(value.entries());
    } else {
      out_ += json_scalar(value);
    }
  }

 private:
  void write_string(std::string_view text) {
    out_ += "\"";
    for_each_character(text, [&](char32_t c, std::string_view bytes) {
      if (const std::string_view escape = c == '"' ? "\\\"" : short_escape(c); !escape.empty()) {
        out_ += escape;
      } else if (c < ' ' || (style_.ensure_ascii && c > '~')) {
        out_ += json_escape(c);
      } else {
        out_ += bytes;
      }
    });
    out_ += "\"";
  }

  void write_dict(const Entries& entries) {
    Items keys;
    for (const auto& entry : entries) keys.push_back(style_.sort_keys ? entry.first : Value::count(keys.size()));
    const std::vector<size_t> order = sorted_order(keys, false);
    write_members("{", entries.size(), "}", [&](size_t i) {
      const auto& [key, value] = entries[order[i]];
      write_string(key.is_string() ? std::string(key.text()) : json_scalar(key));
      out_ += style_.key_separator;
      write(value);
    });
  }

  template <typename WriteMember>
  void write_members(std::string_view open, size_t count, std::string_view close, WriteMember write_member) {
    out_ += open;
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i != 0) out_ += style_.item_separator;
      break_line();
      write_member(i);
    }
    --level_;
    if (count != 0) break_line();
    out_ += close;
  }

  void break_line() {
    if (!style_.indent) return;
    out_ += "\n";
    out_.repeat(*style_.indent, level_);
  }

  Buffer& out_;
  const JsonStyle& style_;
  size_t level_ = 0;
};

}  // namespace

void print(Buffer& out, const Value& value) {
  if (value.is_string()) {
    out += value.text();
  } else if (!value.is(Kind::undefined)) {
    write_repr(out, value);
  }
}

std::string to_text(const Value& value) {
  Buffer out;
  print(out, value);
  return out.take();
}

Value to_string_value(const Value& value) { return value.is_string() ? value : Value::string(to_text(value)); }

std::string to_repr(const Value& value) {
  Buffer out;
  write_repr(out, value);
  return out.take();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  Buffer out;
  JsonWriter(out, style).write(value);
  return out.take();
}

}  // namespace impasto::jinja
