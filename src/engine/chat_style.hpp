#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "impasto/tools.hpp"
#include "impasto/types.hpp"
#include "text/chat_template.hpp"

namespace impasto {

class MediaProcessor;

/// What a chat template can be given.
struct ChatStyle {
  /// A message's content is text, or a list of typed parts.
  enum class Content : uint8_t { either, text, parts };

  std::optional<ToolFormat> tool_format;  ///< Absent if it does not write calls in a known format.
  Content content = Content::either;
  /// For the kinds of media whose placeholder it does not write, the text that stands for one in a message.
  std::map<MediaKind, std::string> spelled_out;
};

/// Learns it by having the template write samples. The processor may be null.
ChatStyle find_chat_style(const ChatTemplate& chat_template, const MediaProcessor* processor);

}  // namespace impasto
