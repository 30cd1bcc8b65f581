#include "checkpoint/mapped_file.hpp"

#include <cstdint>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "checkpoint/descriptor.hpp"
#include "core/error.hpp"

namespace impasto {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    const std::string reason = last_error().message();
    fail(ErrorKind::not_found, "cannot read {}: {}; check the path and its permissions", quote(path_.string()), reason);
  }
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorKind::bad_checkpoint, "{} is not a regular file; check the path", quote(path_.string()));
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;

  void* data = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) {
    const std::string reason = last_error().message();
    fail(ErrorKind::out_of_resources, "cannot map the {} of {} into memory: {}; raise `ulimit -v` or use a local disk",
         format_bytes(size), quote(path_.string()), reason);
  }
  data_ = {static_cast<char*>(data), Unmap{size}};
}

void MappedFile::release(std::string_view part) const {
  const size_t size = bytes().size();
  const size_t offset = reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(data_.get());
  if (offset > size || part.size() > size - offset) return;

  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t first = (offset + page - 1) / page * page;
  const size_t last = (offset + part.size()) / page * page;
  if (first < last) madvise(data_.get() + first, last - first, MADV_DONTNEED);  // Locked pages stay, as they should.
}

void MappedFile::Unmap::operator()(char* data) const { munmap(data, size); }

}  // namespace impasto
