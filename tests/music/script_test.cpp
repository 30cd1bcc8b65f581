// The metadata's rules, against a model whose wishes the test writes down.

#include "music/script.hpp"

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "engine/engine.hpp"
#include "music/tiny_planner.hpp"

namespace impasto::music {
namespace {

const Tokens& tiny_tokens() {
  static const Tokens kTokens(test::tiny_planner().model().engine()->model());
  return kTokens;
}

/// After each cue it wants to write a text, and then the last token of that for ever. If that is not allowed, it draws
/// the highest ASCII character that is.
class WishfulModel : public ReplyListener, public Redrawer {
 public:
  using Wishes = std::map<std::string, std::string>;

  explicit WishfulModel(Wishes wishes) : wishes_(std::move(wishes)) {}

  std::string write(const Request& request, Sequel sequel) {
    Script script = make_script(tiny_tokens(), request, sequel);
    const Task task{.prompt = {0}};
    Reply reply(task, tiny_tokens().stops(), script.most_ruled_tokens() + script.most_free_tokens, *this);
    const std::unique_ptr<Decoder> decoder = make_script_decoder(tiny_tokens(), script, task, reply);
    for (; !reply.finished(); ++passes) {
      std::vector<Span> spans;
      decoder->plan(spans);
      for (const Token token : spans.front().tokens) read(token);
      samplings.push_back(spans.front().queries.front().sampling);
      const RowSummary summary = RowSummary::certain(favorite());
      decoder->absorb({.summaries = {&summary, 1}, .redrawer = this});
    }
    trace = script.trace;
    return tiny_tokens().tokenizer().decode(reply.tokens(), false);
  }

  RowSummary redraw(int /*query*/, std::span<const uint32_t> allowed) override {
    const auto allows = [&](Token token) { return (allowed[token / 32] >> (token % 32) & 1U) != 0; };
    if (allows(favorite())) return RowSummary::certain(favorite());
    Token token = '~';
    while (!allows(token)) --token;
    return RowSummary::certain(token);
  }

  RowSummary replace(int /*query*/, std::span<const float> /*logits*/) override { return {}; }
  bool on_token(Token /*token*/, bool /*is_stop*/, const RowSummary& /*source*/,
                std::span<const float> /*logits*/) override {
    return false;
  }
  void on_draft(std::span<const DraftPosition> /*positions*/, int /*step*/, int /*total_steps*/) override {}
  void on_block_end() override {}

  int passes = 0;
  std::vector<Sampling> samplings;
  std::vector<std::string> trace;

 private:
  Token favorite() const { return wish_[std::min(written_, wish_.size() - 1)]; }

  void read(Token token) {
    text_ += tiny_tokens().tokenizer().bytes(token);
    ++written_;
    for (const auto& [cue, wish] : wishes_) {
      if (!text_.ends_with("\n" + cue)) continue;
      wish_ = tiny_tokens().encode(wish);
      written_ = 0;
    }
  }

  Wishes wishes_;
  std::string text_;
  std::vector<Token> wish_ = {'\n'};
  size_t written_ = 0;
};

WishfulModel wishing(WishfulModel::Wishes wishes = {}) {
  wishes.merge(WishfulModel::Wishes{{"bpm:", " 30\n"},
                                    {"caption:", " Slow\nd"},
                                    {"duration:", " 100\n"},
                                    {"genres:", " folk\n"},
                                    {"keyscale:", " F♯ minor\n"},
                                    {"language:", " yue\n"},
                                    {"timesignature:", " 3\n"},
                                    {"</think>", "\nLa<|im_end|>"}});
  return WishfulModel(std::move(wishes));
}

Metadata metadata_for(WishfulModel::Wishes wishes, const Request& request = {}) {
  return parse_output(wishing(std::move(wishes)).write(request, Sequel::lyrics)).metadata;
}

TEST(Script, APlanEndsTheTurnInPlaceOfTheReasoning) {
  EXPECT_EQ(wishing().write({}, Sequel::codes),
            "<think>\nbpm: 30\ncaption: Slow\nduration: 100\nkeyscale: F♯ minor\nlanguage: yue\ntimesignature: 3\n"
            "<|im_end|>");
}

TEST(Script, LyricsFollowAllFieldsAndHoldNoCodes) {
  EXPECT_EQ(wishing({{"</think>", "\nLa<|audio_code_1|><|audio_code_65000|><|endoftext|>"}}).write({}, Sequel::lyrics),
            "<think>\nbpm: 30\ncaption: Slow\nduration: 100\ngenres: folk\nkeyscale: F♯ minor\nlanguage: yue\n"
            "timesignature: 3\n</think>\nLa~~<|endoftext|>");
  EXPECT_TRUE(wishing().write({.stop_at_reasoning = true}, Sequel::lyrics).ends_with("timesignature: 3\n<|im_end|>"));
  EXPECT_TRUE(wishing({{"</think>", "a"}}).write({.max_tokens = 3}, Sequel::lyrics).ends_with("</think>aaa"));
}

TEST(Script, GivenValuesTakeNoPassAndSkippedFieldsAreAbsent) {
  WishfulModel model = wishing();
  const Request request{.bpm = 120,
                        .duration = 30.5,
                        .keyscale = "C major",
                        .language = "pa",
                        .fixed_caption = "Mine",
                        .use_cot_language = false};
  EXPECT_EQ(model.write(request, Sequel::codes),
            "<think>\nbpm: 120\ncaption: Mine\nduration: 30\nkeyscale: C major\ntimesignature: 3\n<|im_end|>");
  EXPECT_EQ(model.passes, 1);
}

TEST(Script, ClosedFieldsStayInRange) {
  const Metadata metadata = metadata_for(
      {{"bpm:", " 301\n"}, {"duration:", " 250\n"}, {"keyscale:", " H dorian\n"}, {"timesignature:", " 5\n"}},
      {.max_duration = 240});
  EXPECT_EQ(metadata.bpm, "300");
  EXPECT_EQ(metadata.duration, "25");
  EXPECT_EQ(metadata.keyscale, "G minor");
  EXPECT_EQ(metadata.timesignature, "6");
}

TEST(Script, AFoldedCaptionKeepsTheLaterFields) {
  const Metadata metadata = metadata_for({{"caption:", " One\n  two: 2\n\tthree\nd"}});
  EXPECT_EQ(metadata, (Metadata{"30", "One two: 2 three", "100", "folk", "F♯ minor", "yue", "3"}));
}

TEST(Script, TheModelCannotNameTheFieldAfterTheCaption) {
  EXPECT_EQ(metadata_for({{"caption:", " One\nlanguage: en\n"}}, {.duration = 45}).duration, "45");
}

TEST(Script, ACaptionHasNoMarkersAndAnEnd) {
  EXPECT_EQ(metadata_for({{"caption:", " a`<|im_end|></think><|audio_code_1|><|audio_code_65000|>\nd"}}).caption,
            "a~~~~~");
  EXPECT_EQ(metadata_for({{"caption:", "x"}}).caption, std::string(512, 'x'));
  EXPECT_EQ(metadata_for({{"caption:", "\n\nd"}}).caption, "~");
}

TEST(Script, GenresComeFromTheListIfThereIsOne) {
  const Request listed{.genres_vocab = "# Styles\nPop\npop ROCK\n\npopular\nzouk é\n"};
  for (const std::string genre : {"pop", "pop rock", "popular", "zouk é"}) {
    EXPECT_EQ(metadata_for({{"genres:", " " + genre + "\n"}}, listed).genres, genre);
  }
  EXPECT_EQ(metadata_for({{"genres:", " pop punk\n"}}, listed).genres, "pop rock");
  EXPECT_EQ(metadata_for({{"genres:", " # styles\n"}}, listed).genres, "zouk é");
  EXPECT_EQ(metadata_for({{"genres:", "\n"}}).genres, "~");
  EXPECT_EQ(metadata_for({{"genres:", "x"}}).genres, std::string(128, 'x'));
}

TEST(Script, WithoutConstraintsTheReasoningIsFree) {
  WishfulModel model(WishfulModel::Wishes{{"", "x</think>y"}});
  EXPECT_EQ(model.write({.use_constrained_decoding = false}, Sequel::codes), "\nx</think><|im_end|>");
}

TEST(Script, APhasesTemperatureComesBeforeTheFilters) {
  WishfulModel model = wishing();
  model.write({.temperature = 0.7F, .metadata_temperature = 0.2F}, Sequel::lyrics);
  const auto temperatures = [](const Sampling& sampling) {
    return std::pair(sampling.temperature, sampling.draw_temperature);
  };
  EXPECT_EQ(temperatures(model.samplings.front()), std::pair(0.2F, 1.0F));
  EXPECT_EQ(temperatures(model.samplings.back()), std::pair(1.0F, 0.7F));
}

TEST(Script, ATraceSaysWhyEachTokenWasTaken) {
  WishfulModel model = wishing({{"timesignature:", " 5\n"}});
  model.write({.trace = true}, Sequel::codes);
  const auto has = [&](std::string_view start, std::string_view end) {
    return std::ranges::any_of(model.trace,
                               [&](const std::string& line) { return line.starts_with(start) && line.ends_with(end); });
  };
  EXPECT_TRUE(has("bpm: token 58 ", "is forced"));
  EXPECT_TRUE(has("bpm: token 51 ", "is chosen"));
  EXPECT_TRUE(has("caption: token 100 ", "the value ends"));
  EXPECT_TRUE(has("timesignature: token 54 ", "the favorite is not allowed"));
}

}  // namespace
}  // namespace impasto::music
