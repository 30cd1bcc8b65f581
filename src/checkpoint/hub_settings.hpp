#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace impasto {

/// What huggingface_hub's environment variables say.
struct HubSettings {
  std::filesystem::path cache;
  std::string endpoint;  ///< Without a slash at the end.
  std::string token;     ///< Empty for anonymous access.
  bool offline = false;
  bool use_symlinks = true;
  std::chrono::seconds metadata_timeout{};  ///< For a whole request.
  std::chrono::seconds download_timeout{};  ///< For a silence within a download.
  std::string ca_file;
  std::string ca_folder;

  static HubSettings from_environment();
};

}  // namespace impasto
