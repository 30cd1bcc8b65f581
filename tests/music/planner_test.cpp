// Whole calls on random weights, among them the faults that users of other planners have met.

#include <algorithm>
#include <future>

#include <gtest/gtest.h>

#include "impasto/music.hpp"
#include "music/tiny_planner.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto::music {
namespace {

using test::refuses;
using test::tiny_planner;

/// Random logits are nearly flat. At this temperature the model and the seed both matter.
constexpr float kCold = 0.01F;

/// A random model never ends a caption, so these plans have none.
Request short_song(uint64_t seed = 1) {
  return {.caption = "A waltz",
          .use_cot_caption = false,
          .max_duration = 12,
          .codes_temperature = kCold,
          .cfg_scale = 2,
          .seed = seed};
}

Song generate(const Request& request, const Planner& planner = tiny_planner()) {
  Song song = planner.generate(request);
  song.throw_if_failed();
  return song;
}

bool is_same_song(const Song& one, const Song& other) {
  return one.metadata == other.metadata && one.codes == other.codes;
}

TEST(Planner, WritesFiveCodesForEachSecond) {
  Request request = short_song();
  const Song planned = generate(request);
  EXPECT_EQ(planned.codes.front().size(), 5 * std::stoul(planned.metadata.duration));
  request.duration = 10.5;
  const Song given = generate(request);
  EXPECT_EQ(given.metadata.duration, "10");
  EXPECT_EQ(given.codes.front().size(), 52U);
  EXPECT_FALSE(given.is_cut);
}

TEST(Planner, ThePlanIsIndependentOfGuidance) {
  Request request = short_song();
  request.use_cot_caption = true;
  request.metadata_temperature = kCold;
  const Song guided = generate(request);
  request.cfg_scale = 1;
  const Song unguided = generate(request);
  EXPECT_EQ(guided.metadata, unguided.metadata);
  EXPECT_NE(guided.codes, unguided.codes);
}

TEST(Planner, OneSeedFixesBothPhases) {
  Request request = short_song();
  request.seed.reset();
  const Song first = generate(request);
  EXPECT_TRUE(is_same_song(first, generate(short_song(first.seed))));
  const Song one = generate(short_song(1));
  const Song other = generate(short_song(2));
  EXPECT_NE(one.metadata, other.metadata);
  EXPECT_NE(one.codes, other.codes);
}

TEST(Planner, AnItemDoesNotDependOnItsNeighbors) {
  Request request = short_song();
  request.repetition_penalty = 1.3F;
  request.batch = 3;
  request.seeds = {7, 8};
  const uint64_t cached = tiny_planner().model().metrics().cached_tokens;
  const Song batch = generate(request);
  EXPECT_GT(tiny_planner().model().metrics().cached_tokens - cached, 2 * request.caption.size() + 200);
  EXPECT_EQ(batch.seeds, (std::vector<uint64_t>{7, 8, 3}));
  EXPECT_NE(batch.codes[0], batch.codes[1]);
  request.batch = 1;
  for (size_t item = 0; item < batch.codes.size(); ++item) {
    request.seeds = {batch.seeds[item], 99};
    EXPECT_EQ(generate(request).codes, std::vector<std::vector<int>>{batch.codes[item]});
  }
}

TEST(Planner, TheUsersValuesReachTheYamlAndTheResult) {
  for (const bool is_constrained : {true, false}) {
    Request request = short_song();
    request.duration = 10;
    request.language = "pa";
    request.use_constrained_decoding = is_constrained;
    request.max_tokens = 20;
    const Song song = generate(request);
    EXPECT_EQ(song.metadata.language, "pa");

    Request raw = request;
    raw.prompt = build_codes_prompt(request, song.metadata);
    raw.phase = "codes";
    EXPECT_NE(raw.prompt.find("\nlanguage: pa\n"), std::string::npos);
    EXPECT_EQ(tiny_planner().complete(raw).codes, song.codes.front());
  }
}

TEST(Planner, SkipsThePlanWhereNothingIsLeftToPlan) {
  const Request request{.caption = "A", .bpm = 90, .duration = 10, .keyscale = "c major", .timesignature = "3/4"};
  const uint64_t passes = tiny_planner().model().metrics().passes;
  EXPECT_EQ(tiny_planner().plan(request).metadata, (Metadata{"90", "", "10", "", "C major", "", "3"}));
  EXPECT_EQ(tiny_planner().model().metrics().passes, passes);
}

TEST(Planner, ASongOfNoSetLengthSaysWhenItIsCut) {
  std::string notice;
  const Song song = generate(
      {.caption = "A", .use_cot_metas = false, .max_tokens = 30, .seed = 1, .notice = [&](std::string_view line) {
         notice = line;
       }});
  EXPECT_EQ(song.metadata, Metadata{});
  EXPECT_EQ(song.codes.front().size(), 30U);
  EXPECT_TRUE(song.is_cut);
  EXPECT_NE(notice.find("max_tokens"), std::string::npos);
}

TEST(Planner, ASongOfNoSetLengthEndsByMaxDuration) {
  const Song song = generate({.caption = "A", .use_cot_metas = false, .max_duration = 10, .seed = 1});
  EXPECT_EQ(song.codes.front().size(), 50U);
  EXPECT_TRUE(song.is_cut);
}

TEST(Planner, NeverDrawsBeyondTheCodebook) {
  // Of 400 even draws among all code tokens, 9 would be.
  for (const bool is_constrained : {true, false}) {
    const Description written = tiny_planner().complete({.prompt = "A",
                                                         .phase = "codes",
                                                         .duration = 80,
                                                         .use_constrained_decoding = is_constrained,
                                                         .temperature = 100,
                                                         .seed = 1});
    EXPECT_GE(written.codes.size(), 400U);
    EXPECT_EQ(std::ranges::count(written.text, '_'), 2 * std::ssize(written.codes));
  }
}

TEST(Planner, RequestFiftyEqualsRequestOneInTheSameMemory) {
  Request request = short_song();
  request.metadata_temperature = kCold;
  const Song first = generate(request);
  for (int count = 2; count < 50; ++count) {
    generate({.caption = std::to_string(count), .use_cot_metas = false, .max_tokens = 3, .cfg_scale = 2, .batch = 2});
    const ModelMetrics metrics = tiny_planner().model().metrics();
    ASSERT_EQ(metrics.cache_bytes + metrics.reserved_cache_bytes, 0U);
  }
  EXPECT_TRUE(is_same_song(generate(request), first));
}

TEST(Planner, ConcurrentRequestsShareNoState) {
  std::vector<std::future<Song>> songs;
  for (const uint64_t seed : {1, 2, 3}) {
    songs.push_back(std::async(std::launch::async, [=] { return generate(short_song(seed)); }));
  }
  for (auto& song : songs) song.wait();
  for (const uint64_t seed : {1, 2, 3}) EXPECT_TRUE(is_same_song(songs[seed - 1].get(), generate(short_song(seed))));
}

TEST(Planner, RefusesWhatTheContextCannotHold) {
  Request request = short_song();
  request.lyrics = std::string(test::kPlannerContext, 'a');
  EXPECT_TRUE(refuses([&] { generate(request); }, {"lyrics", "context holds 2048"}));
  EXPECT_TRUE(refuses([] { generate({.caption = "A", .duration = 600}); }, {"codes 3000", "context holds 2048"}));

  request.negative_prompt = std::exchange(request.lyrics, "");
  const Song song = tiny_planner().generate(request);
  EXPECT_TRUE(refuses([&] { song.throw_if_failed(); }, {"negative_prompt"}));
  EXPECT_EQ(song.metadata, generate(short_song()).metadata);
}

TEST(Planner, ReservesBothPromptsOfGuidanceOrRefuses) {
  constexpr uint64_t kCacheBytesPerToken = 2 * 16 * 2;
  PlannerOptions options = test::tiny_planner_options();
  options.load.dtype = Precision::bfloat16;
  options.load.memory_budget = tiny_planner().info().weight_bytes + 1400 * kCacheBytesPerToken;
  const Planner planner = Planner::load(options);
  Request request{.caption = "A", .lyrics = std::string(700, 'a'), .duration = 10, .use_cot_metas = false};
  request.use_legacy_cfg_prompt = true;
  request.cfg_scale = 2;
  EXPECT_EQ(planner.generate(request).error_kind, ErrorKind::out_of_resources);
  EXPECT_EQ(planner.model().metrics().passes, 0U);
  request.cfg_scale = 1;
  EXPECT_EQ(generate(request, planner).codes.front().size(), 50U);
}

struct Cancelled {};

TEST(Planner, OffloadsOnceForABatchAndAlsoAfterAFailure) {
  PlannerOptions options = test::tiny_planner_options();
  options.offload_to_cpu = true;
  const Planner planner = Planner::load(options);
  const auto transfers = [&] {
    const ModelMetrics metrics = planner.model().metrics();
    return std::vector{metrics.restores, metrics.offloads};
  };
  Request request = short_song();
  request.batch = 2;
  EXPECT_TRUE(is_same_song(generate(request, planner), generate(request)));
  EXPECT_EQ(transfers(), (std::vector<uint64_t>{1, 2}));

  request.progress = [](const Progress& progress) {
    if (progress.done > 600) throw Cancelled{};
  };
  EXPECT_THROW(planner.generate(request), Cancelled);
  EXPECT_EQ(transfers(), (std::vector<uint64_t>{2, 3}));
}

TEST(Planner, UnloadsAndReloads) {
  const Planner planner = Planner::load(test::tiny_planner_options());
  const std::weak_ptr<Engine> engine = planner.model().engine();
  planner.unload();
  planner.unload();
  EXPECT_TRUE(engine.expired());
  EXPECT_TRUE(refuses([&] { planner.generate(short_song()); }, {"unloaded", "reload"}));
  planner.reload();
  EXPECT_TRUE(is_same_song(generate(short_song(), planner), generate(short_song())));
}

TEST(Planner, ReportsProgressFromPlanToCodes) {
  std::vector<uint64_t> steps;
  Request request = short_song();
  request.progress = [&](const Progress& progress) { steps.push_back(progress.done * 1000 / progress.total); };
  generate(request);
  EXPECT_TRUE(std::ranges::is_sorted(steps));
  EXPECT_EQ(steps.front(), 100U);
  EXPECT_EQ(std::ranges::count(steps, 500U), 1);
  EXPECT_EQ(std::ranges::count(steps, 1000U), 1);
}

TEST(Planner, ContinuesAFormattedPrompt) {
  Request request = short_song();
  request.prompt = build_prompt(Mode::plan, request);
  const Description whole = tiny_planner().complete(request);
  EXPECT_EQ(whole.codes.size(), 5 * std::stoul(whole.metadata.duration));
  request.stop_at_reasoning = true;
  const Description reasoning = tiny_planner().complete(request);
  EXPECT_EQ(whole.text, reasoning.text + "</think>\n\n" + to_token_text(whole.codes));
}

TEST(Planner, FallsBackOnTheInputsWhereItWritesNoLyrics) {
  const Description tidy = tiny_planner().format({.lyrics = "La", .language = "ja", .stop_at_reasoning = true});
  EXPECT_EQ(tidy.lyrics, "La");
  EXPECT_NE(tidy.text.find("\nlanguage: ja\n"), std::string::npos);
  const Description idea =
      tiny_planner().inspire({.instrumental = true, .language = "unknown", .stop_at_reasoning = true, .seed = 1});
  EXPECT_EQ(idea.lyrics, "[Instrumental]");
  EXPECT_EQ(idea.instrumental, true);
  EXPECT_NE(idea.metadata.language, "unknown");
}

TEST(Planner, IsFoundInAFolderAndRefusedWithoutItsCodes) {
  const test::TemporaryFolder folder;
  test::write_tiny_planner(folder.path() / "acestep-5Hz-lm-1.7B", 3);
  test::write_tiny_planner(folder.path() / "acestep-5Hz-lm-0.6B", 0);
  folder.write("acestep-5Hz-lm-4B.zip", "");
  folder.write("vae/config.json", "");
  EXPECT_EQ(find_planners(folder.path()),
            (std::vector<std::string>{folder.path() / "acestep-5Hz-lm-0.6B", folder.path() / "acestep-5Hz-lm-1.7B"}));

  PlannerOptions options = test::tiny_planner_options();
  options.load.source.model = folder.path();
  EXPECT_TRUE(refuses([&] { Planner::load(options); }, {"<|audio_code_3|>"}));
  options.load.source.model = folder.path() / "acestep-5Hz-lm-0.6B";
  EXPECT_TRUE(refuses([&] { Planner::load(options); }, {"no music planner"}));
}

}  // namespace
}  // namespace impasto::music
