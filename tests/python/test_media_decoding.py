"""Pixels against Pillow's and torchvision's, and frames and samples against PyAV's."""

import io
import struct

import av
import numpy as np
import pytest
from media_files import data_uri, picture, png_chunk, raw_png, scene, sound, video
from media_probe import MediaProbe
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps


@pytest.fixture(scope="module")
def probe(build_dir):
    with MediaProbe(build_dir) as probe:
        yield probe


def by_pillow(content):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB"))


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x010F], tags[0x0112] = "A camera", orientation
    return tags.tobytes()


def deep_png(colour_type, channels):
    values = np.random.default_rng(0).integers(0, 65536, (9, 7, channels)).astype(">u2")
    return raw_png(7, 9, 16, colour_type, values), values


def interlaced_png():
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    return raw_png(67, 45, 8, 2, [row for x, y, dx, dy in passes for row in scene()[y::dy, x::dx]], interlace=1)


def ycck_jpeg():
    content = bytearray(picture("JPEG", "CMYK", quality=90))
    content[content.index(b"Adobe") + 11] = 2  # the transform
    return bytes(content)


def top_down_bmp():
    content = picture("BMP")
    return content[:22] + struct.pack("<i", -45) + content[26:]


def inked_jpeg():
    file = io.BytesIO()
    Image.frombytes("CMYK", (32, 32), np.random.default_rng(0).bytes(4096)).save(file, "JPEG")
    return file.getvalue()


ANIMATED = {"save_all": True, "append_images": [Image.fromarray(scene(seed=5))]}
PICTURES = {
    **{f"jpeg {sampling}": picture("JPEG", subsampling=sampling) for sampling in ("4:4:4", "4:2:2", "4:2:0")},
    **{f"png {mode}": picture("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    **{f"png 16-bit {kind}": deep_png(kind, channels)[0] for kind, channels in ((2, 3), (4, 2), (6, 4))},
    **{f"bmp {mode}": picture("BMP", mode) for mode in ("1", "L", "P", "RGB", "RGBA")},
    **{f"jpeg turned {code}": picture("JPEG", exif=exif(code, "<>"[code % 2])) for code in range(10)},
    **{f"{format} turned": picture(format, exif=exif(6)) for format in ("png", "webp")},
    **{f"{format} animated": picture(format, **ANIMATED) for format in ("png", "webp", "gif", "mpo")},
    "jpeg progressive": picture("JPEG", progressive=True),
    "jpeg grey": picture("JPEG", "L"),
    "jpeg cmyk": inked_jpeg(),
    "jpeg ycck": ycck_jpeg(),
    "jpeg with a trailer": picture("JPEG") + b"a camera's own notes",
    "jpeg turned by xmp": picture("JPEG", xmp=b'<x tiff:Orientation="8"/>'),
    "png interlaced": interlaced_png(),
    "png transparent palette": picture("PNG", "P", transparency=17),
    "png turned at its end": raw_png(67, 45, 8, 2, scene(), after=png_chunk(b"eXIf", exif(8)[6:])),
    "png with gamma": picture("PNG")[:33] + png_chunk(b"gAMA", struct.pack(">I", 100000)) + picture("PNG")[33:],
    "webp lossy": picture("WEBP"),
    "webp lossless": picture("WEBP", lossless=True),
    "webp alpha": picture("WEBP", "RGBA"),
    "gif": picture("GIF", interlace=False),
    "gif padded": picture("GIF", "P", duration=10).replace(b"\x21\xf9\x04", b"\0\x21\xf9\x04", 1),
    "gif transparent": picture("GIF", "P", transparency=17),
    "bmp top-down": top_down_bmp(),
}


@pytest.mark.parametrize("name", PICTURES)
def test_pixels_equal_pillows(probe, name):
    expected = by_pillow(PICTURES[name])
    assert probe.ask("image", "open", data_uri(PICTURES[name]))[0] == [expected.shape[1], expected.shape[0]]
    assert_array_equal(probe.pixels(data_uri(PICTURES[name])), expected)


def test_deep_grey_is_scaled_where_pillow_clips(probe):
    content, values = deep_png(0, 1)
    assert_array_equal(probe.pixels(data_uri(content)), np.repeat(values >> 8, 3, -1))


def test_png_keeps_pixels_and_text(probe):
    text = "Ein Fuchs, 狐 🦊"
    image = Image.open(io.BytesIO(probe.ask("image", "png", data_uri(picture("BMP")), "prompt", text)[1]))
    assert (image.mode, image.text) == ("RGB", {"prompt": text})
    assert_array_equal(image, scene())


@pytest.mark.parametrize(("number", "filter"), enumerate(["BILINEAR", "BICUBIC", "LANCZOS"]))
def test_resizing_is_exact(probe, number, filter):
    import torch
    from torchvision.transforms.v2 import functional

    random = np.random.default_rng(number)
    sizes = [(1, 1, 9, 5), (640, 480, 1, 1), (50, 40, 50, 17), (50, 40, 91, 40), (700, 500, 1024, 384)]
    sizes += [(3, 400, 7, 500), (50, 60, 40, 40), (50, 61, 40, 40), (400, 3, 50, 7), (30, 90, 200, 10)]
    for width, height, *size in sizes + random.integers(1, 200, (40, 4)).tolist():
        pixels = random.integers(0, 256, (height, width, 3), np.uint8)
        uri = data_uri(picture("PNG", pixels=pixels, compress_level=0))
        expected = Image.fromarray(pixels).resize(size, Image.Resampling[filter])
        assert_array_equal(probe.pixels(uri, *size, number, 0, command="resize"), expected, f"{width, height, size}")
        tensor = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
        expected = functional.resize(tensor, size[::-1], functional.InterpolationMode[filter]).permute(1, 2, 0)
        assert_array_equal(probe.pixels(uri, *size, number, 1, command="resize"), expected, f"{width, height, size}")


@pytest.mark.parametrize(("shape", "size"), [([32], (32, 21)), ([500, 90], (134, 90)), ([1], (1, 1))])
def test_resize_shape_is_a_bounding_box(probe, shape, size):
    assert_array_equal(probe.pixels(data_uri(picture("PNG")), *shape), Image.fromarray(scene()).resize(size))


VIDEOS = {
    "h264": {},
    "h264 with open groups": {"options": {"x264-params": "open-gop=1:bframes=3:b-adapt=0:scenecut=0"}},
    "h264 trimmed": {"times": range(-5, 25)},
    # With B-frames, FFmpeg's versions disagree on the length of such a file, and so on its rate.
    "h264 at a varying rate": {"times": [*range(15), *range(15, 90, 5)], "options": {"bf": "0"}},
    "h264 in fragments": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "h264 bt709": {"colorspace": 1},
    "h264 bt709 full range": {"colorspace": 1, "color_range": 2},
    "h264 4:4:4": {"pix_fmt": "yuv444p", "size": (67, 45)},
    "hevc": {"format": "mov", "codec": "libx265", "options": {"x265-params": "log-level=none"}},
    "mpeg4": {"codec": "mpeg4"},
    "vp8": {"format": "webm", "codec": "libvpx"},
    "vp9 bt2020": {"format": "webm", "codec": "libvpx-vp9", "colorspace": 9},
    "vp9 live": {"format": "webm", "codec": "libvpx-vp9", "muxing": {"live": "1"}},
    "gif": {"format": "gif", "codec": "gif", "pix_fmt": "rgb8"},
}


def frames_by_pyav(content):
    with av.open(io.BytesIO(content)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return np.stack(frames), container.streams.video[0].average_rate


@pytest.mark.parametrize("name", VIDEOS)
def test_frames_equal_pyavs(probe, name):
    content = video(**VIDEOS[name])
    expected, rate = frames_by_pyav(content)
    count, height, width, _ = expected.shape
    assert probe.ask("video", "open", data_uri(content))[0] == pytest.approx([width, height, count, float(rate or 10)])
    for indices in [range(count), [3, 3, 22], *([index] for index in range(5, count, 2))]:
        assert_array_equal(probe.pixels(data_uri(content), *indices, kind="video"), expected[indices], str(indices))


def test_a_recording_has_the_rate_of_its_times(probe):
    content = video("webm", "libvpx", times=range(0, 100, 5))
    assert probe.ask("video", "open", data_uri(content))[0][2:] == [20, 2]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_video_is_turned_upright(probe, turns):
    content = video(times=range(2))
    cosine, sine = (round(65536 * part(turns * np.pi / 2)) for part in (np.cos, np.sin))
    at = content.index(b"tkhd") + 44
    content = content[:at] + struct.pack(">5i", cosine, -sine, 0, sine, cosine) + content[at + 20 :]
    with av.open(io.BytesIO(content)) as container:
        frame = next(container.decode(video=0))
    assert frame.rotation % 360 == 90 * turns  # anticlockwise
    assert_array_equal(
        probe.pixels(data_uri(content), 0, kind="video")[0], np.rot90(frame.to_ndarray(format="rgb24"), turns)
    )


SOUNDS = [
    ("wav", "pcm_s16le", 16000, "mono"),
    ("wav", "pcm_u8", 8000, "stereo"),
    ("wav", "pcm_s24le", 96000, "5.1"),
    ("wav", "pcm_f32le", 12345, "stereo"),
    ("wav", "pcm_f64le", 22050, "mono"),
    ("wav", "pcm_mulaw", 8000, "mono"),
    ("flac", "flac", 44100, "stereo"),
    ("mp3", "libmp3lame", 44100, "stereo"),
    ("mp3", "libmp3lame", 8000, "mono"),
    ("ipod", "aac", 48000, "stereo"),
    ("mov", "pcm_s16be", 48000, "stereo"),
    ("adts", "aac", 24000, "mono"),
    ("ipod", "alac", 44100, "mono"),
    ("ogg", "libopus", 48000, "mono"),
    ("webm", "libopus", 48000, "stereo"),
]


def samples_by_pyav(content, rate):
    to_float, to_rate = av.AudioResampler("fltp"), av.AudioResampler("fltp", rate=rate)
    with av.open(io.BytesIO(content)) as container:
        frames = [each for frame in container.decode(audio=0) for each in to_float.resample(frame)]
    frames = [each for frame in [*frames, None] for each in to_rate.resample(frame)]
    return np.concatenate([frame.to_ndarray() for frame in frames], 1).mean(0)


@pytest.mark.parametrize("settings", SOUNDS, ids=str)
def test_samples_equal_pyavs(probe, settings):
    content = sound(*settings)
    for rate in (settings[2], 16000):
        assert_allclose(probe.samples(data_uri(content), rate), samples_by_pyav(content, rate), rtol=0, atol=1e-5)


def test_sounds_as_programs_leave_them(probe):
    wav = sound()
    at = wav.index(b"data") + 4
    piped = wav[:4] + b"\xff" * 4 + wav[8:at] + b"\xff" * 4 + wav[at + 4 :]
    assert_array_equal(probe.samples(data_uri(piped), 16000), probe.samples(data_uri(wav), 16000))

    bare = {"id3v2_version": "0", "write_xing": "0"}
    parts = [sound("mp3", "libmp3lame", 44100, muxing=bare), sound("mp3", "libmp3lame", 32000), b"TAG" + bytes(125)]
    assert len(probe.samples(data_uri(b"".join(parts)), 16000)) == pytest.approx(32000, rel=0.1)
