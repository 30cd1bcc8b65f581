"""Quantized and bounded caches against MLX and mlx-vlm: the pages alone, and then a whole tiny model."""

import itertools
import json
import os
import subprocess

import numpy as np
import pytest
import quantized_models as q
import tokenizers
from product import flags
from tiny_models import assert_close, save

os.environ["MLX_DISABLE_COMPILE"] = "1"

ROWS, HEADS, KV_HEADS = 70, 4, 2
TEXT = "The quick brown fox jumps over the lazy dog. Pack my box with five dozen liquor jugs."
START = 20


@pytest.fixture(scope="module")
def mx():
    return pytest.importorskip("mlx.core")


@pytest.fixture(scope="module")
def turboquant():
    return pytest.importorskip("mlx_vlm.turboquant")


def random_heads(size):
    """q, k and v as [row, head, element], with a mean that is not zero and a few large channels."""
    random = np.random.default_rng(size)
    gains = np.where(random.random(size) < 0.05, 3, 1)
    shapes = [(ROWS, heads, size) for heads in (HEADS, KV_HEADS, KV_HEADS)]
    return [(random.normal(0.2, 1, shape) * gains).astype(np.float32) for shape in shapes]


def probe(product, heads, bits, scheme="", group=64):
    """tests/backend/kv_probe.cpp says what it answers."""
    request = {"device": product.device, "bits": bits, "scheme": scheme, "group": group}
    request |= {"kv_heads": KV_HEADS, "head_size": heads[0].shape[-1]}
    request |= {name: x.reshape(ROWS, -1).tolist() for name, x in zip("qkv", heads, strict=True)}
    program = product.build_dir / "tests" / "kv_probe"
    done = subprocess.run([program], input=json.dumps(request), capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    for name, like in (("attended", heads[0]), ("values", heads[2])):
        answer[name] = np.array(answer[name]).reshape(like.shape)
    return answer


def to_mlx(mx, x):
    return mx.array(x.transpose(1, 0, 2)[None])


def from_mlx(x):
    return np.array(x)[0].transpose(1, 0, 2)


def mlx_attention(mx, cache, heads):
    from mlx_vlm.models.base import scaled_dot_product_attention

    queries, keys, values = (to_mlx(mx, x) for x in heads)
    keys, values = cache.update_and_fetch(keys, values)
    scale = queries.shape[-1] ** -0.5
    return from_mlx(scaled_dot_product_attention(queries, keys, values, cache, scale, "causal")), values


def lend_tables(monkeypatch, mx, turboquant, answer, size):
    """Any fixed random rotation serves, so mlx-vlm gets ours: the keys' at its seed, and the values' at the next.
    It also gets our levels, which are within a step of the grid from its own, or codes near a midpoint would differ."""
    rotations = answer["rotation"]
    codebooks = {len(levels): levels for levels in answer["levels"]}
    monkeypatch.setattr(turboquant, "_codebook", lambda _, bits: mx.array(codebooks[2**bits]))

    def ours(seed):
        return np.array(rotations[seed - turboquant.DEFAULT_TURBOQUANT_SEED], dtype=np.float32)

    if len(rotations[0]) == size:
        monkeypatch.setattr(turboquant, "_rht_sign_vector", lambda _, seed: mx.array(np.sign(ours(seed))))
    else:
        monkeypatch.setattr(turboquant, "_rotation_matrix", lambda _, seed: mx.array(ours(seed).reshape(size, size)))


@pytest.mark.parametrize(("bits", "group"), [(2, 32), (3, 64), (4, 64), (5, 128), (6, 32), (8, 64)])
def test_uniform_pages_hold_mlx_s_codes(on_device, mx, bits, group):
    from mlx_vlm.models.cache import QuantizedKVCache

    heads = random_heads(128)
    ours = probe(on_device, heads, bits, group=group)
    attended, values = mlx_attention(mx, QuantizedKVCache(group, bits), heads)
    assert_close(ours["values"], from_mlx(mx.dequantize(*values, group_size=group, bits=bits)), 1e-6)
    assert_close(ours["attended"], attended, 1e-5)


@pytest.mark.parametrize(("bits", "size"), [(1.5, 64), (3.5, 128), (4, 64), (3.5, 96), (5.5, 256)])
def test_turboquant_pages_hold_mlx_vlm_s_codes(on_device, mx, turboquant, monkeypatch, bits, size):
    heads = random_heads(size)
    ours = probe(on_device, heads, bits, "turboquant")
    for width, levels in zip((int(np.floor(bits)), int(np.ceil(bits))), ours["levels"], strict=True):
        assert_close(np.array(levels), turboquant._codebook(size, width), 1e-3)

    lend_tables(monkeypatch, mx, turboquant, ours, size)
    cache = turboquant.TurboQuantKVCache(bits)
    attended, _ = mlx_attention(mx, cache, heads)
    assert_close(ours["values"], from_mlx(cache.dequantize()[1]), 1e-5)
    assert_close(ours["attended"], attended, 1e-5)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save(q.make("llama", num_hidden_layers=3, head_dim=64), tmp_path_factory.mktemp("kv"))


def perplexity_words(product, folder, **options):
    return ["perplexity", *flags(model=folder, file="-", device=product.device, dtype="float32", **options)]


def our_perplexity(product, folder, **options):
    done = product.run(*perplexity_words(product, folder, json=True, **options), input=TEXT.encode())
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def mlx_perplexity(mx, folder, make_cache, after_step=lambda caches: None):
    """Token by token, as mlx-vlm generates."""
    from mlx_vlm.utils import load_model

    model = load_model(folder).language_model
    tokens = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
    caches = [make_cache() for _ in model.layers]
    losses = []
    for token, following in itertools.pairwise(tokens):
        logits = model(mx.array([[token]]), cache=caches).logits[0, 0]
        losses.append((mx.logsumexp(logits) - logits[following]).item())
        after_step(caches)
    return np.exp(np.mean(losses))


def assert_same_cost(ours, theirs):
    assert abs(ours["change"]) > 2e-3  # or agreeing would prove nothing
    assert ours["perplexity"] == pytest.approx(theirs, rel=1e-4)


@pytest.mark.parametrize(("bits", "group"), [(2, 32), (3, 64), (2.5, 64)])
def test_a_model_predicts_as_mlx_vlm_does(on_device, mx, turboquant, monkeypatch, llama, bits, group):
    from mlx_vlm.generate.common import maybe_quantize_kv_cache
    from mlx_vlm.models.cache import KVCache

    lend_tables(monkeypatch, mx, turboquant, probe(on_device, random_heads(64), 2.5), 64)
    theirs = mlx_perplexity(mx, llama, KVCache, lambda caches: maybe_quantize_kv_cache(caches, START, group, bits))
    assert_same_cost(
        our_perplexity(on_device, llama, kv_bits=bits, kv_group_size=group, quantized_kv_start=START), theirs
    )


def test_sinks_are_those_of_mlx_vlm_s_rotating_cache(on_device, mx, llama):
    from mlx_vlm.models.cache import RotatingKVCache

    theirs = mlx_perplexity(mx, llama, lambda: RotatingKVCache(8, keep=4))
    assert_same_cost(our_perplexity(on_device, llama, max_kv_size=8), theirs)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"kv_bits": 4}, "lower --quantized-kv-start"),
        ({"max_kv_size": 500}, "lower --max-kv-size"),
        ({"kv_bits": 7, "quantized_kv_start": 0}, "turboquant"),
        ({"kv_bits": 4, "kv_group_size": 48, "quantized_kv_start": 0}, "head size of 64"),
    ],
)
def test_perplexity_refuses_settings_that_would_measure_nothing(impasto, llama, options, phrase):
    assert phrase in impasto.refusal(*perplexity_words(impasto, llama, **options), input=TEXT.encode())
