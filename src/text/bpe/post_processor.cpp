#include "text/bpe/post_processor.hpp"

#include <optional>
#include <string>

namespace impasto::bpe {
namespace {

Frame read_template(const Setting& step, int vocabulary_size) {
  Frame frame;
  int texts = 0;
  for (const Setting& item : step["single"].items()) {
    if (const Setting text = item["Sequence"]; !text.is_null()) {
      if (text["id"].text() != "A") text["id"].expected("'A'");
      ++texts;
      continue;
    }
    const std::string name = item["SpecialToken"]["id"].text();
    const Setting token = step["special_tokens"].named(name);
    for (const Setting& id : token["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(id.count(vocabulary_size - 1));
    }
  }
  if (texts != 1) step["single"].unsupported("a template that holds the text once");
  return frame;
}

}  // namespace

Frame read_post_processor(const Setting& setting, int vocabulary_size) {
  std::optional<Frame> frame;
  for (const Setting& step : setting.steps("processors")) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    if (type != "TemplateProcessing" || frame) step["type"].unsupported("ByteLevel and one TemplateProcessing");
    frame = read_template(step, vocabulary_size);
  }
  return frame.value_or(Frame());
}

}  // namespace impasto::bpe
