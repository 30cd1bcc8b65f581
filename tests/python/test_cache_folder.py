"""The disk tier, as processes share it, leave it and die over it.

IMPASTO_KILLS sets how many are killed.
"""

import json
import os
import random
import shutil
import struct
import subprocess
import time

import numpy as np
import pytest
import torch
import transformers as hf
from product import flags
from tiny_drafters import LAYER, save_model
from tiny_models import assert_close, random_tokens

KILLS = int(os.environ.get("IMPASTO_KILLS", "5"))
PAGES = 6
PROMPT = "".join(random.Random(0).choices("abcdefgh ", k=64 * PAGES))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Little to compute, and pages of 1 MiB."""
    wide = {"hidden_size": 32, "num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 128}
    return save_model(tmp_path_factory.mktemp("wide"), "llama", **LAYER | wide, num_hidden_layers=2).folder


def start(product, model, prompt=PROMPT, **options):
    options |= {"raw": True, "json": True, "max_tokens": 8, "ignore_eos": True, "dtype": "float32", "threads": 1}
    words = flags(model=model, prompt=prompt, device=product.device, **options)
    return subprocess.Popen([product.program, "generate", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors.decode()
    result = json.loads(output)
    return result["token_ids"], result["cached_tokens"]


def test_one_run_helps_the_next_until_the_weights_change(on_device, model, tmp_path):
    copy, cache = shutil.copytree(model, tmp_path / "model"), tmp_path / "cache"
    reply, _ = finish(start(on_device, copy))
    assert finish(start(on_device, copy, cache_dir=cache)) == (reply, 0)
    assert finish(start(on_device, copy, cache_dir=cache)) == (reply, len(PROMPT) - 1)
    assert finish(start(on_device, copy, cache_dir=cache, quantize=8))[1] == 0

    weights = copy / "model.safetensors"
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert finish(start(on_device, copy, cache_dir=cache))[1] == 0


def test_a_folder_that_cannot_be_made_is_refused(impasto, model, tmp_path):
    (tmp_path / "file").touch()
    line = impasto.refusal("generate", *flags(model=model, prompt="Hi", cache_dir=tmp_path / "file" / "cache"))
    assert "cannot make the cache folder" in line


def test_processes_share_a_folder_that_is_too_small_for_them(impasto, model, tmp_path):
    prompts = [PROMPT, PROMPT, PROMPT[:200] + PROMPT[::-1][:184]]
    replies = [finish(start(impasto, model, prompt))[0] for prompt in prompts]
    limit, cached = 9_000_000, 0
    for _ in range(3):
        processes = [start(impasto, model, prompt, cache_dir=tmp_path, cache_dir_size=limit) for prompt in prompts]
        results = [finish(process) for process in processes]
        assert [reply for reply, _ in results] == replies
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= limit
        cached += sum(count for _, count in results)
    assert cached > 0


def test_a_process_that_is_killed_as_it_writes_leaves_a_usable_folder(impasto, model, tmp_path):
    reply, _ = finish(start(impasto, model))
    dice, kills, cache = random.Random(0), 0, tmp_path / "cache"
    for _ in range(20 * KILLS):
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir()
        with start(impasto, model, cache_dir=cache) as process:
            pages = dice.randrange(PAGES)
            # A file with a key of zeros only tries the folder out.
            while (
                sum(not file.name.startswith("0" * 64) for file in cache.iterdir()) <= pages and process.poll() is None
            ):
                time.sleep(0.0001)
            time.sleep(dice.random() / 2000)
            process.kill()
        if len(list(cache.glob("*.impasto-kv"))) > PAGES:
            continue  # it had written all
        assert finish(start(impasto, model, cache_dir=cache))[0] == reply
        assert finish(start(impasto, model, cache_dir=cache)) == (reply, len(PROMPT) - 1)
        assert not list(cache.glob("*.impasto-part"))
        kills += 1
        if kills == KILLS:
            return
    pytest.fail(f"only {kills} processes were caught writing")


def test_format_1_stays_as_it_is(api, tiny_llama, tmp_path):
    """Users have such files. A change that fails here needs a new version, and must still read this one."""
    prompt = random_tokens(64)
    model, processor = api.load(tiny_llama, device="cpu", dtype="float32", cache_dir=tmp_path)
    api.generate(model, processor, prompt, max_tokens=1)
    model.apc_manager.flush()
    (path,) = tmp_path.glob("*.impasto-kv")
    content = path.read_bytes()
    magic, version, track, key, size = struct.unpack_from("<8sII32sQ", content)
    assert (magic, version, size) == (b"IMPASTKV", 1, len(content) - 64)
    assert path.name == f"{key.hex()}-{track}.impasto-kv"

    with torch.no_grad():
        cache = hf.AutoModelForCausalLM.from_pretrained(tiny_llama)(torch.tensor([prompt])).past_key_values
    heads = [torch.cat([each.values[0].flatten(1), each.keys[0].mT.flatten(1)], 1) for each in cache.layers]
    assert_close(np.frombuffer(content, "<f4", offset=64), torch.cat(heads).flatten())
