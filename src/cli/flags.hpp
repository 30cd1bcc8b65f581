#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

// A thin face on CLI11, which is slow to compile and would take a prompt's brackets and dashes for syntax.

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace impasto::cli {

/// One flag of a command.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required() const;
  Flag excludes(Flag other) const;
  Flag shows_default() const;
  /// Names its value in the help.
  Flag takes(const std::string& type) const;
  /// Lists it under a heading of the help; an empty one hides it.
  Flag group(const std::string& heading) const;

 private:
  CLI::Option* option_;
};

/// How many words follow a flag.
enum class Words : uint8_t { none, one, one_each_time, many, any };

/// The flags of one command. The targets must live as long as the command's action.
class Flags {
 public:
  using Action = std::function<int()>;

  Flags(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  Flags command(const std::string& name, const std::string& help) const;
  /// What the command does once its flags are read. It returns the exit status.
  void runs(Action action) const;

  /// For strings, ints, uint64_t, floats and doubles, optional or not.
  template <typename Value>
  Flag value(const std::string& names, Value& target, const std::string& help) const;
  /// For a bool, optional or not. A name that starts with ! turns it off.
  template <typename Switch>
  Flag toggle(const std::string& names, Switch& target, const std::string& help) const;
  /// A size such as 6GB, 1.5GiB or 500M.
  Flag bytes(const std::string& name, uint64_t& target, const std::string& help) const;
  /// One of several names, in any letter case.
  template <typename Choice>
  Flag choice(const std::string& names, Choice& target, const std::map<std::string, Choice>& choices,
              const std::string& help) const {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& choice : choices) words.push_back(choice.first);
    return one_of(names, words, help, [&target, choices](const std::string& word) { target = choices.at(word); });
  }

  /// A flag with no target, whose words `given` returns.
  Flag words(const std::string& names, Words count, const std::string& help) const;
  bool has(const std::string& name) const;
  std::vector<std::string> given(const std::string& name) const;

 private:
  Flag one_of(const std::string& names, const std::vector<std::string>& words, const std::string& help,
              const std::function<void(const std::string&)>& set) const;

  CLI::App* app_;
  Action* chosen_;
};

/// Each file in commands/ defines one of these, so that a build has just the commands whose files it compiles.
struct Command {
  Command(const char* name, const char* help, void (*define)(const Flags& flags));
};

/// Reads the words after the program's name, runs the command that they name, and returns its exit status.
int run_command_line(std::vector<std::string> words);

}  // namespace impasto::cli
