#pragma once

#include <span>
#include <vector>

#include "decode/decoder.hpp"

namespace impasto {

/// The unconditional branch of classifier-free guidance: the same reply after another prompt. It follows any decoder by
/// mirroring its spans, with every position moved by the difference between the two prompts' lengths.
class Guidance {
 public:
  /// The negative prompt must not be empty, and must outlive it.
  Guidance(int prompt_size, std::span<const Token> negative_prompt, float scale);

  float scale() const { return scale_; }

  void mirror(std::span<const Span> spans);
  /// The twin of one of those spans, with a query for each of its queries. It is empty for a canvas, whose state is not
  /// mirrored, and for a part of the prompt that the negative one is too short to have.
  const Span& twin(size_t index) const { return twins_[index].span; }

 private:
  struct Twin {
    std::vector<Token> tokens;
    std::vector<Query> queries;
    Span span;
  };

  void mirror(const Span& span, Twin& twin) const;

  std::span<const Token> negative_prompt_;
  int shift_;
  float scale_;
  std::vector<Twin> twins_;
};

}  // namespace impasto
