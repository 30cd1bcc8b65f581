#include <iostream>
#include <iterator>
#include <utility>

#include <unistd.h>

#include "cli/console.hpp"
#include "cli/generation_flags.hpp"
#include "cli/interrupt.hpp"
#include "cli/live_view.hpp"
#include "cli/load_flags.hpp"
#include "core/error.hpp"
#include "core/utf8.hpp"
#include "impasto/model.hpp"

namespace impasto::cli {
namespace {

struct GenerateCommand {
  LoadOptions load;
  GenerationOptions options;
  std::vector<std::string> prompts;
  std::optional<std::string> prompt_file;
  std::optional<std::string> system;
  bool raw = false;
  bool chat = false;
  bool describe_schema = false;
  bool json = false;
  bool verbose = true;
  bool live_view = true;
  bool is_text = true;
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

std::vector<Message> opening_messages(const GenerateCommand& command) {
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
  std::vector<Message> messages;
  if (command.system) {
    require_utf8(*command.system, "--system");
    messages.push_back({"system", *command.system});
  }
  for (std::string& prompt : prompts) {
    require_utf8(prompt, "--prompt");
    messages.push_back({"user", std::move(prompt)});
  }
  return messages;
}

std::string statistics(const GenerationResult& result) {
  std::string lines = result.text.empty() ? "No text generated for this prompt\n" : "";
  const auto out = std::back_inserter(lines);
  fmt::format_to(out, "Prompt: {} tokens, {:.3f} tokens-per-sec\n", result.prompt_tokens, result.prompt_tps);
  fmt::format_to(out, "Generation: {} tokens, {:.3f} tokens-per-sec\n", result.generation_tokens,
                 result.generation_tps);
  if (const auto& diffusion = result.diffusion) {
    fmt::format_to(out, "Diffusion: {} steps, {:.2f} tokens per step, {:.3f} work tokens-per-sec\n",
                   diffusion->denoising_steps, diffusion->tokens_per_forward, diffusion->work_tps);
  }
  if (const auto& rolling = result.rolling) {
    fmt::format_to(out, "Rolling: {:.2f} tokens per commit, {} jumps, ended by {}\n", rolling->average_commit_len,
                   rolling->jump_count, rolling->stop_reason.empty() ? "Ctrl-C" : rolling->stop_reason);
  }
  if (const auto& constraint = result.constraint) {
    fmt::format_to(out, "Constraint: {} repairs, {} extra steps\n", constraint->repairs, constraint->extra_steps);
  }
  fmt::format_to(out, "Peak memory: {:.3f} GB\n", result.peak_memory);
  return lines;
}

bool wants_live_view(const GenerateCommand& command, const Model& model) {
  const GenerationOptions& options = command.options;
  if (command.json || model.decoder_for(options) == DecoderKind::autoregressive || !can_redraw()) return false;
  return options.diffusion_show_unmasking || (command.live_view && command.verbose);
}

class Session {
 public:
  explicit Session(GenerateCommand command)
      : command_(std::move(command)),
        messages_(opening_messages(command_)),
        model_(Model::load(command_.load)),
        is_live_(wants_live_view(command_, model_)) {
    if (is_live_) command_.options.diffusion_show_unmasking = true;
    if (command_.verbose)
      print_aside(fmt::format("Device: {}, {} weights\n", model_.info().device, model_.info().weight_format));
  }

  int answer_once() {
    if (!command_.raw && messages_.size() == 1 && !model_.processor().has_chat_template()) {
      print_aside("This model has no chat template, so it continues the prompt as with --raw\n");
      command_.raw = true;
    }
    const std::string prompt = render(messages_);
    Generation generation = start(prompt, {});
    if (command_.verbose) print_aside(fmt::format("{}Prompt: {}\n", kRule, prompt));
    const GenerationResult result = print_reply(generation);
    if (command_.verbose) print_aside(fmt::format("{}{}", kRule, statistics(result)));
    return result.finish_reason == FinishReason::cancelled ? kInterruptedStatus : 0;
  }

  int converse() {
    const Conversation conversation;
    while ((!messages_.empty() && messages_.back().role == "user") || read_turn()) {
      try {
        Generation generation = start(render(messages_), conversation);
        messages_.push_back({"assistant", print_reply(generation, "Assistant: ").text});
      } catch (const Error& error) {
        // Someone at the keyboard can say it another way; a script must learn that a turn was lost.
        if (!is_terminal(STDIN_FILENO) || error.kind() != ErrorKind::invalid_argument) throw;
        print_aside(fmt::format("impasto: {}\n", error.what()));
        while (!messages_.empty() && messages_.back().role == "user") messages_.pop_back();
      }
    }
    return 0;
  }

 private:
  bool read_turn() {
    print_aside("User: ");
    std::string line;
    if (!std::getline(std::cin, line)) print_aside("\n");
    if (line.ends_with('\r')) line.pop_back();
    messages_.push_back({"user", with_schema(command_, clean_text(line))});
    return !messages_.back().content.empty();
  }

  std::string render(std::span<const Message> messages) const {
    if (command_.raw) return messages.front().content;
    return model_.processor().apply_chat_template(messages, {.enable_thinking = command_.options.enable_thinking});
  }

  /// The negative prompt takes the place of the last message, in the same frame.
  std::vector<Token> encode_negative_prompt(const std::string& text) const {
    std::vector<Message> messages = messages_;
    messages.back().content = text;
    return model_.processor().encode(render(messages), command_.raw);
  }

  Generation start(const std::string& prompt, std::optional<Conversation> conversation) const {
    Request request{.prompt = model_.processor().encode(prompt, command_.raw),
                    .options = command_.options,
                    .conversation = std::move(conversation),
                    .progress = command_.load.source.progress,
                    .notice = command_.load.source.notice};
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
  std::vector<Message> messages_;
  Model model_;
  bool is_live_;
};

int run(GenerateCommand command) {
  attach_console(command.load.source, command.verbose);
  check_option_values(command.options);  // before a download, not after it
  if ((command.options.logprobs || command.options.top_logprobs) && !command.json) {
    fail(ErrorKind::invalid_argument, "logprobs are printed only with --json; add it");
  }
  const bool is_chat = command.chat;
  Session session(std::move(command));
  return is_chat ? session.converse() : session.answer_once();
}

void define(const Flags& flags) {
  const auto command = std::make_shared<GenerateCommand>();
  const Flag prompt = flags.words("--prompt", Words::many, "What to answer; each value is a message of its own");
  flags.value("--prompt-file", command->prompt_file, "Reads the prompt from a file; - is standard input")
      .excludes(prompt);
  const Flag system = flags.value("--system", command->system, "A system message");
  const Flag chat = flags.toggle("--chat", command->chat, "Converses, a line at a time, until an empty line");
  flags.toggle("--raw", command->raw, "Continues the prompt as it is, with no chat template")
      .excludes(system)
      .excludes(chat);
  flags.toggle("--describe-schema", command->describe_schema,
               "Adds the JSON schema to the last message; otherwise the model never sees it");
  flags.toggle("--json", command->json, "Prints the result as one JSON object");
  flags.toggle("--verbose,!--no-verbose", command->verbose, "Shows the device, the prompt and the rates (the default)");
  flags.toggle("--live,!--no-live", command->live_view,
               "Shows a diffusion canvas as it resolves, on a terminal (the default)");
  flags.choice("--output-modality", command->is_text, {{"text", true}}, {}).group("");
  add_load_flags(flags, command->load);
  add_reuse_flags(flags, command->load);
  add_generation_flags(flags);
  add_absent_flags(flags);
  flags.runs([=] {
    refuse_absent_flags(flags);
    command->prompts = flags.given("--prompt");
    command->options = read_generation_flags(flags);
    return run(*command);
  });
}

const Command kCommand("generate", "Writes a reply to a prompt", define);

}  // namespace
}  // namespace impasto::cli
