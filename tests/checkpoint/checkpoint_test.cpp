#include <cstring>
#include <random>
#include <string>

#include <gtest/gtest.h>

#include "checkpoint/http.hpp"
#include "checkpoint/names.hpp"
#include "checkpoint/weight_files.hpp"
#include "core/file.hpp"
#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto {
namespace {

using test::refuses;
using test::TemporaryFolder;

std::string safetensors(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + data;
}

std::string two_tensors() {
  return safetensors(R"({"b":{"dtype":"BF16","shape":[2,1],"data_offsets":[0,4]},)"
                     R"("a":{"dtype":"I64","shape":[],"data_offsets":[4,12]}})",
                     "0123456789ab");
}

TEST(HubIds, SplitIntoRepositoryAndSubfolder) {
  EXPECT_EQ(parse_hub_id("gpt2")->repo, "gpt2");
  EXPECT_EQ(parse_hub_id("Org/name-1.5_B/")->repo, "Org/name-1.5_B");
  EXPECT_EQ(parse_hub_id("org/name")->subfolder, "");
  EXPECT_EQ(parse_hub_id("org/name/a b/c")->subfolder, "a b/c/");
}

TEST(HubIds, ExcludePathsAndAddresses) {
  for (const char* text : {"", "/", "/org/name", "./name", "../name", "org//name", "org/name/../x", "org/a--b",
                           "org/name?x", "org/name:Q4_0", "org/-name", "org/name.", "https://hub/org/name", "a/b\n"}) {
    EXPECT_FALSE(parse_hub_id(text)) << text;
  }
}

TEST(ContainedPaths, NeverLeaveTheirFolder) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string name(1 + random() % 8, ' ');
    for (char& c : name) c = "../a"[random() % 4];
    if (!is_contained_path(name)) continue;
    ++accepted;
    EXPECT_EQ((std::filesystem::path("/folder") / name).lexically_normal(), "/folder/" + name);
  }
  EXPECT_GT(accepted, 500);
}

TEST(Origins, DifferBySchemeHostAndPortAlone) {
  EXPECT_EQ(origin_of("https://user:secret@Hub.example/a?b"), "https://hub.example:443");
  EXPECT_EQ(origin_of("https://hub.example@other.example/"), "https://other.example:443");
  EXPECT_EQ(origin_of("http://hub.example:443/"), "http://hub.example:443");
}

TEST(WeightFiles, OpenDespiteOtherTypesAndSurviveAMove) {
  const TemporaryFolder folder;
  folder.write("model.safetensors", two_tensors());
  WeightFiles opened = WeightFiles::open(folder.path());
  const StoredTensor& tensor = opened.at("b");
  const WeightFiles weights = std::move(opened);

  EXPECT_EQ(std::memcmp(tensor.data, "0123", 4), 0);
  EXPECT_EQ(weights.names(), (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(weights.bytes(), 12U);
  EXPECT_TRUE(weights.contains("a"));
  EXPECT_FALSE(weights.contains("c"));
  EXPECT_TRUE(refuses([&] { weights.at("a"); }, {"'a'", "I64", "model.safetensors"}));
  EXPECT_TRUE(refuses([&] { weights.at("c"); }, {"'c'", "missing"}));
}

TEST(WeightFiles, RefuseEveryTruncation) {
  const TemporaryFolder folder;
  const std::string whole = two_tensors();
  for (size_t size = 0; size < whole.size(); ++size) {
    folder.write("model.safetensors", whole.substr(0, size));
    EXPECT_TRUE(refuses([&] { WeightFiles::open(folder.path()); }, {"model.safetensors", "truncated"})) << size;
  }
}

#ifdef __linux__
size_t status_kilobytes(const std::string& field) {
  const std::string status = read_file("/proc/self/status", 100'000);
  return std::stoul(status.substr(status.find(field) + field.size()));
}

TEST(WeightFiles, ReleaseDropsPagesButNotContents) {
  const TemporaryFolder folder;
  const std::string data(32'000'000, 'x');
  folder.write("model.safetensors",
               safetensors(R"({"w":{"dtype":"F32","shape":[8000000],"data_offsets":[0,32000000]}})", data));
  const WeightFiles weights = WeightFiles::open(folder.path());
  const StoredTensor& tensor = weights.at("w");
  ASSERT_EQ(std::memcmp(tensor.data, data.data(), data.size()), 0);

  const size_t before = status_kilobytes("VmRSS:");
  weights.release(data.data(), data.size());  // Memory that is not its own is left alone.
  weights.release(tensor.data, data.size());
  EXPECT_LT(status_kilobytes("VmRSS:") + 25'000, before);
  EXPECT_EQ(std::memcmp(tensor.data, data.data(), data.size()), 0);
}

TEST(WeightFiles, StayLockedUntilClosed) {
  const TemporaryFolder folder;
  folder.write("model.safetensors", two_tensors());
  {
    const WeightFiles weights = WeightFiles::open(folder.path());
    weights.lock_in_memory();
    EXPECT_GT(status_kilobytes("VmLck:"), 0U);
  }
  EXPECT_EQ(status_kilobytes("VmLck:"), 0U);
}
#endif

}  // namespace
}  // namespace impasto
