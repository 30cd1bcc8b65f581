#include "media/codecs.hpp"
#include "media/codecs/audio.hpp"
#include "media/codecs/pictures.hpp"
#include "media/codecs/structure.hpp"
#include "media/codecs/video.hpp"
#include "media/limits.hpp"

namespace impasto {
namespace {

/// Holds the bytes, so that what is decoded is what was hashed, whatever becomes of the file.
class FileSource : public MediaSource {
 public:
  FileSource(MediaKind kind, std::string bytes, std::string label)
      : MediaSource(kind, std::move(label)),
        bytes_(std::move(bytes)),
        file_{identify(kind, bytes_, name()), bytes_, name()} {
    check_file_size(kind, bytes_.size(), name());
    if (kind != MediaKind::image) check_structure(file_);
  }

 protected:
  const EncodedFile& file() const { return file_; }

 private:
  void hash(Hasher& hasher) const override { hasher.text("file").text(bytes_); }

  std::string bytes_;
  EncodedFile file_;
};

const PictureCodec& codec_of(FileFormat format) {
  if (format == FileFormat::jpeg) return kJpegCodec;
  if (format == FileFormat::png) return kPngCodec;
  if (format == FileFormat::webp) return kWebpCodec;
  return format == FileFormat::gif ? kGifCodec : kBmpCodec;
}

class PictureFile final : public FileSource {
 public:
  PictureFile(std::string bytes, std::string name)
      : FileSource(MediaKind::image, std::move(bytes), std::move(name)),
        header_(codec_of(file().format).inspect(file())) {}

  ImageSize size() const override { return header_.orientation.upright(header_.size); }
  Image image() const override {
    return header_.orientation.upright(codec_of(file().format).decode(file(), header_.size));
  }

 private:
  PictureHeader header_;
};

class VideoFile final : public FileSource {
 public:
  VideoFile(std::string bytes, std::string name)
      : FileSource(MediaKind::video, std::move(bytes), std::move(name)), index_(index_video(file())) {}

  ImageSize size() const override { return index_.orientation.upright(index_.size); }
  VideoInfo video() const override { return {.frames = static_cast<int>(index_.frames.size()), .fps = index_.fps}; }
  void read_frames(std::span<const int> indices, const FrameCallback& take) const override {
    check_indices(indices);
    decode_frames(file(), index_, indices, take);
  }

 private:
  VideoIndex index_;
};

class SoundFile final : public FileSource {
 public:
  SoundFile(std::string bytes, std::string name) : FileSource(MediaKind::audio, std::move(bytes), std::move(name)) {
    inspect_audio(file());
  }

  std::vector<float> samples(int rate) const override { return decode_audio(file(), rate); }
};

}  // namespace

std::shared_ptr<const MediaSource> open_encoded(MediaKind kind, std::string bytes, std::string name) {
  if (kind == MediaKind::image) return std::make_shared<PictureFile>(std::move(bytes), std::move(name));
  if (kind == MediaKind::video) return std::make_shared<VideoFile>(std::move(bytes), std::move(name));
  return std::make_shared<SoundFile>(std::move(bytes), std::move(name));
}

}  // namespace impasto
