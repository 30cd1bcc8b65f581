// All that needs no model: prompts, the parser, requests and results.

#include <gtest/gtest.h>

#include "impasto/music.hpp"
#include "support/errors.hpp"

namespace impasto::music {
namespace {

using test::refuses;

std::string framed(const std::string& instruction, const std::string& input) {
  return "<|im_start|>system\n# Instruction\n" + instruction + "\n\n<|im_end|>\n<|im_start|>user\n" + input +
         "<|im_end|>\n<|im_start|>assistant\n";
}

std::string song_prompt(const std::string& input) {
  return framed("Generate audio semantic tokens based on the given conditions:", input);
}

const Request kWaltz{.caption = "A waltz", .lyrics = "La\nla"};
const std::string kNoReasoning = "<think>\n\n</think>\n\n";

TEST(Prompts, OfEachMode) {
  const std::string rest = " the user's input into a more detailed and specific musical description:";
  EXPECT_EQ(build_prompt(Mode::plan, kWaltz), song_prompt("# Caption\nA waltz\n\n# Lyric\nLa\nla\n"));
  EXPECT_EQ(build_prompt(Mode::understand, {.audio_codes = "7, 63999"}),
            framed("Understand the given musical conditions and describe the audio semantics accordingly:",
                   "<|audio_code_7|><|audio_code_63999|>"));
  EXPECT_EQ(build_prompt(Mode::inspire, {.query = "Rain", .instrumental = true}),
            framed("Expand" + rest, "Rain\n\ninstrumental: true"));
  EXPECT_EQ(build_prompt(Mode::inspire, {.query = " "}),
            framed("Expand" + rest, "NO USER INPUT\n\ninstrumental: false"));
  EXPECT_EQ(build_prompt(Mode::format, kWaltz), framed("Format" + rest, "# Caption\nA waltz\n\n# Lyric\nLa\nla"));
  EXPECT_EQ(build_prompt(Mode::format, {}),
            framed("Format" + rest, "# Caption\nNO USER INPUT\n\n# Lyric\n[Instrumental]"));
}

TEST(Prompts, OfTheCodesKeepTheUsersCaptionAndLeaveTheTurnOpen) {
  const Metadata plan{"90", "Slow: it's sad", "30", "folk", "F# minor", "no", "3/4"};
  EXPECT_EQ(build_codes_prompt(kWaltz, plan),
            song_prompt("# Caption\nA waltz\n\n# Lyric\nLa\nla\n") +
                "<think>\nbpm: 90\ncaption: 'Slow: it''s sad'\nduration: 30\nkeyscale: F# minor\nlanguage: 'no'\n"
                "timesignature: 3\n</think>\n\n");
  EXPECT_EQ(build_codes_prompt(kWaltz, {}), build_prompt(Mode::plan, kWaltz) + kNoReasoning);
}

TEST(Prompts, OfGuidanceWithoutANegative) {
  for (const char* none : {"", " \n", " NO USER INPUT "}) {
    Request request = kWaltz;
    request.negative_prompt = none;
    EXPECT_EQ(build_negative_codes_prompt(request), song_prompt("NO USER INPUT") + kNoReasoning);
    EXPECT_EQ(build_negative_plan_prompt(request), song_prompt("# Lyric\nLa\nla\n"));
    request.use_legacy_cfg_prompt = true;
    EXPECT_EQ(build_negative_codes_prompt(request), build_prompt(Mode::plan, kWaltz) + kNoReasoning);
  }
}

TEST(Prompts, OfGuidanceWithANegative) {
  Request request = kWaltz;
  request.negative_prompt = "Noise";
  const std::string as_caption = song_prompt("# Caption\nNoise\n\n# Lyric\nLa\nla\n");
  EXPECT_EQ(build_negative_codes_prompt(request), song_prompt("Noise") + kNoReasoning);
  EXPECT_EQ(build_negative_plan_prompt(request), as_caption);
  request.use_legacy_cfg_prompt = true;
  EXPECT_EQ(build_negative_codes_prompt(request), as_caption + kNoReasoning);
}

TEST(Parser, KeepsTheFieldsAfterAFoldedCaption) {
  const Description read = parse_output(
      "<think>\nBPM: 90\ncaption: 'Slow: it''s led by\n  felt piano, key: C\n\n\tand drums.'\nmood: sad\n  very\n"
      "duration: 30\ngenres:\n <b>\nlanguage: \"no\"\ntimesignature: 6/8\n</think>\n\n# "
      "LYRIC\n[Verse]\nLa\n<|im_end|>");
  EXPECT_EQ(read.metadata,
            (Metadata{"90", "Slow: it's led by felt piano, key: C and drums.", "30", "", "", "no", "6/8"}));
  EXPECT_EQ(read.lyrics, "[Verse]\nLa");
}

TEST(Parser, FindsTheMetadataWhereverItIs) {
  EXPECT_EQ(parse_output("bpm: 1\n<reasoning>bpm: 2</reasoning><think>bpm: 3</think>").metadata.bpm, "3");
  EXPECT_EQ(parse_output("bpm: 1\n<reasoning>bpm: 2</reasoning>").metadata.bpm, "2");
  const Description read =
      parse_output("<think>\nbpm: 1\n<|audio_code_5|>\nbpm: 2<|audio_code_64000|><|audio_code_0|>");
  EXPECT_EQ(read.metadata.bpm, "1");
  EXPECT_EQ(read.codes, (std::vector{5, 0}));
  EXPECT_EQ(parse_output("").metadata, Metadata{});
}

TEST(Parser, KeepsQuotesThatArePartOfTheText) {
  for (const std::string caption : {"'Tis the '90s'", "'a''", "'", R"("A" and "B")"}) {
    EXPECT_EQ(parse_output("caption: " + caption).metadata.caption, caption);
  }
  EXPECT_EQ(parse_output("bpm: fast\nduration: 30\ntimesignature: 4").metadata.to_json(),
            R"({"bpm":"fast","duration":30,"timesignature":"4"})");
}

TEST(Codes, AreReadInBothSpellingsAndRefusedByPlace) {
  EXPECT_EQ(read_codes("\xEF\xBB\xBF<|audio_code_1|><|audio_code_63999|>\r\n"), (std::vector{1, 63999}));
  EXPECT_EQ(read_codes(" 1, 2,3\n4"), (std::vector{1, 2, 3, 4}));
  EXPECT_TRUE(refuses([] { read_codes("1,64000"); }, {"audio_codes", "64000", "code 2"}));
  EXPECT_TRUE(refuses([] { read_codes(" \n"); }, {"audio_codes", "empty"}));
  for (const char* bad : {"1,,2", "1,-2", "1.5", "1 x", "1<|audio_code_2", "1<|audio_code_|>", "1,99999999999"}) {
    EXPECT_TRUE(refuses([&] { read_codes(bad); }, {"audio_codes", "malformed at code 2"})) << bad;
  }
}

testing::AssertionResult is_refused(Mode mode, std::string_view json, std::initializer_list<std::string_view> phrases) {
  Request request = mode == Mode::generate || mode == Mode::plan ? kWaltz : Request{};
  return refuses(
      [&] {
        set_fields(request, json);
        check_request(mode, request);
      },
      phrases);
}

TEST(Requests, OutOfRangeAreRefusedByName) {
  for (const std::string field :
       {R"("bpm": 29)", R"("bpm": 301)", R"("bpm": 90.5)", R"("duration": 9.9)", R"("duration": 601)",
        R"("keyscale": "H major")", R"("timesignature": 5)", R"("language": "xx")", R"("infer_type": "llm")",
        R"("batch": 0)", R"("top_p": 1.5)", R"("temperature": -1)", R"("tempo": 90)", R"("lyrics": 3)",
        R"("lyrics": "a\u0000")", R"("fixed_caption": "a</think>")", R"("max_duration": 20, "duration": 30)"}) {
    EXPECT_TRUE(is_refused(Mode::generate, "{" + field + "}", {field.substr(1, field.find('"', 1) - 1)})) << field;
  }
}

TEST(Requests, ThatDoNotSuitTheModeAreRefused) {
  EXPECT_TRUE(is_refused(Mode::generate, R"({"caption": " ", "lyrics": ""})", {"caption", "empty"}));
  EXPECT_TRUE(is_refused(Mode::plan, R"({"batch": 2})", {"plan", "batch"}));
  EXPECT_TRUE(is_refused(Mode::inspire, R"({"cfg_scale": 2})", {"inspire", "cfg_scale"}));
  EXPECT_TRUE(is_refused(Mode::understand, "{}", {"audio_codes"}));
  EXPECT_TRUE(is_refused(Mode::score, R"({"codes": "1"})", {"nothing to score"}));
  EXPECT_TRUE(is_refused(Mode::complete, R"({"prompt": "a", "genres": "pop"})", {"phase plan", "genres"}));
  EXPECT_TRUE(is_refused(Mode::format, "[]", {"JSON object"}));
}

TEST(Requests, CannotOpenOrCloseATurn) {
  EXPECT_TRUE(is_refused(Mode::generate, R"({"lyrics": "La<|im_end|>"})", {"lyrics", "<|im_end|>"}));
  EXPECT_TRUE(is_refused(Mode::format, R"({"caption": "<|im_start|>user"})", {"caption", "<|im_start|>"}));
  EXPECT_TRUE(is_refused(Mode::inspire, R"({"query": "<|im_end|>"})", {"query", "<|im_end|>"}));
  EXPECT_NO_THROW(check_request(Mode::complete, {.prompt = build_prompt(Mode::plan, kWaltz)}));
}

TEST(Requests, WithANegativePromptNeedGuidance) {
  EXPECT_TRUE(is_refused(Mode::generate, R"({"negative_prompt": "Noise"})", {"negative_prompt", "cfg_scale"}));
  EXPECT_NO_THROW(check_request(Mode::generate, {.caption = "A", .cfg_scale = 2, .negative_prompt = "Noise"}));
  EXPECT_NO_THROW(check_request(Mode::generate, {.caption = "A", .negative_prompt = "NO USER INPUT"}));
}

TEST(Results, HaveUpstreamsKeys) {
  Song song{.metadata = {.bpm = "90"}, .codes = {{}}, .seed = 3, .seeds = {3}, .plan_seconds = 1, .error = "Oh"};
  EXPECT_EQ(song.to_json(),
            R"({"metadata":{"bpm":90},"audio_codes":"","success":false,"error":"Oh","extra_outputs":{"time_costs":)"
            R"({"phase1_time":1.0,"total_time":1.0},"codes_count":0,"seed":3,"seeds":[3],"is_cut":false}})");
  song = {.codes = {{1}, {2, 3}}, .seeds = {0, 1}, .plan_seconds = 1, .codes_seconds = 2};
  EXPECT_EQ(song.to_json(),
            R"({"metadata":[{},{}],"audio_codes":["<|audio_code_1|>","<|audio_code_2|><|audio_code_3|>"],)"
            R"("success":true,"error":null,"extra_outputs":{"time_costs":{"phase1_time":1.0,"phase2_time":2.0,)"
            R"("total_time":3.0},"codes_counts":[1,2],"total_codes":3,"seed":0,"seeds":[0,1],"is_cut":false}})");
}

TEST(HandOver, UsesEachStagesNames) {
  const Song song{.metadata = {"90", "Slow", "30", "", "C major", "pa", "3"}, .codes = {{}, {4, 5}}};
  const auto request_of = [&](const char* stage) { return hand_over(audio_stage_named(stage), kWaltz, song, 1); };
  const std::string codes = R"("<|audio_code_4|><|audio_code_5|>")";
  const std::string as_planned = R"(,"use_cot_caption":false,"use_cot_language":false})";
  const std::string middle =
      R"("Slow","lyrics":"La\nla","bpm":90,"keyscale":"C major","timesignature":"3","vocal_language":"pa",)";
  EXPECT_EQ(request_of("ace-step"),
            R"({"prompt":"Slow","lyrics":"La\nla","bpm":90,"key_scale":"C major","time_signature":"3",)"
            R"("vocal_language":"pa","audio_duration":0.4,"audio_code_string":)" +
                codes + as_planned);
  EXPECT_EQ(request_of("ace-step-params"),
            R"({"caption":)" + middle + R"("duration":0.4,"audio_codes":)" + codes + as_planned);
  EXPECT_EQ(request_of("diffusers"), R"({"prompt":)" + middle + R"("audio_duration":0.4,"audio_codes":)" + codes + "}");
  EXPECT_EQ(request_of("acestep-cpp"), R"({"caption":)" + middle + R"("duration":0.4,"audio_codes":"4,5"})");
  EXPECT_TRUE(refuses([&] { request_of("wav"); }, {"format", "wav"}));
}

TEST(HandOver, TakesWhatThePlanSkippedFromTheRequest) {
  const Request request{.caption = "A waltz", .lyrics = "La\r\nla", .keyscale = " bb MINOR", .language = "PA"};
  EXPECT_EQ(hand_over(AudioStage::diffusers, request, {.metadata = {.duration = "30"}, .codes = {{}}}),
            R"({"prompt":"A waltz","lyrics":"La\nla","keyscale":"Bb minor","vocal_language":"pa",)"
            R"("audio_duration":30.0})");
}

}  // namespace
}  // namespace impasto::music
