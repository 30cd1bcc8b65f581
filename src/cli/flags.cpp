#include "cli/flags.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <sstream>
#include <utility>

#include <CLI/CLI.hpp>

#include "cli/console.hpp"
#include "core/error.hpp"

namespace impasto::cli {
namespace {

struct Definition {
  const char* help;
  void (*define)(const Flags& flags);
};

std::map<std::string, Definition>& definitions() {
  static std::map<std::string, Definition> by_name;
  return by_name;
}

// CLI11 reads "[a,b]" as a list, "- item" as a flag and "generate" as a command, but a prompt must arrive as typed.
// So values are hidden from it behind a character that no argument can hold.
constexpr char kShield = '\0';

std::string shielded(const std::string& word, std::string_view previous) {
  const size_t dashes = word.find_first_not_of('-');
  const std::string name = word.substr(0, word.find('='));
  const auto is_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  // A word with one dash is a value just after a flag, and otherwise a mistyped flag.
  const bool is_flag = (dashes == 2 || (dashes == 1 && !previous.starts_with("--"))) &&
                       std::isalpha(static_cast<unsigned char>(word[dashes])) != 0 &&
                       std::ranges::all_of(name, is_name);
  if (word == "-qa") return "--quantize-activations";
  if (!is_flag) return word == "-h" ? word : kShield + word;
  return name == word ? word : name + '=' + kShield + word.substr(name.size() + 1);
}

std::string unshielded(std::string word) {
  std::erase(word, kShield);
  return word;
}

void unshield_values(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    if (option->get_expected_max() > 0) option->transform(unshielded);
  }
  for (CLI::App* subcommand : app.get_subcommands({})) unshield_values(*subcommand);
}

/// Shields all but the leading words that name a command.
void shield_values(const CLI::App& root, std::vector<std::string>& words) {
  size_t names = 0;
  for (const CLI::App* app = &root; names < words.size(); ++names) {
    const auto named = app->get_subcommands([&](const CLI::App* each) { return each->get_name() == words[names]; });
    if (named.empty()) break;
    app = named.front();
  }
  for (size_t i = words.size(); i-- > std::max<size_t>(names, 1);) words[i] = shielded(words[i], words[i - 1]);
}

uint64_t parse_bytes(const std::string& flag, const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},     {"b", 1},    {"k", 1e3},   {"kb", 1e3},     {"m", 1e6},      {"mb", 1e6},     {"g", 1e9},
      {"gb", 1e9}, {"t", 1e12}, {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto unit = kUnits.find(CLI::detail::to_lower(CLI::detail::trim_copy(text.substr(digits))));
  std::istringstream number(text.substr(0, digits));
  double count = 0;
  if (unit == kUnits.end() || !(number >> count) || !number.eof() || count * unit->second > 0x1p60) {
    fail(ErrorKind::invalid_argument, "{} takes a size such as 6GB, 1.5GiB or 500MB, not {}", flag, quote(text));
  }
  return static_cast<uint64_t>(std::ceil(count * unit->second));
}

}  // namespace

Flag Flag::required() const { return Flag(option_->required()); }
Flag Flag::excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }
Flag Flag::shows_default() const { return Flag(option_->capture_default_str()); }
Flag Flag::takes(const std::string& type) const { return Flag(option_->type_name(type)); }
Flag Flag::group(const std::string& heading) const { return Flag(option_->group(heading)); }

Flags Flags::command(const std::string& name, const std::string& help) const {
  return {*app_->add_subcommand(name, help), *chosen_};
}

void Flags::runs(Action action) const {
  app_->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

template <typename Value>
Flag Flags::value(const std::string& names, Value& target, const std::string& help) const {
  return Flag(app_->add_option(names, target, help));
}

template Flag Flags::value(const std::string&, std::string&, const std::string&) const;
template Flag Flags::value(const std::string&, int&, const std::string&) const;
template Flag Flags::value(const std::string&, uint64_t&, const std::string&) const;
template Flag Flags::value(const std::string&, float&, const std::string&) const;
template Flag Flags::value(const std::string&, double&, const std::string&) const;
template Flag Flags::value(const std::string&, std::optional<std::string>&, const std::string&) const;
template Flag Flags::value(const std::string&, std::optional<int>&, const std::string&) const;
template Flag Flags::value(const std::string&, std::optional<uint64_t>&, const std::string&) const;
template Flag Flags::value(const std::string&, std::optional<float>&, const std::string&) const;
template Flag Flags::value(const std::string&, std::optional<double>&, const std::string&) const;

template <typename Switch>
Flag Flags::toggle(const std::string& names, Switch& target, const std::string& help) const {
  return Flag(app_->add_flag_function(names, [&target](int64_t count) { target = count > 0; }, help)->take_last());
}

template Flag Flags::toggle(const std::string&, bool&, const std::string&) const;
template Flag Flags::toggle(const std::string&, std::optional<bool>&, const std::string&) const;

Flag Flags::bytes(const std::string& name, uint64_t& target, const std::string& help) const {
  const auto set = [&target, name](const std::string& text) { target = parse_bytes(name, text); };
  return Flag(app_->add_option_function<std::string>(name, set, help)->type_name("SIZE"));
}

Flag Flags::one_of(const std::string& names, const std::vector<std::string>& words, const std::string& help,
                   const std::function<void(const std::string&)>& set) const {
  return Flag(
      app_->add_option_function<std::string>(names, set, help)->transform(CLI::IsMember(words, CLI::ignore_case)));
}

Flag Flags::words(const std::string& names, Words count, const std::string& help) const {
  if (count == Words::none) return Flag(app_->add_flag(names)->description(help));
  CLI::Option* option = app_->add_option(names)->description(help)->type_name("TEXT");
  if (count == Words::many || count == Words::any)
    option->expected(count == Words::many ? 1 : 0, -1)->allow_extra_args();
  return Flag(count == Words::one ? option : option->take_all());
}

bool Flags::has(const std::string& name) const { return app_->get_option_no_throw(name) != nullptr; }

std::vector<std::string> Flags::given(const std::string& name) const {
  std::vector<std::string> words = has(name) ? app_->get_option(name)->results() : std::vector<std::string>{};
  std::ranges::transform(words, words.begin(), unshielded);
  return words;
}

Command::Command(const char* name, const char* help, void (*define)(const Flags& flags)) {
  definitions().emplace(name, Definition{help, define});
}

int run_command_line(std::vector<std::string> words) {
  CLI::App app("Runs language models that write token by token, or many tokens at once.", "impasto");
  app.set_version_flag("--version", "impasto " IMPASTO_VERSION);
  app.require_subcommand(0, 1);
  app.option_defaults()->take_last();
  app.allow_extras();  // to name them below, without their shields

  Flags::Action action;
  for (const auto& [name, definition] : definitions())
    definition.define(Flags(app, action).command(name, definition.help));
  unshield_values(app);
  shield_values(app, words);
  std::ranges::reverse(words);
  try {
    app.parse(words);
  } catch (const CLI::CallForVersion&) {
    print_result(app.version() + "\n");
    return 0;
  } catch (const CLI::Success&) {
    print_result(app.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::invalid_argument, "{}; --help lists the commands and their flags", error.what());
  }
  if (const std::vector<std::string> extras = app.remaining(true); !extras.empty()) {
    fail(ErrorKind::invalid_argument, "{} is no command or flag here; --help lists them",
         quote(unshielded(extras.front())));
  }
  if (action) return action();
  print_result(app.help());
  return 0;
}

}  // namespace impasto::cli
