#include "models/quantizer.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "backend/cpu/cores.hpp"
#include "core/error.hpp"

namespace impasto {

PackedRows::PackedRows(const WeightFormat& format, int rows, int cols)
    : memory_(new std::byte[rows * format.row_bytes(cols)]), rows_{format, rows, cols, memory_.get()} {
  rows_.scales = rows_.codes + rows * format.code_bytes(cols);
  rows_.biases = rows_.scales + rows * format.scale_bytes(cols);
}

Quantizer::Quantizer(const WeightFiles& files, int threads)
    : files_(&files), pool_(threads > 0 ? threads : cpu::usable_cores()) {}

void Quantizer::encode(std::string_view name, const WeightRows& source, PackedRows& target, int first) {
  constexpr int kSlabValues = 1 << 24;
  const int slab_rows = std::max(kSlabValues / source.cols, 1);
  std::vector<std::vector<float>> values(pool_.threads(), std::vector<float>(source.cols));
  std::atomic<bool> is_finite = true;
  for (int done = 0; done < source.rows;) {
    const WeightRows slab = source.slice(done, std::min(slab_rows, source.rows - done));
    pool_.for_each(slab.rows, [&](int row, int worker) {
      decode_row(slab, row, values[worker]);
      if (!are_finite(values[worker])) {
        is_finite = false;
        return;
      }
      const WeightRows out = target.rows().slice(first + done + row, 1);
      encode_row(out.format, values[worker], const_cast<std::byte*>(out.codes), const_cast<std::byte*>(out.scales),
                 const_cast<std::byte*>(out.biases));
    });
    files_->release(slab.codes, slab.bytes());
    done += slab.rows;
  }
  if (!is_finite) {
    fail(ErrorKind::bad_checkpoint, "tensor {} holds an infinity or a NaN, and cannot be quantized; check its source",
         quote(name));
  }
}

}  // namespace impasto
