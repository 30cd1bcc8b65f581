#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "impasto/load.hpp"
#include "models/families.hpp"

namespace impasto {

/// How a checkpoint's weights are to be loaded, and what they will take. It is made without reading a matrix.
struct WeightPlan {
  const Family* family = nullptr;
  StoreOptions store;
  WeightTally tally;

  /// The format that holds the most bytes of packed weights; else the plain type.
  std::string format_name(DType plain) const;
};

std::optional<DType> to_dtype(Precision precision);
WeightFormat to_format(Quantization quantization);

/// The part of a plan that any network's weights need. It refuses options that cannot be had.
StoreOptions plan_store(const Config& config, const DeclaredQuantization& declared, const WeightFiles* files,
                        const LoadOptions& options, const WeightFormat& format);

/// Refuses a config, tensors or options that cannot be loaded. Without files, the weights are taken to be plain, in the
/// config's type. The folder may be empty.
WeightPlan plan_weights(const Config& config, const std::filesystem::path& folder, const WeightFiles* files,
                        const LoadOptions& options, const WeightFormat& format,
                        std::shared_ptr<const Adapter> adapter = {});

/// Tells the user of matrices that stay plain.
void notify_of_unfit(const WeightPlan& plan, const NoticeCallback& notice);

}  // namespace impasto
