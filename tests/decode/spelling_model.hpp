#pragma once

#include <array>
#include <memory>
#include <string>

#include "decode/scripted_model.hpp"
#include "grammar/matcher.hpp"

namespace impasto::test {

/// A decoder with a kind of model that it runs. Canvases and blocks have 8 positions.
struct Writer {
  std::string_view name;
  DecoderKind decoder;
  std::string_view model_type;
};

inline constexpr std::array<Writer, 7> kWriters = {{
    {"autoregressive", DecoderKind::autoregressive, "llama"},
    {"block", DecoderKind::block, "diffusion_gemma"},
    {"masked", DecoderKind::masked, "a2d-qwen3"},
    {"masked_with_editing", DecoderKind::masked, "llada2_moe"},
    {"masked_whole_sequence", DecoderKind::masked, "llada"},
    {"rolling", DecoderKind::rolling, "diffusion_gemma"},
    {"rolling_masked", DecoderKind::rolling, "a2d-qwen3"},
}};

const Writer& writer_named(std::string_view name);

/// A scripted model whose tokens spell something: ids 9 to 255 their own byte, and later ones bits of JSON.
class SpellingModel : public ScriptedModel {
 public:
  explicit SpellingModel(const Writer& writer);

  void constrain(const grammar::Grammar& grammar);
  /// The reply's text, in which a marker below 9 stands as its own byte.
  std::string write(const std::function<RowSummary(const Question&)>& script);

  static const grammar::Vocabulary& vocabulary();

 private:
  DecoderKind decoder_;
  std::unique_ptr<grammar::Matcher> matcher_;
};

}  // namespace impasto::test
