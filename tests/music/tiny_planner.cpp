#include "music/tiny_planner.hpp"

#include <fstream>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "support/temporary_folder.hpp"

namespace impasto::test {

void write_tiny_planner(const std::filesystem::path& folder, int codes) {
  constexpr int kBytes = 256;
  std::vector<std::string> bytes;
  bytes.reserve(kBytes);
  for (int byte = 0; byte < kBytes; ++byte) bytes.push_back(fmt::format(R"("<0x{0:02X}>": {0})", byte));

  std::vector<std::string> added;
  const auto add = [&](const std::string& text, bool is_special) {
    added.push_back(fmt::format(R"({{"id": {}, "content": "{}", "special": {}, "normalized": false, )"
                                R"("single_word": false, "lstrip": false, "rstrip": false}})",
                                kBytes + added.size(), text, is_special));
  };
  for (const char* text : {"<|endoftext|>", "<|im_start|>", "<|im_end|>"}) add(text, true);
  for (const char* text : {"<think>", "</think>"}) add(text, false);
  for (int code = 0; code < codes; ++code) add("<|audio_code_" + std::to_string(code) + "|>", false);

  create_directories(folder);
  std::ofstream(folder / "tokenizer.json")
      << fmt::format(R"({{"added_tokens": [{}], "decoder": {{"type": "ByteFallback"}}, )"
                     R"("model": {{"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {{{}}}}}}})",
                     fmt::join(added, ","), fmt::join(bytes, ","));
  std::ofstream(folder / "config.json") << fmt::format(
      R"({{"model_type": "qwen3", "architectures": ["Qwen3Model"], "hidden_size": 16, "intermediate_size": 32, )"
      R"("num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, )"
      R"("tie_word_embeddings": false, "eos_token_id": 258, "max_position_embeddings": {}, "vocab_size": {}}})",
      kPlannerContext, kBytes + added.size());
}

music::PlannerOptions tiny_planner_options() {
  static const TemporaryFolder kFolder;
  if (is_empty(kFolder.path())) write_tiny_planner(kFolder.path());
  return {.load = {.source = {.model = kFolder.path()}, .device = Device::cpu, .threads = 1, .random_weights = true}};
}

const music::Planner& tiny_planner() {
  static const music::Planner kPlanner = music::Planner::load(tiny_planner_options());
  return kPlanner;
}

}  // namespace impasto::test
