#include <iostream>
#include <utility>

#include <fmt/format.h>
#include <unistd.h>

#include "cli/chat_commands.hpp"
#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/image_commands.hpp"
#include "cli/interrupt.hpp"
#include "cli/live_view.hpp"
#include "cli/load_flags.hpp"
#include "cli/statistics.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "engine/media/early_refusal.hpp"
#include "impasto/model.hpp"
#include "media/limits.hpp"

namespace impasto::cli {
namespace {

struct GenerateCommand {
  LoadOptions load;
  GenerationOptions options;
  std::vector<std::string> prompts;
  std::vector<std::pair<MediaKind, std::string>> media;
  std::optional<std::string> prompt_file;
  std::optional<std::string> system;
  bool raw = false;
  bool chat = false;
  bool describe_schema = false;
  bool json = false;
  bool verbose = true;
  bool live_view = true;
};

constexpr std::string_view kRule = "==========\n";

/// Text as an editor on any system saved it.
std::string clean_text(std::string_view text) {
  text = without_bom(text);
  std::string clean;
  for (size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) clean += text[i];
  }
  return clean;
}

std::string read_prompt(const std::string& file) {
  std::string prompt = clean_text(read_text_file(file));
  if (prompt.find_first_not_of(" \t\n") == std::string::npos) {
    fail(ErrorKind::invalid_argument, "the prompt file {} is empty; write the prompt in it", quote(file));
  }
  return prompt;
}

/// The user's text, followed by the schema if the model is to see it.
std::string with_schema(const GenerateCommand& command, const std::string& text) {
  if (!command.describe_schema || text.empty()) return text;
  return fmt::format("{}\n\nReply with JSON that follows this schema:\n{}", text,
                     clean_text(*command.options.json_schema));
}

Transcript opening_transcript(const GenerateCommand& command) {
  std::vector<std::string> prompts = command.prompts;
  if (command.prompt_file) prompts = {read_prompt(*command.prompt_file)};
  if (prompts.empty() && !command.chat) {
    fail(ErrorKind::invalid_argument, "there is nothing to answer; give --prompt TEXT, --prompt-file FILE or --chat");
  }
  if (command.raw && prompts.size() > 1) {
    fail(ErrorKind::invalid_argument, "--raw takes one prompt, not {}; put the text in quotes", prompts.size());
  }
  if (command.describe_schema && !command.options.json_schema) {
    fail(ErrorKind::invalid_argument, "--describe-schema has nothing to describe; add --json-schema");
  }
  if (!prompts.empty()) prompts.back() = with_schema(command, prompts.back());
  Transcript transcript;
  if (command.system) {
    require_utf8(*command.system, "--system");
    transcript.add("system", *command.system);
  }
  check_media_count(command.media.size());
  for (const auto& [kind, location] : command.media) transcript.attach(Media::open(kind, location));
  for (const std::string& prompt : prompts) {
    require_utf8(prompt, "--prompt");
    if (&prompt == &prompts.back()) {
      transcript.ask(prompt);
    } else {
      transcript.add("user", prompt);
    }
  }
  return transcript;
}

std::string list_files(const std::vector<Media>& media) {
  std::vector<std::string_view> names;
  names.reserve(media.size());
  for (const Media& medium : media) names.push_back(medium.source().name());
  return media.empty() ? "" : fmt::format("Files: [{}]\n\n", fmt::join(names, ", "));
}

bool wants_live_view(const GenerateCommand& command, const Model& model) {
  const GenerationOptions& options = command.options;
  if (command.json || model.decoder_for(options) == DecoderKind::autoregressive || !can_redraw()) return false;
  return options.diffusion_show_unmasking || (command.live_view && command.verbose);
}

Model load_model(const GenerateCommand& command) {
  const Source& source = command.load.source;
  // The last is of the rarest kind. The default model is known to take pictures and video.
  if (!command.media.empty() &&
      (source.model != kDefaultVisionModel || command.media.back().first == MediaKind::audio)) {
    refuse_media_early(source, command.media.back().first);
  }
  return Model::load(command.load);
}

class Session {
 public:
  explicit Session(GenerateCommand command)
      : command_(std::move(command)),
        transcript_(opening_transcript(command_)),
        model_(load_model(command_)),
        is_live_(wants_live_view(command_, model_)) {
    if (is_live_) command_.options.diffusion_show_unmasking = true;
    for (const auto& medium : command_.media) require_input(model_.info(), medium.first);
    if (command_.verbose)
      print_aside(fmt::format("Device: {}, {} weights\n", model_.info().device, model_.info().weight_format));
  }

  int answer_once() {
    if (!command_.raw && transcript_.messages().size() == 1 && !model_.processor().has_chat_template()) {
      print_aside("This model has no chat template, so it continues the prompt as with --raw\n");
      command_.raw = true;
    }
    const std::string prompt = render(transcript_.messages());
    Generation generation = start(prompt, {});
    if (command_.verbose) print_aside(fmt::format("{}{}Prompt: {}\n", kRule, list_files(transcript_.media()), prompt));
    const GenerationResult result = print_reply(generation);
    if (command_.verbose) print_aside(fmt::format("{}{}", kRule, statistics(result)));
    return result.finish_reason == FinishReason::cancelled ? kInterruptedStatus : 0;
  }

  int converse() {
    const Conversation conversation;
    for (bool goes_on = true; goes_on;) {
      try {
        if (transcript_.awaits_reply()) {
          Generation generation = start(render(transcript_.messages()), conversation);
          transcript_.add("assistant", print_reply(generation, "Assistant: ").text);
        }
        goes_on = read_line();
      } catch (const Error& error) {
        // Someone at the keyboard can say it another way; a script must learn that a turn was lost.
        if (!is_terminal(STDIN_FILENO) || !is_about_input(error.kind())) throw;
        print_aside(fmt::format("impasto: {}\n", error.what()));
        transcript_.withdraw_questions();
      }
    }
    return 0;
  }

 private:
  static bool is_about_input(ErrorKind kind) {
    return kind == ErrorKind::invalid_argument || kind == ErrorKind::unsupported || kind == ErrorKind::not_found ||
           kind == ErrorKind::network;
  }

  /// False at the end of the chat.
  bool read_line() {
    print_aside("User: ");
    std::string line;
    if (!std::getline(std::cin, line)) print_aside("\n");
    if (line.ends_with('\r')) line.pop_back();
    line = clean_text(line);
    const ChatLine kind = obey(line, transcript_, model_.info());
    if (kind == ChatLine::question) transcript_.ask(with_schema(command_, line));
    return kind != ChatLine::end;
  }

  std::string render(std::span<const Message> messages) const {
    if (command_.raw) return messages.front().content;
    return model_.processor().apply_chat_template(messages, {.enable_thinking = command_.options.enable_thinking});
  }

  /// The negative prompt takes the place of the last message, in the same frame but with no media.
  std::vector<Token> encode_negative_prompt(const std::string& text) const {
    std::vector<Message> messages = transcript_.messages();
    for (Message& message : messages) message.attachments.clear();
    messages.back().content = text;
    return model_.processor().encode(render(messages), command_.raw);
  }

  Generation start(const std::string& prompt, std::optional<Conversation> conversation) const {
    Request request{.prompt = model_.processor().encode(prompt, command_.raw),
                    .options = command_.options,
                    .conversation = std::move(conversation),
                    .progress = command_.load.source.progress,
                    .notice = command_.load.source.notice,
                    .media = transcript_.media()};
    if (const auto text = std::exchange(request.options.negative_prompt, {})) {
      require_utf8(*text, "--negative-prompt");
      request.negative_prompt = encode_negative_prompt(*text);
    }
    return model_.stream(std::move(request));
  }

  GenerationResult print_reply(Generation& generation, const std::string& label = {}) const {
    GenerationResult result = stream_reply(generation, label);
    print_result(command_.json ? result.to_json() + "\n" : "\n");
    return result;
  }

  GenerationResult stream_reply(Generation& generation, const std::string& label) const {
    std::optional<LiveView> view;
    if (is_live_) view.emplace(command_.options.diffusion_unmasking_width, label);
    const bool is_plain = !is_live_ && !command_.json;
    if (is_plain) print_aside(label);

    const CancelOnInterrupt interrupt(generation);  // after the view, which so gets the second Ctrl-C
    GenerationResult result;
    while (std::optional<GenerationResult> event = generation.next()) {
      if (view) view->add(*event);
      if (is_plain) print_result(event->text);
      result.append(std::move(*event));
    }
    return result;
  }

  GenerateCommand command_;
  Transcript transcript_;
  Model model_;
  bool is_live_;
};

int run(GenerateCommand command) {
  attach_console(command.load.source, command.verbose);
  check_option_values(command.options);  // before a download, not after it
  if ((command.options.logprobs || command.options.top_logprobs) && !command.json) {
    fail(ErrorKind::invalid_argument, "logprobs are printed only with --json; add it");
  }
  command.load.prefix_cache.enabled = !command.options.no_prefix_cache;
  const bool is_chat = command.chat;
  Session session(std::move(command));
  return is_chat ? session.converse() : session.answer_once();
}

void read_media_flags(const Flags& flags, GenerateCommand& command) {
  for (const MediaKind kind : {MediaKind::image, MediaKind::video, MediaKind::audio}) {
    for (std::string& location : flags.given(fmt::format("--{}", name_of(kind)))) {
      command.media.emplace_back(kind, std::move(location));
    }
  }
  if (command.media.empty() || !flags.given("--model").empty()) return;
  if (!flags.given("--audio").empty()) {
    fail(ErrorKind::invalid_argument,
         "--audio has no default model; name one that hears, such as Gemma 4 E2B, with --model");
  }
  command.load.source.model = kDefaultVisionModel;
}

void define(const Flags& flags) {
  const auto command = std::make_shared<GenerateCommand>();
  const Flag prompt = flags.words("--prompt", Words::many, "What to answer; each value is a message of its own");
  flags.value("--prompt-file", command->prompt_file, "Reads the prompt from a file; - is standard input")
      .excludes(prompt);
  flags.words("--image", Words::many, "Pictures for the last message: paths, URLs or data URIs").takes("FILE");
  flags.words("--video", Words::many, "Videos, likewise").takes("FILE");
  flags.words("--audio", Words::many, "Sounds, likewise").takes("FILE");
  const Flag system = flags.value("--system", command->system, "A system message");
  const Flag chat = flags.toggle("--chat", command->chat,
                                 "Converses, a line at a time, until an empty line; /help lists its commands");
  flags.toggle("--raw", command->raw, "Continues the prompt as it is, with no chat template")
      .excludes(system)
      .excludes(chat);
  flags.toggle("--describe-schema", command->describe_schema,
               "Adds the JSON schema to the last message; otherwise the model never sees it");
  flags.toggle("--json", command->json, "Prints the result as one JSON object");
  flags.toggle("--verbose,!--no-verbose", command->verbose, "Shows the device, the prompt and the rates (the default)");
  flags.toggle("--live,!--no-live", command->live_view,
               "Shows a diffusion canvas as it resolves, on a terminal (the default)");
  add_load_flags(flags, command->load);
  add_reuse_flags(flags, command->load);
  add_generation_flags(flags);
  add_image_flags(flags, ImageUse::making);
  flags.runs([=] {
    command->prompts = flags.given("--prompt");
    if (wants_image(flags)) {
      if (command->prompt_file) command->prompts = {read_prompt(*command->prompt_file)};
      return make_image(flags, {command->load, command->prompts, command->json, command->verbose});
    }
    read_media_flags(flags, *command);
    command->options = read_generation_flags(flags);
    return run(*command);
  });
}

const Command kCommand("generate", "Writes a reply to a prompt, or makes a picture of it", define);

}  // namespace
}  // namespace impasto::cli
