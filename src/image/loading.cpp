#include "image/loading.hpp"

#include <algorithm>
#include <future>

#include "checkpoint/names.hpp"
#include "core/error.hpp"
#include "engine/placement.hpp"
#include "image/ideogram.hpp"
#include "image/klein.hpp"
#include "image/schedule.hpp"

namespace impasto::image {
namespace {

using Files = std::map<Component, WeightFiles>;
using Plans = std::map<Component, WeightPlan>;

bool can_edit(Design design) { return design == Design::klein || design == Design::klein_kv; }

void refuse_text_options(const LoadOptions& options) {
  for (const auto& [flag, is_given] : {std::pair("--adapter-path", !options.adapter_path.empty()),
                                       {"--draft-model", !options.draft_model.empty()},
                                       {"--cache-dir", !options.prefix_cache.directory.empty()},
                                       {"--cache-memory", options.prefix_cache.memory_bytes > 0},
                                       {"--experts-touched", options.experts_touched != 0}}) {
    if (is_given) fail(ErrorKind::invalid_argument, "{} does not apply to an image model; leave it out", flag);
  }
}

const WeightFiles* files_of(const Files& files, Component component) {
  return files.empty() ? nullptr : &files.at(component);
}

DeclaredQuantization quantization_of(const ComponentSource& source, const WeightFiles* files) {
  const auto is_scale = [](const std::string& name) { return name.ends_with(".weight_scale"); };
  if (source.declared || files == nullptr || std::ranges::none_of(files->names(), is_scale)) return source.declared;
  return {.method = "FP8", .can_round_inputs = true};
}

void check_fit(const Networks& networks) {
  if (networks.vae->scale() * 2 != kTokenSide || networks.vae->latent_channels() * 4 != networks.denoiser->channels() ||
      networks.text_encoder->features() != networks.denoiser->text_features()) {
    fail(
        ErrorKind::bad_checkpoint,
        "the transformer takes {} features of text and {} channels for {} pixels a side, but the other components give "
        "{}, {} and {}; use those that it came with",
        networks.denoiser->text_features(), networks.denoiser->channels(), kTokenSide,
        networks.text_encoder->features(), networks.vae->latent_channels() * 4, networks.vae->scale() * 2);
  }
}

/// Without a back end, it only checks and tallies the tensors.
Networks load_networks(const Layout& layout, const Files& files, const Plans& plans, Backend* backend) {
  using enum Component;
  Networks networks;
  for (const auto& [component, plan] : plans) {
    networks.stores[component] = std::make_unique<WeightStore>(backend, files_of(files, component), plan.store);
  }
  const auto config = [&](Component component) { return layout.components.at(component).config; };
  const auto weights = [&](Component component) { return Weights(*networks.stores.at(component)); };
  networks.text_encoder = std::make_unique<TextEncoder>(config(text_encoder), weights(text_encoder), layout.taps);
  networks.denoiser = layout.design == Design::ideogram
                          ? load_ideogram(config(transformer), weights(transformer), config(unconditional_transformer),
                                          weights(unconditional_transformer))
                          : load_klein(config(transformer), weights(transformer));
  networks.vae = std::make_unique<Vae>(config(vae), weights(vae), can_edit(layout.design));
  for (const auto& [component, store] : networks.stores) store->finish();
  check_fit(networks);
  return networks;
}

Plans plan_components(const Layout& layout, const Files& files, const LoadOptions& options,
                      const WeightFormat& format) {
  Plans plans;
  for (const auto& [component, source] : layout.components) {
    const bool is_vae = component == Component::vae;  // small, and never quantized
    const WeightFiles* own = files_of(files, component);
    LoadOptions own_options = options;
    if (is_vae) own_options.quantize_activations.reset();
    plans[component].store =
        plan_store(source.config, quantization_of(source, own), own, own_options, is_vae ? WeightFormat{} : format);
  }
  const Networks survey = load_networks(layout, files, plans, nullptr);
  for (auto& [component, plan] : plans) plan.tally = survey.stores.at(component)->tally();
  return plans;
}

uint64_t bytes_of(const Plans& plans, DType plain) {
  uint64_t bytes = 0;
  for (const auto& [component, plan] : plans) bytes += plan.tally.bytes(plain);
  return bytes;
}

WeightNeeds needs_of(const Layout& layout, const Plans& plans) {
  WeightNeeds needs{plans.at(Component::transformer).store.stored, [&](DType plain) { return bytes_of(plans, plain); }};
  if (std::ranges::any_of(plans, [](const auto& entry) { return bool(entry.second.store.declared); })) return needs;
  needs.bytes_in = [&](DType plain, const WeightFormat& format) {
    return bytes_of(plan_components(layout, {}, {}, format), plain);
  };
  return needs;
}

void check_before_download(Layout layout, uint64_t weight_bytes, const LoadOptions& options) {
  // Files that are smaller than 16 bits a weight are packed, whatever the configs say, and take what they do on disk.
  const bool is_packed = weight_bytes < bytes_of(plan_components(layout, {}, {}, {}), DType::bf16) / 4 * 3;
  for (auto& [component, source] : layout.components) {
    if (is_packed && !source.declared) source.declared = {.method = "FP8", .can_round_inputs = true};
  }
  const Plans plans = plan_components(layout, {}, options, to_format(options.quantize));
  WeightNeeds needs = needs_of(layout, plans);
  if (is_packed) needs.bytes = [&](DType) { return weight_bytes; };
  std::unique_ptr<Backend> backend;
  place_weights(needs, options, backend, nullptr);
}

void lock_weights(const LoadedPipeline& pipeline, const Plans& plans, const NoticeCallback& notice) {
  const bool is_packed = !plans.at(Component::transformer).tally.packed_bytes.empty();
  if (!pipeline.is_on_gpu && !is_packed) {
    for (const auto& [component, files] : pipeline.files) files.lock_in_memory();
  } else if (notice) {
    notice("--mlock is left out: it pins a checkpoint's files, which serve only as plain weights on the CPU");
  }
}

/// One bar for all components, which load in the order of their names in Component.
void share_progress(Plans& plans, const Files& files, const ProgressCallback& progress) {
  uint64_t total = 0;
  for (const auto& [component, own] : files) total += own.bytes();
  uint64_t before = 0;
  for (const auto& [component, own] : files) {
    plans.at(component).store.progress = [=](const Progress& part) {
      if (part.done < part.total) progress({part.task, before + part.done, total});
    };
    before += own.bytes();
  }
}

void put_on_device(LoadedPipeline& pipeline, const LoadOptions& options) {
  const Source& source = options.source;
  Plans plans = plan_components(pipeline.layout, pipeline.files, options, to_format(options.quantize));
  for (const auto& [component, plan] : plans) notify_of_unfit(plan, source.notice);
  pipeline.is_on_gpu =
      place_weights(needs_of(pipeline.layout, plans), options, pipeline.backend, source.notice).is_on_gpu;
  if (options.mlock) lock_weights(pipeline, plans, source.notice);

  const auto last = std::make_shared<Progress>();
  if (source.progress) {
    share_progress(plans, pipeline.files,
                   [last, &source](const Progress& progress) { source.progress(*last = progress); });
  }
  pipeline.networks = load_networks(pipeline.layout, pipeline.files, plans, pipeline.backend.get());
  if (last->total > 0) source.progress({last->task, last->total, last->total});
  pipeline.space.emplace(*pipeline.backend, pipeline.is_on_gpu);

  const WeightPlan& transformer = plans.at(Component::transformer);
  pipeline.info.device = pipeline.backend->description();
  pipeline.info.weight_format = transformer.format_name(pipeline.backend->matrix_dtype(transformer.store.stored));
  for (const auto& [component, store] : pipeline.networks.stores) pipeline.info.weight_bytes += store->bytes();
}

Token find_padding(const LoadedPipeline& pipeline) {
  if (pipeline.layout.design == Design::ideogram) return 0;
  std::optional<Token> token = pipeline.text->special_token("pad_token");
  if (!token) token = pipeline.text->tokenizer().find("<|endoftext|>");
  if (token) return *token;
  fail(ErrorKind::bad_checkpoint, "the tokenizer in {} has no pad_token; get a complete copy of the model",
       quote(pipeline.layout.tokenizer.string()));
}

}  // namespace

Info describe(const Layout& layout) {
  if (layout.design == Design::ideogram) {
    return {.family = "ideogram4",
            .variant = "ideogram-4",
            .steps = Preset::named({}).steps,
            .guidance = kIdeogramGuidance};
  }
  if (layout.design == Design::bonsai) return {.family = "bonsai", .variant = "bonsai-ternary", .steps = 4};
  const int heads = layout.components.at(Component::transformer).config.size("num_attention_heads");
  std::string variant = layout.is_distilled ? "flux2-klein" : "flux2-klein-base";
  if (heads == 24) variant += "-4b";
  if (heads == 32) variant += "-9b";
  if (layout.design == Design::klein_kv) variant += "-kv";
  return {.family = "flux2",
          .variant = variant,
          .can_edit = true,
          .steps = layout.is_distilled ? 4 : 50,
          .guidance = layout.is_distilled ? 1.0F : 4.0F};
}

std::unique_ptr<LoadedPipeline> load_pipeline(const LoadOptions& options,
                                              const std::function<void(const Layout&)>& check) {
  refuse_text_options(options);
  auto pipeline = std::make_unique<LoadedPipeline>();
  pipeline->layout = locate_layout(options, [&](const Layout& layout, uint64_t weight_bytes) {
    check(layout);
    check_before_download(layout, weight_bytes, options);
  });
  const Layout& layout = pipeline->layout;
  check(layout);
  pipeline->info = describe(layout);
  for (const auto& [component, source] : layout.components) {
    if (!options.random_weights) pipeline->files.emplace(component, WeightFiles::open(source.folder));
  }
  auto text = std::async(
      [&] { return layout.tokenizer.empty() ? nullptr : std::make_shared<const TextModel>(layout.tokenizer); });
  put_on_device(*pipeline, options);
  pipeline->text = text.get();
  if (pipeline->text) pipeline->padding = find_padding(*pipeline);
  return pipeline;
}

}  // namespace impasto::image
