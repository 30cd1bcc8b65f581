#include "image/files.hpp"

#include <utility>

#include "core/error.hpp"

namespace impasto::image {
namespace {

/// One folder of a source, as a source of its own.
class Subfolder final : public FileSource {
 public:
  Subfolder(FileSource& parent, std::string name) : parent_(&parent), name_(std::move(name)) {}

  std::string label() const override { return parent_->label() + "/" + name_; }
  std::filesystem::path folder() const override { return parent_->folder() / name_; }
  bool has(const std::string& name) override { return parent_->has(name_ + "/" + name); }
  void fetch(const std::vector<std::string>& names) override { parent_->fetch(in_parent(names)); }
  void refuse_gguf() override {}

  /// What is there already: on the Hub, a component must have the usual names.
  std::vector<std::string> list() override {
    std::error_code absent;
    return is_directory(folder(), absent) ? FolderSource(folder()).list() : std::vector<std::string>{};
  }

  std::vector<std::string> in_parent(std::vector<std::string> names) const {
    for (std::string& name : names) name.insert(0, name_ + "/");
    return names;
  }

 private:
  FileSource* parent_;
  std::string name_;
};

void append(std::vector<std::string>& names, const std::vector<std::string>& more) {
  names.insert(names.end(), more.begin(), more.end());
}

void require_file(FileSource& source, const char* name) {
  if (source.has(name)) return;
  fail(ErrorKind::not_found, "{} has no {}; get a complete copy of the model", quote(source.label()), name);
}

}  // namespace

Design design_named_in(const Config& index) {
  const std::string name = index.text("_class_name");
  if (name == "Flux2KleinPipeline") return Design::klein;
  if (name == "Flux2KleinKVPipeline") return Design::klein_kv;
  if (name == "Ideogram4Pipeline") return Design::ideogram;
  index.refuse("_class_name", "Impasto runs Flux2KleinPipeline, Flux2KleinKVPipeline and Ideogram4Pipeline",
               ErrorKind::unsupported);
}

Design find_design(FileSource& source) {
  if (source.has(kPackedPipelineFile)) return Design::bonsai;
  if (source.has(kPipelineFile)) {
    source.fetch({kPipelineFile});
    return design_named_in(Config::load(source.folder() / kPipelineFile));
  }
  if (source.has(kConfigFile)) {
    fail(ErrorKind::invalid_argument,
         "{} is no image model, as it has no {}; for text, leave out --output-modality image", quote(source.label()),
         kPipelineFile);
  }
  source.refuse_gguf();
  fail(ErrorKind::not_found, "{} has no {}; name a folder or repository that holds a whole image pipeline",
       quote(source.label()), kPipelineFile);
}

std::map<Component, std::string> folders_of(Design design) {
  using enum Component;
  if (design == Design::bonsai) {
    return {{text_encoder, "text_encoder-mlx-4bit"}, {transformer, "transformer-packed-mflux"}};
  }
  std::map<Component, std::string> folders = {
      {text_encoder, "text_encoder"}, {transformer, "transformer"}, {vae, "vae"}};
  if (design == Design::ideogram) folders[unconditional_transformer] = "unconditional_transformer";
  return folders;
}

std::vector<std::string> component_file_names(FileSource& source, bool with_weights) {
  require_file(source, kConfigFile);
  std::vector<std::string> names = {kConfigFile};
  if (with_weights) append(names, weight_file_names(source));
  return names;
}

std::vector<std::string> pipeline_file_names(FileSource& source, bool with_weights) {
  const Design design = find_design(source);
  std::vector<std::string> names = {design == Design::bonsai ? kPackedPipelineFile : kPipelineFile};
  if (source.has(kSchedulerFile)) names.emplace_back(kSchedulerFile);
  for (const auto& [component, name] : folders_of(design)) {
    Subfolder folder(source, name);
    if (design != Design::bonsai || folder.has(kConfigFile)) {
      append(names, folder.in_parent(component_file_names(folder, with_weights)));
    } else if (with_weights) {
      append(names, folder.in_parent(weight_file_names(folder)));
    }
  }
  Subfolder tokenizer(source, kTokenizerFolder);
  if (tokenizer_file_names(tokenizer).empty()) require_file(tokenizer, kTokenizerFile);
  append(names, tokenizer.in_parent(text_file_names(tokenizer)));
  return names;
}

}  // namespace impasto::image
