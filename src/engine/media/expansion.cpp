#include "engine/media/expansion.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "core/error.hpp"
#include "engine/media/placeholders.hpp"
#include "media/source.hpp"

namespace impasto {
namespace {

bool is_ready_made(const Media& medium) { return medium.source().arrays() != nullptr; }

std::vector<Marker> find_markers(const LoadedModel& model, std::span<const Media> media) {
  std::vector<Marker> markers;
  for (const MediaKind kind : model.info.media) {
    Placeholder placeholder = model.text->placeholder(kind);
    const std::optional<Token> token = model.text->tokenizer().find(placeholder.text);
    if (token || std::ranges::count(media, kind, &Media::kind) > 0) {
      markers.push_back({kind, std::move(placeholder), token});
    }
  }
  return markers;
}

void check_ready_made(const GenerationOptions& options) {
  for (const std::string_view name : given_media_options(options)) {
    if (name == "fps") continue;  // it tells how far apart the frames are
    fail(ErrorKind::invalid_argument, "{} cannot change ready-made arrays; leave it out, or give the medium itself",
         name);
  }
}

bool bears_on_any(std::string_view option, std::span<const Media> media) {
  const auto has = [&](MediaKind kind) { return std::ranges::count(media, kind, &Media::kind) > 0; };
  if (option == "fps") return has(MediaKind::video);
  const bool is_for_pictures = option == "resize_shape" || option == "do_image_splitting";
  return has(MediaKind::image) || (!is_for_pictures && has(MediaKind::video));
}

[[noreturn]] void refuse_length(const LoadedModel& model, std::span<const Media> media, int64_t tokens) {
  std::vector<std::string_view> known = model.text->media_processor()->options();
  std::erase_if(known, [&](std::string_view option) { return !bears_on_any(option, media); });
  fail(ErrorKind::invalid_argument,
       "with its media the prompt has at least {} tokens, but the model's context holds {}, the reply included; give "
       "fewer media{}{}",
       tokens, model.info.context, known.empty() ? "" : ", or set one of ", fmt::join(known, ", "));
}

std::vector<PlacedMedium> plan_media(const LoadedModel& model, std::span<const Media> media,
                                     const GenerationOptions& options) {
  std::vector<PlacedMedium> planned;
  planned.reserve(media.size());
  int64_t rows = 0;
  for (const Media& medium : media) {
    if (is_ready_made(medium)) check_ready_made(options);
    planned.push_back({medium, model.text->media_processor()->plan(medium.source(), options)});
    for (const FeatureRun& run : planned.back().plan.runs) rows += run.rows;
    if (rows >= model.info.context) refuse_length(model, media, rows);
  }
  return planned;
}

/// For a prompt that comes from transformers' processor, as the arrays do. False, with no change, for any other.
bool place_in_expanded(const LoadedModel& model, std::span<const Token> prompt, std::vector<PlacedMedium>& media) {
  std::vector<PlacedMedium> placed = media;
  std::map<Token, ptrdiff_t> next;  // for each filler, where to look on
  for (const MediaKind kind : model.info.media) next[model.text->placeholder(kind).filler] = 0;
  for (PlacedMedium& each : placed) {
    const Token filler = model.text->placeholder(each.medium.kind()).filler;
    for (const FeatureRun& run : each.plan.runs) {
      const auto first = std::find(prompt.begin() + next[filler], prompt.end(), filler);
      if (prompt.end() - first < run.rows || std::count(first, first + run.rows, filler) < run.rows) return false;
      each.firsts.push_back(static_cast<int>(first - prompt.begin()));
      next[filler] = each.firsts.back() + run.rows;
    }
  }
  for (const auto& [filler, position] : next) {
    if (std::ranges::count(prompt.subspan(position), filler) > 0) return false;
  }
  std::ranges::sort(placed, {}, &PlacedMedium::firsts);
  media = std::move(placed);
  return true;
}

void check_counts(const CutPrompt& cut, std::span<const Marker> markers, std::span<const Media> media) {
  for (const Marker& marker : markers) {
    const auto found = std::ranges::count(cut.kinds, marker.kind);
    const auto given = std::ranges::count(media, marker.kind, &Media::kind);
    if (found == given) continue;
    fail(ErrorKind::invalid_argument, "the prompt has {} of the {} placeholder {}, but {} such media came with it; {}",
         found, name_of(marker.kind), quote(marker.placeholder.text), given,
         found > given ? "take it out of the text, or give one medium for each"
                       : "attach each to a user's message, or write the placeholder into a raw prompt");
  }
}

void write_medium(PromptWriter& writer, PlacedMedium& placed, Token filler) {
  if (!placed.plan.lacking_arrays.empty()) {
    fail(ErrorKind::invalid_argument,
         "the ready-made arrays do not tell what text goes around them; add {}, or give the processor's input_ids as "
         "the prompt",
         placed.plan.lacking_arrays);
  }
  for (const FeatureRun& run : placed.plan.runs) {
    writer.add_text(run.text);
    placed.firsts.push_back(writer.add_fillers(filler, run.rows));
  }
  writer.add_text(placed.plan.closing_text);
}

}  // namespace

void notify_of_idle_options(const Request& request) {
  if (request.media.empty() || !request.notice) return;
  for (const std::string_view option : given_media_options(request.options)) {
    if (bears_on_any(option, request.media)) continue;
    request.notice(fmt::format("{} has no effect here: it is for {}", option, option == "fps" ? "videos" : "pictures"));
  }
}

std::vector<PlacedMedium> expand_placeholders(const LoadedModel& model, std::vector<Token>& prompt,
                                              std::span<const Media> media, const GenerationOptions& options) {
  const std::vector<Marker> markers = find_markers(model, media);
  if (markers.empty()) return {};
  std::vector<PlacedMedium> planned = plan_media(model, media, options);
  const bool may_be_expanded = !media.empty() && std::ranges::all_of(media, is_ready_made);
  const CutPrompt cut = cut_at_placeholders(prompt, markers, model.text->tokenizer());
  if (may_be_expanded && cut.kinds.size() > media.size() && place_in_expanded(model, prompt, planned)) return planned;
  check_counts(cut, markers, media);
  if (media.empty()) return {};

  PromptWriter writer(model.text->tokenizer());
  for (size_t index = 0; index < planned.size(); ++index) {
    const MediaKind kind = cut.kinds[index];
    const auto place = planned.begin() + static_cast<ptrdiff_t>(index);
    const auto next =
        std::find_if(place, planned.end(), [&](const PlacedMedium& each) { return each.medium.kind() == kind; });
    std::rotate(place, next, next + 1);
    writer.add_tokens(cut.parts[index]);
    write_medium(writer, *place, model.text->placeholder(kind).filler);
  }
  writer.add_tokens(cut.parts.back());
  prompt = std::move(writer).finish();
  if (std::ssize(prompt) >= model.info.context) refuse_length(model, media, std::ssize(prompt));
  return planned;
}

}  // namespace impasto
