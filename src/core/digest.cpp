#include "core/digest.hpp"

#include <openssl/evp.h>

#include "core/error.hpp"

namespace impasto {

std::string to_hex(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string hex;
  for (const uint8_t byte : bytes) hex += {kDigits[byte >> 4], kDigits[byte & 15]};
  return hex;
}

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!context_ || EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) != 1) {
    fail(ErrorKind::unsupported, "OpenSSL has no SHA-256; check its configuration");
  }
}

Hasher& Hasher::text(std::string_view part) {
  const uint64_t size = part.size();
  EVP_DigestUpdate(context_.get(), &size, sizeof size);
  EVP_DigestUpdate(context_.get(), part.data(), part.size());
  return *this;
}

Digest Hasher::finish() {
  Digest result{};
  EVP_DigestFinal_ex(context_.get(), result.data(), nullptr);
  return result;
}

}  // namespace impasto
