"""Checkpoints in folders: the safetensors library is the oracle for what is read and what is refused."""

import ctypes
import json
import math
import os
import random
import resource
import struct
import sys

import gguf
import pytest
import safetensors
from checkpoint_probe import Probe

TYPES = {"F32": ("float32", 4), "F16": ("float16", 2), "BF16": ("bfloat16", 2)}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"


@pytest.fixture
def probe(build_dir, tmp_path):
    return Probe(build_dir, HOME=tmp_path, HF_HUB_OFFLINE=1)


def pack(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def tensor(start=0, end=8, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def write(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


def expected_lines(*files):
    tensors = sorted(pair for data in files for pair in safetensors.deserialize(data))
    return [
        f"{name}\t{TYPES[info['dtype']][0]}\t{''.join(f'{n} ' for n in info['shape'])}\t{bytes(info['data']).hex()}"
        for name, info in tensors
    ]


def random_file(rng, prefix="t"):
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for index in rng.sample(range(5), rng.randint(1, 5)):
        dtype, shape = rng.choice(list(TYPES)), [rng.randrange(4) for _ in range(rng.randrange(4))]
        start, size = size, size + math.prod(shape) * TYPES[dtype][1]
        header[f"{prefix}{index}"] = tensor(start, size, shape, dtype)
    return pack(header, rng.randbytes(size))


def test_shards_written_by_the_library(probe, tmp_path):
    import torch
    from huggingface_hub import save_torch_state_dict

    torch.manual_seed(0)
    tensors = {f"layer.{name}": torch.randn(7, 9).to(getattr(torch, name)) for name, _ in TYPES.values()}
    save_torch_state_dict(tensors, tmp_path, max_shard_size=260)
    shards = [path.read_bytes() for path in tmp_path.glob("*.safetensors")]
    assert len(shards) > 1
    write(tmp_path, {"stale.safetensors": b"not in the index"})
    assert probe.weights(tmp_path).lines == expected_lines(*shards)


def test_files_without_an_index(probe, tmp_path):
    rng = random.Random(0)
    files = {"a.safetensors": random_file(rng, "a"), "B.SafeTensors": random_file(rng, "é")}
    write(tmp_path, {**files, "consolidated.safetensors": b"", "._a.safetensors": b""})
    assert probe.weights(tmp_path).lines == expected_lines(*files.values())


def test_random_damage_is_judged_as_the_library_judges_it(probe, tmp_path):
    rng = random.Random(1)
    accepted = 0
    for _ in range(150):
        data = bytearray(random_file(rng))
        if rng.random() < 0.7:
            header = range(8 + struct.unpack_from("<Q", data)[0])
            data[rng.choice([i for i in header if i < 2 or data[i] in b"0123456789[],"])] = rng.choice(b"012489-.] ")
        outcome = probe.weights(write(tmp_path, {"model.safetensors": data}))
        try:
            expected = expected_lines(bytes(data))
        except safetensors.SafetensorError:
            outcome.assert_refused("model.safetensors")
        else:
            assert (outcome.status, outcome.lines) == (0, expected)
            accepted += 1
    assert 30 < accepted < 120


@pytest.mark.parametrize(
    ("phrase", "data"),
    [
        ("truncated to 0 bytes", b""),
        ("over the limit", b"\xff" * 16),
        ("within a header of 99", struct.pack("<Q", 99) + b"{}"),
        ("not a JSON object", pack(b'{"w\xff": 1}')),
        ("nests deeper", pack(b"[" * 100_000)),
        ("'w' has no valid dtype", pack({"w": 3})),
        ("'w' has no valid shape", pack({"w": tensor(shape=[-2])})),
        ("'w' has no valid data_offsets", pack({"w": tensor(8, 0)})),
        ("'w' ends at byte 12 of 8", pack({"w": tensor(0, 12, [3])})),
        ("'w' need 12 bytes", pack({"w": tensor(shape=[3])})),
        ("'w' is impossibly large", pack({"w": tensor(shape=[2**62 + 1, 2])})),
        ("'w' overlaps 'v'", pack({"v": tensor(), "w": tensor(4, 8, [1])})),
        ("bytes before 'w'", pack({"w": tensor(4, 8, [1])})),
        ("last 4 bytes", pack({"w": tensor(0, 4, [1])})),
        ("git lfs pull", LFS_POINTER),
        ("PyTorch", b"PK\x03\x04" + bytes(20)),
        ("GGUF format", b"GGUF" + b"\xff" * 40),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files(probe, tmp_path, phrase, data):
    with pytest.raises(safetensors.SafetensorError):
        safetensors.deserialize(data)
    probe.weights(write(tmp_path, {"model.safetensors": data})).assert_refused("model.safetensors", phrase)


@pytest.mark.parametrize(
    ("weight_map", "phrase"),
    [
        ({"w": "gone.safetensors"}, "lacks the shard 'gone.safetensors'"),
        ({"w": "../a.safetensors"}, "not a path within"),
        ({"w": "/a.safetensors"}, "not a path within"),
        ({"w": "pipe"}, "not a regular file"),
        ({"w": 1}, "no file for tensor 'w'"),
        ([], "no weight_map"),
        ({"w": "a.safetensors", "v": "b.safetensors"}, "'w' is in both 'a.safetensors' and"),
    ],
)
def test_bad_indexes(probe, tmp_path, weight_map, phrase):
    os.mkfifo(tmp_path / "pipe")
    write(tmp_path, dict.fromkeys(["a.safetensors", "b.safetensors"], pack({"w": tensor()})))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}), "utf-8-sig")
    probe.weights(tmp_path).assert_refused(phrase)


def test_folders(probe, tmp_path):
    probe.locate(tmp_path).assert_refused("has no config.json")
    write(tmp_path, {"config.json": b"{}", "pytorch_model.bin": b""})
    assert probe.locate("~", "files=text").folder == tmp_path
    probe.locate(tmp_path).assert_refused("'pytorch_model.bin'", "safetensors")
    probe.locate(tmp_path / "config.json").assert_refused("is a file")
    probe.locate(tmp_path, "revision=v1").assert_refused("--revision")
    write(tmp_path, {"tokenizer.json": LFS_POINTER})
    probe.locate(tmp_path, "files=text").assert_refused("tokenizer.json", "git lfs pull")


@pytest.mark.parametrize(
    ("folder", "source", "advice"),
    [
        ("a", lambda writer: writer.add_source_repo_url("https://huggingface.co/org/m"), "--model 'org/m'"),
        ("a", lambda writer: writer.add_base_model_repo_url(0, "https://huggingface.co/org/b"), "--model 'org/b'"),
        ("a", lambda writer: writer.add_name("Tiny 1B"), "the original repository of 'Tiny 1B'"),
        ("models--org--c-GGUF", lambda _: None, "--model 'org/c'"),
    ],
)
def test_gguf_files_point_to_their_source(probe, tmp_path, folder, source, advice):
    path = tmp_path / folder / "model.gguf"
    path.parent.mkdir()
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "bc"])
    writer.add_token_scores([0.5, 1.5])
    writer.add_context_length(8)
    source(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    probe.locate(path).assert_refused("model.gguf", advice)
    probe.locate(path.parent).assert_refused("model.gguf", advice)


def test_the_limit_on_locked_memory(probe, tmp_path):
    def limit(soft, hard):
        if sys.platform == "linux":
            drop_capability, lock_without_limit = 24, 14  # PR_CAPBSET_DROP, CAP_IPC_LOCK: root has no limit otherwise.
            ctypes.CDLL(None).prctl(drop_capability, lock_without_limit, 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (soft, hard))

    write(tmp_path, {"model.safetensors": pack({"w": tensor()})})
    assert probe.weights(tmp_path, "lock=1", preexec_fn=lambda: limit(0, 65536)).status == 0
    probe.weights(tmp_path, "lock=1", preexec_fn=lambda: limit(0, 0)).assert_refused("ulimit -l", "--mlock")
