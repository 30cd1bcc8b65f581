"""Makes picture, video and sound files, and serves files on loopback."""

import base64
import io
import struct
import threading
import zlib
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image


def scene(width=67, height=45, seed=0):
    """Gradients, a bright corner and noise: no symmetry, and every frequency."""
    y, x = np.mgrid[:height, :width]
    colours = np.stack([x * 200 // width, y * 200 // height, (x + 2 * y + 16 * seed) % 200], -1)
    colours[: height // 3, : width // 4] = 230
    return (colours + np.random.default_rng(seed).integers(0, 25, colours.shape)).astype(np.uint8)


def picture(format, mode="RGB", pixels=None, **options):
    image = Image.fromarray(scene() if pixels is None else pixels).convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def raw_png(width, height, depth, colour_type, rows, interlace=0, after=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + after + png_chunk(b"IEND", b"")


def video(format="mp4", codec="libx264", times=range(30), size=(70, 46), options=None, muxing=None, **settings):
    """`times` are in tenths of a second, and `settings` are those of the encoder's context."""
    file = io.BytesIO()
    with av.open(file, "w", format=format, options=muxing) as container:
        stream = container.add_stream(codec, rate=10, options=options)
        stream.width, stream.height = size
        for name, value in ({"gop_size": 8, "thread_count": 1} | settings).items():
            setattr(stream.codec_context, name, value)
        for time in times:
            frame = av.VideoFrame.from_ndarray(scene(*size, seed=abs(time)), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def sound(format="wav", codec="pcm_s16le", rate=16000, layout="mono", seconds=1.0, muxing=None):
    channels = av.AudioLayout(layout).nb_channels
    time = np.arange(int(rate * seconds)) / rate
    tones = np.stack(
        [0.4 * np.sin(2 * np.pi * (200 + 170 * channel) * time * (1 + time)) for channel in range(channels)]
    )
    file = io.BytesIO()
    with av.open(file, "w", format=format, options=muxing) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(tones.astype(np.float32), format="fltp", layout=layout)
        frame.rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode())
    return file.getvalue()


def data_uri(content, type="application/octet-stream"):
    return f"data:{type};base64,{base64.b64encode(content).decode()}"


@contextmanager
def file_server(files):
    """`files` maps a path to its bytes, to an address to redirect to, or to a function that answers.

    The server has a `url`, and the `requests` that it got."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self)
            content = files.get(self.path)
            if content is None:
                self.send_error(404)
            elif callable(content):
                content(self)
            else:
                moved = isinstance(content, str)
                self.send_response(302 if moved else 200)
                self.send_header(*(("Location", content) if moved else ("Content-Length", len(content))))
                self.end_headers()
                self.wfile.write(b"" if moved else content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
