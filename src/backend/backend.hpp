#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/matrix.hpp"
#include "backend/program.hpp"
#include "core/weight_format.hpp"

namespace impasto {

struct BackendOptions {
  /// The type of the key-value cache and, on a GPU, of weights and activations. Absent: the back end's best for
  /// `stored`.
  std::optional<DType> dtype;
  DType stored = DType::bf16;  ///< The type of the checkpoint's matrices.
  int threads = 0;             ///< CPU only. 0 is one per core that the process may use.
};

struct MemoryUse {
  size_t available = 0;
  size_t peak = 0;
};

/// A device that runs programs. One thread at a time may use it, and every call has finished when it returns.
/// Failures are Errors; running out of memory leaves the back end usable.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// For people: "CUDA (NVIDIA H100 80GB HBM3)".
  virtual std::string description() const = 0;
  virtual DType activation_dtype() const = 0;
  virtual DType cache_dtype() const = 0;
  /// The type in which a plain matrix stored as `stored` is held.
  virtual DType matrix_dtype(DType stored) const = 0;
  /// The row count, at least `rows`, to pad a batch to so that programs repeat often enough to be replayed.
  virtual int padded_rows(int rows) const = 0;

  virtual MemoryUse memory() const = 0;
  /// Bytes per second that a plain read of a buffer far larger than the caches reaches.
  virtual double measure_read_bandwidth() = 0;

  /// Zero-filled, and aligned to 256 bytes.
  virtual Buffer allocate(size_t bytes) = 0;
  virtual void upload(void* target, const void* host, size_t bytes) = 0;
  virtual void download(void* host, const void* source, size_t bytes) = 0;
  virtual void copy(void* target, const void* source, size_t bytes) = 0;

  /// Stacks parts that have one width, but any formats.
  virtual std::unique_ptr<Matrix> load_matrix(std::span<const WeightRows> parts, const MatrixOptions& options) = 0;
  /// Made on the device, with mean 0 and the given standard deviation. For timing: back ends need not agree on values.
  virtual std::unique_ptr<Matrix> random_matrix(int rows, int cols, const WeightFormat& format,
                                                const MatrixOptions& options, float deviation, uint64_t seed) = 0;
  /// Some rows of a matrix, for LinearOp, with no copy. They start at a multiple of kViewRows, and end at one or with
  /// the matrix, which must outlive the view.
  virtual std::unique_ptr<Matrix> view_rows(const Matrix& matrix, int first, int count) = 0;

  /// Runs the operations as if in order, and fills one summary per draw.
  virtual void run(const Program& program, std::span<RowSummary> summaries) = 0;
  /// The same, and returns the seconds that each operation took.
  virtual std::vector<double> profile(const Program& program, std::span<RowSummary> summaries) = 0;
};

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options);

/// Throws an Error that says why, when the build has no CUDA or the machine no driver, cuBLAS or suitable GPU.
std::unique_ptr<Backend> make_cuda_backend(const BackendOptions& options);

}  // namespace impasto
