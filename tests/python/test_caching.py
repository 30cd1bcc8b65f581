"""No cache, drafter, batch or chunk changes a reply; and max_kv_size does what the oracles do.

IMPASTO_COMBINATIONS sets the number of rounds for each model.
"""

import json
import os
import random
import subprocess
from collections import Counter

import numpy as np
import pytest
import torch
from tiny_drafters import BOTH_TYPES, DRAFTERS, LAYER, save_gemma, save_model, save_qwen
from tiny_models import assert_close, random_tokens

ROUNDS = int(os.environ.get("IMPASTO_COMBINATIONS", "16"))
CONSTRAINTS = [
    {},
    {},
    {"regex": "(abc|[d-f]+ )+end"},
    {
        "json_schema": json.dumps(
            {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
        )
    },
]
# The first two start inside the reply to the shortest prompt, and inside a page.
FORMATS = [
    {"kv_bits": 8, "kv_group_size": 32, "quantized_kv_start": 81},
    {"kv_bits": 3.5, "quantized_kv_start": 81},
    {"kv_bits": 4, "quantized_kv_start": 0},
    {},
    {},
    {},
]


class Probe:
    """See tests/engine/cache_probe.cpp."""

    def __init__(self, product):
        self.device = product.device
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen([product.build_dir / "tests" / "cache_probe"], text=True, **pipes)

    def send(self, **order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def load(self, folder, **settings):
        self.send(load={"model": str(folder), "device": self.device, **settings})

    def generate(self, prompt, **options):
        return self.send(requests=[{"prompt": prompt, "options": options}])["results"][0]


@pytest.fixture
def probe(on_device):
    probe = Probe(on_device)
    with probe.process:
        yield probe


@pytest.fixture(scope="module", params=["qwen", "gemma"])
def checkpoints(request, tmp_path_factory):
    """A model without or with windows, and its drafters. The model itself is one whose drafts are accepted."""
    root = tmp_path_factory.mktemp(request.param)
    model = {"qwen": save_qwen, "gemma": save_gemma}[request.param](root / "target").folder
    names = {"qwen": ["model", "dflash", "eagle3"], "gemma": ["dflash gemma", "mtp"]}[request.param]
    return model, [model, *(DRAFTERS[name][1](root / name).folder for name in names)]


def draw_request(dice, drafters, setting):
    """A request, and the same with no shortcut. Prompts repeat themselves, for lookup, and start alike."""
    prompt = (random_tokens(23) * 20)[: dice.choice([70, 128, 150, 300])]
    prompt[dice.choice([40, 64, 69, -1])] = dice.choice([4, 5])
    plain = setting | dice.choice(CONSTRAINTS)
    plain |= {"max_tokens": 24, "seed": dice.randrange(100), "temperature": dice.choice([0, 0.7])}
    options = plain | {"prefill_step_size": dice.choice([5, 64, 100, 2048]), "no_prefix_cache": dice.random() < 0.15}
    request = {"prompt": prompt, "options": options}
    drafter = dice.choice([None, "lookup", *drafters])
    if drafter:
        # Otherwise the clock decides the rows of a pass, and with them a last bit that can give a key another code.
        options |= {"draft_always": dice.random() < 0.7 or "kv_bits" in plain, "draft_block_size": dice.choice([2, 5])}
    if drafter == "lookup":
        options["draft_kind"] = "lookup"
    elif drafter:
        request["drafter"] = str(drafter)
    return request, plain | {"no_prefix_cache": True}


def test_warm_equals_cold_and_speculative_equals_plain(probe, checkpoints, tmp_path):
    model, drafters = checkpoints
    dice, seen = random.Random(1), Counter()
    settings = [{}]
    for round_ in range(ROUNDS):
        if round_ % 4 == 0:
            probe.load(model, cache_dir=str(tmp_path), memory_bytes=dice.choice([0, 2_000_000]))
        if round_ % 2 == 1:
            settings.append(dice.choice(FORMATS) | dice.choice([{}, {}, {"max_kv_size": 20}, {"max_kv_size": 90}]))
        batch = [draw_request(dice, drafters, dice.choice(settings[-2:])) for _ in range(dice.choice([1, 2, 4]))]
        answer = probe.send(requests=[request for request, _ in batch])
        for (request, plain), result in zip(batch, answer["results"], strict=True):
            assert result["token_ids"] == probe.generate(request["prompt"], **plain)["token_ids"], (round_, request)
            seen.update(cached=result["cached_tokens"], accepted=result.get("accepted_tokens") or 0)
        seen.update(disk=answer["disk_cached_tokens"])
    assert min(seen["cached"], seen["accepted"], seen["disk"]) > 0, seen


def bounded_reply(probe, folder, size, chunk):
    """The tokens that the last one came from, and its log-probabilities."""
    prompt = random_tokens(150)
    probe.load(folder)
    options = {"max_kv_size": size, "prefill_step_size": chunk, "max_tokens": 60, "ignore_eos": True, "logprobs": True}
    result = probe.generate(prompt, temperature=1, seed=1, **options)
    return prompt + result["token_ids"][:-1], np.array(result["logprobs"])


def test_max_kv_size_is_mlx_vlms_rotating_cache_fed_token_by_token(probe, tmp_path):
    import mlx.core as mx
    from mlx_vlm.models import llama
    from mlx_vlm.models.cache import RotatingKVCache

    folder = save_model(tmp_path, "llama", **LAYER, num_hidden_layers=2).folder
    tokens, ours = bounded_reply(probe, folder, size=30, chunk=100)
    model = llama.Model(llama.ModelConfig.from_dict(json.loads((folder / "config.json").read_text())))
    model.load_weights(list(model.sanitize(mx.load(str(folder / "model.safetensors"))).items()))
    cache = [RotatingKVCache(max_size=30, keep=4) for _ in model.layers]
    for token in tokens:
        logits = np.array(model(mx.array([[token]]), cache=cache).logits)
    assert_close(ours, torch.from_numpy(logits[0, -1]).log_softmax(-1))


@pytest.mark.parametrize(("size", "chunk"), [(5, 2048), (16, 7), (100, 64)])
def test_max_kv_size_also_bounds_a_model_with_windows(probe, tmp_path, size, chunk):
    layers = {"num_hidden_layers": 4, "layer_types": BOTH_TYPES * 2, "sliding_window": 24}
    gemma = save_model(tmp_path, "gemma3_text", **LAYER, **layers)
    tokens, ours = bounded_reply(probe, gemma.folder, size, chunk)
    key = torch.arange(len(tokens))
    age = key[:, None] - key
    seen = {"full_attention": (age < size - 4) | (key < 4), "sliding_attention": age < min(size, 24)}
    masks = {kind: torch.where(mask & (age >= 0), 0.0, -torch.inf)[None, None] for kind, mask in seen.items()}
    with torch.no_grad():
        logits = gemma.oracle(torch.tensor([tokens]), attention_mask=masks).logits
    assert_close(ours, logits[0, -1].log_softmax(-1))
