#include "image/caption.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include <nlohmann/json.hpp>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/utf8.hpp"

namespace impasto::image {
namespace {

constexpr int kMostWrittenTokens = 1536;

constexpr const char* kWriterBrief =
    "You turn a request for a picture into a JSON caption for an image model. Describe the finished picture as someone "
    "looking at it would; give no commands. Keep all that the request asks for, and add concrete detail. Begin with "
    "high_level_description, one or two sentences. In compositional_deconstruction, say what the background shows, "
    "then "
    "list the elements: one of type obj for each subject, and one of type text for each piece of lettering, whose "
    "text is exactly as requested. A bbox is optional: [top, left, bottom, right], from 0 to 1000. Reply with the JSON "
    "alone.";

void notify(const Request& request, const std::string& notice) {
  if (request.notice) request.notice(notice);
}

std::string wrap(const std::string& prompt) {
  Json parts = {{"background", "Surroundings that suit the scene."}};
  parts["elements"].push_back({{"type", "obj"}, {"desc", prompt}});
  return Json{{"high_level_description", prompt}, {"compositional_deconstruction", parts}}.dump();
}

GenerationResult ask(const Model& writer, const Request& request, ImageSize size) {
  const int unit = std::gcd(size.width, size.height);
  const std::vector<Message> messages = {{"system", kWriterBrief},
                                         {"user", fmt::format("Width to height: {}:{}\nRequest: {}", size.width / unit,
                                                              size.height / unit, trimmed(request.prompt))}};
  const Processor processor = writer.processor();
  impasto::Request question{.prompt = processor.encode(processor.apply_chat_template(messages)), .may_shorten = true};
  question.options.max_tokens = kMostWrittenTokens;
  question.options.temperature = 0;
  question.options.json_schema = caption_schema();

  Generation generation = writer.stream(std::move(question));
  GenerationResult reply;
  const auto report = [&](uint64_t tokens) {
    if (request.progress) request.progress({"Writing the caption", tokens, kMostWrittenTokens + 1});
    if (request.check) request.check();
  };
  while (std::optional<GenerationResult> event = generation.next()) {
    reply.append(std::move(*event));
    report(reply.token_ids.size());
  }
  report(kMostWrittenTokens + 1);
  return reply;
}

/// Nothing if the writer failed and the wrapper may stand in.
std::optional<std::string> write(const Model& writer, const Request& request, ImageSize size) {
  const GenerationResult reply = ask(writer, request, size);
  const std::vector<std::string> faults = reply.finish_reason == FinishReason::stop
                                              ? caption_faults(reply.text)
                                              : std::vector<std::string>{"it had to be cut short"};
  if (faults.empty()) return Json::parse(reply.text).dump();
  const std::string failure = fmt::format("the caption that {} wrote cannot be used: {}",
                                          quote(request.prompt_expansion_model), faults.front());
  if (!request.auto_json_caption) fail(ErrorKind::invalid_argument, "{}; use a larger model, or write one", failure);
  notify(request, "Wrapping the prompt as it is, since " + failure);
  return std::nullopt;
}

void warn_of_faults(const Request& request) {
  constexpr size_t kMostWarnings = 5;
  const std::vector<std::string> faults = caption_faults(request.prompt);
  for (size_t i = 0; i < std::min(faults.size(), kMostWarnings); ++i) notify(request, "Warning: " + faults[i]);
  if (faults.size() > kMostWarnings) {
    notify(request, fmt::format("Warning: the caption has {} more faults", faults.size() - kMostWarnings));
  }
}

}  // namespace

std::string make_caption(const Request& request, ImageSize size, const Model* writer) {
  std::string prompt(trimmed(without_bom(request.prompt)));
  if (is_caption(prompt)) {
    if (!request.prompt_expansion_model.empty()) notify(request, "The prompt is a caption already, so none is written");
    warn_of_faults(request);
    return prompt;
  }
  if (writer != nullptr) {
    if (std::optional<std::string> caption = write(*writer, request, size)) return std::move(*caption);
  }
  return request.auto_json_caption ? wrap(prompt) : request.prompt;
}

}  // namespace impasto::image
