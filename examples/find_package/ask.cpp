// Streams a model's answer to one question: ask MODEL QUESTION

#include <iostream>
#include <vector>

#include <impasto/model.hpp>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ask MODEL QUESTION\n";
    return 2;
  }
  try {
    const impasto::Model model = impasto::Model::load({.source = {argv[1]}});
    const impasto::Processor text = model.processor();
    const std::vector<impasto::Message> messages = {{"user", argv[2]}};

    impasto::Generation reply =
        model.stream({.prompt = text.encode(text.apply_chat_template(messages)), .options = {.max_tokens = 64}});
    while (const auto event = reply.next()) std::cout << event->text << std::flush;
    std::cout << '\n';
  } catch (const impasto::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
