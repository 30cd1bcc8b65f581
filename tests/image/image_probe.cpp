// Makes one picture from given noise, and keeps every step.
//
// image_probe MODEL DEVICE FIELDS FOLDER [PICTURE...] reads float32 noise from FOLDER/noise, and writes the latents
// after each step to FOLDER/latents and the result to FOLDER/picture.png. The device computes in float32, unless it is
// cuda-bfloat16.

#include <cstring>
#include <fstream>
#include <iostream>

#include "core/file.hpp"
#include "impasto/image.hpp"

int main(int argc, char** argv) try {
  using namespace impasto;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::filesystem::path folder = words.at(3);
  image::Request request;
  image::set_fields(request, words[2]);
  for (size_t i = 4; i < words.size(); ++i) request.references.push_back(Media::open(MediaKind::image, words[i]));

  const std::string noise = read_file(folder / "noise", size_t{1} << 30);
  request.noise.resize(noise.size() / sizeof(float));
  std::memcpy(request.noise.data(), noise.data(), noise.size());
  std::ofstream latents(folder / "latents", std::ios::binary);
  request.on_step = [&](int /*step*/, std::span<const float> values) {
    latents.write(reinterpret_cast<const char*>(values.data()), static_cast<std::streamsize>(values.size_bytes()));
  };

  const auto pipeline =
      image::Pipeline::load({.source = {words[0]},
                             .device = words[1] == "cpu" ? Device::cpu : Device::cuda,
                             .dtype = words[1] == "cuda-bfloat16" ? Precision::bfloat16 : Precision::float32});
  const image::Result result = pipeline.generate(request);
  std::cout << result.to_json(image::save(result, folder / "picture.png", image::IfPresent::replace)) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
