#include "engine/prefix/identity.hpp"

#include <set>

#include <sys/stat.h>

#include "engine/loading.hpp"

namespace impasto {
namespace {

void add_times(Hasher& hasher, const struct stat& status) {
#ifdef __APPLE__
  const auto times = {status.st_mtimespec, status.st_ctimespec};
#else
  const auto times = {status.st_mtim, status.st_ctim};
#endif
  for (const timespec& time : times) hasher.value(time.tv_sec).value(time.tv_nsec);
}

Digest identify(const LoadedModel& model) {
  const StoreOptions& store = model.plan.store;
  const std::string& device = model.info.device;
  Hasher hasher;
  hasher.text(model.stamp).text(model.adapter_digest).value(model.weights->is_random()).value(store.reachable_experts);
  hasher.text(model.info.weight_format).value(model.info.weight_bytes).value(store.rounds_inputs);
  hasher.text(model.info.dtype).value(model.backend->activation_dtype()).value(model.backend->cache_dtype());
  return hasher.text(device.substr(0, device.find(','))).finish();  // the number of threads changes no result
}

}  // namespace

std::string stamp_checkpoint(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".safetensors" || entry.path().extension() == ".json") files.insert(entry.path());
  }
  Hasher hasher;
  for (const std::filesystem::path& file : files) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0) continue;
    add_times(hasher.text(file.filename().native()).value(status.st_ino).value(status.st_size), status);
  }
  return to_hex(hasher.finish());
}

CacheIdentity::CacheIdentity(const LoadedModel& model)
    : shape{model.network->shape().cache_groups, model.backend->cache_dtype()}, model(identify(model)) {}

Digest CacheIdentity::scope_of(const CacheSettings& settings, std::string_view tenant) const {
  Hasher hasher;
  hasher.digest(model).text(tenant).value(settings.max_size);
  return hasher.text(name_of(settings.format)).value(settings.packed_from).finish();
}

}  // namespace impasto
