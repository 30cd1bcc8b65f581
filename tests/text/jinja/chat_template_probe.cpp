// Renders templates for the oracle tests. Reads {"templates": [...], "variables": [...]}, where a template is
// {"source": text} or {"folder": path}. Prints, for each template and each set of variables, the text or {"error":
// why}.

#include <functional>
#include <iostream>
#include <iterator>

#include <nlohmann/json.hpp>

#include "text/chat_template.hpp"
#include "text/jinja/template.hpp"

namespace impasto {
namespace {

using Render = std::function<std::string(const Json&)>;

Render load(const Json& request) {
  if (request.contains("source")) {
    return std::bind_front(&jinja::Template::render,
                           jinja::Template(request.at("source").get<std::string>(), "source"));
  }
  const auto found = ChatTemplate::load(request.at("folder").get<std::string>());
  if (!found) throw Error(ErrorKind::not_found, "no chat template");
  return std::bind_front(&ChatTemplate::render, *found);
}

Json render_each(const Json& request, const Json& variable_sets) {
  Json results = Json::array();
  Render render;
  for (const Json& variables : variable_sets) {
    try {
      if (!render) render = load(request);
      results.push_back(render(variables));
    } catch (const Error& error) {
      results.push_back({{"error", error.what()}});
    }
  }
  return results;
}

}  // namespace
}  // namespace impasto

int main() try {
  const auto input = impasto::Json::parse(std::string(std::istreambuf_iterator<char>(std::cin), {}));
  auto output = impasto::Json::array();
  for (const auto& request : input.at("templates"))
    output.push_back(impasto::render_each(request, input.at("variables")));
  std::cout << output << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
