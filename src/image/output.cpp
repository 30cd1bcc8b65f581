// A result as a PNG file.

#include <random>

#include <fcntl.h>

#include "checkpoint/names.hpp"
#include "checkpoint/output_folder.hpp"
#include "core/error.hpp"
#include "impasto/image.hpp"
#include "media/png_writer.hpp"

namespace impasto::image {
namespace {

namespace fs = std::filesystem;

void require_success(const fs::path& path, std::error_code error) {
  if (!error) return;
  fail(ErrorKind::invalid_argument, "cannot write {}: {}; give --output a place where you may write",
       quote(path.string()), error.message());
}

/// False if there is anything at the path.
bool create_empty(const fs::path& path, const fs::path& shown) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno != EEXIST) require_success(shown, last_error());
  return static_cast<bool>(file);
}

/// A hidden name in a folder. Whatever has it at the end is removed.
class DraftName {
 public:
  explicit DraftName(const fs::path& folder)
      : path_(folder / fmt::format(".impasto-{:08x}.incomplete", std::random_device()())) {}
  DraftName(const DraftName&) = delete;
  DraftName& operator=(const DraftName&) = delete;
  ~DraftName() {
    std::error_code ignored;
    remove(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Where the bytes go: through a link, which stays.
fs::path target_of(const fs::path& path) {
  if (lowercase(path.extension().string()) != ".png") {
    fail(ErrorKind::invalid_argument, "the picture is a PNG, so its file must end with .png, which {} does not",
         quote(path.string()));
  }
  std::error_code error;
  fs::path target = weakly_canonical(absolute(path), error);
  require_success(path, error);
  if (is_symlink(target, error)) {
    fail(ErrorKind::invalid_argument, "{} is a link that leads nowhere; remove it, or give --output another name",
         quote(path.string()));
  }
  return target;
}

fs::path claim_free_name(const fs::path& path) {
  fs::path name = path;
  for (int number = 2; !create_empty(name, path); ++number) {
    name.replace_filename(fmt::format("{}-{}{}", path.stem().string(), number, path.extension().string()));
  }
  return name;
}

}  // namespace

std::string Result::to_png() const {
  std::vector<PngText> texts = {{"Software", "Impasto"},
                                {"prompt", prompt},
                                {"seed", std::to_string(seed)},
                                {"steps", std::to_string(steps)},
                                {"guidance", fmt::format("{}", guidance)},
                                {"model", variant}};
  if (last_guidance != guidance) texts.push_back({"last_guidance", fmt::format("{}", last_guidance)});
  if (!revised_prompt.empty()) texts.push_back({"revised_prompt", revised_prompt});
  if (!sampler_preset.empty()) texts.push_back({"sampler_preset", sampler_preset});
  return encode_png(image, texts);
}

void check_output(const fs::path& path) {
  encode_png({1, 1, {0, 0, 0}});  // a build without codecs says so now, and not once the picture is made
  const fs::path target = target_of(path);
  std::error_code absent;
  if (exists(target, absent)) {
    if (!is_regular_file(target, absent)) {
      fail(ErrorKind::invalid_argument, "{} is no regular file; give --output a file's name", quote(path.string()));
    }
    if (access(target.c_str(), W_OK) != 0) require_success(path, last_error());
  }
  fs::path folder = target.parent_path();
  while (!exists(folder, absent) && folder.has_relative_path()) folder = folder.parent_path();
  create_empty(DraftName(folder).path(), path);
}

fs::path save(const Result& result, const fs::path& path, IfPresent if_present) {
  const bool replaces = if_present == IfPresent::replace;
  if (replaces) check_output(path);
  const fs::path folder = (replaces ? target_of(path) : absolute(path)).parent_path();
  std::error_code error;
  create_directories(folder, error);
  require_success(path, error);

  const DraftName draft(folder);
  OutputFile file(draft.path());
  if (const fs::file_status old = status(path, error); replaces && exists(old)) {
    permissions(draft.path(), old.permissions(), error);  // a private file stays private
  }
  file.write(result.to_png());
  file.finish();
  fs::path name = replaces ? path : claim_free_name(path);
  rename(draft.path(), target_of(name), error);
  require_success(name, error);
  return name;
}

}  // namespace impasto::image
