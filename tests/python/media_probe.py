"""Drives tests/media/media_probe.cpp."""

import subprocess
import tempfile

import numpy as np


class RefusalError(Exception):
    pass


class MediaProbe:
    """As a context, it also requires that no library wrote to standard error."""

    def __init__(self, build_dir):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        program = build_dir / "tests" / "media_probe"
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=30)
        with self.log:
            self.log.seek(0)
            assert (self.process.returncode, self.log.read()) == (0, b"")

    def ask(self, *words):
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()
        status, _, rest = self.process.stdout.readline().decode().partition(" ")
        if status == "error":
            raise RefusalError(rest.strip())
        assert status == "ok", words
        size, *numbers = rest.split()
        return [float(number) for number in numbers], self.process.stdout.read(int(size))

    def pixels(self, location, *numbers, kind="image", command="decode"):
        (width, height, *_), data = self.ask(kind, command, location, *numbers)
        frames = np.frombuffer(data, np.uint8).reshape(-1, int(height), int(width), 3)
        return frames[0] if kind == "image" else frames

    def samples(self, location, rate):
        return np.frombuffer(self.ask("audio", "decode", location, rate)[1], np.float32)

    def refusal(self, kind, location, command="open", *numbers):
        try:
            self.ask(kind, command, location, *numbers)
        except RefusalError as error:
            return str(error)
        raise AssertionError(f"{location} was taken")

    def peak_bytes(self):
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
