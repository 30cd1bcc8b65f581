#include "backend/cuda/uploader.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <vector>

#include "backend/cuda/kernels/utility.hpp"

namespace impasto::cuda {
namespace {

constexpr size_t kChunkBytes = size_t{32} << 20;
constexpr size_t kBytesPerThread = size_t{4} << 20;

/// One thread that faults in a mapped file moves a fraction of what the bus can take.
void copy_in_parallel(std::byte* target, const std::byte* source, size_t bytes) {
  const auto copy_piece = [=](size_t first) {
    std::memcpy(target + first, source + first, std::min(kBytesPerThread, bytes - first));
  };
  std::vector<std::future<void>> pieces;
  for (size_t first = kBytesPerThread; first < bytes; first += kBytesPerThread) {
    pieces.push_back(std::async(copy_piece, first));
  }
  copy_piece(0);
  for (auto& piece : pieces) piece.get();
}

}  // namespace

Uploader::Uploader(Allocator& allocator, Stream& stream)
    : stream_(stream), buffers_{{{allocator, Place::pinned}, {allocator, Place::pinned}}} {}

std::byte* Uploader::stage(const std::byte* host, size_t bytes) {
  std::byte* staged = buffers_[turn_++ % buffers_.size()].reserve(bytes);
  copy_in_parallel(staged, host, bytes);
  stream_.wait();  // Frees the other buffer for the next turn.
  return staged;
}

void Uploader::send(const std::byte* host, std::byte* target, size_t bytes) {
  for (size_t first = 0; first < bytes; first += kChunkBytes) {
    const size_t count = std::min(kChunkBytes, bytes - first);
    check(cudaMemcpyAsync(target + first, stage(host + first, count), count, cudaMemcpyHostToDevice, stream_.handle()),
          "loading weights");
  }
}

void Uploader::send(const Tensor& host, const Tensor& target) {
  const auto* source = static_cast<const std::byte*>(host.data);
  auto* destination = static_cast<std::byte*>(target.data);
  if (host.dtype == target.dtype) {
    send(source, destination, host.elements() * size_of(host.dtype));
    return;
  }
  const size_t chunk_elements = kChunkBytes / size_of(host.dtype);
  for (size_t first = 0; first < host.elements(); first += chunk_elements) {
    const auto count = static_cast<int>(std::min(chunk_elements, host.elements() - first));
    std::byte* staged = stage(source + first * size_of(host.dtype), count * size_of(host.dtype));
    convert(stream_, Tensor::dense(staged, host.dtype, 1, count),
            Tensor::dense(destination + first * size_of(target.dtype), target.dtype, 1, count));
  }
}

}  // namespace impasto::cuda
