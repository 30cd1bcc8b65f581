// Prints a checkpoint's matrix as raw float32 values, for tests that hold the formats to their own libraries.
//   matrix_probe FOLDER TENSOR EXTENT...      as it is stored; the extents are those of the unquantized tensor
//   matrix_probe --fp8 FOLDER TENSOR EXTENT...   after it has been quantized to fp8

#include <iostream>
#include <string>
#include <vector>

#include "checkpoint/stored_matrix.hpp"

namespace impasto {
namespace {

void round_to_fp8(DType dtype, std::span<float> values) {
  const WeightFormat format = WeightFormat::fp8(dtype);
  const auto cols = static_cast<int>(values.size());
  std::vector<std::byte> bytes(format.row_bytes(cols));
  encode_row(format, values, bytes.data(), bytes.data() + cols, nullptr);
  decode_row({format, 1, cols, bytes.data(), bytes.data() + cols}, 0, values);
}

void print_matrix(std::span<char*> words) {
  const bool quantizes = std::string_view(words[0]) == "--fp8";
  if (quantizes) words = words.subspan(1);
  const std::filesystem::path folder = words[0];
  std::vector<int64_t> shape;
  for (const char* extent : words.subspan(2)) shape.push_back(std::stoi(extent));

  const WeightFiles files = WeightFiles::open(folder);
  const auto declared = DeclaredQuantization::read(Config::load(folder / "config.json"), folder);
  const StoredMatrix matrix = read_matrix(files, declared, words[1], shape);
  std::vector<float> values(matrix.rows.cols);
  for (int row = 0; row < matrix.rows.rows; ++row) {
    decode_row(matrix.rows, row, values);
    if (quantizes) round_to_fp8(matrix.rows.format.dtype, values);
    std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * int{sizeof(float)});
  }
}

}  // namespace
}  // namespace impasto

int main(int count, char** words) {
  try {
    impasto::print_matrix(std::span(words, count).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
