#include "server/api_error.hpp"

#include <new>

#include "core/error.hpp"
#include "server/wire.hpp"

namespace impasto::server {
namespace {

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument:
    case ErrorKind::unsupported:
    case ErrorKind::not_found: return 400;
    case ErrorKind::out_of_resources: return 503;
    default: return 500;
  }
}

std::string_view type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError ApiError::from(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const ApiError*>(&error)) return *refusal;
  if (const auto* known = dynamic_cast<const Error*>(&error)) return {status_of(known->kind()), error.what()};
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return {503, "the server is out of memory; try again"};
  return {500, error.what()};
}

std::string ApiError::to_json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? "null" : json_string(text); };
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})", json_string(what()),
                     type_of(status_), or_null(param_), or_null(code_));
}

}  // namespace impasto::server
