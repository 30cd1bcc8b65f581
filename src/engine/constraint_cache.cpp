#include "engine/constraint_cache.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"

namespace impasto {
namespace {

int count_constraints(const GenerationOptions& options) {
  return static_cast<int>(std::ranges::count(std::array{options.json_schema.has_value(), options.regex.has_value(),
                                                        !options.choice.empty(), options.grammar.has_value()},
                                             true));
}

std::string key_of(const GenerationOptions& options) {
  std::string key = options.any_key_order ? "any order" : "";
  const auto add = [&](char kind, std::string_view text) { key += fmt::format("{}{}:{}", kind, text.size(), text); };
  if (options.json_schema) add('s', *options.json_schema);
  if (options.regex) add('r', *options.regex);
  if (options.grammar) add('g', *options.grammar);
  for (const std::string& choice : options.choice) add('c', choice);
  if (const auto& calling = options.tool_calling) {
    add('t', fmt::format("{} {} {}", static_cast<int>(calling->format), calling->is_required, calling->is_parallel));
    for (const Tool& tool : calling->tools) {
      add('n', tool.name);
      add('p', tool.parameters);
    }
  }
  return key;
}

}  // namespace

std::shared_ptr<const grammar::Vocabulary> make_vocabulary(const Tokenizer& tokenizer, int size,
                                                           std::span<const Token> unspelled,
                                                           std::span<const std::string_view> markers) {
  std::vector<std::string_view> spellings(size);
  for (Token token = 0; token < size; ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (!tokenizer.is_special(token) || std::ranges::count(markers, bytes) > 0) spellings[token] = bytes;
  }
  for (const Token token : unspelled) spellings[token] = {};
  return std::make_shared<const grammar::Vocabulary>(spellings);
}

bool has_constraint(const GenerationOptions& options) { return options.tool_calling || count_constraints(options) > 0; }

grammar::Grammar compile_constraint(const GenerationOptions& options) {
  check_option_values(options);
  if (options.tool_calling) {
    if (count_constraints(options) > (options.json_schema ? 1 : 0)) {
      fail(ErrorKind::invalid_argument, "tools do not go with regex, choice or grammar; leave one of them out");
    }
    return grammar::Grammar::tool_calls(*options.tool_calling, options.json_schema, options.any_key_order);
  }
  if (count_constraints(options) != 1) {
    fail(ErrorKind::invalid_argument, "give exactly one of json_schema, regex, choice and grammar");
  }
  if (options.json_schema) return grammar::Grammar::json_schema(*options.json_schema, options.any_key_order);

  if (options.regex) return grammar::Grammar::regex(*options.regex);
  return options.grammar ? grammar::Grammar::gbnf(*options.grammar) : grammar::Grammar::choice(options.choice);
}

ConstraintCache::Lease ConstraintCache::lease(const GenerationOptions& options) {
  if (!model_->text)
    fail(ErrorKind::invalid_argument, "a constraint needs a tokenizer; put tokenizer.json beside the config");
  std::string key = key_of(options);
  std::unique_ptr<Entry> entry = take(key);
  if (!entry) {
    entry = std::make_unique<Entry>(Entry{std::move(key), compile_constraint(options)});
    entry->matcher = std::make_unique<grammar::Matcher>(entry->grammar, vocabulary_for(options));
  }
  return {entry.release(), [this](Entry* used) { put_back(std::unique_ptr<Entry>(used)); }};
}

std::shared_ptr<const grammar::Vocabulary> ConstraintCache::vocabulary_for(const GenerationOptions& options) {
  constexpr ToolMarkers kQwen = markers_of(ToolFormat::qwen);
  constexpr ToolMarkers kGemma = markers_of(ToolFormat::gemma4);
  // Gemma 4 may open its free text with an empty thought, even when it was not asked to think.
  constexpr std::array<std::string_view, 7> kMarkers = {kQwen.open,   kQwen.close,  kGemma.open, kGemma.close,
                                                        kGemma.quote, "<|channel>", "<channel|>"};
  LazyVocabulary& lazy = options.tool_calling ? for_tools_ : for_documents_;
  std::call_once(lazy.built, [&] {
    std::vector<Token> unspelled = model_->stop_tokens;
    if (model_->facts.mask_token) unspelled.push_back(*model_->facts.mask_token);
    lazy.vocabulary = make_vocabulary(model_->text->tokenizer(), model_->facts.vocabulary, unspelled,
                                      std::span(kMarkers).first(options.tool_calling ? kMarkers.size() : 0));
  });
  return lazy.vocabulary;
}

std::unique_ptr<ConstraintCache::Entry> ConstraintCache::take(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(idle_, [&](const auto& entry) { return entry->key == key; });
  if (found == idle_.end()) return nullptr;
  std::unique_ptr<Entry> entry = std::move(*found);
  idle_.erase(found);
  return entry;
}

void ConstraintCache::put_back(std::unique_ptr<Entry> entry) {
  const std::scoped_lock lock(mutex_);
  idle_.push_front(std::move(entry));
  size_t bytes = 0;
  auto end = idle_.begin();
  for (size_t kept = 0; end != idle_.end() && kept < kMostEntries; ++end, ++kept) {
    bytes += (*end)->key.size() + (*end)->matcher->bytes_held();
    if (bytes > kMostBytes) break;
  }
  idle_.erase(end, idle_.end());
}

}  // namespace impasto
