// Lets the oracle tests drive the tokenizer: tokenizer_probe FILE_OR_FOLDER < requests.
// Each line of the input is a JSON string to encode or a list of ids to decode, and gets one line of JSON in reply.

#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "impasto/error.hpp"
#include "text/detokenizer.hpp"
#include "text/tokenizer.hpp"

namespace impasto {
namespace {

using nlohmann::json;

json encode(const Tokenizer& tokenizer, const std::string& text) {
  return {{"plain", tokenizer.encode(text, false)}, {"framed", tokenizer.encode(text, true)}};
}

json decode(const Tokenizer& tokenizer, const std::vector<Token>& tokens) {
  Detokenizer detokenizer(tokenizer, false);
  json pieces = json::array();
  for (const Token token : tokens) pieces.push_back(detokenizer.push(token));
  pieces.push_back(detokenizer.finish());
  return {{"pieces", pieces}, {"all", tokenizer.decode(tokens, false)}, {"skipping", tokenizer.decode(tokens, true)}};
}

void serve(const Tokenizer& tokenizer) {
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    const json reply = request.is_string() ? encode(tokenizer, request.get<std::string>())
                                           : decode(tokenizer, request.get<std::vector<Token>>());
    std::cout << reply.dump() << '\n';
  }
}

}  // namespace
}  // namespace impasto

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: tokenizer_probe FILE_OR_FOLDER < requests\n";
    return 2;
  }
  std::ios::sync_with_stdio(false);
  try {
    using impasto::Tokenizer;
    impasto::serve(std::filesystem::is_directory(argv[1]) ? Tokenizer::load_folder(argv[1]) : Tokenizer::load(argv[1]));
  } catch (const impasto::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
