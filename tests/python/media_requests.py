"""Puts requests with media to a model, through tests/vision/media_request_probe.cpp."""

import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from tiny_models import assert_close

PROBE = Path("tests") / "media_request_probe"


def medium(kind, source):
    """A part of a message, from a path or from a dict of ready-made arrays."""
    if isinstance(source, dict):
        return {"type": kind, "arrays": {name: np.asarray(values) for name, values in source.items()}}
    return {"type": kind, "path": str(source)}


def turn(*parts, role="user"):
    """A message of texts and media. transformers' apply_chat_template takes the same."""
    return {"role": role, "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


class Session:
    """One loaded model, with its caches. The settings are dtype (float32 unless told), quantize and threads."""

    def __init__(self, product, model, **settings):
        self.folder = tempfile.TemporaryDirectory()
        self.numbers = itertools.count()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([product.build_dir / PROBE], cwd=self.folder.name, text=True, **pipes)
        print(json.dumps({"model": str(model), "device": product.device, **settings}), file=self.process.stdin)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self.folder.cleanup()

    def ask(self, prompt, media=(), **settings):
        """What `generate --json` prints, with `input_ids`, and a row of `logprobs` per token if that option is set.

        The prompt is messages; or text or ids, for `media`. The settings are generation options (4 greedy tokens unless
        told), and: `offload` first; `cache_entries` for a new vision cache; `inspect` to add `runs`, each with its
        `first` position, its `arrays` and its `features`.
        """
        result = self._send(prompt, media, settings)
        assert "error" not in result, result["error"]
        return result

    def refusal(self, prompt, media=(), **settings):
        return self._send(prompt, media, settings)["error"]

    def _send(self, prompt, media, settings):
        request = {name: settings.pop(name) for name in ("inspect", "offload", "cache_entries") if name in settings}
        request |= {"prompt": prompt, "media": media, "options": {"max_tokens": 4} | settings}
        print(json.dumps(request, default=self._save), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line, object_hook=self._load)

    def _save(self, value):
        array, name = np.asarray(value, dtype=np.float32), f"in{next(self.numbers)}"
        array.tofile(Path(self.folder.name) / name)
        return {"file": name, "shape": array.shape}

    def _load(self, fields):
        if fields.keys() != {"file", "shape"}:
            return fields
        return np.fromfile(Path(self.folder.name) / fields["file"], np.float32).reshape(fields["shape"])


def joined(result, name):
    """One array of all the runs that have it, along its first axis."""
    return np.concatenate([run["arrays"][name] for run in result["runs"] if name in run["arrays"]])


def draw_noise(path, width, height, seed=0):
    """A picture with detail at two scales, so that a wrong filter or a shifted tile shows."""
    from PIL import Image

    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 192, (5, 5, 3), np.uint8)).resize((width, height), Image.BILINEAR)
    Image.fromarray(np.asarray(coarse) + random.integers(0, 64, (height, width, 3), np.uint8)).save(path)
    return path


def write_video(path, frames, fps):
    """Without loss, so that the frames are what any decoder gives."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264rgb", rate=fps, options={"qp": "0", "preset": "ultrafast"})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "rgb24"
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    return path


def assert_devices_agree(first, second, folder, messages, **options):
    """The towers' features, the reply and its likeliest tokens, in float32."""
    outcomes = []
    for product in (first, second):
        with Session(product, folder) as session:
            ours = session.ask(messages, inspect=True, seed=3, top_logprobs=5, **options)
        features = np.concatenate([run["features"] for run in ours["runs"]])
        top = np.array([[each["logprob"] for each in position["top"]] for position in ours["token_logprobs"]])
        outcomes.append((ours["token_ids"], features, top))
    (tokens, *numbers), (expected_tokens, *expected) = outcomes
    assert tokens == expected_tokens
    for ours, theirs in zip(numbers, expected, strict=True):
        assert_close(ours, theirs)
