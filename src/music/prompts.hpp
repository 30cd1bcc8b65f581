#pragma once

#include <string>
#include <string_view>

namespace impasto::music {

inline constexpr std::string_view kNoInput = "NO USER INPUT";
inline constexpr std::string_view kInstrumental = "[Instrumental]";
inline constexpr std::string_view kThink = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";
inline constexpr std::string_view kTurnEnd = "<|im_end|>";
inline constexpr std::string_view kAssistantTurn = "<|im_start|>assistant\n";

std::string build_understand_prompt(std::string_view input);

}  // namespace impasto::music
