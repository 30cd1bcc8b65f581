#pragma once

#include <filesystem>

#include "text/bpe/tokenizer_file.hpp"

namespace impasto::bpe {

/// The tokenizer.json that transformers' Qwen2Tokenizer would make of a folder's vocab.json, merges.txt and
/// tokenizer_config.json. Those files do not describe the other stages, so any other class is refused.
TokenizerFile read_qwen2_files(const std::filesystem::path& folder);

}  // namespace impasto::bpe
