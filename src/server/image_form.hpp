#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace impasto::server {

struct FormPart {
  std::string name;
  std::string_view content;  ///< Within the body.
};

bool is_form(std::string_view content_type);

/// The parts of a multipart/form-data body (RFC 7578). What is wrong with it is thrown as an ApiError.
std::vector<FormPart> parse_form(std::string_view content_type, std::string_view body);

}  // namespace impasto::server
