#include "server/music.hpp"

#include <fmt/core.h>

#include "server/api_error.hpp"

namespace impasto::server {
namespace {

music::Mode find_mode(std::string_view name) {
  try {
    return music::mode_named(name);
  } catch (const Error& error) {
    throw ApiError(404, error.what());
  }
}

std::string with_hand_over(const music::Song& song, music::AudioStage stage, const music::Request& request) {
  song.throw_if_failed();
  std::string items;
  for (int item = 0; item < request.batch; ++item) {
    items += (item == 0 ? "" : ",") + music::hand_over(stage, request, song, item);
  }
  std::string json = song.to_json();
  return json.insert(json.rfind('}'), fmt::format(R"(,"hand_over":[{}])", items));
}

}  // namespace

void answer_music(const music::Planner& planner, std::string_view mode_name, Field body, Exchange& exchange,
                  Admission::Ticket& ticket) {
  const music::Mode mode = find_mode(mode_name);
  std::optional<music::AudioStage> stage;
  if (const auto name = mode == music::Mode::generate ? body.take("hand_over") : std::nullopt) {
    stage = music::audio_stage_named(name->text());
  }
  music::Request request = music::application_request(mode);
  body.pass_on_unread([&](std::string_view member) { music::set_fields(request, member); });
  music::check_request(mode, request);
  ticket.grow_to(request.batch);

  const auto check = [&] {
    ticket.check();
    exchange.check_client();
  };
  request.progress = [&](const Progress&) { check(); };
  std::string result;
  try {
    result = stage ? with_hand_over(planner.generate(request), *stage, request) : planner.run(mode, request);
  } catch (const Error&) {
    check();  // a song keeps only the message of what was thrown
    throw;
  }
  exchange.respond(200, kJsonType, result);
}

}  // namespace impasto::server
