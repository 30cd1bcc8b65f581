// Many requests on one model: who waits, who runs, and that none of it changes a reply.

#include <future>
#include <thread>

#include "engine/tiny_engine.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto::test {
namespace {

using namespace std::chrono_literals;

Request request(unsigned seed, int length) { return tiny_request(Tiny::causal, seed, length); }

Model model_with_pages(size_t pages) { return model_of(load_with_pages(pages, Tiny::causal)); }

TEST(Admission, RequestsStartInOrderAsPagesComeFree) {
  const Model model = model_with_pages(8);
  std::vector<Generation> generations;
  for (const int length : {100, 150, 10}) generations.push_back(model.stream(request(length, length)));  // 4, 6 and 2
  EXPECT_EQ(model.metrics().waiting, 3);
  model.engine()->advance();
  EXPECT_EQ(model.metrics().running, 1) << "the short one must not pass the long one";
  EXPECT_EQ(model.metrics().reserved_cache_bytes, 4 * kPageBytes);

  const std::vector<Token> last = drain(generations[2]).token_ids;
  EXPECT_EQ(drain(generations[1]).generation_tokens, 20);
  EXPECT_EQ(generations[0].take(0ms).size(), 21);
  const ModelMetrics metrics = model.metrics();
  EXPECT_EQ(std::tuple(metrics.running, metrics.waiting, metrics.reserved_cache_bytes), std::tuple(0, 0, 0));
  EXPECT_EQ(std::tuple(metrics.passes, metrics.prompt_tokens, metrics.generated_tokens), std::tuple(40, 260, 60));
  EXPECT_LE(allocated_bytes(model), metrics.cache_limit_bytes);
  EXPECT_EQ(last, model.generate(request(10, 10)).token_ids);
}

TEST(Admission, WhatCanNeverFitIsRefusedOrShortened) {
  const Model model = model_with_pages(8);
  Request asked = request(1, 150);
  asked.options.cfg_scale = 2;
  asked.negative_prompt = random_tokens(2, 100);
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"150 tokens", "both branches", "memory budget"}));

  asked = request(1, 150);
  asked.options.max_tokens = 800;
  EXPECT_TRUE(refuses([&] { model.stream(asked); }, {"up to 800", "lower max_tokens"}));
  asked.may_shorten = true;
  EXPECT_EQ(model.generate(asked).total_tokens, 4 * kPageSlots);
}

TEST(Admission, AWindowIsPromisedOnlyWhatItHolds) {
  const Model model = model_with_pages(21);  // 16 for the whole context
  Request asked = request(1, 900);
  asked.options.max_tokens = 100;
  asked.options.prefill_step_size = 32;
  EXPECT_EQ(model.generate(asked).total_tokens, 1000);
  EXPECT_LE(allocated_bytes(model), 21 * kPageBytes);
}

TEST(Admission, AnIdleConversationGivesWay) {
  const Model model = model_with_pages(8);
  Request turn = request(1, 150);
  turn.conversation.emplace();
  const std::vector<Token> expected = model.generate(turn).token_ids;
  model.generate(request(2, 10));
  EXPECT_EQ(model.generate(turn).cached_tokens, 149);
  model.generate(request(2, 100));
  const GenerationResult cold = model.generate(turn);
  EXPECT_EQ(cold.cached_tokens, 0);
  EXPECT_EQ(cold.token_ids, expected);
  turn.conversation.reset();
  EXPECT_EQ(model.metrics().cache_pages + model.metrics().reserved_cache_bytes, 0);
}

TEST(Admission, AQueuedRequestCanBeCancelledOrGivenUpOn) {
  const Model model = model_of(load_tiny(Tiny::causal));
  model.limit_running(1);
  Generation running = model.stream(request(1, 10));
  Generation queued = model.stream(request(2, 10));
  EXPECT_TRUE(queued.take(0ms).empty());
  queued.cancel();
  EXPECT_EQ(drain(queued).finish_reason, FinishReason::cancelled);
  EXPECT_EQ(model.metrics().passes, 0);
  EXPECT_EQ(drain(running).generation_tokens, 20);
}

TEST(Batching, RepliesInProgressGoBeforePrompts) {
  const Model model = model_of(load_tiny(Tiny::causal));
  const Generation earlier = model.stream(request(0, 990));
  Generation reply = model.stream(request(9, 1));
  reply.next();
  std::vector<Generation> later;
  later.reserve(4);
  for (unsigned seed = 1; seed <= 4; ++seed) later.push_back(model.stream(request(seed, 990)));
  model.engine()->advance();
  const Batch& batch = model.engine()->scheduler().pass().batch();
  EXPECT_EQ(batch.rows(), 2048);
  EXPECT_EQ(std::pair(batch.positions[0], batch.positions[1]), std::pair(1, 512));
  EXPECT_EQ(reply.take(0ms).size(), 1);
}

TEST(Batching, AReplyThatNobodyReadsPauses) {
  const Model model = model_of(load_tiny(Tiny::masked));
  Request unread = tiny_request(Tiny::masked, 1, 4);
  Order order = check_request(model.engine()->model(), unread);
  order.max_tokens = 900;
  order.make_decoder = [](const Task& task, Reply& reply) {
    struct Talkative : Decoder {
      Talkative(const Task& task, Reply& reply) : task(&task), reply(&reply) {}
      void plan(std::vector<Span>& spans) override { spans.push_back({.tokens = task->prompt, .keep = false}); }
      void absorb(const Answers& /*answers*/) override { reply->emit(1, std::vector<float>(1 << 18)); }
      const Task* task;
      Reply* reply;
    };
    return std::make_unique<Talkative>(task, reply);
  };
  std::vector<Generation> talkative = model.engine()->start({order});
  unread.options.max_tokens = 60;
  EXPECT_EQ(model.generate(unread).generation_tokens, 60);
  EXPECT_GT(model.metrics().passes, 20);
  EXPECT_EQ(talkative.front().take(0ms).size(), 8) << "of 1 MiB each";
  EXPECT_TRUE(talkative.front().next());
}

/// Cannot record a pass that holds a certain token.
class Brittle : public Network {
 public:
  static constexpr Token kFatal = kTinyVocabulary - 1;

  explicit Brittle(std::unique_ptr<Network> network) : network_(std::move(network)) {}
  const NetworkShape& shape() const override { return network_->shape(); }
  void forward(Pass& pass) const override {
    if (std::ranges::count(pass.batch().tokens, kFatal) > 0) throw Error(ErrorKind::out_of_resources, "too much");
    network_->forward(pass);
  }

 private:
  std::unique_ptr<Network> network_;
};

TEST(Batching, APassThatFailsCostsOnlyTheRequestAtFault) {
  for (const Tiny kind : {Tiny::causal, Tiny::block, Tiny::masked}) {
    std::unique_ptr<LoadedModel> loaded = load_tiny(kind);
    loaded->network = std::make_unique<Brittle>(std::move(loaded->network));
    loaded->facts.mask_token = 0;
    const Model model = model_of(std::move(loaded));
    std::vector<Request> requests = {tiny_request(kind, 1, 10), tiny_request(kind, 2, 200), tiny_request(kind, 3, 90)};
    for (Request& each : requests) {
      each.options.logit_bias = {{Brittle::kFatal, -100}};
      each.options.prefill_step_size = 30;
      each.options.cfg_scale = kind == Tiny::block ? 1 : 2;
    }
    requests[2].prompt[70] = Brittle::kFatal;
    std::vector<Generation> generations;
    generations.reserve(requests.size());
    for (const Request& each : requests) generations.push_back(model.stream(each));
    EXPECT_TRUE(refuses([&] { drain(generations[2]); }, {"too much"}));
    for (const int index : {0, 1}) {
      const std::vector<Token> reply = drain(generations[index]).token_ids;
      EXPECT_EQ(reply, model.generate(requests[index]).token_ids);
    }
    EXPECT_EQ(model.metrics().cache_pages, 0);
  }
}

TEST(Threads, NothingButAnEventWaitsForAPass) {
  const Model model = model_of(load_tiny(Tiny::causal));
  Generation earlier = model.stream(request(1, 10));
  model.engine()->advance();
  std::promise<void> entered;
  std::promise<void> may_leave;
  Request stuck = request(2, 10);
  stuck.stopping_criterion = [&](Token) {
    entered.set_value();
    may_leave.get_future().wait();
    return true;
  };
  std::thread runner([&] { model.generate(stuck); });
  entered.get_future().wait();

  EXPECT_TRUE(earlier.next());
  EXPECT_TRUE(earlier.take(1ms).empty());
  Generation later = model.stream(request(3, 10));
  later.cancel();
  EXPECT_EQ(model.metrics().running + model.metrics().waiting, 3);
  EXPECT_FALSE(model.offload());
  may_leave.set_value();
  runner.join();
  EXPECT_EQ(drain(later).finish_reason, FinishReason::cancelled);
}

TEST(Threads, ARequestsFunctionMayDropAReplyButNotWaitForOne) {
  const Model model = model_of(load_tiny(Tiny::causal));
  std::optional<Generation> other = model.stream(request(1, 10));
  Request asked = request(2, 10);
  asked.stopping_criterion = [&](Token) {
    other.reset();
    return false;
  };
  EXPECT_EQ(model.generate(asked).generation_tokens, 20);
  asked.stopping_criterion = [&](Token) { return model.generate(request(3, 10)).text.empty(); };
  EXPECT_TRUE(refuses([&] { model.generate(asked); }, {"cannot wait"}));
  EXPECT_EQ(model.metrics().running + model.metrics().waiting, 0);
}

TEST(Offload, TheNextRequestsBringTheWeightsBackOnce) {
  const Model model = model_of(load_tiny(Tiny::causal));
  Request turn = request(1, 100);
  turn.conversation.emplace();
  const std::vector<Token> expected = model.generate(turn).token_ids;
  EXPECT_TRUE(model.offload());
  EXPECT_TRUE(model.offload());
  EXPECT_EQ(model.engine()->model().backend, nullptr);
  EXPECT_EQ(model.metrics().cache_bytes, 0);

  Generation cancelled = model.stream(request(2, 10));
  cancelled.cancel();
  EXPECT_EQ(drain(cancelled).finish_reason, FinishReason::cancelled);
  EXPECT_EQ(model.metrics().restores, 0);
  for (Generation& fork : model.fork(turn, 3, std::vector<uint64_t>(3, 1))) EXPECT_EQ(drain(fork).token_ids, expected);
  EXPECT_EQ(std::pair(model.metrics().offloads, model.metrics().restores), (std::pair<uint64_t, uint64_t>(1, 1)));
}

/// Clients that read whole replies, fork, converse, cancel, leave, clear and offload, with too few pages for all of
/// them.
class Crowd {
 public:
  Crowd(Tiny kind, const PrefixCacheOptions& cache) : kind_(kind), model_(model_of(load_with_pages(40, kind), cache)) {
    model_.limit_running(6);
    for (unsigned index = 0; index < kRequests; ++index) {
      Request cold = nth(index);
      cold.options.no_prefix_cache = true;
      expected_.push_back(model_.generate(cold).token_ids);
    }
  }

  const Model& model() const { return model_; }

  void visit(unsigned client, int visits) const {
    std::mt19937 random(client);
    const Conversation conversation;
    for (int visit = 0; visit < visits; ++visit) {
      const unsigned index = random() % kRequests;
      Request asked = nth(index);
      if (random() % 3 == 0) asked.conversation = conversation;
      if (random() % 4 == 0) asked.options.apc_tenant = std::to_string(client);
      if (random() % 8 == 0) asked.prefix_cache = std::make_shared<PrefixCache>();
      const int count = random() % 4 == 0 ? 3 : 1;
      for (Generation& generation : model_.fork(asked, count, std::vector<uint64_t>(count, index))) {
        read(generation, random() % 5, expected_[index]);
      }
      if (random() % 8 == 0) model_.offload();
      if (random() % 8 == 0) PrefixCache::of(model_)->clear();
      EXPECT_LE(model_.metrics().reserved_cache_bytes, model_.metrics().cache_limit_bytes);
    }
  }

 private:
  static constexpr unsigned kRequests = 12;

  Request nth(unsigned index) const {
    Request asked = tiny_request(kind_, index, 1 + 13 * static_cast<int>(index));
    if (index % 2 == 1) std::ranges::copy(random_tokens(0, asked.prompt.size() - 5), asked.prompt.begin());
    asked.options.prefill_step_size = 50;
    if (kind_ != Tiny::block && index % 3 == 0) asked.options.cfg_scale = 2;
    return asked;
  }

  static void read(Generation& generation, unsigned manner, std::vector<Token> expected) {
    GenerationResult result;
    for (int turn = 0; !result.finish_reason; ++turn) {
      if (manner == 0 && turn == 1) return;
      std::thread canceller([&] {
        if (manner == 1 && turn == 2) generation.cancel();
      });
      for (GenerationResult& event : generation.take(manner == 2 ? 1ms : 1h)) result.append(std::move(event));
      canceller.join();
    }
    if (manner == 1 && result.finish_reason == FinishReason::cancelled) expected.resize(result.token_ids.size());
    EXPECT_EQ(result.token_ids, expected);
  }

  Tiny kind_;
  Model model_;
  std::vector<std::vector<Token>> expected_;
};

void stress(const Crowd& crowd, int visits) {
  std::vector<std::thread> clients;
  clients.reserve(16);
  for (unsigned client = 0; client < 16; ++client) clients.emplace_back([&, client] { crowd.visit(client, visits); });
  for (std::thread& client : clients) client.join();
  const std::shared_ptr<PrefixCache> cache = PrefixCache::of(crowd.model());
  cache->flush();
  cache->clear();
  crowd.model().engine()->advance();  // after any last turn of the disk's writer
  const ModelMetrics metrics = crowd.model().metrics();
  EXPECT_EQ(metrics.running + metrics.waiting + metrics.cache_pages + metrics.reserved_cache_bytes, 0);
  EXPECT_EQ(cache->statistics().pool_used, 0);
}

TEST(Threads, RepliesUnderLoadAreTheSoloOnes) {
  const char* wanted = std::getenv("IMPASTO_STRESS_VISITS");
  const int visits = wanted != nullptr ? std::stoi(wanted) : 4;
  for (const Tiny kind : {Tiny::causal, Tiny::block, Tiny::masked}) {
    const TemporaryFolder folder;
    stress(Crowd(kind, {.enabled = false}), visits);
    stress(Crowd(kind, {.memory_bytes = 30 * kPageBytes, .directory = folder.path(), .disk_bytes = 60 * kPageBytes}),
           visits);
  }
}

}  // namespace
}  // namespace impasto::test
