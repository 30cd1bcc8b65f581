#include "models/adapter_fitting.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backend/cpu/cores.hpp"
#include "checkpoint/stored_matrix.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

constexpr std::string_view kHead = "lm_head";
constexpr std::string_view kDecoder = "decoder.";
constexpr std::string_view kOtherModel = "use the model that the adapter was trained for";

/// Rows of a part that an adapter knows as one module.
struct Module {
  std::string name;
  int first_row;
  int rows;
};

std::string_view name_in_adapter(const Part& part) { return part.alias.empty() ? part.name : part.alias; }

std::string common_module(std::string_view tensor) {
  return common_name(tensor.ends_with(".weight") ? module_of(tensor) : tensor);
}

std::vector<Module> modules_of(const Part& part, int rows) {
  const std::string name = common_module(name_in_adapter(part));
  if (part.rows.size() != 2) return {{name, 0, rows}};

  const size_t dot = name.rfind('.') + 1;
  std::vector<std::string> projections = {name.substr(dot)};
  if (projections.front() == "gate_up_proj") projections = {"gate_proj", "up_proj"};
  const int size = part.rows[1] / static_cast<int>(projections.size());
  std::vector<Module> modules;
  for (int row = 0, expert = std::max(part.slice, 0); row < rows; ++expert) {
    for (const std::string& projection : projections) {
      modules.push_back({fmt::format("{}{}.{}", name.substr(0, dot), expert, projection), row, size});
      row += size;
    }
  }
  return modules;
}

/// Adds row `row` of the update to `values`. The sums of a few columns stay in registers through all ranks.
void add_update(const LowRankUpdate& update, size_t row, std::span<float> values) {
  constexpr size_t kColumns = 16;
  const float* up = update.up.data() + row * update.rank;
  size_t first = 0;
  for (; first + kColumns <= values.size(); first += kColumns) {
    std::array<float, kColumns> sums{};
    const float* down = update.down.data() + first;
    for (int rank = 0; rank < update.rank; ++rank, down += values.size()) {
#pragma GCC unroll 16
      for (size_t i = 0; i < kColumns; ++i) sums[i] += up[rank] * down[i];
    }
    for (size_t i = 0; i < kColumns; ++i) values[first + i] += sums[i];
  }
  for (; first < values.size(); ++first) {
    for (int rank = 0; rank < update.rank; ++rank)
      values[first] += up[rank] * update.down[rank * values.size() + first];
  }
}

/// What DoRA multiplies an updated row by.
float scale_to_magnitude(const LowRankUpdate& update, int row, std::span<const float> values) {
  double squares = 0;
  for (const float value : values) squares += static_cast<double>(value) * value;
  return squares > 0 ? static_cast<float>(update.magnitudes[row] / std::sqrt(squares)) : 0;
}

}  // namespace

AdapterFitting::AdapterFitting(const Adapter& adapter, const StoreOptions& options, bool computes)
    : adapter_(&adapter),
      merged_dtype_(options.dtype),
      computes_(computes),
      pool_(options.threads > 0 ? options.threads : cpu::usable_cores()) {}

/// DiffusionGemma's encoder has the decoder's weights, but under PEFT not its updates.
bool AdapterFitting::is_shared_with_encoder(std::string_view name) const {
  return adapter_->is_peft && name.starts_with(kDecoder) && !name.starts_with("decoder.self_conditioning.");
}

std::optional<Tensor> AdapterFitting::replacement(std::string_view name, const std::vector<int64_t>& shape) {
  const auto found = adapter_->replacements.find(common_name(name));
  if (found == adapter_->replacements.end() || is_shared_with_encoder(found->first)) return std::nullopt;
  const SafetensorsEntry& tensor = found->second;
  const std::optional<DType> dtype = float_type(tensor.type);
  if (!dtype || tensor.shape != shape) {
    fail(ErrorKind::bad_checkpoint, "the adapter's tensor {} is {} {}, but the model needs floats of shape {}; {}",
         quote(tensor.name), tensor.type, tensor.shape, shape, kOtherModel);
  }
  used_.insert(tensor.name);
  const auto cols = static_cast<int>(shape.back());
  const auto rows = static_cast<int>(tensor.bytes.size() / size_of(*dtype) / cols);
  return Tensor::dense(const_cast<char*>(tensor.bytes.data()), *dtype, rows, cols);
}

bool AdapterFitting::unties(std::string_view table) const {
  const auto changes = [&](const std::string& module) {
    return adapter_->updates.contains(module) || adapter_->replacements.contains(module + ".weight");
  };
  return changes(std::string(kHead)) || (adapter_->is_peft && changes(common_module(table)));
}

const LowRankUpdate* AdapterFitting::find(const std::string& module, int outputs, int inputs, bool is_table) {
  const auto found = adapter_->updates.find(module);
  if (found == adapter_->updates.end()) return nullptr;
  const LowRankUpdate* update = is_table ? &table_updates_.emplace_back(found->second.transposed()) : &found->second;
  const bool magnitudes_fit = update->magnitudes.empty() || std::ssize(update->magnitudes) == outputs;
  if (update->outputs != outputs || update->inputs != inputs || !magnitudes_fit) {
    fail(ErrorKind::bad_checkpoint, "the adapter's tensor {} is for a {} x {} matrix{}, but the model's is {} x {}; {}",
         quote(update->source), update->outputs, update->inputs,
         magnitudes_fit ? "" : fmt::format(" with {} magnitudes", update->magnitudes.size()), outputs, inputs,
         kOtherModel);
  }
  used_.insert(module);
  return update;
}

std::vector<AdapterFitting::Placed> AdapterFitting::place(std::span<const Part> parts,
                                                          std::span<const WeightRows> views, Role role) {
  std::vector<Placed> placed;
  for (size_t part = 0; part < parts.size(); ++part) {
    for (const Module& module : modules_of(parts[part], views[part].rows)) {
      const auto add = [&](const std::string& name, AdaptedRows rows) {
        const LowRankUpdate* update = find(name, module.rows, views[part].cols, role == Role::table && name != kHead);
        if (update != nullptr) placed.push_back({update, part, module.first_row, rows});
      };
      if (is_shared_with_encoder(module.name)) {
        add(module.name, AdaptedRows::canvases);
        add("encoder." + module.name.substr(kDecoder.size()), AdaptedRows::others);
      } else {
        add(module.name, AdaptedRows::all);
      }
    }
  }
  return placed;
}

MatrixFit AdapterFitting::fit(std::span<const Part> parts, std::span<WeightRows> views, Role role,
                              bool will_be_packed) {
  for (size_t index = 0; index < parts.size(); ++index) {
    const Part& part = parts[index];
    if (const auto tensor = replacement(name_in_adapter(part), part.shape(views[index].cols))) {
      views[index] = part.rows_in(WeightRows::of(*tensor));
    }
  }
  MatrixFit fit;
  const std::vector<Placed> placed = place(parts, views, role);
  if (placed.empty()) return fit;

  const std::string name = common_module(name_in_adapter(parts.front()));
  const bool must_merge = role == Role::table || name == kHead || name.find(".experts.") != std::string::npos;
  const bool is_for_some_rows = placed.front().rows != AdaptedRows::all;
  if (must_merge && is_for_some_rows) {
    fail(ErrorKind::unsupported,
         "the adapter's tensor {} changes experts or embeddings for only one of the encoder and the decoder, which "
         "share them in Impasto; train it without those",
         quote(placed.front().update->source));
  }
  const auto is_packed = [](const WeightRows& view) { return view.format.is_packed(); };
  if (must_merge || !(is_for_some_rows || will_be_packed || std::ranges::any_of(views, is_packed))) {
    merge(placed, views, fit);
    return fit;
  }
  for (const AdaptedRows rows : {AdaptedRows::all, AdaptedRows::canvases, AdaptedRows::others}) {
    if (std::ranges::count(placed, rows, &Placed::rows) > 0) fit.branches.push_back(keep_apart(placed, views, rows));
  }
  return fit;
}

void AdapterFitting::merge(std::span<const Placed> placed, std::span<WeightRows> views, MatrixFit& fit) {
  const WeightFormat format = WeightFormat::plain(merged_dtype_);
  std::vector<std::vector<float>> scratch(pool_.threads(), std::vector<float>(views.front().cols));
  for (size_t part = 0; part < views.size(); ++part) {
    const WeightRows base = views[part];
    views[part].format = format;
    if (!computes_) continue;
    views[part] = fit.merged.emplace_back(format, base.rows, base.cols).rows();
    const std::span<const Placed> own(std::ranges::lower_bound(placed, part, {}, &Placed::part),
                                      std::ranges::upper_bound(placed, part, {}, &Placed::part));
    pool_.for_each(base.rows, [&](int row, int worker) {
      std::vector<float>& values = scratch[worker];
      decode_row(base, row, values);
      for (const Placed& each : own) {
        const int own_row = row - each.first_row;
        if (own_row < 0 || own_row >= each.update->outputs) continue;
        add_update(*each.update, own_row, values);
        if (each.update->magnitudes.empty()) continue;
        const float scale = scale_to_magnitude(*each.update, own_row, values);
        for (float& value : values) value *= scale;
      }
      write_floats(values, format.dtype, const_cast<std::byte*>(views[part].slice(row, 1).codes));
    });
  }
}

/// The ranks of the parts' updates stand side by side, so `up` is zero but for a block for each.
MatrixFit::Branch AdapterFitting::keep_apart(std::span<const Placed> placed, std::span<const WeightRows> views,
                                             AdaptedRows rows) {
  constexpr size_t kRankAlignment = 32;  // for the quickest kernels
  const size_t inputs = views.front().cols;
  std::vector<size_t> first_rows(views.size() + 1);
  for (size_t part = 0; part < views.size(); ++part) first_rows[part + 1] = first_rows[part] + views[part].rows;
  size_t rank = 0;
  for (const Placed& each : placed) rank += each.rows == rows ? each.update->rank : 0;
  rank = round_up(rank, kRankAlignment);

  MatrixFit::Branch branch{rows, static_cast<int>(rank), std::vector<float>(rank * inputs),
                           std::vector<float>(first_rows.back() * rank)};
  std::vector<std::vector<float>> scratch(pool_.threads(), std::vector<float>(inputs));
  size_t first_rank = 0;
  for (const Placed& each : placed) {
    if (each.rows != rows) continue;
    const LowRankUpdate& update = *each.update;
    const size_t first_row = first_rows[each.part] + each.first_row;
    if (!update.magnitudes.empty()) branch.scales.resize(first_rows.back(), 1);
    std::ranges::copy(update.down, branch.down.data() + first_rank * inputs);
    pool_.for_each(computes_ ? update.outputs : 0, [&](int row, int worker) {
      std::copy_n(update.up.data() + static_cast<size_t>(row) * update.rank, update.rank,
                  branch.up.data() + (first_row + row) * rank + first_rank);
      if (update.magnitudes.empty()) return;
      decode_row(views[each.part], each.first_row + row, scratch[worker]);
      add_update(update, row, scratch[worker]);
      branch.scales[first_row + row] = scale_to_magnitude(update, row, scratch[worker]);
    });
    first_rank += update.rank;
  }
  return branch;
}

void AdapterFitting::pass_over(std::string_view tensor) {
  const std::string module = common_module(tensor);
  if (module.ends_with(kHead) || module.ends_with("embed_tokens")) return;  // unused only because it is tied
  used_.insert(module);
  if (const auto found = adapter_->replacements.find(common_name(tensor)); found != adapter_->replacements.end()) {
    used_.insert(found->second.name);
  }
}

void AdapterFitting::finish() const {
  const auto refuse = [](std::string_view tensor) {
    fail(ErrorKind::bad_checkpoint, "the adapter's tensor {} matches nothing in this model; {}", quote(tensor),
         kOtherModel);
  };
  for (const auto& [module, update] : adapter_->updates) {
    if (!used_.contains(module)) refuse(update.source);
  }
  for (const auto& [name, tensor] : adapter_->replacements) {
    if (!used_.contains(tensor.name)) refuse(tensor.name);
  }
}

}  // namespace impasto
