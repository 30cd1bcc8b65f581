#include "models/drafters/draft_network.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "checkpoint/weight_files.hpp"
#include "core/error.hpp"
#include "models/drafters/dflash.hpp"
#include "models/drafters/eagle3.hpp"
#include "models/drafters/gemma4_assistant.hpp"
#include "models/families.hpp"

namespace impasto {
namespace {

/// Any model that writes token by token.
class SmallModel : public DraftNetwork {
 public:
  SmallModel(const Config& config, const Weights& root) {
    const Family& family = find_family(config);
    if (std::ranges::count(family.decoders, DecoderKind::autoregressive) == 0) {
      config.refuse("model_type", "a drafter must write token by token", ErrorKind::unsupported);
    }
    network_ = family.load(config, root);
    shape = {.network = network_->shape(), .block_size = 8, .all_rows_attend = true};
  }

  Tensor forward(Pass& pass, const DraftRows& /*rows*/) const override {
    network_->forward(pass);
    return {};
  }

 private:
  std::unique_ptr<Network> network_;
};

void refuse_other_designs(const Config& config) {
  constexpr std::string_view kWhatRuns = "Impasto drafts with DFlash, EAGLE-3, Gemma 4's assistants and smaller models";
  const std::string model_type = config.text("model_type", "");
  if (model_type.find("mtp") != std::string::npos || model_type.find("dspark") != std::string::npos) {
    config.refuse("model_type", kWhatRuns, ErrorKind::unsupported);
  }
  if (config.text("speculators_model_type", "eagle3") != "eagle3") {
    config.refuse("speculators_model_type", "of that format, Impasto reads eagle3", ErrorKind::unsupported);
  }
  for (const std::string& name : config.texts("architectures")) {
    if (name.starts_with("DFlash2") || name.find("DSpark") != std::string::npos) {
      config.refuse("architectures", kWhatRuns, ErrorKind::unsupported);
    }
  }
}

template <typename Stored>
int64_t element(std::string_view bytes, int index) {
  Stored value = 0;
  std::memcpy(&value, bytes.data() + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

std::string_view name_of(DraftKind kind) {
  constexpr std::array<std::string_view, 4> kNames = {"dflash", "eagle3", "mtp", "model"};
  return kNames[static_cast<size_t>(kind)];
}

DraftKind find_draft_kind(const Config& config) {
  refuse_other_designs(config);
  const std::string model_type = config.text("model_type", "");
  if (model_type == "gemma4_assistant" || model_type == "gemma4_unified_assistant") return DraftKind::mtp;
  if (config.has("dflash_config") || model_type.ends_with("dflash")) return DraftKind::dflash;
  if (model_type == "eagle3" || config.has("speculators_model_type") || config.has("draft_vocab_size")) {
    return DraftKind::eagle3;
  }
  return DraftKind::model;
}

void DraftTarget::require_sizes(int hidden, int vocabulary) const {
  if (hidden != this->hidden()) {
    throw DrafterMismatch(fmt::format("it was made for a hidden size of {}, not {}", hidden, this->hidden()));
  }
  if (vocabulary != shape.vocabulary) {
    throw DrafterMismatch(fmt::format("it was made for a vocabulary of {}, not {}", vocabulary, shape.vocabulary));
  }
}

void DraftTarget::require_depths(std::span<const int> depths) const {
  for (const int depth : depths) {
    if (depth >= 0 && depth <= layers()) continue;
    throw DrafterMismatch(
        fmt::format("it reads the hidden rows after {} layers, and the model has {}", depth, layers()));
  }
}

std::unique_ptr<DraftNetwork> load_draft_network(DraftKind kind, const Config& config, const Weights& root,
                                                 const WeightFiles* files, const DraftTarget& target) {
  if (kind == DraftKind::dflash) return load_dflash(config, root, target);
  if (kind == DraftKind::eagle3) return load_eagle3(config, root, files, target);
  if (kind == DraftKind::mtp) return load_gemma4_assistant(config, root, files, target);
  return std::make_unique<SmallModel>(config, root);
}

Tensor attend_and_store(Pass& pass, const Attention& attention, Tensor q, Tensor kv) {
  const Heads& heads = attention.heads;
  const Tensor out = pass.activations(q.rows, q.cols);
  pass.add(AttentionOp{.q = q,
                       .k = kv.col_slice(0, heads.key_width()),
                       .v = kv.col_slice(heads.key_width(), heads.key_width()),
                       .heads = heads.queries,
                       .kv_heads = heads.keys,
                       .head_size = heads.size,
                       .q_norm = attention.q_norm,
                       .k_norm = attention.k_norm,
                       .rope = attention.rope,
                       .positions = pass.positions(),
                       .scale = attention.scale,
                       .layout = attention.cache.group,
                       .layer = attention.cache.layer,
                       .out = out});
  return out;
}

std::vector<Token> read_token_table(const WeightFiles* files, const Weights& module, std::string_view name, int size,
                                    int vocabulary, bool are_offsets) {
  std::vector<Token> tokens(size);
  if (files == nullptr) {
    for (int index = 0; index < size; ++index) tokens[index] = index % vocabulary;
    return tokens;
  }
  const SafetensorsEntry& stored = files->raw(module.path(name));
  module.ignore(name);
  const bool is_wide = stored.type == "I64";
  if (stored.shape != std::vector<int64_t>{size} || (!is_wide && stored.type != "I32")) {
    fail(ErrorKind::bad_checkpoint, "tensor {} must be a list of {} integers; use the config that came with it",
         quote(stored.name), size);
  }
  for (int index = 0; index < size; ++index) {
    const int64_t value = is_wide ? element<int64_t>(stored.bytes, index) : element<int32_t>(stored.bytes, index);
    const int base = are_offsets ? index : 0;
    if (value < -base || value >= vocabulary - base) {
      fail(ErrorKind::bad_checkpoint, "entry {} of tensor {} is outside the vocabulary of {}; fetch the drafter again",
           index, quote(stored.name), vocabulary);
    }
    tokens[index] = static_cast<Token>(base + value);
  }
  return tokens;
}

int fitting_block_size(int size) { return std::clamp(size, 2, 64); }

}  // namespace impasto
