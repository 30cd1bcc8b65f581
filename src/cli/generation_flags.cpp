#include "cli/generation_flags.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "cli/words.hpp"

namespace impasto::cli {
namespace {

Words words_for(OptionInfo::Arity arity) {
  if (arity == OptionInfo::Arity::none) return Words::none;
  return arity == OptionInfo::Arity::one ? Words::one : Words::many;
}

constexpr std::array kJsonFlags = {"--processor-kwargs", "--gen-kwargs"};

}  // namespace

std::string to_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  return "--" + name;
}

void add_table_flag(const Flags& flags, const OptionInfo& info) {
  std::string names = to_flag(info.name);
  for (const std::string& alias : info.aliases) {
    if (!flags.has(to_flag(alias))) names += "," + to_flag(alias);
  }
  const std::string help =
      info.fallback.empty() ? info.help : fmt::format("{} (default: {})", info.help, info.fallback);
  flags.words(names, words_for(info.arity), help)
      .takes(info.value)
      .group(info.decoders.empty() ? "Generation" : "Generation, for some decoders");
}

void add_generation_flags(const Flags& flags) {
  for (const OptionInfo& info : describe_options()) add_table_flag(flags, info);
  for (const char* name : kJsonFlags) {
    flags.words(name, Words::one_each_time, "Options as a JSON object; they override the flags")
        .takes("JSON")
        .group("Generation");
  }
}

GenerationOptions read_generation_flags(const Flags& flags) {
  GenerationOptions options;
  for (const OptionInfo& info : describe_options()) {
    std::vector<std::string> words = flags.given(to_flag(info.name));
    if (words.empty()) continue;
    if (info.arity != OptionInfo::Arity::many) words = {words.back()};
    for (std::string& word : words) word = resolve_word(info.name, word);
    set_option(options, info.name, words);
  }
  for (const char* name : kJsonFlags) {
    for (const std::string& object : flags.given(name)) set_options(options, object);
  }
  return options;
}

}  // namespace impasto::cli
