"""`impasto convert` writes what mlx-vlm loads and what --quantize computes with; `impasto perplexity` measures it."""

import json
import os
import resource
import signal

import numpy as np
import pytest
import quantized_models as q
import test_masked_mlx as masked
import torch
import transformers as hf
from product import flags
from safetensors.torch import load_file
from tiny_models import assert_close, save

os.environ["MLX_DISABLE_COMPILE"] = "1"

MASKED = {"llada2_moe": masked.LLADA2 | {"moe_intermediate_size": 32}, "nemotron_labs_diffusion": masked.NEMOTRON}
TEXT = "The quick brown fox jumps over the lazy dog.\nPack my box with five dozen liquor jugs."


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return q.Originals(tmp_path_factory.mktemp("originals"))


def load_in_mlx(folder):
    return pytest.importorskip("mlx_vlm.utils").load_model(folder)


def mlx_logits(folder):
    model = load_in_mlx(folder)
    import mlx.core as mx

    if q.is_diffusion(folder):
        return np.array(model(mx.array([q.PROMPT]), canvas_ids=mx.array([q.CANVAS])).logits[0])
    return np.array(model.language_model(mx.array([q.PROMPT])).logits[0])


@pytest.mark.parametrize(
    ("model_type", "setting"),
    [
        ("llama", 3),
        ("qwen2", "mxfp8"),
        ("qwen3_moe", "nvfp4"),
        ("gemma3_text", 6),
        ("gemma3", 4),
        ("gemma4_text", 8),
        ("gemma4", 4),
        ("diffusion_gemma", "mxfp4"),
    ],
)
def test_mlx_vlm_loads_the_result_and_agrees(impasto, originals, tmp_path, model_type, setting):
    folder = q.convert(impasto, originals[model_type], tmp_path / "out", quantize=setting, shard_size="100kB")
    assert len(list(folder.glob("model-*.safetensors"))) > 1
    assert_close(q.our_logits(impasto, folder), mlx_logits(folder), tolerance=1e-3)


@pytest.mark.parametrize("model_type", MASKED)
def test_masked_models(impasto, tmp_path, model_type):
    pytest.importorskip("mlx_vlm")
    source = masked.make(tmp_path, MASKED[model_type] | {"hidden_size": 64, "intermediate_size": 64}).folder
    folder = q.convert(impasto, source, tmp_path / "out")
    steps = [[{"tokens": q.PROMPT[:1]}]]
    ours = impasto.spans(folder, steps)[0]["logits"]
    assert_close(ours, masked.Checkpoint(folder, load_in_mlx(folder), []).logits(q.PROMPT[:1]))
    assert np.array_equal(ours, impasto.spans(source, steps, quantize="4")[0]["logits"])


@pytest.mark.parametrize("model_type", ["qwen3_moe", "gemma4", "diffusion_gemma"])
def test_the_tensors_are_those_of_mlx_vlms_converter(impasto, originals, tmp_path, model_type):
    model = load_in_mlx(originals[model_type])
    from mlx.utils import tree_flatten
    from mlx_vlm.quant_utils import quantize_model

    quantize_model(model, {}, 64, 4, quant_predicate=lambda p, m: "vision" not in p and model.quant_predicate(p, m))
    theirs = {name.removeprefix("language_model."): value for name, value in tree_flatten(model.parameters())}
    folder = q.convert(impasto, originals[model_type], tmp_path / "out")
    ours = {
        name.removeprefix("language_model."): value for name, value in load_file(folder / "model.safetensors").items()
    }
    assert sorted(ours) == sorted(theirs)
    for name, value in ours.items():
        np.testing.assert_array_equal(value.numpy(), theirs[name], name)


@pytest.mark.parametrize(("model_type", "bits"), [("llama", "8"), ("qwen3_moe", "4"), ("diffusion_gemma", "4")])
def test_loading_the_result_equals_quantizing_at_load(on_device, originals, tmp_path, model_type, bits):
    folder = q.convert(on_device, originals[model_type], tmp_path / "out", quantize=bits)
    assert np.array_equal(
        q.our_logits(on_device, folder), q.our_logits(on_device, originals[model_type], quantize=bits)
    )
    assert (folder / "tokenizer.json").read_bytes() == (originals[model_type] / "tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"quantize": "fp8"}, "--quantize mxfp8"),
        ({"quantize": 7}, "--quantize"),
        ({"group_size": 48}, "32, 64 or 128"),
        ({"quantize": "mxfp4", "group_size": 64}, "groups of 32"),
        ({"shard_size": 0}, "above 0"),
    ],
)
def test_bad_settings(impasto, originals, tmp_path, options, phrase):
    assert phrase in impasto.refusal("convert", *flags(model=originals["llama"], output=tmp_path / "out", **options))
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten_or_quantized_twice(impasto, originals, tmp_path):
    folder = q.convert(impasto, originals["llama"], f"{tmp_path}/new/out/")
    before = (tmp_path / "new/out/model.safetensors").read_bytes()
    (tmp_path / "link").symlink_to("nowhere")
    for output in (folder, tmp_path / "link", tmp_path / "new/out/config.json"):
        assert "exists already" in impasto.refusal(
            "convert", *flags(model=originals["llama"], output=output, quantize=8)
        )
    assert "quantized already" in impasto.refusal("convert", *flags(model=folder, output=tmp_path / "twice"))
    assert (tmp_path / "new/out/model.safetensors").read_bytes() == before


def test_a_failure_leaves_nothing(impasto, originals, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    words = flags(output=tmp_path / "results/out")
    assert "cannot write" in impasto.refusal("convert", *words, "--model", originals["llama"], preexec_fn=limit)
    tensors = load_file(originals["llama"] / "model.safetensors")
    tensors["lm_head.weight"][7, 7] = torch.nan
    spoilt = q.copy_with(originals["llama"], tmp_path / "spoilt", tensors)
    assert "'lm_head.weight' holds an infinity or a NaN" in impasto.refusal("convert", *words, "--model", spoilt)
    assert not list((tmp_path / "results").iterdir())


def perplexity(product, model, text=TEXT, **options):
    words = flags(model=model, file="-", window=32, device=product.device, dtype="float32", json=True, **options)
    done = product.run("perplexity", *words, input=text.encode())
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_perplexity_and_divergence(on_device, originals, tmp_path):
    source = originals["llama"]
    packed, plain = q.quantize(source, tmp_path, {"": q.affine(3, 64)}, q.mlx_config(3))
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    windows = torch.tensor(tokenizer.encode(TEXT)).split(32)
    with torch.no_grad():
        ours, reference = (
            torch.cat([model(window[None]).logits[0, :-1].log_softmax(-1) for window in windows])
            for model in map(hf.AutoModelForCausalLM.from_pretrained, (plain, source))
        )
    targets = torch.cat([window[1:] for window in windows])
    losses = [torch.nn.functional.nll_loss(rows, targets, reduction="none") for rows in (ours, reference)]
    ratio = (losses[0] - losses[1]).mean().exp()
    expected = {
        "tokens": len(targets),
        "perplexity": losses[0].mean().exp(),
        "reference_perplexity": losses[1].mean().exp(),
        "change": ratio - 1,
        "change_error": ratio * (losses[0] - losses[1]).std() / len(targets) ** 0.5,
        "kl_divergence": (reference.exp() * (reference - ours)).sum(-1).mean(),
        "same_argmax": (ours.argmax(-1) == reference.argmax(-1)).float().mean(),
    }
    result = perplexity(on_device, packed, "\ufeff" + TEXT.replace("\n", "\r\n"), reference=source)
    assert {name: result[name] for name in expected} == pytest.approx({k: float(v) for k, v in expected.items()}, 1e-3)
    assert "kl_divergence" not in perplexity(on_device, packed)
    assert 0 < perplexity(on_device, source, quantize=8)["kl_divergence"] < result["kl_divergence"] / 100


def test_perplexity_refusals(impasto, originals, tmp_path):
    def refusal(model, text=TEXT, **options):
        return impasto.refusal(
            "perplexity", *flags(model=model, file="-", device="cpu", **options), input=text.encode()
        )

    llama, other = originals["llama"], save(q.make("llama", vocab_size=400), tmp_path)
    assert "is empty" in refusal(llama, "")
    assert "no token to predict" in refusal(llama, "a")
    assert "context holds 512" in refusal(llama, window=513)
    assert "another vocabulary" in refusal(llama, reference=other)
    assert "autoregressive" in refusal(originals["diffusion_gemma"])
