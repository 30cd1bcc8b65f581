// vae_probe FOLDER cpu|cuda DTYPE encode|decode WIDTH HEIGHT
// Runs an autoencoder on the float32 pixels or latents of its standard input, and writes the result likewise.

#include <cstdio>
#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/weight_files.hpp"
#include "core/config.hpp"
#include "image/vae.hpp"
#include "models/media_pass.hpp"

namespace impasto {
namespace {

int probe(const std::vector<std::string>& arguments) {
  const std::filesystem::path folder = arguments.at(0);
  const DType dtype = arguments.at(2) == "float32" ? DType::f32 : DType::bf16;
  const BackendOptions options{.dtype = dtype};
  const auto backend = arguments.at(1) == "cuda" ? make_cuda_backend(options) : make_cpu_backend(options);
  const bool encodes = arguments.at(3) == "encode";
  const WeightFiles files = WeightFiles::open(folder);
  WeightStore store(backend.get(), &files, {});
  const Vae vae(Config::load(folder / "config.json"), Weights(store), encodes);
  store.finish();

  const int width = std::stoi(arguments.at(4));
  const int channels = encodes ? 3 : vae.latent_channels();
  std::vector<float> values(std::stoul(arguments.at(5)) * width * channels);
  if (std::fread(values.data(), sizeof(float), values.size(), stdin) != values.size()) return 2;
  Pass pass(*backend);
  begin_without_tokens(pass);
  const Plane in{table(pass, values, channels), width};
  const Tensor out = (encodes ? vae.encode(pass, in) : vae.decode(pass, in)).pixels;
  backend->run(pass.program(), {});
  values.resize(out.elements());
  backend->download(values.data(), out.data, values.size() * sizeof(float));
  return std::fwrite(values.data(), sizeof(float), values.size(), stdout) == values.size() ? 0 : 2;
}

}  // namespace
}  // namespace impasto

int main(int argc, char** argv) {
  try {
    return impasto::probe({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
