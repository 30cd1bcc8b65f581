#include "checkpoint/locate.hpp"

#include <optional>
#include <utility>

#include "checkpoint/file_source.hpp"
#include "checkpoint/hub_source.hpp"
#include "checkpoint/mapped_file.hpp"
#include "checkpoint/other_formats.hpp"
#include "checkpoint/quantization.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

namespace fs = std::filesystem;

fs::path locate_folder(const fs::path& path, const CheckpointRequest& request) {
  if (std::error_code ignored; !is_directory(path, ignored)) {
    refuse_other_formats(MappedFile(path));
    fail(ErrorKind::invalid_argument, "{} is a file; give --model the folder that holds it and its {}",
         quote(request.model), kConfigFile);
  }
  if (request.revision != "main" || request.force_download) {
    fail(ErrorKind::invalid_argument, "{} applies to Hub models, but {} is a folder; leave it out",
         request.force_download ? "--force-download" : "--revision", quote(request.model));
  }
  FolderSource source(path);
  source.fetch(request.choose_files ? request.choose_files(source) : needed_file_names(source, request.files));
  return path;
}

/// Refuses a repository without a tokenizer before its weights are downloaded for nothing.
std::vector<std::string> needed_from_repository(FileSource& source, const CheckpointRequest& request) {
  if (request.choose_files) return request.choose_files(source);
  const FileSet set = request.files;
  std::vector<std::string> names = needed_file_names(source, set);
  if (set != FileSet::config && tokenizer_file_names(source).empty()) {
    source.refuse_gguf();
    fail(ErrorKind::unsupported,
         "{} has no {}, nor all of vocab.json, merges.txt and tokenizer_config.json; use a complete copy of the model",
         quote(source.label()), kTokenizerFile);
  }
  return names;
}

class HubLocator {
 public:
  HubLocator(HubId id, const CheckpointRequest& request)
      : id_(std::move(id)),
        request_(request),
        settings_(HubSettings::from_environment()),
        cache_(settings_, id_.repo),
        hub_(settings_, id_.repo, request.revision, request.notice) {}

  fs::path locate() {
    const std::optional<std::string> cached = usable_commit();
    if (settings_.offline) return locate_offline(cached);
    if (!cached) return fetch(hub_.resolve(id_.subfolder + kConfigFile));
    try {
      hub_.set_hurry(true);
      const std::string commit = is_digest(request_.revision) ? *cached : hub_.resolve(id_.subfolder + kConfigFile);
      hub_.set_hurry(commit == *cached);
      return fetch(commit);
    } catch (const Error& error) {
      const ErrorKind kind = error.kind();
      if (kind != ErrorKind::network && kind != ErrorKind::not_found && kind != ErrorKind::out_of_resources) throw;
      if (request_.notice) request_.notice(fmt::format("using the cached copy without updating it: {}", error.what()));
      return snapshot_folder(cache_, id_, *cached);
    }
  }

 private:
  /// The commit that the revision last stood for, if the cache has enough of it to run.
  std::optional<std::string> usable_commit() const {
    std::optional<std::string> commit = cache_.read_ref(request_.revision);
    if (!commit || request_.force_download) return std::nullopt;
    try {
      FolderSource source(snapshot_folder(cache_, id_, *commit));
      needed_from_repository(source, request_);
      return commit;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  fs::path locate_offline(const std::optional<std::string>& cached) const {
    if (request_.force_download) {
      fail(ErrorKind::invalid_argument, "--force-download needs the Hub, but HF_HUB_OFFLINE is set; drop one of them");
    }
    if (!cached) {
      fail(ErrorKind::not_found,
           "{} is no folder here, and its revision {} is not fully cached in {}; unset HF_HUB_OFFLINE to fetch it",
           quote(request_.model), quote(request_.revision), quote(settings_.cache.string()));
    }
    return snapshot_folder(cache_, id_, *cached);
  }

  fs::path fetch(const std::string& commit) {
    HubSource source(hub_, cache_, id_, commit, request_);
    const std::vector<std::string> names = needed_from_repository(source, request_);
    if (request_.check_config && request_.files == FileSet::all) check_before_weights(source, names);
    source.fetch(names);
    if (request_.files == FileSet::all && !request_.choose_files) source.fetch(adapter_file_names(source));
    for (const std::string& name : request_.optional_files) {
      if (source.has(name)) source.fetch({name});
    }
    // Last, so that an update that breaks off leaves the old copy in use.
    cache_.write_ref(request_.revision, commit);
    return source.folder();
  }

  void check_before_weights(HubSource& source, const std::vector<std::string>& names) const {
    std::vector<std::string> weights;
    std::vector<std::string> others;
    for (const std::string& name : names)
      (lowercase(name).ends_with(".safetensors") ? weights : others).push_back(name);
    if (source.holds(weights)) return;
    if (request_.choose_files) {
      source.fetch(others);
      request_.check_config(source.folder(), source.bytes_of(weights));
      return;
    }
    source.fetch({kConfigFile});
    if (source.has(kModelOptFile)) source.fetch({kModelOptFile});
    request_.check_config(source.folder() / kConfigFile, source.bytes_of(weights));
  }

  HubId id_;
  const CheckpointRequest& request_;
  HubSettings settings_;
  HubCache cache_;
  HubClient hub_;
};

}  // namespace

fs::path locate_checkpoint(const CheckpointRequest& request) {
  const fs::path path = expand_home(request.model);
  std::error_code error;
  if (exists(path, error)) return locate_folder(path, request);

  std::optional<HubId> id = parse_hub_id(request.model);
  if (!id) {
    fail(ErrorKind::not_found, "{} is neither a folder{} nor a Hub id; give --model a folder or org/name[/subfolder]",
         quote(request.model), error ? " (" + error.message() + ")" : "");
  }
  if (!is_contained_path(request.revision)) {
    fail(ErrorKind::invalid_argument, "{} is not a revision; give --revision a branch, a tag or a commit",
         quote(request.revision));
  }
  return HubLocator(std::move(*id), request).locate();
}

}  // namespace impasto
