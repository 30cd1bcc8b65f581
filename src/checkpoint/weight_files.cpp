#include "checkpoint/weight_files.hpp"

#include <optional>
#include <utility>

#include <sys/mman.h>
#include <sys/resource.h>

#include "checkpoint/descriptor.hpp"
#include "checkpoint/file_source.hpp"
#include "core/error.hpp"
#include "core/memory.hpp"

namespace impasto {
namespace {

/// Takes as much lockable memory as the system allows this process, and says how much that is.
std::string raise_lock_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_max == RLIM_INFINITY ? "unlimited" : format_bytes(limit.rlim_max);
}

}  // namespace

WeightFiles WeightFiles::open(const std::filesystem::path& folder) {
  WeightFiles weights;
  weights.folder_ = folder;
  FolderSource source(folder);
  for (const std::string& name : weight_file_names(source)) weights.add_file(folder / name);
  return weights;
}

void WeightFiles::add_file(const std::filesystem::path& path) {
  for (SafetensorsEntry& stored : read_safetensors(files_.emplace_back(path))) {
    if (const auto first = entries_.find(stored.name); first != entries_.end()) {
      fail(ErrorKind::bad_checkpoint, "tensor {} is in both {} and {}; remove the file that does not belong",
           quote(stored.name), quote(files_[first->second.file].path().filename().string()), quote(path.string()));
    }
    Entry& entry = entries_[stored.name];
    const void* data = stored.bytes.data();
    if (const auto dtype = float_type(stored.type)) entry.floats = {data, *dtype, stored.shape};
    entry.raw = std::move(stored);
    entry.file = files_.size() - 1;
  }
}

const WeightFiles::Entry& WeightFiles::entry(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail(ErrorKind::bad_checkpoint, "tensor {} is missing from {}; check that the weights belong to its config.json",
         quote(name), quote(folder_.string()));
  }
  return found->second;
}

const StoredTensor& WeightFiles::at(std::string_view name) const {
  const Entry& found = entry(name);
  if (!found.floats) {
    fail(ErrorKind::unsupported,
         "tensor {} in {} has type {}; use a checkpoint in float32, float16 or bfloat16, or one whose config.json "
         "declares its quantization",
         quote(name), quote(files_[found.file].path().string()), quote(found.raw.type));
  }
  return *found.floats;
}

std::vector<std::string> WeightFiles::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

size_t WeightFiles::bytes() const {
  size_t total = 0;
  for (const auto& [name, entry] : entries_) total += entry.raw.bytes.size();
  return total;
}

void WeightFiles::lock_in_memory() const {
  // Locking more than there is would not fail: the kernel would kill the process.
  if (const size_t available = available_host_memory(); bytes() > available) {
    fail(ErrorKind::out_of_resources, "cannot lock {} of weights in the {} of free memory; leave out --mlock",
         format_bytes(bytes()), format_bytes(available));
  }
  const std::string limit = raise_lock_limit();
  for (const MappedFile& file : files_) {
    if (mlock(file.bytes().data(), file.bytes().size()) == 0) continue;
    const std::string reason = last_error().message();
    fail(ErrorKind::out_of_resources,
         "cannot lock {} of weights in memory: {}; raise the limit (`ulimit -l`, now {}) or leave out --mlock",
         format_bytes(bytes()), reason, limit);
  }
}

void WeightFiles::release(const void* data, size_t bytes) const {
  for (const MappedFile& file : files_) file.release({static_cast<const char*>(data), bytes});
}

}  // namespace impasto
