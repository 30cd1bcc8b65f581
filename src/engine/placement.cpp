#include "engine/placement.hpp"

#include <algorithm>
#include <array>

#include "checkpoint/names.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

class Placer {
 public:
  Placer(const WeightNeeds& needs, const LoadOptions& options) : needs_(needs), options_(options) {}

  Placement place(std::unique_ptr<Backend>& backend, const NoticeCallback& notice) const {
    Placement placement{.is_on_gpu = true,
                        .options = {to_dtype(options_.dtype), needs_.stored, options_.threads},
                        .memory_budget = options_.memory_budget};
    if (options_.device != Device::cpu) {
      try {
        backend = placement.make_backend();
        const uint64_t room = require_room(*backend, options_.memory_budget, options_.gpu_reserve);
        if (options_.gpu_reserve > 0) placement.memory_budget = room;
        return placement;
      } catch (const Error& error) {
        if (options_.device == Device::cuda) throw;
        if (backend) placement.memory_budget = 0;
        if (notice) notice(fmt::format("Using the CPU: {}", error.what()));
      }
    }
    placement.is_on_gpu = false;
    backend = placement.make_backend();
    require_room(*backend, placement.memory_budget, 0);
    return placement;
  }

 private:
  /// Returns how much the model may take.
  uint64_t require_room(const Backend& backend, uint64_t budget, uint64_t reserve) const {
    const DType plain = backend.matrix_dtype(needs_.stored);
    const uint64_t needed = needs_.bytes(plain);
    const uint64_t available = std::max<uint64_t>(backend.memory().available, reserve) - reserve;
    const bool is_budget_less = budget > 0 && budget < available;
    const uint64_t room = is_budget_less ? budget : available;
    if (needed <= room) return room;
    std::string limit = fmt::format("only {} of memory is free", format_bytes(room));
    if (reserve > 0) limit += fmt::format(" beside a reserve of {}", format_bytes(reserve));
    if (is_budget_less) limit = fmt::format("--memory-budget allows only {}", format_bytes(room));
    fail(ErrorKind::out_of_resources, "the weights need {}, but {} on {}; {}, or use {}", format_bytes(needed), limit,
         backend.description(), is_budget_less ? "raise it" : "free some", alternative(room, plain));
  }

  std::string alternative(uint64_t room, DType plain) const {
    const std::string setting = smaller_setting(room, plain);
    const std::string repository = smaller_repository(options_.source.model, room);
    if (setting.empty()) return repository.empty() ? "a smaller model" : repository;
    return repository.empty() ? setting : setting + " or " + repository;
  }

  std::string smaller_setting(uint64_t room, DType plain) const {
    if (!needs_.bytes_in) return {};
    for (const Quantization quantization : {Quantization::bits8, Quantization::bits4}) {
      const WeightFormat format = to_format(quantization);
      const uint64_t bytes = needs_.bytes_in(plain, format);
      if (quantization != options_.quantize && bytes <= room) {
        return fmt::format("--quantize {} ({})", format.bits, format_bytes(bytes));
      }
    }
    return {};
  }

  const WeightNeeds& needs_;
  const LoadOptions& options_;
};

WeightNeeds needs_of(const Config& config, const WeightPlan& plan) {
  WeightNeeds needs{plan.store.stored, [&](DType plain) { return plan.tally.bytes(plain); }};
  if (plan.store.declared) return needs;
  needs.bytes_in = [&](DType plain, const WeightFormat& format) {
    return plan_weights(config, {}, nullptr, {}, format).tally.bytes(plain);
  };
  return needs;
}

}  // namespace

std::unique_ptr<Backend> Placement::make_backend() const {
  return is_on_gpu ? make_cuda_backend(options) : make_cpu_backend(options);
}

Placement place_weights(const WeightNeeds& needs, const LoadOptions& options, std::unique_ptr<Backend>& backend,
                        const NoticeCallback& notice) {
  return Placer(needs, options).place(backend, notice);
}

Placement place_weights(const Config& config, const WeightPlan& plan, const LoadOptions& options,
                        std::unique_ptr<Backend>& backend) {
  return place_weights(needs_of(config, plan), options, backend, options.source.notice);
}

void check_before_download(const std::filesystem::path& config_file, uint64_t weight_bytes,
                           const LoadOptions& options) {
  const Config config = Config::load(config_file);
  const WeightPlan plan =
      plan_weights(config, config_file.parent_path(), nullptr, options, to_format(options.quantize));
  WeightNeeds needs = needs_of(config, plan);
  // A config does not say which matrices were left plain, but packed weights take what their files do.
  if (plan.store.declared) needs.bytes = [&](DType) { return weight_bytes; };
  std::unique_ptr<Backend> backend;
  place_weights(needs, options, backend, nullptr);
}

std::string smaller_repository(std::string_view model, uint64_t room) {
  struct Variant {
    std::string_view original;  // what the names of the model's repositories have in common
    std::string_view repository;
    uint64_t bytes;
  };
  constexpr std::string_view kDiffusionGemma = "diffusiongemma-26b-a4b-it";
  constexpr std::array kLargestFirst = {
      Variant{kDiffusionGemma, "RedHatAI/diffusiongemma-26B-A4B-it-FP8-dynamic", 27'200'000'000},
      Variant{kDiffusionGemma, "nvidia/diffusiongemma-26B-A4B-it-NVFP4", 18'800'000'000},
      Variant{kDiffusionGemma, "mlx-community/diffusiongemma-26B-A4B-it-4bit", 17'000'000'000},  // from its shapes
  };
  for (const Variant& variant : kLargestFirst) {
    if (lowercase(model).find(variant.original) != std::string::npos && variant.bytes <= room &&
        variant.repository != model) {
      return fmt::format("--model {} (about {})", variant.repository, format_bytes(variant.bytes));
    }
  }
  return {};
}

}  // namespace impasto
