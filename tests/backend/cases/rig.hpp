#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "backend/reference/random_stream.hpp"

namespace impasto::test {

class Reference;

inline constexpr int kRounds = 3;

enum class Placement : uint8_t {
  dense,
  sliced,     ///< Part of a wider tensor, with rows on 16-byte boundaries.
  unaligned,  ///< The same with an odd offset and an odd stride.
};

struct MatrixPart {
  int rows = 0;
  DType dtype = DType::f32;
  int misalignment = 0;                ///< In bytes.
  std::optional<WeightFormat> format;  ///< In place of plain `dtype`.
  float factor = 1;
};

/// Gives a case its operands on a back end, and the reference a copy of them.
///
/// A case is built once per round and asks for the same things in the same order. It gets the same addresses, so its
/// operations stay equal and can be replayed. Tensors hold new values each round; matrices and pages keep theirs.
class Rig {
 public:
  /// With no reference the rig is for timing: it stays in the last round, and matrices are made on the device.
  Rig(Backend& backend, DType stored, Reference* reference, uint64_t seed)
      : backend_(backend), stored_(stored), reference_(reference), random_(seed) {}

  void start_round(int round);
  int round() const { return round_; }
  DType activation() const { return backend_.activation_dtype(); }
  DType stored() const { return stored_; }
  DType cache() const { return backend_.cache_dtype(); }
  RandomStream& random() { return random_; }

  /// For the tensors asked for from now on.
  void place(Placement placement) { placement_ = placement; }
  /// For the matrices asked for by their size alone from now on, in this round.
  void pack(const WeightFormat& format, const MatrixOptions& options = {}) {
    format_ = format;
    options_ = options;
  }

  /// Surrounded by NaNs, which spoil any result that a stray read reaches.
  Tensor input(const char* name, DType dtype, int rows, std::span<const float> values);
  Tensor input(const char* name, DType dtype, int rows, int cols, float deviation = 1, float mean = 0);
  Tensor indices(const char* name, const std::vector<int>& values, int rows = 1);
  /// Read and written, and surrounded by a marker that a stray write destroys.
  Tensor updated(const char* name, DType dtype, int rows, std::span<const float> values);
  Tensor updated(const char* name, DType dtype, int rows, int cols, float deviation = 1, float mean = 0);
  /// The same, and poisoned.
  Tensor output(const char* name, DType dtype, int rows, int cols);

  /// Keeps the size of the rows it multiplies.
  const Matrix* matrix(int rows, int cols) { return matrix(rows, cols, format_, options_); }
  const Matrix* matrix(int rows, int cols, const WeightFormat& format, const MatrixOptions& options) {
    return matrix({{.rows = rows, .format = format}}, cols, options);
  }
  const Matrix* matrix(const std::vector<MatrixPart>& parts, int cols,
                       const MatrixOptions& options = {.is_table = true});
  const Matrix* view(const Matrix* matrix, int first, int count);

  /// In shuffled order. When they are new, `fill` gives a program that is run to put something in them.
  std::vector<void*> pages(int count, size_t bytes, const std::function<Program(const std::vector<void*>&)>& fill);

  /// Takes a dense tensor's values off the device and leaves it to the program's inputs to bring them.
  void send_with(Program& program, const Tensor& tensor);

  /// Runs a program, and says how this and any earlier run of the round differed from the reference.
  std::string run(const Program& program);

 private:
  struct LoadedMatrix {
    std::vector<std::vector<std::byte>> parts;
    std::unique_ptr<Matrix> matrix;
  };

  struct Pool {
    Buffer buffer;
    std::vector<void*> pages;
  };

  Tensor tensor(const char* name, DType dtype, int rows, std::span<const float> values, float guard);
  LoadedMatrix load(const std::vector<MatrixPart>& parts, int cols, const MatrixOptions& options);
  WeightRows store(const MatrixPart& part, int cols, std::vector<std::byte>& bytes);

  Backend& backend_;
  DType stored_;
  Reference* reference_;
  RandomStream random_;
  int round_ = kRounds - 1;
  Placement placement_ = Placement::dense;
  WeightFormat format_ = WeightFormat::plain(stored_);
  MatrixOptions options_{.is_table = true};
  std::string faults_;

  std::vector<Buffer> tensors_;
  std::vector<LoadedMatrix> matrices_;
  std::vector<Pool> pools_;
  size_t next_tensor_ = 0;
  size_t next_matrix_ = 0;
  size_t next_pool_ = 0;
};

}  // namespace impasto::test
