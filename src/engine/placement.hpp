#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/weight_plan.hpp"

namespace impasto {

/// The device that a model's weights go to.
struct Placement {
  bool is_on_gpu = false;
  BackendOptions options;
  /// For weights, keys and values. 0 is none, also for a model that went to the CPU because it exceeded the GPU's.
  uint64_t memory_budget = 0;

  std::unique_ptr<Backend> make_backend() const;
};

/// What weights will take on a back end that holds plain matrices as `plain`.
struct WeightNeeds {
  DType stored = DType::bf16;
  std::function<uint64_t(DType plain)> bytes;
  /// The same once quantized. Empty if they are quantized already.
  std::function<uint64_t(DType plain, const WeightFormat& format)> bytes_in;
};

/// Chooses the device and makes its back end. If the weights fit none, the error names a setting with which they would.
Placement place_weights(const WeightNeeds& needs, const LoadOptions& options, std::unique_ptr<Backend>& backend,
                        const NoticeCallback& notice);
Placement place_weights(const Config& config, const WeightPlan& plan, const LoadOptions& options,
                        std::unique_ptr<Backend>& backend);

/// Refuses a Hub model that could not be loaded, given its config.json and the size of its weight files.
void check_before_download(const std::filesystem::path& config_file, uint64_t weight_bytes, const LoadOptions& options);

/// The largest published quantization of a model that takes at most `room`, with its size. Empty if none is known.
std::string smaller_repository(std::string_view model, uint64_t room);

}  // namespace impasto
