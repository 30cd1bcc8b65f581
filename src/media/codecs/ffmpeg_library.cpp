#include "media/codecs/ffmpeg_library.hpp"

#include <array>
#include <string>

#include <dlfcn.h>

#include "core/error.hpp"

namespace impasto::av {
namespace {

using Handles = std::array<void*, 5>;

/// Only the major version of the headers has their layout of structures.
void* open_library(std::string_view name, int major) {
#ifdef __APPLE__
  const std::string file = fmt::format("lib{}.{}.dylib", name, major);
#else
  const std::string file = fmt::format("lib{}.so.{}", name, major);
#endif
  for (const std::string& path : {file, IMPASTO_FFMPEG_FOLDER "/" + file}) {
    if (void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return handle;
  }
  fail(ErrorKind::unsupported,
       "video, sound, GIF and BMP need FFmpeg's libraries, and {} did not load; install the packages libavformat{} and "
       "libswscale{}, or your system's ffmpeg",
       file, LIBAVFORMAT_VERSION_MAJOR, LIBSWSCALE_VERSION_MAJOR);
}

void* look_up(const Handles& handles, const char* name) {
  for (void* handle : handles) {
    if (void* function = dlsym(handle, name)) return function;
  }
  fail(ErrorKind::unsupported, "the installed FFmpeg has no {}; install a complete one", name);
}

Library load() {
  const Handles handles = {
      open_library("avutil", LIBAVUTIL_VERSION_MAJOR),     open_library("swresample", LIBSWRESAMPLE_VERSION_MAJOR),
      open_library("swscale", LIBSWSCALE_VERSION_MAJOR),   open_library("avcodec", LIBAVCODEC_VERSION_MAJOR),
      open_library("avformat", LIBAVFORMAT_VERSION_MAJOR),
  };
  Library functions{};
#define IMPASTO_LOOK_UP(name) functions.name = reinterpret_cast<decltype(functions.name)>(look_up(handles, #name));
  IMPASTO_FFMPEG_FUNCTIONS(IMPASTO_LOOK_UP)
#undef IMPASTO_LOOK_UP
  functions.av_log_set_level(AV_LOG_QUIET);
  return functions;
}

}  // namespace

const Library& library() {
  static const Library functions = load();
  return functions;
}

}  // namespace impasto::av
