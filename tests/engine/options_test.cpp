#include <algorithm>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "core/file.hpp"
#include "engine/option_table.hpp"
#include "support/errors.hpp"

namespace impasto {
namespace {

using test::refuses;

void set(GenerationOptions& options, std::string_view name, const std::vector<std::string>& words) {
  set_option(options, name, words);
}

TEST(Options, ReadNumbersAsPeopleTypeThem) {
  GenerationOptions options;
  set(options, "temperature", {".5"});
  set(options, "max_tokens", {"1e3"});
  set(options, "top_k", {"+007"});
  set(options, "seed", {"18446744073709551615"});
  set(options, "stop", {"12"});
  EXPECT_EQ(options.temperature, 0.5F);
  EXPECT_EQ(options.max_tokens, 1000);
  EXPECT_EQ(options.top_k, 7);
  EXPECT_EQ(options.seed, UINT64_MAX);
  EXPECT_EQ(options.stop, std::vector<std::string>{"12"});
  EXPECT_TRUE(refuses([&] { set(options, "temperature", {"0,5"}); }, {"temperature", "'0,5'"}));
  EXPECT_TRUE(refuses([&] { set(options, "max_tokens", {"3000000000"}); }, {"max_tokens"}));
}

TEST(Options, ReadJsonWithAliasesNullsAndBatchesOfOne) {
  GenerationOptions options{.max_tokens = 5};
  set_options(options, R"({"diffusion_threshold": 0.5, "max_tokens": null, "decoder_input_ids": [[1, 2]]})");
  EXPECT_EQ(options.threshold, 0.5F);
  EXPECT_EQ(options.max_tokens, 2048);
  EXPECT_EQ(options.decoder_input_ids, (std::vector{1, 2}));
  EXPECT_TRUE(refuses([&] { set_options(options, R"({"decoder_input_ids": [[1], [2]]})"); }, {"decoder_input_ids"}));
  EXPECT_TRUE(refuses([&] { set_options(options, "[]"); }, {"JSON object"}));
}

TEST(Options, NeutralValuesSuitEveryDecoderAndOthersDoNot) {
  EXPECT_NO_THROW(check_options({.top_p = 1, .repetition_penalty = 1, .presence_penalty = 0}, DecoderKind::block));
  EXPECT_TRUE(refuses([] { check_options({.top_p = 0.9F}, DecoderKind::block); }, {"top_p", "block"}));
  EXPECT_TRUE(refuses([] { check_options({.thinking_budget = 0}, DecoderKind::masked); }, {"thinking_budget"}));
}

TEST(Options, DiffusionLimitsAreRefusedByName) {
  for (const char* name : {"diffusion_min_canvas_length", "diffusion_max_canvas_length", "diffusion_unmasking_interval",
                           "max_denoising_steps", "block_length"}) {
    GenerationOptions options;
    set(options, name, {"0"});
    EXPECT_TRUE(refuses([&] { check_option_values(options); }, {name, "must be a positive integer"}));
  }
  EXPECT_TRUE(refuses([] { check_option_values({.threshold = 1.1F}); }, {"threshold must be between 0 and 1"}));
  EXPECT_TRUE(refuses([] { check_option_values({.diffusion_unmasking_width = -1}); }, {"must be non-negative"}));
}

std::string cell(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '|' || c == '<') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

TEST(Options, TheReferencePageHoldsTheTable) {
  std::string table = "| Flag | Default | Decoders | Meaning |\n|-|-|-|-|\n";
  for (OptionInfo& option : describe_options()) {
    std::ranges::replace(option.name, '_', '-');
    std::vector<std::string_view> decoders(option.decoders.size());
    std::ranges::transform(option.decoders, decoders.begin(), [](DecoderKind decoder) { return name_of(decoder); });
    const std::string aliases = fmt::format(". Also `{}`", fmt::join(option.aliases, "`, `"));
    table += fmt::format("| `--{}{}{}` | {} | {} | {}{} |\n", option.name, option.value.empty() ? "" : " ",
                         cell(option.value), cell(option.fallback),
                         decoders.empty() ? "all" : fmt::format("{}", fmt::join(decoders, ", ")), cell(option.help),
                         option.aliases.empty() ? "" : aliases);
  }
  const std::string page = read_file(IMPASTO_SOURCE_DIR "/docs/options.md", 1 << 20);
  EXPECT_NE(page.find(table + "\n"), std::string::npos) << "docs/options.md must hold this table:\n" << table;
}

}  // namespace
}  // namespace impasto
