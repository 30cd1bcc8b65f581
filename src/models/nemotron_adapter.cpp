#include "models/nemotron_adapter.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/safetensors.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

constexpr std::array<float, 2> kScales = {0, 4};

/// A row count of 0 stands for the rank, which is the file's to choose.
Tensor find_matrix(const MappedFile& file, std::span<const SafetensorsEntry> entries, const std::string& name, int rows,
                   int cols) {
  constexpr int kMostRank = 4096;
  const auto entry = std::ranges::find(entries, name, &SafetensorsEntry::name);
  if (entry != entries.end() && entry->shape.size() == 2) {
    if (rows == 0) rows = static_cast<int>(std::clamp<int64_t>(entry->shape[0], 1, kMostRank));
    if (const auto dtype = float_type(entry->type); dtype && entry->shape[0] == rows && entry->shape[1] == cols) {
      return Tensor::dense(const_cast<char*>(entry->bytes.data()), *dtype, rows, cols);
    }
  }
  fail(ErrorKind::bad_checkpoint, "{} has no matrix {} that fits the model; fetch the file again, or remove it",
       quote(file.path().string()), quote(name));
}

}  // namespace

DraftAdapter::DraftAdapter(const std::filesystem::path& file, Backend& backend,
                           std::span<const TransformerLayer> layers)
    : file_(file), scales_(backend.allocate(sizeof kScales)) {
  backend.upload(scales_.get(), kScales.data(), sizeof kScales);
  const std::vector<SafetensorsEntry> entries = read_safetensors(file_);
  for (const TransformerLayer& layer : layers) {
    const Matrix& o_proj = *layer.self_attn.o_proj.weight;
    const std::string module = fmt::format("base_model.model.encoder.layers.{}.self_attn.o_proj.", layers_.size());
    const Tensor lora_a = find_matrix(file_, entries, module + "lora_A.weight", 0, o_proj.cols());
    const Tensor lora_b = find_matrix(file_, entries, module + "lora_B.weight", o_proj.rows(), lora_a.rows);
    const auto load = [&](const Tensor& tensor) { return backend.load_matrix({{WeightRows::of(tensor)}}, {}); };
    layers_.push_back({load(lora_a), load(lora_b)});
  }
}

void DraftAdapter::add(Pass& pass, size_t layer, Tensor attended, Tensor is_draft, Tensor x) const {
  const int rows = is_draft.cols;
  const Tensor scales = Tensor::dense(scales_.get(), DType::f32, 1, kScales.size());
  const Tensor low_rank = pass.linear(attended.row_slice(0, rows), {}, {layers_[layer].lora_a.get()});
  pass.add(NormOp{.in = low_rank, .scales = scales, .scale_index = is_draft, .out = low_rank});
  pass.add_linear(low_rank, {layers_[layer].lora_b.get()}, x.row_slice(0, rows));
}

}  // namespace impasto
