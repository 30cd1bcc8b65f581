#include "engine/mlx_layout.hpp"

#include <algorithm>
#include <set>

#include "checkpoint/stored_matrix.hpp"
#include "core/error.hpp"
#include "models/gemma.hpp"

namespace impasto {
namespace {

std::string_view type_name(DType dtype) {
  if (dtype == DType::f32) return "F32";
  return dtype == DType::f16 ? "F16" : "BF16";
}

bool is_any_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

bool is_in_tower(std::string_view name) {
  return std::ranges::any_of(kMediaTowers,
                             [&](std::string_view tower) { return name.find(tower) != std::string_view::npos; });
}

/// The rows from `first` on, of a matrix made of pieces.
void append_rows(std::vector<MlxEntry::Piece>& target, std::span<const MlxEntry::Piece> pieces, int first, int count) {
  for (const MlxEntry::Piece& piece : pieces) {
    const int begin = std::max(first, 0);
    const int end = std::min(first + count, piece.rows.rows);
    if (begin < end) target.push_back({piece.tensor, piece.rows.slice(begin, end - begin)});
    first -= piece.rows.rows;
  }
}

class Layout {
 public:
  Layout(const WeightFiles& files, const WeightPlan& plan)
      : files_(files), plan_(plan), model_type_(plan.family->model_type) {
    for (const char* prefix : {"model.", "model.language_model.", "language_model.model.", "encoder.", ""}) {
      if (!text_prefix_ && files.contains(std::string(prefix) + "norm.weight")) text_prefix_ = prefix;
    }
  }

  std::vector<MlxEntry> make() && {
    for (const MatrixRequest& matrix : plan_.tally.matrices) {
      if (matrix.experts > 0) {
        add_experts(matrix);
      } else {
        add_modules(matrix);
      }
    }
    for (const std::string& name : files_.names()) {
      const bool is_wanted = plan_.tally.used.contains(name) || is_in_tower(name);
      if (!is_wanted || encoded_.contains(name)) continue;
      entries_.push_back({.name = mlx_name(name), .copy = &files_.raw(name)});
    }
    if (model_type_.starts_with("gemma3")) untie_head();
    return std::move(entries_);
  }

 private:
  bool nests_text_model() const {
    return is_any_of(model_type_, {"gemma3", "gemma4", "llada2_moe", "nemotron_labs_diffusion", "qwen2_5_vl",
                                   "qwen3_vl", "qwen3_vl_moe"});
  }

  std::string mlx_name(const std::string& name) const {
    if (!text_prefix_) return name;
    for (const std::string_view qwens : {"visual.", "model.visual."}) {
      if (name.starts_with(qwens)) return "vision_tower." + name.substr(qwens.size());
    }
    if (is_in_tower(name)) return name.starts_with("model.") ? name.substr(name.find('.') + 1) : name;
    const std::string outer = nests_text_model() ? "language_model." : "";
    if (name.ends_with("_head.weight")) return outer + name.substr(name.rfind('.', name.rfind('.') - 1) + 1);
    return outer + "model." + name.substr(text_prefix_->size());
  }

  MlxEntry::Piece piece_of(const Part& part) {
    if (part.transposed) {
      fail(ErrorKind::unsupported,
           "tensor {} is stored transposed, which convert does not handle; load the model with --quantize instead",
           quote(part.name));
    }
    const SafetensorsEntry& tensor = files_.raw(part.name);
    encoded_.insert(part.name);
    return {tensor.name, part.rows_in(read_matrix(files_, {}, part.name, tensor.shape).rows)};
  }

  void add_modules(const MatrixRequest& matrix) {
    if (!matrix.format.is_packed()) return;
    for (const Part& part : matrix.parts) {
      entries_.push_back({mlx_name(part.name), files_.raw(part.name).shape, matrix.format, {piece_of(part)}});
    }
  }

  /// However the source has them, a request lists them expert by expert.
  void add_experts(const MatrixRequest& matrix) {
    std::vector<MlxEntry::Piece> pieces;
    int rows = 0;
    for (const Part& part : matrix.parts) rows += pieces.emplace_back(piece_of(part)).rows.rows;
    const int each = rows / matrix.experts;
    const std::string source = mlx_name(matrix.parts.front().name);
    const std::string parent = source.substr(0, std::min(source.rfind(".experts."), source.rfind(".switch_mlp.")));
    const bool stays_fused = !text_prefix_;  // DiffusionGemma
    std::string module = parent + ".switch_mlp.";
    if (stays_fused) module = parent + ".experts.";
    if (model_type_.starts_with("gemma4")) module = parent + ".experts.switch_glu.";

    const auto add = [&](const char* name, int first, int count) {
      MlxEntry entry{module + name + ".weight", {matrix.experts, count, matrix.cols}, matrix.format};
      for (int expert = 0; expert < matrix.experts; ++expert) {
        append_rows(entry.pieces, pieces, expert * each + first, count);
      }
      entries_.push_back(std::move(entry));
    };
    if (source.find("down_proj") != std::string::npos) {
      add("down_proj", 0, each);
    } else if (stays_fused) {
      add("gate_up_proj", 0, each);
    } else {
      add("gate_proj", 0, each / 2);
      add("up_proj", each / 2, each / 2);
    }
  }

  /// mlx-vlm's Gemma 3 always has a head of its own.
  void untie_head() {
    const std::string outer = nests_text_model() ? "language_model." : "";
    if (std::ranges::count(entries_, outer + "lm_head.weight", &MlxEntry::name) > 0) return;
    MlxEntry head = *std::ranges::find(entries_, outer + "model.embed_tokens.weight", &MlxEntry::name);
    head.name = outer + "lm_head.weight";
    entries_.push_back(std::move(head));
  }

  const WeightFiles& files_;
  const WeightPlan& plan_;
  std::string_view model_type_;
  std::optional<std::string> text_prefix_;  // absent for families whose names MLX keeps
  std::set<std::string> encoded_;
  std::vector<MlxEntry> entries_;
};

}  // namespace

int MlxEntry::rows() const {
  int rows = 0;
  for (const Piece& piece : pieces) rows += piece.rows.rows;
  return rows;
}

std::vector<MlxTensor> MlxEntry::tensors() const {
  if (copy != nullptr) return {{name, copy->type, copy->shape, copy->bytes.size()}};
  const auto cols = static_cast<int>(shape.back());
  const auto tensor = [&](std::string tensor_name, std::string_view type, int width, size_t row_bytes) {
    MlxTensor made{std::move(tensor_name), std::string(type), shape, rows() * row_bytes};
    made.shape.back() = width;
    return made;
  };
  if (!format.is_packed()) return {tensor(name, type_name(format.dtype), cols, format.code_bytes(cols))};
  const std::string module = module_of(name);
  const std::string_view scale_type = format.has_float_scales() ? type_name(format.dtype) : "U8";
  const int groups = cols / format.group;
  std::vector tensors = {tensor(name, "U32", cols * format.bits / 32, format.code_bytes(cols)),
                         tensor(module + ".scales", scale_type, groups, format.scale_bytes(cols))};
  if (format.scheme == Scheme::affine) {
    tensors.push_back(tensor(module + ".biases", scale_type, groups, format.bias_bytes(cols)));
  }
  return tensors;
}

size_t MlxEntry::bytes() const {
  return copy != nullptr ? copy->bytes.size() : rows() * format.row_bytes(static_cast<int>(shape.back()));
}

std::vector<MlxEntry> lay_out_for_mlx(const WeightFiles& files, const WeightPlan& plan) {
  return Layout(files, plan).make();
}

}  // namespace impasto
