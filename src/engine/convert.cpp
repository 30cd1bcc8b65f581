#include "impasto/convert.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include <nlohmann/json.hpp>

#include "checkpoint/file_source.hpp"
#include "checkpoint/names.hpp"
#include "checkpoint/output_folder.hpp"
#include "checkpoint/stored_matrix.hpp"
#include "core/error.hpp"
#include "engine/mlx_layout.hpp"
#include "engine/text_model.hpp"
#include "models/quantizer.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

WeightFormat wanted_format(const ConvertOptions& options) {
  if (options.mode == ConvertMode::affine) {
    const auto format = WeightFormat::affine(options.bits == 0 ? 4 : options.bits,
                                             options.group_size == 0 ? 64 : options.group_size, DType::bf16);
    if (!is_affine_bits(format.bits)) {
      fail(ErrorKind::invalid_argument, "bits must be 2, 3, 4, 5, 6 or 8, not {}", format.bits);
    }
    if (!is_affine_group(format.group)) {
      fail(ErrorKind::invalid_argument, "group-size must be 32, 64 or 128, not {}", format.group);
    }
    return format;
  }
  WeightFormat format = WeightFormat::nvfp4();
  if (options.mode == ConvertMode::mxfp4) format = WeightFormat::mxfp4();
  if (options.mode == ConvertMode::mxfp8) format = WeightFormat::mxfp8();
  if ((options.bits != 0 && options.bits != format.bits) ||
      (options.group_size != 0 && options.group_size != format.group)) {
    fail(ErrorKind::invalid_argument, "{} always has {} bits and groups of {}; leave those settings out",
         name_of(format), format.bits, format.group);
  }
  return format;
}

Json describe(const WeightFormat& format) {
  return {{"group_size", format.group},
          {"bits", format.bits},
          {"mode", format.scheme == Scheme::affine ? "affine" : name_of(format)}};
}

std::string converted_config(const fs::path& folder, const WeightFormat& format, std::span<const MlxEntry> entries) {
  const Json usual = describe(format);
  Json quantization = usual;
  for (const MlxEntry& entry : entries) {
    if (entry.format.is_packed() && describe(entry.format) != usual) {
      quantization[module_of(entry.name)] = describe(entry.format);
    }
  }
  Json config = read_json(folder / kConfigFile);
  config["quantization"] = quantization;
  config["quantization_config"] = quantization;
  return config.dump(2) + "\n";
}

std::vector<std::span<const MlxEntry>> split_into_shards(std::span<const MlxEntry> entries, uint64_t most_bytes) {
  std::vector<std::span<const MlxEntry>> shards;
  while (!entries.empty()) {
    size_t count = 1;
    for (uint64_t bytes = entries[0].bytes(); count < entries.size(); ++count) {
      bytes += entries[count].bytes();
      if (bytes > most_bytes) break;
    }
    shards.push_back(entries.first(count));
    entries = entries.subspan(count);
  }
  return shards;
}

/// The length of the header, and the header.
std::string safetensors_header(std::span<const MlxEntry> shard, std::string_view framework) {
  nlohmann::json header = {{"__metadata__", {{"format", framework}}}};
  size_t offset = 0;
  for (const MlxEntry& entry : shard) {
    for (const MlxTensor& tensor : entry.tensors()) {
      header[tensor.name] = {
          {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes}}};
      offset += tensor.bytes;
    }
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), sizeof(uint64_t)), ' ');
  const auto length = std::bit_cast<std::array<char, sizeof(uint64_t)>>(uint64_t{text.size()});
  return std::string(length.begin(), length.end()) + text;
}

class WeightWriter {
 public:
  WeightWriter(const WeightFiles& files, std::span<const MlxEntry> entries, const ConvertOptions& options)
      : files_(files), entries_(entries), options_(options), quantizer_(files, options.threads) {
    for (const MlxEntry& entry : entries) total_ += entry.bytes();
  }

  uint64_t bytes() const { return total_; }

  void report() const {
    if (options_.source.progress) options_.source.progress({"Converting", done_, total_});
  }

  /// Returns the number of shards.
  int write(const OutputFolder& output) {
    // "mlx" would also claim that convolutions are channels-last. With "pt", MLX's loaders transpose them.
    const bool has_convolutions = std::ranges::any_of(
        entries_, [](const MlxEntry& entry) { return entry.copy != nullptr && entry.copy->shape.size() > 3; });
    const auto shards = split_into_shards(entries_, options_.shard_bytes);
    nlohmann::json index = {{"metadata", {{"total_size", total_}}}};
    for (size_t number = 0; number < shards.size(); ++number) {
      const std::string name = shards.size() == 1
                                   ? kWeightsFile
                                   : fmt::format("model-{:05}-of-{:05}.safetensors", number + 1, shards.size());
      OutputFile file = output.create(name);
      file.write(safetensors_header(shards[number], has_convolutions ? "pt" : "mlx"));
      for (const MlxEntry& entry : shards[number]) {
        report();
        write_entry(file, entry);
        for (const MlxTensor& tensor : entry.tensors()) index["weight_map"][tensor.name] = name;
      }
      file.finish();
    }
    output.write(kIndexFile, index.dump(2) + "\n");
    report();
    return static_cast<int>(shards.size());
  }

 private:
  void write_entry(OutputFile& file, const MlxEntry& entry) {
    done_ += entry.bytes();
    if (entry.copy != nullptr) {
      file.write(entry.copy->bytes);
      files_.release(entry.copy->bytes.data(), entry.copy->bytes.size());
      return;
    }
    PackedRows packed(entry.format, entry.rows(), static_cast<int>(entry.shape.back()));
    int first = 0;
    for (const MlxEntry::Piece& piece : entry.pieces) {
      quantizer_.encode(piece.tensor, piece.rows, packed, first);
      first += piece.rows.rows;
    }
    file.write({reinterpret_cast<const char*>(packed.rows().codes), packed.rows().bytes()});
  }

  const WeightFiles& files_;
  std::span<const MlxEntry> entries_;
  const ConvertOptions& options_;
  Quantizer quantizer_;
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

void copy_other_files(const fs::path& folder, std::vector<std::string> optional_files, const OutputFolder& output) {
  FolderSource source(folder);
  std::erase_if(optional_files, [&](const std::string& name) { return !source.has(name); });
  for (const auto& names : {needed_file_names(source, FileSet::text), adapter_file_names(source), optional_files}) {
    for (const std::string& name : names) {
      if (name != kConfigFile) output.write(name, MappedFile(folder / name).bytes());
    }
  }
}

}  // namespace

ConvertResult convert(const ConvertOptions& options) {
  const WeightFormat format = wanted_format(options);
  if (options.shard_bytes == 0) fail(ErrorKind::invalid_argument, "shard-size must be above 0");
  const fs::path path = expand_home(options.output.string());
  OutputFolder(path).require_space(0);  // a wrong path is refused before anything is fetched
  const auto plan_for = [&](const fs::path& folder, const WeightFiles* files) {
    return plan_weights(Config::load(folder / kConfigFile), folder, files, {.threads = options.threads}, format);
  };

  CheckpointRequest request = request_for(options.source, FileSet::all);
  request.optional_files = {"tokenizer.model"};  // for mlx-vlm
  request.check_config = [&](const fs::path& config, uint64_t /*weight_bytes*/) {
    const WeightPlan plan = plan_for(config.parent_path(), nullptr);
    OutputFolder(path).require_space(plan.tally.bytes(plan.store.stored));
  };
  const fs::path folder = locate_checkpoint(request);
  const WeightFiles files = WeightFiles::open(folder);
  const WeightPlan plan = plan_for(folder, &files);
  notify_of_unfit(plan, options.source.notice);

  const std::vector<MlxEntry> entries = lay_out_for_mlx(files, plan);
  WeightWriter writer(files, entries, options);
  writer.report();
  OutputFolder output(path);
  output.require_space(writer.bytes());
  copy_other_files(folder, request.optional_files, output);
  output.write(kConfigFile, converted_config(folder, format, entries));
  const int shards = writer.write(output);
  output.publish();
  return {plan.format_name(plan.store.stored), files.bytes(), writer.bytes(), shards};
}

}  // namespace impasto
