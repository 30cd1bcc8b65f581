#include "checkpoint/stored_matrix.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include <fmt/format.h>

#include "core/error.hpp"

namespace impasto {
namespace {

using Shape = std::vector<int64_t>;

int64_t product(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

int64_t last_extent(const SafetensorsEntry& tensor) { return tensor.shape.empty() ? 1 : tensor.shape.back(); }

const std::byte* data_of(const SafetensorsEntry& tensor) {
  return reinterpret_cast<const std::byte*>(tensor.bytes.data());
}

class MatrixReader {
 public:
  MatrixReader(const WeightFiles& files, const std::string& name, Shape shape)
      : files_(files), name_(name), shape_(std::move(shape)), codes_(take(name)) {
    matrix_.rows = {.rows = static_cast<int>(product({shape_.data(), shape_.size() - 1})),
                    .cols = static_cast<int>(shape_.back()),
                    .codes = data_of(codes_)};
  }

  StoredMatrix read(const DeclaredQuantization& declared) && {
    if (declared && codes_.type == "U32") {
      read_mlx();
    } else if (declared && codes_.type == "F8_E4M3") {
      read_fp8(declared);
    } else if (declared && codes_.type == "U8" && shape_.back() % WeightFormat::nvfp4().group == 0) {
      read_nvfp4();
    } else {
      matrix_.rows.format = WeightFormat::plain(files_.at(name_).dtype);
      require_shape(codes_, shape_);
    }
    return std::move(matrix_);
  }

 private:
  const SafetensorsEntry& take(const std::string& name) {
    matrix_.tensors.push_back(name);
    return files_.raw(name);
  }

  Shape with_width(int64_t width) const {
    Shape shape = shape_;
    shape.back() = width;
    return shape;
  }

  /// The widths of codes and scales tell the bits and the group, whatever a converter called the module in its config.
  void read_mlx() {
    WeightRows& rows = matrix_.rows;
    const std::string module = module_of(name_);
    const SafetensorsEntry& scales = take(module + ".scales");
    const auto bits = static_cast<int>(std::min<int64_t>(last_extent(codes_), rows.cols) * 32 / rows.cols);
    const auto group = static_cast<int>(rows.cols / std::max<int64_t>(last_extent(scales), 1));
    for (const WeightFormat& format : {WeightFormat::mxfp4(), WeightFormat::mxfp8(), WeightFormat::nvfp4()}) {
      if (scales.type == "U8" && format.bits == bits && format.group == group) rows.format = format;
    }
    if (scales.type != "U8" && is_affine_bits(bits) && is_affine_group(group)) {
      rows.format = WeightFormat::affine(bits, group, files_.at(scales.name).dtype);
    }
    if (!rows.format.is_packed() || rows.cols % group != 0) {
      fail(ErrorKind::bad_checkpoint,
           "tensor {} has shape [{}] and its scales [{}], which no MLX format gives the [{}] that config.json implies; "
           "use the config that came with these weights",
           quote(name_), fmt::join(codes_.shape, ", "), fmt::join(scales.shape, ", "), fmt::join(shape_, ", "));
    }
    require_shape(codes_, with_width(rows.cols * bits / 32));
    require_shape(scales, with_width(rows.cols / group));
    rows.scales = data_of(scales);
    if (rows.format.scheme != Scheme::affine) return;
    const SafetensorsEntry& biases = take(module + ".biases");
    require_shape(biases, scales.shape);
    require_type(biases, scales.type);
    rows.biases = data_of(biases);
  }

  void read_fp8(const DeclaredQuantization& declared) {
    require_shape(codes_, shape_);
    // Despite its name, transformers' scale multiplies too.
    const SafetensorsEntry& scales = take(name_ + (files_.contains(name_ + "_scale_inv") ? "_scale_inv" : "_scale"));
    WeightRows& rows = matrix_.rows;
    rows.format = WeightFormat::fp8(files_.at(scales.name).dtype);
    const int64_t count = product(scales.shape);
    if (count == 1) {
      spread_scales(scales, rows.rows, rows.rows, rows.cols);
    } else if (scales.shape == with_width(1) || scales.shape == Shape(shape_.begin(), shape_.end() - 1)) {
      rows.scales = data_of(scales);
    } else {
      const int block_rows = std::max(declared.block_rows, 1);
      const int block_cols = declared.block_cols > 0 ? declared.block_cols : rows.cols;
      Shape blocks = with_width((rows.cols - 1) / block_cols + 1);
      const auto height = static_cast<int>(blocks.rbegin()[1]);
      blocks.rbegin()[1] = (height - 1) / block_rows + 1;
      require_shape(scales, blocks);
      spread_scales(scales, height, block_rows, block_cols);
    }
  }

  /// Gives each row its own scales. The last block of a row, and of a matrix of `height` rows, may be cut short.
  void spread_scales(const SafetensorsEntry& scales, int height, int block_rows, int block_cols) {
    WeightRows& rows = matrix_.rows;
    const int group = block_cols >= rows.cols ? rows.cols : std::gcd(block_cols, rows.cols);
    rows.format.group = group == rows.cols ? 0 : group;
    const size_t size = size_of(rows.format.dtype);
    const size_t across = (rows.cols - 1) / block_cols + 1;
    const size_t down = (height - 1) / block_rows + 1;
    matrix_.scales.resize(rows.rows * rows.format.scale_bytes(rows.cols));
    std::byte* target = matrix_.scales.data();
    for (int row = 0; row < rows.rows; ++row) {
      const size_t first = (row / height * down + row % height / block_rows) * across;
      for (int col = 0; col < rows.cols; col += group, target += size) {
        std::memcpy(target, data_of(scales) + (first + col / block_cols) * size, size);
      }
    }
    rows.scales = matrix_.scales.data();
  }

  void read_nvfp4() {
    WeightRows& rows = matrix_.rows;
    rows.format = WeightFormat::nvfp4();
    require_shape(codes_, with_width(rows.cols / 2));
    const SafetensorsEntry& scales = take(name_ + "_scale");
    require_shape(scales, with_width(rows.cols / rows.format.group));
    require_type(scales, "F8_E4M3");
    rows.scales = data_of(scales);

    const SafetensorsEntry& factor = take(name_ + "_scale_2");
    if (product(factor.shape) != 1) require_shape(factor, {1});
    read_floats(data_of(factor), files_.at(factor.name).dtype, {&rows.factor, 1});
    if (!std::isfinite(rows.factor)) {
      fail(ErrorKind::bad_checkpoint, "tensor {} is {}; fetch the checkpoint again", quote(factor.name), rows.factor);
    }
  }

  static void require_type(const SafetensorsEntry& tensor, std::string_view type) {
    if (tensor.type == type) return;
    fail(ErrorKind::bad_checkpoint, "tensor {} has type {}, but its format needs {}; convert the model again",
         quote(tensor.name), quote(tensor.type), type);
  }

  const WeightFiles& files_;
  const std::string& name_;
  Shape shape_;
  StoredMatrix matrix_;
  const SafetensorsEntry& codes_;
};

}  // namespace

StoredMatrix read_matrix(const WeightFiles& files, const DeclaredQuantization& declared, const std::string& name,
                         std::vector<int64_t> shape) {
  return MatrixReader(files, name, std::move(shape)).read(declared);
}

void require_shape(const SafetensorsEntry& tensor, const std::vector<int64_t>& shape) {
  if (tensor.shape == shape) return;
  fail(ErrorKind::bad_checkpoint,
       "tensor {} has shape [{}], but config.json implies [{}]; use the config that came with these weights",
       quote(tensor.name), fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
}

std::string name_of_codes(const std::string& name) {
  if (!name.ends_with(".scales") && !name.ends_with(".biases")) return name;
  return name.substr(0, name.rfind('.')) + ".weight";
}

bool is_calibration(std::string_view name) {
  constexpr std::array kEndings = {".input_scale", ".activation_scale", ".q_scale",
                                   ".k_scale",     ".v_scale",          ".kv_scale"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

std::string module_of(std::string_view name) {
  return std::string(name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name);
}

}  // namespace impasto
