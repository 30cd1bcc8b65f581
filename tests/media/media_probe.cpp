// Answers commands, one on each line with tabs between its words. An answer is the line "ok SIZE NUMBERS..." and SIZE
// bytes, or the line "error MESSAGE". tests/python/media_probe.py drives it.

#include <iostream>
#include <sstream>

#include <fmt/format.h>
#include <netinet/in.h>

#include "impasto/error.hpp"
#include "media/fetch.hpp"
#include "media/png_writer.hpp"
#include "media/resize.hpp"

namespace impasto {
namespace {

using Words = std::vector<std::string>;

struct Answer {
  std::vector<double> numbers;
  std::string bytes;
};

std::vector<int> numbers_in(const Words& words, size_t first) {
  std::vector<int> numbers;
  for (size_t i = first; i < words.size(); ++i) numbers.push_back(std::stoi(words[i]));
  return numbers;
}

Answer describe(const Image& image) {
  return {{1.0 * image.width, 1.0 * image.height}, {image.rgb.begin(), image.rgb.end()}};
}

Answer answer_for_image(const MediaSource& source, const Words& words) {
  const std::string& command = words[1];
  if (command == "open") return {{1.0 * source.size().width, 1.0 * source.size().height}};
  if (command == "png") return {.bytes = encode_png(source.image(), std::vector<PngText>{{words[3], words[4]}})};
  const std::vector<int> numbers = numbers_in(words, 3);
  if (command != "resize") return describe(fit(source.image(), numbers));
  return describe(resize(source.image(), {numbers[0], numbers[1]}, static_cast<Filter>(numbers[2]),
                         static_cast<Resampler>(numbers[3])));
}

Answer answer_for_video(const MediaSource& source, const Words& words) {
  const VideoInfo info = source.video();
  Answer answer{{1.0 * source.size().width, 1.0 * source.size().height, 1.0 * info.frames, info.fps}};
  if (words[1] == "open") return answer;
  const std::vector<int> indices = words.size() > 3 ? numbers_in(words, 3) : choose_frames(source, 2).indices;
  source.read_frames(indices, [&](const Image& frame) { answer.bytes += describe(frame).bytes; });
  return answer;
}

Answer answer_for_audio(const MediaSource& source, const Words& words) {
  if (words[1] == "open") return {};
  const std::vector<float> samples = source.samples(words.size() > 3 ? std::stoi(words[3]) : 16000);
  return {.bytes = {reinterpret_cast<const char*>(samples.data()), samples.size() * sizeof(float)}};
}

/// The words are a kind, a command, a location, and the command's numbers.
Answer answer(const Words& words) {
  if (words[1] == "fetch") {  // as if only one port of this machine were public
    const auto has_port = [&](const sockaddr& address) {
      return ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port) == std::stoi(words[3]);
    };
    return {.bytes = fetch(MediaKind::image, words[2], has_port, [](size_t) {}).bytes};
  }
  if (words[0] == "image") return answer_for_image(Media::open(MediaKind::image, words[2]).source(), words);
  if (words[0] == "video") return answer_for_video(Media::open(MediaKind::video, words[2]).source(), words);
  return answer_for_audio(Media::open(MediaKind::audio, words[2]).source(), words);
}

}  // namespace
}  // namespace impasto

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream rest(line);
    impasto::Words words;
    for (std::string word; std::getline(rest, word, '\t');) words.push_back(word);
    try {
      const auto [numbers, bytes] = impasto::answer(words);
      std::cout << fmt::format("ok {} {}\n", bytes.size(), fmt::join(numbers, " ")) << bytes << std::flush;
    } catch (const impasto::Error& error) {
      std::cout << "error " << error.what() << '\n' << std::flush;
    }
  }
}
