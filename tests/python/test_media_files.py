"""Where media come from, and what becomes of bad ones."""

import contextlib
import os
import random
import struct
import urllib.parse

import pytest
from media_files import data_uri, file_server, picture, raw_png, scene, sound, video
from media_probe import MediaProbe, RefusalError
from numpy.testing import assert_array_equal

MUTATIONS = int(os.environ.get("IMPASTO_MUTATIONS", "25"))  # of each file
PNG = picture("PNG")
FILES = {
    **{name: ("image", picture(name)) for name in ("jpeg", "png", "webp", "gif", "bmp")},
    "progressive jpeg": ("image", picture("JPEG", progressive=True)),
    "mp4": ("video", video(times=range(8))),
    "fragmented mp4": ("video", video(times=range(8), muxing={"movflags": "empty_moov"})),
    "webm": ("video", video("webm", "libvpx", range(8))),
    "animated gif": ("video", video("gif", "gif", range(8), pix_fmt="rgb8")),
    "wav": ("audio", sound()),
    "mp3": ("audio", sound("mp3", "libmp3lame")),
    "flac": ("audio", sound("flac", "flac")),
    "m4a": ("audio", sound("ipod", "aac")),
    "ogg": ("audio", sound("ogg", "libopus")),
}


@pytest.fixture(scope="module")
def probe(build_dir):
    with MediaProbe(build_dir) as probe:
        yield probe


def test_every_spelling_of_a_location(probe, tmp_path):
    path = tmp_path / "mön ami #1.JPG"  # the content decides
    path.write_bytes(PNG)
    head, data = data_uri(PNG, "image/jpeg").split(",")
    uris = [f"{head.upper()},{data.rstrip('=')}", f"{head},{urllib.parse.quote_plus(data)}"]
    uris.append(data_uri(PNG, "video/webm;codecs=vp8,opus"))  # as a browser labels a recording
    with file_server({"/a%20b?k=v": PNG, "/moved": "/a%20b?k=v"}) as server:
        urls = [server.url + "/a b?k=v", server.url.upper() + "/moved#part"]
        for location in [path, path.as_uri(), *uris, "data:," + urllib.parse.quote(PNG), *urls]:
            assert_array_equal(probe.pixels(location), scene())


def test_what_is_no_file(probe, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").touch()
    causes = {"absent": "No such file", ".": "is a folder", "pipe": "is a pipe", "empty": "is empty"}
    causes = {tmp_path / name: cause for name, cause in causes.items()}
    causes |= {"data:image/png": "no comma", "data:;base64,a*c": "not valid base64", "ftp://127.0.0.1/": "scheme 'ftp'"}
    for kind in ("image", "video", "audio"):
        for location, cause in causes.items():
            assert cause in probe.refusal(kind, location)


@pytest.mark.parametrize(
    ("kind", "content", "cause"),
    [
        ("image", FILES["mp3"][1], "is an MP3 sound; an image must be JPEG"),
        ("image", FILES["mp4"][1], "is an MP4 file"),
        ("image", picture("TIFF"), "is a TIFF picture"),
        ("image", picture("AVIF"), "is an AVIF picture"),
        ("image", b"\xef\xbb\xbf<!DOCTYPE html><html>", "is a web page"),
        ("image", b"BMW makes cars, and this is a note", "is text"),
        ("video", PNG, "is a PNG picture; a video must be"),
        ("video", b"#EXTM3U\n#EXTINF:1,\nother.mp4\n", "is a playlist"),
        ("video", FILES["m4a"][1], "has no video track"),
        ("video", video("mov", "qtrle", range(2), pix_fmt="rgb24"), "is encoded with 'qtrle'"),
        ("audio", FILES["webm"][1], "has no audio track"),
        ("audio", bytes(100), "is of an unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named(probe, kind, content, cause):
    assert cause in probe.refusal(kind, data_uri(content))


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused_on_opening(probe, name):
    kind, content = FILES[name]
    for percent in (1, 30, 55, 80):
        assert "truncated" in probe.refusal(kind, data_uri(content[: 16 + len(content) * percent // 100])), percent


def patched(content, marker, offset, replacement):
    at = content.index(marker) + offset
    return content[:at] + replacement + content[at + len(replacement) :]


def test_limits_hold_before_memory_is_taken(build_dir, tmp_path):
    jpeg, mp4 = FILES["jpeg"][1], FILES["mp4"][1]
    run = struct.pack(">I4sII", 16, b"trun", 0, len(mp4))
    past_limits = [
        ("image", raw_png(10001, 10000, 8, 2, []), "10001x10000 pixels, past the limit of 100 million"),
        ("image", raw_png(2**31, 1, 8, 2, []), "past the limit"),
        ("image", patched(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 60000, 60000)), "past the limit"),
        ("image", patched(FILES["gif"][1], b"GIF", 6, b"\xff" * 4), "past the limit"),
        ("image", patched(FILES["bmp"][1], b"BM", 18, struct.pack("<ii", 9, -(2**31))), "past the limit"),
        ("video", patched(mp4, b"stsd", 44, struct.pack(">HH", 16000, 16000)), "past the limit of 40 million"),
        ("video", patched(mp4, b"stsz", 8, struct.pack(">II", 1, 80_000_000)), "more samples than it has bytes"),
        ("video", mp4 + 2 * run, "more samples than it has bytes"),
        ("video", mp4 + (4_000_000 // len(mp4) + 1) * run + bytes(4_100_000), "limit of 1000000 frames"),
        ("video", video("webm", "libvpx", [0, 150_000]), "longer than the limit of 240 minutes"),
        ("audio", sound("flac", "flac", 1000, seconds=1801), "longer than the limit of 30 minutes"),
        ("audio", sound(rate=500), "500 samples a second"),
    ]
    with (tmp_path / "huge").open("wb") as file:
        file.write(PNG)
        file.truncate(300_000_000)
    with MediaProbe(build_dir) as probe:
        for kind, content, cause in past_limits:
            assert cause in probe.refusal(kind, data_uri(content))
        assert "limit of 200 MB" in probe.refusal("image", tmp_path / "huge")
        assert "resize_shape" in probe.refusal("image", data_uri(PNG), "decode", 2_000_000_000)
        for hollow in (raw_png(10000, 10000, 8, 2, []), patched(jpeg, b"\xff\xc0", 5, struct.pack(">HH", 9999, 9999))):
            assert "damaged" in probe.refusal("image", data_uri(hollow), "decode")
        assert probe.peak_bytes() < 150e6


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_is_decoded_or_refused(probe, name):
    kind, content = FILES[name]
    chance = random.Random(name)
    for _ in range(MUTATIONS):
        mutant = bytearray(content)
        for _ in range(chance.choice([1, 2, 20])):
            at = chance.choice([chance.randrange(len(mutant)), chance.randrange(100), -chance.randrange(1, 600)])
            mutant[at] = chance.choice([0, 255, mutant[at] ^ 1 << chance.randrange(8)])
        with contextlib.suppress(RefusalError):
            assert probe.ask(kind, "decode", data_uri(mutant))[1]


def test_a_failed_download_is_explained(probe):
    def announce(size):
        return lambda handler: handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % size + PNG)

    files = {"/loop": "/loop", "/file": "file:///absent.png", "/huge": announce(10**9), "/cut": announce(10**6)}
    causes = {"/loop": "without end", "/file": "unknown protocol", "/huge": "limit of 200 MB", "/cut": "cannot fetch"}
    with file_server(files) as server:
        for path, cause in causes.items():
            assert cause in probe.refusal("image", server.url + path)
        message = probe.refusal("image", server.url.replace("//", "//me:secret@") + "/absent?key=secret")
        assert f"'{server.url}/absent': its server answered with status 404" in message


def test_the_hubs_token_is_not_sent(build_dir, monkeypatch):
    with file_server({"/a": PNG}) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "secret")
        with MediaProbe(build_dir) as probe:
            probe.pixels(server.url + "/a")
    assert "Authorization" not in server.requests[0].headers


def test_a_redirect_cannot_lead_to_a_barred_address(probe):
    with file_server({"/a": PNG}) as barred, file_server({"/a": PNG, "/moved": barred.url + "/a"}) as allowed:
        assert probe.ask("image", "fetch", allowed.url + "/a", allowed.server_port)[1] == PNG
        assert "private address" in probe.refusal("image", allowed.url + "/moved", "fetch", allowed.server_port)
    assert not barred.requests
