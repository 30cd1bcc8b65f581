#include "checkpoint/digest.hpp"

#include <array>
#include <memory>
#include <string>

#include <openssl/evp.h>

#include "checkpoint/mapped_file.hpp"
#include "core/error.hpp"

namespace impasto {
namespace {

std::string hash(const EVP_MD* algorithm, std::string_view prefix, const MappedFile& file,
                 const std::function<void()>& tick) {
  constexpr size_t kBlockBytes = size_t{8} << 20;
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!context || EVP_DigestInit_ex(context.get(), algorithm, nullptr) != 1) {
    fail(ErrorKind::unsupported, "OpenSSL cannot hash {}; check its configuration", quote(file.path().string()));
  }
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  for (size_t offset = 0; offset < file.bytes().size(); offset += kBlockBytes) {
    const std::string_view block = file.bytes().substr(offset, kBlockBytes);
    EVP_DigestUpdate(context.get(), block.data(), block.size());
    file.release(block);
    tick();
  }

  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context.get(), bytes.data(), &size);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", bytes[i]);
  return hex;
}

}  // namespace

bool has_digest(const std::filesystem::path& path, std::string_view digest, const std::function<void()>& tick) {
  const MappedFile file(path);
  const EVP_MD* algorithm = digest.size() == 64 ? EVP_sha256() : EVP_sha1();
  const std::string git_prefix = fmt::format("blob {}{}", file.bytes().size(), '\0');
  return hash(algorithm, "", file, tick) == digest || hash(algorithm, git_prefix, file, tick) == digest;
}

}  // namespace impasto
