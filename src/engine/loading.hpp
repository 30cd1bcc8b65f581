#pragma once

#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/weight_files.hpp"
#include "decode/task.hpp"
#include "engine/media/media_model.hpp"
#include "engine/placement.hpp"
#include "engine/text_model.hpp"
#include "impasto/model.hpp"
#include "models/network.hpp"
#include "models/weight_store.hpp"

namespace impasto {

class DrafterShelf;

/// A checkpoint on a device. Each member needs those before it to outlive it.
struct LoadedModel {
  std::optional<WeightFiles> files;
  WeightPlan plan;
  Placement placement;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<WeightStore> weights;
  std::unique_ptr<Network> network;

  std::shared_ptr<const TextModel> text;  ///< May be null with random weights.
  std::vector<Token> stop_tokens;
  Token end_of_turn = 0;  ///< The one among them with which the chat template ends a reply.
  int most_chunk_rows = std::numeric_limits<int>::max();
  std::string adapter_digest;  ///< Empty without an adapter.
  std::string stamp;           ///< Of the checkpoint's files, as they were when it was loaded.
  ModelFacts facts;
  ModelInfo info;
  MediaState media;
  std::shared_ptr<DrafterShelf> drafters;
};

std::unique_ptr<LoadedModel> load_model(const LoadOptions& options);

/// A model of the shape that a config.json describes, with random weights and no text.
std::unique_ptr<LoadedModel> load_random_model(const Config& config, const LoadOptions& options);

/// Destroys the network, the weights and the back end, so nothing may still hold its buffers. The rest stays.
void leave_device(LoadedModel& model);

/// Brings back the same weights on a new back end, from the mapped files. Those that were quantized as they loaded are
/// quantized again, which costs time but no memory meanwhile. If this fails, the model stays off the device.
void return_to_device(LoadedModel& model);

}  // namespace impasto
