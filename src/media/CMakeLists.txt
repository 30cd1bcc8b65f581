option(IMPASTO_MEDIA "Read and write picture, video and sound files" ON)

find_package(hwy 1.0.3 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

if(IMPASTO_MEDIA)
  pkg_check_modules(PICTURES IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux)
  pkg_check_modules(FFMPEG libavformat>=58.76 libavcodec libavutil libswscale libswresample)
  if(NOT PICTURES_FOUND OR NOT FFMPEG_FOUND)
    message(FATAL_ERROR "Install the media libraries that docs/media.md lists, or configure with -DIMPASTO_MEDIA=OFF")
  endif()
  impasto_module(media PUBLIC impasto_checkpoint PRIVATE hwy::hwy OpenSSL::Crypto PkgConfig::PICTURES ${CMAKE_DL_LIBS}
                 FOLDERS codecs)
  # FFmpeg gives only its headers here: its libraries are opened when a file first needs them.
  target_include_directories(impasto_media SYSTEM PRIVATE ${FFMPEG_INCLUDE_DIRS})
  set_source_files_properties(codecs/ffmpeg_library.cpp PROPERTIES
                              COMPILE_DEFINITIONS IMPASTO_FFMPEG_FOLDER="${FFMPEG_libavformat_LIBDIR}")
else()
  impasto_module(media PUBLIC impasto_checkpoint PRIVATE hwy::hwy OpenSSL::Crypto FOLDERS without_codecs)
endif()
# The weights of a resize must round as Pillow's do, on processors with fused products too.
set_source_files_properties(resize.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
