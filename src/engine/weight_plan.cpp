#include "engine/weight_plan.hpp"

#include <algorithm>

#include "checkpoint/weight_files.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

/// The type of the matrices, which says more than the config does: that is often copied from another checkpoint.
DType stored_dtype(const WeightFiles& files) {
  const std::vector<std::string> names = files.names();
  for (const char* ending : {"proj.weight", "proj.scales", "norm.weight"}) {
    for (const std::string& name : names) {
      if (name.ends_with(ending) && files.holds_floats(name)) return files.at(name).dtype;
    }
  }
  return DType::bf16;
}

DType declared_dtype(const Config& config) {
  const std::string name = config.text(config.has("dtype") ? "dtype" : "torch_dtype", "bfloat16");
  for (const DType dtype : {DType::f32, DType::f16}) {
    if (name == name_of(dtype)) return dtype;
  }
  return DType::bf16;
}

bool choose_rounding(const LoadOptions& options, const DeclaredQuantization& declared, const WeightFormat& format) {
  const bool is_fp8 = format.scheme == Scheme::fp8;
  if (!options.quantize_activations) return is_fp8 || declared.rounds_inputs;
  if (*options.quantize_activations && !is_fp8 && !declared.can_round_inputs) {
    fail(ErrorKind::invalid_argument,
         "--quantize-activations needs weights in fp8, mxfp8 or nvfp4; leave it out, or use such a checkpoint{}",
         declared ? "" : " or --quantize fp8");
  }
  return *options.quantize_activations;
}

void check_counts(const LoadOptions& options) {
  constexpr int kMostThreads = 1024;
  if (options.threads < 0 || options.threads > kMostThreads) {
    fail(ErrorKind::invalid_argument, "threads must be between 0 and {}, not {}", kMostThreads, options.threads);
  }
  if (options.experts_touched != 0 && !options.random_weights) {
    fail(ErrorKind::invalid_argument, "experts-touched would change a real model's output; add --random-weights");
  }
}

}  // namespace

std::string WeightPlan::format_name(DType plain) const {
  if (tally.packed_bytes.empty()) return std::string(name_of(plain));
  return std::ranges::max_element(tally.packed_bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

std::optional<DType> to_dtype(Precision precision) {
  switch (precision) {
    case Precision::float32: return DType::f32;
    case Precision::float16: return DType::f16;
    case Precision::bfloat16: return DType::bf16;
    case Precision::automatic: break;
  }
  return std::nullopt;
}

WeightFormat to_format(Quantization quantization) {
  switch (quantization) {
    case Quantization::fp8: return WeightFormat::fp8(DType::bf16);
    case Quantization::bits8: return WeightFormat::affine(8, 64, DType::bf16);
    case Quantization::bits4: return WeightFormat::affine(4, 64, DType::bf16);
    case Quantization::none: break;
  }
  return {};
}

StoreOptions plan_store(const Config& config, const DeclaredQuantization& declared, const WeightFiles* files,
                        const LoadOptions& options, const WeightFormat& format) {
  check_counts(options);
  if (declared && options.random_weights) {
    fail(ErrorKind::invalid_argument,
         "random weights cannot take their formats from a {} checkpoint's config; use the unquantized model's config "
         "with --quantize",
         declared.method);
  }
  if (declared && format.is_packed()) {
    fail(ErrorKind::invalid_argument,
         "this checkpoint is quantized already ({}); load it as it is, or quantize the repository that it came from",
         declared.method);
  }
  const DType stored = files != nullptr ? stored_dtype(*files) : declared_dtype(config);
  const DType dtype = to_dtype(options.dtype).value_or(stored);
  return {.dtype = dtype,
          .stored = options.random_weights && !format.is_packed() ? dtype : stored,
          .declared = declared,
          .recipe = {format},
          .rounds_inputs = choose_rounding(options, declared, format),
          .reachable_experts = options.experts_touched,
          .threads = options.threads};
}

WeightPlan plan_weights(const Config& config, const std::filesystem::path& folder, const WeightFiles* files,
                        const LoadOptions& options, const WeightFormat& format,
                        std::shared_ptr<const Adapter> adapter) {
  const Family& family = find_family(config);
  WeightPlan plan{&family, plan_store(config, DeclaredQuantization::read(config, folder), files, options, format)};
  plan.store.recipe.eight_bit_modules = family.eight_bit_modules;
  plan.store.adapter = std::move(adapter);
  WeightStore survey(nullptr, files, plan.store);
  family.load(config, Weights(survey));
  survey.finish();
  plan.tally = survey.tally();
  if (options.experts_touched != 0 && std::ranges::none_of(plan.tally.matrices, &MatrixRequest::experts)) {
    fail(ErrorKind::invalid_argument, "experts-touched applies only to a model with experts; leave it out");
  }
  return plan;
}

void notify_of_unfit(const WeightPlan& plan, const NoticeCallback& notice) {
  const std::set<std::string>& unfit = plan.tally.unfit;
  if (unfit.empty() || !notice) return;
  const std::string others = unfit.size() > 1 ? fmt::format(" and {} more", unfit.size() - 1) : "";
  notice(fmt::format("Left in {}, as no group size divides the width: {}{}", name_of(plan.store.stored),
                     quote(*unfit.begin()), others));
}

}  // namespace impasto
