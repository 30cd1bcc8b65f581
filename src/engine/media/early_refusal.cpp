#include "engine/media/early_refusal.hpp"

#include "core/config.hpp"
#include "core/error.hpp"
#include "engine/text_model.hpp"
#include "media/source.hpp"
#include "models/families.hpp"
#include "models/towers/towers.hpp"

namespace impasto {

void refuse_media_early(const Source& source, MediaKind kind) {
  // Without the callbacks, as the load that follows reports the same.
  const auto folder = locate_checkpoint(request_for({source.model, source.revision}, FileSet::config));
  const Family& family = find_family(Config::load(folder / "config.json"));
  if (family.load_processor == nullptr) {
    fail(ErrorKind::invalid_argument, "this {} model takes no {} input; leave it out, or use a model that does",
         family.model_type, name_of(kind));
  }
  if (kind == MediaKind::image) return;  // every processor takes those
  TextModel(locate_checkpoint(request_for({source.model, source.revision}, FileSet::text))).placeholder(kind);
}

}  // namespace impasto
