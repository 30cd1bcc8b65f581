"""What the Hub tests share: a mock Hub that holds one model, and a probe that talks to it."""

import random

import pytest
from checkpoint_probe import Probe
from mock_hub import MockHub, etag_of

REPO = "org/model"
WEIGHTS = random.Random(0).randbytes(2_000_000)
WEIGHTS_ETAG = etag_of("model.safetensors", WEIGHTS)
TEXT = {"config.json": b'{"a": 1}', "tokenizer.json": b'{"b": 2}', "chat_template.jinja": b""}
NEEDED = {**TEXT, "model.safetensors": WEIGHTS}
UNNEEDED = {"onnx/model.onnx": b"1", "consolidated.safetensors": b"2", "pytorch_model.bin": b"3", "README.md": b"4"}


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if not path.is_dir()}


class HubTests:
    @pytest.fixture(autouse=True)
    def set_up(self, build_dir, tmp_path):
        self.hub = MockHub()
        self.commit = self.hub.push(REPO, {**NEEDED, **UNNEEDED})
        self.probe = Probe(build_dir, HOME=tmp_path, HF_ENDPOINT=self.hub.url)
        self.cache = tmp_path / ".cache/huggingface/hub"
        self.repo_cache = self.cache / "models--org--model"
        self.snapshot = self.repo_cache / "snapshots" / self.commit
        self.partial = self.repo_cache / "blobs" / f"{WEIGHTS_ETAG}.incomplete"
        yield
        self.hub.close()

    def weight_ranges(self):
        """The Range header of each download of the weights."""
        return [request.headers.get("Range") for request in self.hub.requests if request.at_storage]
