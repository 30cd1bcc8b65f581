// Every shortcut of the engine (batching, chunks, reuse) gives what the plain path gives.

#include <thread>

#include "engine/tiny_engine.hpp"
#include "support/errors.hpp"

namespace impasto::test {
namespace {

class Shortcuts : public TinyModelTest {};

TEST_P(Shortcuts, TheReplyDependsOnThePromptsFirstToken) {
  Request changed = request(1, 3);
  changed.prompt[0] ^= 1;
  EXPECT_NE(model().generate(changed).token_ids, model().generate(request(1, 3)).token_ids);
}

TEST_P(Shortcuts, ChunksChangeNothingAndReportProgress) {
  const GenerationResult whole = model().generate(request(1, 300));
  ASSERT_EQ(whole.token_ids.size(), 20);
  for (const int chunk : {1, 37, 64, 299}) {
    Request chunked = request(1, 300);
    chunked.options.prefill_step_size = chunk;
    std::vector<uint64_t> reports;
    chunked.progress = [&](const Progress& progress) { reports.push_back(progress.done); };
    EXPECT_EQ(model().generate(chunked).token_ids, whole.token_ids) << chunk;
    ASSERT_EQ(reports.size(), (300 + chunk - 1) / chunk);
    EXPECT_EQ(reports.back(), 300);
  }
}

TEST_P(Shortcuts, RequestsThatJoinABatchGetTheirSoloReplies) {
  std::vector<Generation> generations;
  std::vector<GenerationResult> results(7);
  const auto nth = [](int i) { return request(i, 1 + 140 * i); };
  for (int i = 0; i < 7; ++i) {
    generations.push_back(model().stream(nth(i)));
    if (i % 3 == 0) results[i].append(*generations[i].next());
  }
  for (int i = 6; i >= 0; --i) {
    while (auto event = generations[i].next()) results[i].append(std::move(*event));
  }
  for (int i = 0; i < 7; ++i) EXPECT_EQ(results[i].token_ids, model().generate(nth(i)).token_ids) << i;
  EXPECT_EQ(engine->scheduler().cache_bytes_in_use(), 0);
}

TEST_P(Shortcuts, ThreadsShareAModel) {
  std::vector<GenerationResult> results(4);
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (int i = 0; i < 4; ++i) threads.emplace_back([&, i] { results[i] = model().generate(request(i, 50)); });
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(results[i].token_ids, model().generate(request(i, 50)).token_ids);
}

TEST_P(Shortcuts, AConversationGivesColdRepliesFromAWarmCache) {
  const Conversation conversation;
  Request turn = request(2, 400);
  const auto cached_tokens = [&] {
    turn.conversation = conversation;
    const GenerationResult warm = model().generate(turn);
    turn.conversation.reset();
    EXPECT_EQ(warm.token_ids, model().generate(turn).token_ids);
    turn.prompt.insert(turn.prompt.end(), warm.token_ids.begin(), warm.token_ids.end());
    return warm.cached_tokens;
  };
  EXPECT_EQ(cached_tokens(), 0);
  EXPECT_EQ(cached_tokens(), GetParam().kind == Tiny::block ? 416 : 419);
  turn.prompt[390] ^= 1;
  EXPECT_EQ(cached_tokens(), 390);
  turn.prompt[100] ^= 1;
  EXPECT_EQ(cached_tokens(), 0) << "the window's pages are gone";
}

TEST_P(Shortcuts, AConversationCanDropALongReply) {
  Request turn = request(9, 200);
  turn.conversation.emplace();
  turn.options.max_tokens = 400;
  model().generate(turn);
  turn.prompt.insert(turn.prompt.end() - 2, 7);
  turn.options.max_tokens = 8;
  const GenerationResult warm = model().generate(turn);
  EXPECT_EQ(warm.cached_tokens, 198);
  turn.conversation.reset();
  EXPECT_EQ(warm.token_ids, model().generate(turn).token_ids);
}

TEST_P(Shortcuts, AConversationServesOneReplyAtATime) {
  Request turn = request(3, 10);
  turn.conversation.emplace();
  std::optional<Generation> first = model().stream(turn);
  EXPECT_TRUE(refuses([&] { model().stream(turn); }, {"conversation"}));
  first.reset();
  EXPECT_EQ(model().generate(turn).generation_tokens, 20);
}

TEST_P(Shortcuts, ACancelledOrFailedRequestLeavesItsNeighbourAlone) {
  Generation cancelled = model().stream(request(4, 30));
  Request doomed = request(5, 30);
  doomed.options.prefill_step_size = 4;
  doomed.progress = [](const Progress&) { throw Error(ErrorKind::internal, "the caller gave up"); };
  Generation failed = model().stream(doomed);
  Generation neighbour = model().stream(request(6, 30));

  ASSERT_TRUE(cancelled.next());
  cancelled.cancel();
  EXPECT_EQ(drain(cancelled).finish_reason, FinishReason::cancelled);
  EXPECT_TRUE(refuses([&] { failed.next(); }, {"gave up"}));
  EXPECT_FALSE(failed.next());
  EXPECT_EQ(drain(neighbour).token_ids, model().generate(request(6, 30)).token_ids);
  EXPECT_EQ(engine->scheduler().cache_bytes_in_use(), 0);
}

TEST_P(Shortcuts, TheContextEndsAReplyOrRefusesAPrompt) {
  const GenerationResult result = model().generate(request(7, 995));
  EXPECT_EQ(result.total_tokens, 1000);
  EXPECT_EQ(result.finish_reason, FinishReason::length);
  EXPECT_TRUE(refuses([&] { model().stream(request(7, 1000)); }, {"1000 tokens", "context"}));
  EXPECT_TRUE(refuses([&] { model().stream({.prompt = {1000}}); }, {"token id 1000"}));
}

TEST_P(Shortcuts, SteadyStepsRecordTheSameOperations) {
  Request steady = request(8, 60);
  if (GetParam().kind == Tiny::block) steady.options.max_denoising_steps = 20;
  Job job(*engine, check_request(engine->model(), steady.prompt, steady.options));
  engine->add(job);
  for (int step = 0; step < 2; ++step) engine->advance();
  const Program first = engine->scheduler().pass().program();
  for (int step = 0; step < 10; ++step) engine->advance();
  EXPECT_TRUE(engine->scheduler().pass().program().ops == first.ops);
  EXPECT_TRUE(engine->scheduler().pass().program().inputs == first.inputs);
  engine->remove(job);
}

INSTANTIATE_TEST_SUITE_P(Engine, Shortcuts,
                         testing::Values(Setting{"Cpu", Tiny::causal}, Setting{"CpuDiffusion", Tiny::block},
                                         Setting{"Cuda", Tiny::causal, Device::cuda},
                                         Setting{"CudaDiffusion", Tiny::block, Device::cuda}),
                         name_of_setting);

}  // namespace
}  // namespace impasto::test
