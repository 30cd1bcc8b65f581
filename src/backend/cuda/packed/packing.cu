#include <bit>
#include <cmath>

#include "backend/cuda/packed/packing.hpp"
#include "backend/cuda/packed/small_floats.cuh"
#include "core/random.hpp"

// A source gives the codes of a pack as a stream of bits, the bytes of its scale as a unit holds them, and a row's
// factor.

namespace impasto::cuda {
namespace {

constexpr int kThreads = 256;

__device__ uint64_t read_bytes(const std::byte* source, int count) {
  uint64_t bits = 0;
  for (int i = 0; i < count; ++i) bits |= static_cast<uint64_t>(source[i]) << 8 * i;
  return bits;
}

__device__ void write_bytes(std::byte* target, int count, uint64_t bits) {
  for (int i = 0; i < count; ++i) target[i] = static_cast<std::byte>(bits >> 8 * i);
}

struct StoredSource {
  WeightRows stored;

  __device__ uint64_t codes(int row, int col) const {
    const WeightFormat& format = stored.format;
    return read_bytes(stored.codes + row * format.code_bytes(stored.cols) + format.code_bytes(col),
                      min(kPack, stored.cols - col) * format.bits / 8);
  }

  __device__ uint64_t scale(int row, int col) const {
    const int size = stored.format.group_size(stored.cols);
    const int index = row * (stored.cols / size) + col / size;
    if (stored.format.scheme == Scheme::fp8) return __float_as_uint(float_scale(index));
    if (stored.format.scheme != Scheme::affine) return read_bytes(stored.scales + index, 1);
    const auto bytes = static_cast<int>(size_of(stored.format.dtype));
    return read_bytes(stored.scales + index * bytes, bytes) | read_bytes(stored.biases + index * bytes, bytes)
                                                                  << 8 * bytes;
  }

  __device__ float factor(int row) const {
    return stored.format.scheme == Scheme::fp8 ? float_scale(row) : stored.factor;
  }

  __device__ float float_scale(int index) const {
    return load_one({const_cast<std::byte*>(stored.scales), stored.format.dtype}, 0, index);
  }
};

/// Every group has the same scale.
struct RandomSource {
  WeightFormat format;
  uint64_t seed = 0;
  uint64_t scale_bits = 0;
  float row_factor = 1;
  float half_width = 0;  ///< Of the values of floating-point codes.

  __device__ uint64_t codes(int row, int col) const {
    const RandomWords random = random_block({seed, static_cast<uint32_t>(row), 0, RandomPurpose::weights}, col / kPack);
    if (format.scheme == Scheme::affine) return uint64_t{random.x} << 32 | random.y;
    const uint32_t words[] = {random.x, random.y, random.z, random.w};
    uint64_t stream = 0;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float x = (2 * to_unit(words[i / 2] << i % 2 * 16) - 1) * half_width;
      stream |= uint64_t{format.bits == 8 ? E4m3::encode(x) : E2m1::encode(x)} << i * format.bits;
    }
    return stream;
  }

  __device__ uint64_t scale(int /*row*/, int /*col*/) const { return scale_bits; }
  __device__ float factor(int /*row*/) const { return row_factor; }
};

__device__ uint64_t part_nibbles(uint64_t stream) {
  uint64_t parted = 0;
#pragma unroll
  for (int i = 0; i < kPack; ++i) parted |= (stream >> 4 * i & 15) << 4 * nibble_of(i);
  return parted;
}

/// A thread for each pack; x counts the source's rows.
template <typename Source>
__global__ void pack_kernel(Source source, Segment segment, int first) {
  await_inputs();
  const int source_row = blockIdx.x;
  const int col = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * kPack;
  if (col >= segment.cols) return;
  const int row = first + source_row;
  std::byte* unit = segment.unit(row / kStripRows, col / kUnitCols);
  const int bits = segment.format.bits;
  const uint64_t codes = source.codes(source_row, col);
  write_bytes(unit + segment.code_offset(row % kStripRows, col % kUnitCols, segment.line_stride), bits,
              bits == 4 ? part_nibbles(codes) : codes);
  if (const int bytes = segment.scale_bytes(); bytes > 0 && col % (1 << segment.span_shift) == 0) {
    write_bytes(unit + segment.unit_code_bytes() + segment.scale_index(row % kStripRows, col % kUnitCols) * bytes,
                bytes, source.scale(source_row, col));
  }
  if (col == 0 && segment.factors != nullptr) segment.factors[row] = source.factor(source_row);
}

template <typename Source>
void launch(Stream& stream, const Source& source, const Segment& segment, int first, int rows) {
  const int packs = ceil_div(segment.cols, kPack);
  const int blocks = ceil_div(packs, kThreads);
  stream.launch(pack_kernel<Source>, {dim3(rows, blocks), ceil_div(packs, blocks)}, source, segment, first);
}

uint64_t random_line(const WeightFormat& format, float deviation) {
  const auto levels = static_cast<float>(1 << format.bits);
  const float scale = deviation * std::sqrt(12 / (levels * levels - 1));
  const float line[] = {scale, -scale * (levels - 1) / 2};
  uint64_t bits = 0;
  write_floats(line, format.dtype, &bits);
  return bits;
}

}  // namespace

void pack_rows(Stream& stream, const WeightRows& stored, const Segment& segment, int first) {
  launch(stream, StoredSource{stored}, segment, first, stored.rows);
}

void pack_random(Stream& stream, const Segment& segment, float deviation, uint64_t seed) {
  const float largest = segment.format.bits == 8 ? E4m3::kLargest : E2m1::kLargest;
  const float scale = deviation * std::sqrt(3.0F) / largest;
  RandomSource source{segment.format, seed, 0, scale, largest};
  if (segment.scale_kind == ScaleKind::line) {
    source.scale_bits = random_line(segment.format, deviation);
  } else if (segment.scale_kind == ScaleKind::f32) {
    source.scale_bits = std::bit_cast<uint32_t>(scale);
  } else if (segment.scale_kind == ScaleKind::e4m3) {
    source.scale_bits = float_to_e4m3(1);
  } else if (segment.scale_kind == ScaleKind::e8m0) {
    int exponent = 0;
    source.half_width *= std::frexp(scale, &exponent);
    source.scale_bits = exponent + kFloatBias;
  }
  launch(stream, source, segment, 0, segment.rows);
}

}  // namespace impasto::cuda
