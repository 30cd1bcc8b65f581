#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "checkpoint/weight_files.hpp"
#include "engine/text_model.hpp"
#include "image/denoiser.hpp"
#include "image/layout.hpp"
#include "image/text_encoder.hpp"
#include "image/vae.hpp"

namespace impasto::image {

/// The weights of all components, and the networks that view them.
struct Networks {
  std::map<Component, std::unique_ptr<WeightStore>> stores;
  std::unique_ptr<TextEncoder> text_encoder;
  std::unique_ptr<Denoiser> denoiser;
  std::unique_ptr<Vae> vae;
};

/// A pipeline on a device. Each member needs those before it to outlive it.
struct LoadedPipeline {
  Layout layout;
  Info info;
  std::map<Component, WeightFiles> files;  ///< Empty with random weights.
  std::shared_ptr<const TextModel> text;   ///< May be null with random weights.
  Token padding = 0;
  bool is_on_gpu = false;
  std::unique_ptr<Backend> backend;
  Networks networks;
  std::optional<Workspace> space;
};

/// What can be said of a model before its weights are read.
Info describe(const Layout& layout);

/// `check` sees the layout before weights are fetched and before they are loaded.
std::unique_ptr<LoadedPipeline> load_pipeline(const LoadOptions& options,
                                              const std::function<void(const Layout&)>& check);

}  // namespace impasto::image
