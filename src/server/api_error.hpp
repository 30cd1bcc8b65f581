#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <utility>

namespace impasto::server {

/// A refusal with its HTTP status.
class ApiError : public std::runtime_error {
 public:
  /// `param` names the field at fault, and `code` is OpenAI's word for the cause.
  ApiError(int status, const std::string& message, std::string param = {}, std::string code = {})
      : std::runtime_error(message), status_(status), param_(std::move(param)), code_(std::move(code)) {}

  /// The status that anything thrown deserves.
  static ApiError from(const std::exception& error);

  int status() const { return status_; }
  bool may_pass() const { return status_ == 429 || status_ == 503; }
  /// In OpenAI's shape.
  std::string to_json() const;

 private:
  int status_;
  std::string param_;
  std::string code_;
};

}  // namespace impasto::server
