#include "text/chat_template.hpp"

#include <future>
#include <vector>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "support/errors.hpp"
#include "support/temporary_folder.hpp"

namespace impasto {
namespace {

class ChatTemplateTest : public testing::Test {
 protected:
  std::string render(std::string_view variables = R"({"messages": [{"role": "user", "content": "Hi"}]})") const {
    const auto loaded = ChatTemplate::load(folder_.path());
    return loaded ? loaded->render(Json::parse(variables)) : "no template";
  }

  ErrorKind kind_of_failure(std::string_view source) const {
    folder_.write("chat_template.jinja", source);
    try {
      render();
    } catch (const Error& error) {
      return error.kind();
    }
    return ErrorKind::internal;
  }

  test::TemporaryFolder folder_;
};

TEST_F(ChatTemplateTest, PrefersTheNewerFiles) {
  EXPECT_EQ(render(), "no template");
  folder_.write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(render(), "no template");
  folder_.write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(render(), "config");
  folder_.write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render(), "json");
  folder_.write("chat_template.jinja", "jinja");
  EXPECT_EQ(render(), "jinja");
}

TEST_F(ChatTemplateTest, ReadsAFileSavedOnWindows) {
  folder_.write("chat_template.jinja", "\xEF\xBB\xBF  {% if true %}\r\na\r\n{{ 'b\r\nc' }}{% endif %}\r\nd\r\n");
  EXPECT_EQ(render(), "a\nb\ncd");
}

TEST_F(ChatTemplateTest, RefusesDamagedFiles) {
  for (const char* config : {"[]", "{", R"({"chat_template": 3})", R"({"chat_template": [{"name": "default"}]})"}) {
    folder_.write("tokenizer_config.json", config);
    EXPECT_TRUE(test::refuses([&] { render(); }, {"tokenizer_config.json"})) << config;
  }
}

TEST_F(ChatTemplateTest, RefusesWhatIsNotAConversation) {
  folder_.write("chat_template.jinja", "text");
  for (const char* variables :
       {"[]", "{}", R"({"messages": []})", R"({"messages": "Hi"})", R"({"messages": ["Hi"]})"}) {
    EXPECT_TRUE(test::refuses([&] { render(variables); }, {"message"})) << variables;
  }
}

TEST_F(ChatTemplateTest, SaysWhoCanPutAnErrorRight) {
  EXPECT_EQ(kind_of_failure("{% if %}"), ErrorKind::bad_checkpoint);
  EXPECT_EQ(kind_of_failure("{{ 1 | urlize }}"), ErrorKind::unsupported);
  EXPECT_EQ(kind_of_failure("\n{{ raise_exception('No\\n\\x1b[2Jsystem role') }}"), ErrorKind::invalid_argument);
  EXPECT_TRUE(test::refuses([&] { render(); }, {"chat_template.jinja', line 2", R"('No\n\u001b[2Jsystem role')"}));
}

TEST_F(ChatTemplateTest, SpellsSpecialTokens) {
  EXPECT_EQ(special_token_spelling(folder_.path(), "eos_token"), std::nullopt);
  folder_.write("tokenizer_config.json",
                R"({"added_tokens_decoder": {}, "eos_token": {"content": "</s>"}, "bos_token": null})");
  folder_.write("special_tokens_map.json", R"({"eos_token": "old", "bos_token": "old", "mask_token": "<mask>"})");
  EXPECT_EQ(special_token_spelling(folder_.path(), "eos_token"), "</s>");
  EXPECT_EQ(special_token_spelling(folder_.path(), "bos_token"), std::nullopt);
  EXPECT_EQ(special_token_spelling(folder_.path(), "mask_token"), "<mask>");
}

TEST_F(ChatTemplateTest, RendersOnManyThreadsAtOnce) {
  folder_.write("chat_template.jinja",
                "{% set ns = namespace(sum=0) %}{% for i in range(2000) %}{% set ns.sum = ns.sum + messages[0].n %}"
                "{% endfor %}{{ ns.sum }}");
  const auto shared = ChatTemplate::load(folder_.path());
  std::vector<std::future<std::string>> results(4);
  for (size_t n = 0; n < results.size(); ++n) {
    const Json variables = {{"messages", Json::array({{{"n", n}}})}};
    results[n] = std::async(std::launch::async, [&, variables] { return shared ? shared->render(variables) : ""; });
  }
  for (size_t n = 0; n < results.size(); ++n) EXPECT_EQ(results[n].get(), std::to_string(2000 * n));
}

}  // namespace
}  // namespace impasto
