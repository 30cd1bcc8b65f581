// Lets the Python tests call the checkpoint module.
//   checkpoint_probe locate MODEL [revision=R] [files=config|text] [force=1] [cancel_at=BYTES]
//   checkpoint_probe weights FOLDER [lock=1]

#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "checkpoint/locate.hpp"
#include "checkpoint/weight_files.hpp"
#include "impasto/error.hpp"

namespace impasto {
namespace {

using Options = std::map<std::string, std::string>;

struct Cancelled : std::exception {};

void locate(const std::string& model, Options& options) {
  CheckpointRequest request{.model = model, .force_download = options.contains("force")};
  if (options.contains("revision")) request.revision = options["revision"];
  if (options.contains("files")) request.files = options["files"] == "config" ? FileSet::config : FileSet::text;
  request.notice = [](std::string_view line) { fmt::print(stderr, "notice: {}\n", line); };
  request.progress = [&](const Progress& progress) {
    fmt::print("progress {} {}\n", progress.done, progress.total);
    if (options.contains("cancel_at") && progress.done >= std::stoull(options["cancel_at"])) throw Cancelled();
  };
  fmt::print("{}\n", locate_checkpoint(request).string());
}

void print_tensor(const std::string& name, const StoredTensor& tensor) {
  fmt::print("{}\t{}\t", name, name_of(tensor.dtype));
  size_t size = size_of(tensor.dtype);
  for (const int64_t extent : tensor.shape) {
    fmt::print("{} ", extent);
    size *= extent;
  }
  fmt::print("\t");
  for (size_t i = 0; i < size; ++i) fmt::print("{:02x}", static_cast<const uint8_t*>(tensor.data)[i]);
  fmt::print("\n");
}

void print_weights(const std::string& folder, Options& options) {
  const WeightFiles weights = WeightFiles::open(folder);
  if (options.contains("lock")) weights.lock_in_memory();
  for (const std::string& name : weights.names()) print_tensor(name, weights.at(name));
}

}  // namespace
}  // namespace impasto

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  impasto::Options options;
  for (size_t i = 2; i < arguments.size(); ++i) {
    const size_t equals = arguments[i].find('=');
    options[arguments[i].substr(0, equals)] = arguments[i].substr(equals + 1);
  }
  try {
    (arguments.at(0) == "locate" ? impasto::locate : impasto::print_weights)(arguments.at(1), options);
    return 0;
  } catch (const impasto::Error& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  } catch (const impasto::Cancelled&) {
    return 130;
  }
}
