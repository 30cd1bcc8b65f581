// The disk tier. Each model here is a restart: it has nothing but the folder from those before it.

#include <fstream>

#include <sys/stat.h>

#include "core/file.hpp"
#include "engine/tiny_engine.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t kFileBytes = 64 + 2 * kPageBytes;

Request request(unsigned seed, int length) { return tiny_request(Tiny::causal, seed, length); }

class DiskCache : public testing::Test {
 protected:
  Model restart(Tiny kind = Tiny::llama) const { return model_of(load_tiny(kind), options); }

  std::vector<fs::path> pages() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::directory_iterator(options.directory)) {
      if (entry.path().extension() == ".impasto-kv") paths.push_back(entry.path());
    }
    std::ranges::sort(paths);
    return paths;
  }

  TemporaryFolder parent;
  PrefixCacheOptions options{.directory = parent.path() / "some" / "cache"};
};

TEST_F(DiskCache, FindsWhereSequencesEndedAndOtherwiseWholePages) {
  Request asked = request(1, 300);
  const std::vector<Token> reply = restart().generate(asked).token_ids;
  {
    const Model model = restart();
    EXPECT_EQ(cached_tokens(model, asked), 299);
    EXPECT_EQ(cached_tokens(model, asked), 299);
    PrefixCache::of(model)->flush();
    const PrefixCacheStatistics statistics = PrefixCache::of(model)->statistics();
    EXPECT_EQ(std::tuple(statistics.disk_hits, statistics.disk_tokens, statistics.disk_writes), std::tuple(1, 299, 0));
    EXPECT_EQ(model.metrics().disk_cached_tokens, 299);
  }
  asked.prompt.insert(asked.prompt.end(), reply.begin(), reply.end());
  EXPECT_EQ(cached_tokens(restart(), asked), 319);
  asked.prompt[150] ^= 1;
  EXPECT_EQ(cached_tokens(restart(), asked), 128);
  asked.options.apc_tenant = "another";
  EXPECT_EQ(cached_tokens(restart(), asked), 0);
}

TEST_F(DiskCache, ServesWindowsAndPromptsThatPart) {
  Request asked = request(1, 800);
  EXPECT_EQ(cached_tokens(restart(Tiny::causal), asked), 0);
  EXPECT_EQ(pages().size(), (13 + 1) + (3 + 1));
  EXPECT_EQ(cached_tokens(restart(Tiny::causal), asked), 799);
  asked.prompt[300] += 1;
  EXPECT_EQ(cached_tokens(restart(Tiny::causal), asked), 0);
  asked.prompt[300] += 1;
  EXPECT_EQ(cached_tokens(restart(Tiny::causal), asked), 256);
}

TEST_F(DiskCache, NeedsNoRoomInMemoryAndOutlastsAnOffload) {
  options.memory_bytes = 1;
  const Model model = restart();
  model.generate(request(1, 900));
  EXPECT_TRUE(model.offload());
  PrefixCache::of(model)->flush();
  EXPECT_EQ(cached_tokens(model, request(1, 900)), 899);
}

TEST_F(DiskCache, OtherWeightsOrAnotherAdapterMiss) {
  restart().generate(request(1, 100));
  for (const auto member : {&LoadedModel::stamp, &LoadedModel::adapter_digest}) {
    std::unique_ptr<LoadedModel> loaded = load_tiny(Tiny::llama);
    (*loaded).*member = "other";
    EXPECT_EQ(cached_tokens(model_of(std::move(loaded), options), request(1, 100)), 0);
  }
}

TEST_F(DiskCache, ADamagedFileIsAMissOnce) {
  const std::vector<std::function<void(std::string&)>> harms = {
      [](std::string& file) { file[1000] ^= 1; },
      [](std::string& file) { file.pop_back(); },
      [](std::string& file) { file.clear(); },
      [](std::string& file) { file += "more"; },
      [](std::string& file) { file[8] = 2; },    // the version
      [](std::string& file) { file[16] ^= 1; },  // the key, as in another page's file
      [](std::string& file) { file.assign(file.size(), 'x'); }};
  restart().generate(request(1, 200));
  for (const auto& harm : harms) {
    for (const fs::path& path : pages()) {
      std::string file = read_file(path, 2 * kFileBytes);
      harm(file);
      std::ofstream(path, std::ios::binary) << file;
    }
    EXPECT_EQ(cached_tokens(restart(), request(1, 200)), 0);
    EXPECT_EQ(cached_tokens(restart(), request(1, 200)), 199);
  }
  for (const fs::path& path : pages()) {
    remove(path);
    ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
  }
  EXPECT_EQ(cached_tokens(restart(), request(1, 200)), 0);
}

TEST_F(DiskCache, StaysUnderItsCapAndRemovesNothingElse) {
  options.disk_bytes = 12 * kFileBytes;
  const std::string key(64, 'a');
  const std::vector<fs::path> foreign = {parent.write("some/cache/notes.txt", std::string(20 * kFileBytes, 'x')),
                                         parent.write("some/cache/notes.impasto-part", "x"),
                                         parent.write("some/cache/" + key + "-0.bin", "x"),
                                         parent.write("some/cache/" + key + "-0.impasto-part/inside", "x")};
  const fs::path abandoned = parent.write("some/cache/" + key + "-abcdef.impasto-part", "x");
  for (const unsigned seed : {1, 2, 1, 3}) restart().generate(request(seed, 200));  // 5 files each
  EXPECT_LE(pages().size(), 12);
  EXPECT_EQ(cached_tokens(restart(), request(1, 200)), 199);
  EXPECT_EQ(cached_tokens(restart(), request(3, 200)), 199);
  EXPECT_LT(cached_tokens(restart(), request(2, 200)), 199);

  restart().generate(request(4, 950));
  EXPECT_LE(pages().size(), 12);
  EXPECT_EQ(cached_tokens(restart(), request(4, 950)), 10 * kPageSlots) << "the beginning of what is too long";
  options.disk_bytes = 6 * kFileBytes;
  restart(Tiny::causal).generate(request(6, 950));
  EXPECT_EQ(cached_tokens(restart(Tiny::causal), request(6, 950)), 7 * kPageSlots) << "and its window";
  for (const fs::path& path : foreign) EXPECT_TRUE(exists(path)) << path;
  EXPECT_FALSE(exists(abandoned));
}

TEST_F(DiskCache, IsPrivateAndComesBackAfterItIsRemoved) {
  const Model model = restart();
  fs::remove_all(options.directory);
  model.generate(request(1, 10));
  PrefixCache::of(model)->flush();
  EXPECT_EQ(fs::status(options.directory).permissions(), fs::perms::owner_all);
  ASSERT_EQ(pages().size(), 2);
  EXPECT_EQ(fs::status(pages().front()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCache, AFolderThatFailsCostsNoReply) {
  const Model model = restart();
  fs::remove_all(options.directory);
  parent.write("some/cache", "a file");
  EXPECT_EQ(cached_tokens(model, request(1, 10)), 0);
  PrefixCache::of(model)->flush();
  EXPECT_EQ(PrefixCache::of(model)->statistics().disk_errors, 2);
  EXPECT_TRUE(refuses([&] { restart(); }, {"cannot make the cache folder", "some/cache"}));
  options.enabled = false;
  EXPECT_TRUE(refuses([&] { restart(); }, {"prefix cache is off"}));
  options = {.disk_bytes = 1};
  EXPECT_TRUE(refuses([&] { restart(); }, {"cache-dir-size applies only with cache-dir"}));
}

TEST_F(DiskCache, ACapBelowOnePageGetsAWarning) {
  options.disk_bytes = kPageBytes;
  Request asked = request(1, 10);
  std::string heard;
  asked.notice = [&](std::string_view notice) { heard = notice; };
  restart().generate(asked);
  EXPECT_NE(heard.find("cache-dir-size"), std::string::npos);
}

}  // namespace
}  // namespace impasto::test
