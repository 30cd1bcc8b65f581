#include "engine/adapter_source.hpp"

#include "checkpoint/file_source.hpp"
#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "models/adapter.hpp"

namespace impasto {

std::filesystem::path locate_adapter(const std::string& adapter, const Source& model) {
  std::filesystem::path path = expand_home(adapter);
  std::error_code ignored;
  if (is_directory(path, ignored)) return path;
  if (exists(path, ignored)) {
    fail(ErrorKind::invalid_argument, "{} is a file; give --adapter-path the folder that holds it and its {}",
         quote(adapter), Adapter::kConfigFile);
  }
  if (!parse_hub_id(adapter)) {
    fail(ErrorKind::not_found, "{} is neither a folder nor a Hub id; give --adapter-path one of those", quote(adapter));
  }
  CheckpointRequest request{
      .model = adapter, .force_download = model.force_download, .progress = model.progress, .notice = model.notice};
  request.choose_files = [](FileSource& source) {
    return std::vector<std::string>{Adapter::kConfigFile, Adapter::find_weights(source)};
  };
  return locate_checkpoint(request);
}

}  // namespace impasto
