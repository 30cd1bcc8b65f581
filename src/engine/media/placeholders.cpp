#include "engine/media/placeholders.hpp"

#include <algorithm>
#include <string>

#include "text/tokenizer.hpp"

namespace impasto {
namespace {

/// How many tokens come before the first special one. Text never merges across those.
size_t plain_length(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  return std::ranges::find_if(tokens, [&](Token token) { return tokenizer.is_special(token); }) - tokens.begin();
}

std::string spell(std::span<const Token> tokens, const Tokenizer& tokenizer) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.bytes(token);
  return text;
}

class Cutter {
 public:
  Cutter(std::span<const Marker> markers, const Tokenizer& tokenizer) : markers_(markers), tokenizer_(&tokenizer) {
    cut_.parts.emplace_back();
  }

  CutPrompt cut(std::span<const Token> prompt) && {
    while (!prompt.empty()) {
      const size_t count = std::max<size_t>(plain_length(prompt, *tokenizer_), 1);
      add_stretch(prompt.first(count));
      prompt = prompt.subspan(count);
    }
    drop_frames();
    return std::move(cut_);
  }

 private:
  struct Found {
    size_t offset = std::string_view::npos;
    const Marker* marker = nullptr;
  };

  Found find_in(std::string_view text) const {
    Found first;
    for (const Marker& marker : markers_) {
      const size_t offset = marker.token ? std::string_view::npos : text.find(marker.placeholder.text);
      if (offset < first.offset) first = {offset, &marker};
    }
    return first;
  }

  /// A placeholder that is plain text may share its first and last token with its neighbours.
  void add_stretch(std::span<const Token> tokens) {
    const std::string text = spell(tokens, *tokenizer_);
    std::string_view rest = text;
    for (Found found = find_in(rest); found.marker != nullptr; found = find_in(rest)) {
      add_tokens(tokenizer_->encode(rest.substr(0, found.offset), false));
      add_placeholder(*found.marker);
      rest.remove_prefix(found.offset + found.marker->placeholder.text.size());
    }
    if (rest.size() == text.size()) {
      add_tokens(tokens);
    } else {
      add_tokens(tokenizer_->encode(rest, false));
    }
  }

  void add_tokens(std::span<const Token> tokens) {
    for (const Token token : tokens) {
      const auto marker = std::ranges::find(markers_, std::optional(token), &Marker::token);
      if (marker != markers_.end()) {
        add_placeholder(*marker);
      } else {
        cut_.parts.back().push_back(token);
      }
    }
  }

  void add_placeholder(const Marker& marker) {
    cut_.kinds.push_back(marker.kind);
    cut_.parts.emplace_back();
  }

  void drop_frames() {
    for (size_t index = 0; index < cut_.kinds.size(); ++index) {
      const auto& frame = std::ranges::find(markers_, cut_.kinds[index], &Marker::kind)->placeholder.frame;
      std::vector<Token>& before = cut_.parts[index];
      std::vector<Token>& after = cut_.parts[index + 1];
      if (before.empty() || after.empty() || frame != std::pair(before.back(), after.front())) continue;
      before.pop_back();
      after.erase(after.begin());
    }
  }

  std::span<const Marker> markers_;
  const Tokenizer* tokenizer_;
  CutPrompt cut_;
};

}  // namespace

CutPrompt cut_at_placeholders(std::span<const Token> prompt, std::span<const Marker> markers,
                              const Tokenizer& tokenizer) {
  return Cutter(markers, tokenizer).cut(prompt);
}

void PromptWriter::add_tokens(std::span<const Token> tokens) {
  const size_t plain = plain_length(tokens, *tokenizer_);
  size_t seam = tokens_.size();
  while (plain > 0 && seam > settled_ && !tokenizer_->is_special(tokens_[seam - 1])) --seam;
  if (seam < tokens_.size()) {
    const std::string text =
        spell(std::span(tokens_).subspan(seam), *tokenizer_) + spell(tokens.first(plain), *tokenizer_);
    const std::vector<Token> merged = tokenizer_->encode(text, false);
    tokens_.resize(seam);
    tokens_.insert(tokens_.end(), merged.begin(), merged.end());
    tokens = tokens.subspan(plain);
  }
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void PromptWriter::add_text(std::string_view text) { add_tokens(tokenizer_->encode(text, false)); }

int PromptWriter::add_fillers(Token filler, int count) {
  const auto first = static_cast<int>(tokens_.size());
  tokens_.insert(tokens_.end(), count, filler);
  settled_ = tokens_.size();
  return first;
}

}  // namespace impasto
