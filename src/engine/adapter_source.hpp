#pragma once

#include <filesystem>
#include <string>

#include "impasto/processor.hpp"

namespace impasto {

/// The folder of an adapter, given that or a Hub id. `model` says who hears of a download.
std::filesystem::path locate_adapter(const std::string& adapter, const Source& model);

}  // namespace impasto
