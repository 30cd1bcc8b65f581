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

  Vae::Grid in{std::stoi(arguments.at(4)), std::stoi(arguments.at(5))};
  in.values.resize(static_cast<size_t>(in.width) * in.height * (encodes ? 3 : vae.latent_channels()));
  if (std::fread(in.values.data(), sizeof(float), in.values.size(), stdin) != in.values.size()) return 2;
  Pass pass(*backend);
  const Vae::Grid out = encodes ? vae.encode(*backend, pass, in) : vae.decode(*backend, pass, in);
  return std::fwrite(out.values.data(), sizeof(float), out.values.size(), stdout) == out.values.size() ? 0 : 2;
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
