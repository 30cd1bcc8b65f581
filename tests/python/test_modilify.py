"""Modilify Mk1 gives the recorded vectors of its MLX port, and the steps of a PyTorch transcription."""

import json
import re
import subprocess

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf
from modilify_oracle import CONFIG, LatentDeliberation, Modilify, bridge
from product import bidirectional, flags
from safetensors import safe_open
from safetensors.torch import load_file
from tiny_models import assert_close, edit_json, random_tokens
from transformers.models.diffusion_gemma.modeling_diffusion_gemma import DiffusionGemmaSelfConditioning

PER_POSITION = ["sampled", "confidence", "entropy", "greedy", "greedy_confidence"]
PER_POSITION += ["previous_confidence", "previous_entropy"]


def probe(product, request):
    program = product.build_dir / "tests" / "modilify_probe"
    done = subprocess.run([program], input=json.dumps(request), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def under(prefix, tensors):
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


@pytest.fixture(scope="module")
def policy_vectors(shared_data):
    return json.loads((shared_data / "vectors" / "commit-policy.json").read_text())


@pytest.fixture(scope="module")
def latent_vectors(shared_data):
    path = shared_data / "vectors" / "latent-deliberation.safetensors"
    sizes = {key: int(value) for key, value in safe_open(path, "pt").metadata().items() if value.isdigit()}
    return path, sizes, load_file(path)


def test_the_commit_policy_gives_the_recorded_decisions(impasto, policy_vectors):
    # The port pads a batch with inactive rows and invalid positions; here neither is ever passed to the policy.
    cases = [case for case in policy_vectors["cases"] if case.get("active", True)]
    for case in cases:
        case |= {key: case[key][: case.get("valid_length")] for key in PER_POSITION}
        case["config"] = policy_vectors["defaults"] | case["config"]
    assert len(cases) == 47
    for case, ours in zip(cases, probe(impasto, {"cases": cases}), strict=True):
        expected = {"failure": ours["failure"]} | case["expect"]
        expected["failure"] = expected["failure"][: case.get("valid_length")]
        for key, value in ours.items():
            assert value == pytest.approx(expected[key], abs=1e-5), (case["name"], key)
        assert case["greedy" if ours["jump"] else "sampled"][: ours["commit_length"]] == expected["committed"]


def test_the_failure_rate_gives_the_recorded_points(impasto, policy_vectors):
    points = policy_vectors["failure_rate"]
    case = {key: [point.get(key, 0) for point in points] for key in PER_POSITION}
    case |= {"config": policy_vectors["defaults"], "ponder": 0, "stagnation": 0, "remaining": 1}
    assert probe(impasto, {"cases": [case]})[0]["failure"] == pytest.approx([p["failure"] for p in points], abs=1e-5)


def test_the_latent_module_gives_the_recorded_steps_in_one_batch(on_device, latent_vectors, tmp_path):
    path, sizes, tensors = latent_vectors
    (tmp_path / "model.safetensors").symlink_to(path)
    steps = [{name: x.flatten().tolist() for name, x in under(f"step{i}.in.", tensors).items()} for i in range(4)]
    steps = [step | {"is_first": i == 0} for i, step in enumerate(steps)]
    steps[0] |= {name: steps[2][name] for name in ("history", "latents", "memory")}  # what an earlier request left
    request = {"folder": str(tmp_path), "device": on_device.device, "config": sizes, "steps": steps}
    for i, ours in enumerate(probe(on_device, request)):
        for name in ("latents", "memory", "context"):
            np.testing.assert_allclose(ours[name], tensors[f"step{i}.out.{name}"].flatten(), atol=1e-4)


def test_the_transcription_gives_the_recorded_decoder_inputs(latent_vectors):
    _, sizes, tensors = latent_vectors
    latent = LatentDeliberation(sizes, sizes["hidden_size"]).requires_grad_(False)
    latent.load_state_dict(under("latent_deliberation.", tensors))
    config = hf.DiffusionGemmaTextConfig(hidden_size=sizes["hidden_size"], intermediate_size=sizes["intermediate_size"])
    module = DiffusionGemmaSelfConditioning(config).requires_grad_(False)
    module.load_state_dict(under("model.decoder.self_conditioning.", tensors))
    for i in range(4):
        state = under(f"step{i}.in.", tensors)
        inputs = bridge(module, state["embeddings"], latent(state, state["embeddings"]))
        np.testing.assert_allclose(inputs, tensors[f"step{i}.out.decoder_input"], atol=1e-4)


@pytest.fixture(scope="module")
def oracle():
    return Modilify()


@pytest.fixture(scope="module")
def checkpoint(oracle, tmp_path_factory):
    return oracle.save(tmp_path_factory.mktemp("modilify"))


@pytest.fixture(scope="module")
def steps(oracle):
    steps = list(oracle.steps(random_tokens(30), 8))
    assert {len(step.committed) > 0 for step in steps[:-1]} == {True, False}
    return steps


def spans_of(steps, is_fused=True):
    passes, cached, rows = [], 0, len(steps[0].canvas)
    for index, step in enumerate(steps):
        shift = len(step.context) - cached if index > 0 else rows
        carry = [[i + shift if i + shift < rows else -1, -1] for i in range(rows)]
        kept = [{"start": cached, "tokens": step.context[cached:], "rows": []}] if shift > 0 else []
        cached = len(step.context)
        canvas = {"tokens": step.canvas, "carry": carry, "features": step.features.flatten().tolist()}
        canvas |= bidirectional(cached)
        passes += [[*kept, canvas]] if is_fused or not kept else [kept, [canvas]]
    return passes


def logits_of(product, folder, passes):
    return np.stack([result["logits"] for result in product.spans(folder, passes) if "argmax" in result])


def test_steps_with_shifts_give_the_transcriptions_logits(on_device, checkpoint, steps):
    assert_close(logits_of(on_device, checkpoint, spans_of(steps)), torch.stack([step.logits for step in steps]))


def test_a_commit_and_a_canvas_in_one_pass_equal_two_passes(on_device, checkpoint, steps):
    fused, apart = spans_of(steps), spans_of(steps, is_fused=False)
    assert len(apart) > len(fused) + 1
    assert_close(logits_of(on_device, checkpoint, fused), logits_of(on_device, checkpoint, apart), tolerance=2e-5)


@pytest.mark.parametrize("rows", [CONFIG["canvas_length"], 10])
def test_whole_generations_on_the_same_noise(on_device, checkpoint, oracle, rows):
    text = "The quick brown fox."
    prompt = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json")).encode(text).ids
    steps = list(oracle.steps(prompt, 24, seed=5, rows=rows))
    kinds = {"jump" if step.is_jump else "commit" if step.committed else "wait" for step in steps}
    assert kinds == {"jump", "commit", "wait"}

    options = {"raw": True, "seed": 5, "temperature": 0, "dtype": "float32", "diffusion_max_canvas_length": rows}
    ours = on_device.generate(checkpoint, text, max_denoising_steps=len(steps), **options)
    assert ours["token_ids"] == [token for step in steps for token in step.committed]
    assert (ours["jump_count"], ours["stop_reason"]) == (sum(step.is_jump for step in steps), "max_denoising_steps")
    assert ours["average_commit_len"] == len(ours["token_ids"]) / sum(len(step.committed) > 0 for step in steps)
    assert ours["tokens_per_forward"] == len(ours["token_ids"]) / len(steps)


def as_mlx_names_them(tensors):
    renamed = {}
    for name, value in tensors.items():
        module, is_fused, kind = name.partition("in_proj_")
        if is_fused:
            parts = zip(("query", "key", "value"), value.chunk(3), strict=True)
            renamed |= {f"{module}{role}_proj.{kind}": part for role, part in parts}
        else:
            renamed[re.sub(r"_ff\.(\d)", r"_ff.layers.\1", name)] = value
    return renamed


def test_mlx_tensor_names(impasto, oracle, steps, tmp_path):
    folder = oracle.save(tmp_path, rename=as_mlx_names_them)
    assert_close(logits_of(impasto, folder, spans_of(steps[:1]))[0], steps[0].logits)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("canvas_length", 0),
        ("denoise_temperature", 0),
        ("commit_failure_budget", -1),
        ("jump_failure_budget", 1e99),
        ("max_ponder_steps", 0),
        ("jump_on_no_progress_after", 0),
        ("min_trajectory_progress", -0.1),
        ("latent_local_attention_window", 0),
        ("latent_num_heads", 5),
        ("latent_num_heads", 8),
    ],
)
def test_a_bad_config_is_refused_by_name(impasto, oracle, tmp_path, key, value):
    edit_json(oracle.save(tmp_path) / "config.json", **{key: value})
    assert key in impasto.refusal("generate", *flags(model=tmp_path, prompt="Hi", no_verbose=True))


def test_bench_profiles_a_step_that_commits(on_device, checkpoint):
    options = {"commit_tokens": 16, "prompt_tokens": 8, "repeats": 1, "json": True}
    done = on_device.run("bench", *flags(model=checkpoint / "config.json", device=on_device.device, **options))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert CONFIG["canvas_length"] + 16 <= result["step_rows"] < CONFIG["canvas_length"] + 32
    assert {"latent products", "latent attention", "bridge", "vocabulary pass"} <= set(result["phases"])
