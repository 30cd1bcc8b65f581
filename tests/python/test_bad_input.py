"""Each mistake ends with a non-zero exit and one line that names it."""

import json
import resource
import shutil
from pathlib import Path

import pytest
import torch
from product import flags
from safetensors.torch import load_file, save_file
from tiny_models import edit_json

Q_PROJ = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def copy(tiny_llama, tmp_path):
    return Path(shutil.copytree(tiny_llama, tmp_path / "model"))


def refusal(impasto, model, **options):
    return impasto.refusal("generate", *flags(**{"model": model, "prompt": "Hi", "no_verbose": True} | options))


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"model_type": "mamba"}, "model_type is 'mamba'"),
        ({"model_type": ...}, "model_type is missing"),
        ({"hidden_size": "wide"}, "hidden_size is 'wide'"),
        ({"hidden_size": 50}, "model.embed_tokens.weight"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"num_hidden_layers": 1}, "model.layers.1."),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "3 key-value heads"),
        ({"head_dim": 1024}, "head size of 1024"),
        ({"vocab_size": 2**40}, "vocab_size"),
        ({"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_parameters.rope_type is 'longrope'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"layer_types": ["linear_attention"] * 2}, "layer_types"),
    ],
)
def test_a_config_at_fault(impasto, copy, changes, phrase):
    edit_json(copy / "config.json", **changes)
    assert phrase in refusal(impasto, copy)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda tensors: tensors.pop(Q_PROJ), Q_PROJ),
        (lambda tensors: tensors.update({"model.extra": torch.ones(2)}), "'model.extra' has no place"),
        (lambda tensors: tensors.update({Q_PROJ: torch.ones(3, 5)}), f"{Q_PROJ}' has shape [3, 5]"),
        (lambda tensors: tensors.update({Q_PROJ: tensors[Q_PROJ].to(torch.int8)}), Q_PROJ),
        (lambda tensors: tensors["model.norm.weight"].fill_(torch.nan), "not numbers"),
    ],
)
def test_a_tensor_at_fault(impasto, copy, change, phrase):
    tensors = {name: tensor.clone() for name, tensor in load_file(copy / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, copy / "model.safetensors")
    assert phrase in refusal(impasto, copy)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_truncated_or_missing_file(impasto, copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-40])
    assert name in refusal(impasto, copy)
    (copy / name).unlink()
    assert Path(name).suffix[1:] in refusal(impasto, copy)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"prompt": "x" * 70000}, "context holds 65536"),
        ({"prompt": "", "raw": True}, "prompt is empty"),
        ({"prompt": "caf\udce9"}, "--prompt is not valid UTF-8"),
        ({"raw": True, "system": "x"}, "--raw"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": "nan"}, "temperature must be a number"),
        ({"top_p": 1.5}, "top_p must be between 0 and 1"),
        ({"top_k": 320}, "top_k must be below"),
        ({"max_tokens": 2.5}, "max_tokens must be a whole number"),
        ({"repetition_penalty": -1}, "repetition_penalty"),
        ({"prefill_step_size": 0}, "prefill_step_size must be a positive integer"),
        ({"logit_bias": {"320": 1}}, "token id 320"),
        ({"logit_bias": {"cat": 1}}, "logit_bias must be"),
        ({"thinking_budget": 5}, "needs enable_thinking"),
        ({"stop": ""}, "stop"),
        ({"logprobs": True}, "--json"),
        ({"gen_kwargs": {"top_q": 1}}, "no option 'top_q'"),
        ({"gen_kwargs": "[" * 500}, "nests deeper"),
        ({"threshold": 0.5}, "threshold does not apply to the autoregressive decoder"),
        ({"template": "a {{2}}"}, "template does not apply"),
        ({"max_denoising_steps": 0}, "max_denoising_steps must be a positive integer"),
        ({"diffusion_sampler": "best"}, "diffusion_sampler must be one of"),
        ({"decoder": "block"}, "cannot run a llama model"),
        ({"image": "cat.png"}, "cannot read 'cat.png'"),
        ({"device": "tpu"}, "tpu"),
        ({"threads": -2}, "threads"),
        ({"no_such_flag": 1}, "--no-such-flag"),
    ],
)
def test_an_option_at_fault(impasto, tiny_llama, options, phrase):
    assert phrase in refusal(impasto, tiny_llama, **options)


def test_a_prompt_file_at_fault(impasto, tiny_llama, tmp_path):
    words = ["generate", *flags(model=tiny_llama, prompt_file=tmp_path / "prompt.txt")]
    assert "prompt.txt" in impasto.refusal(*words)
    (tmp_path / "prompt.txt").write_text("\n")
    assert "prompt.txt' is empty" in impasto.refusal(*words)
    (tmp_path / "prompt.txt").write_text("Hello", encoding="utf-16")
    assert "prompt.txt' is not valid UTF-8" in impasto.refusal(*words)


def test_a_model_with_no_chat_template_continues_the_prompt(impasto, copy):
    edit_json(copy / "tokenizer_config.json", chat_template=...)
    assert impasto.generate(copy, "Hello", max_tokens=1)["prompt_tokens"] == 5
    assert "no chat template" in refusal(impasto, copy, system="Be brief.")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_under_standard_output(impasto, tiny_llama):
    words = flags(model=tiny_llama, prompt="Hi", no_verbose=True, device="cpu")
    with Path("/dev/full").open("w") as full:
        line = impasto.refusal("generate", *words, stdout=full)
    assert "standard output" in line


def test_too_little_memory(impasto, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    shape = json.loads(Path(__file__).with_name("tiny_shape.json").read_text()) | {"vocab_size": 1 << 24}
    (tmp_path / "config.json").write_text(json.dumps(shape))
    line = impasto.refusal("bench", *flags(model=tmp_path, device="cpu", threads=2), preexec_fn=limit)
    assert "the weights need" in line
    assert "use --quantize" in line


def test_yarn_stretches_the_context(impasto, copy):
    edit_json(copy / "config.json", max_position_embeddings=24)
    assert "context holds 24" in refusal(impasto, copy, prompt="x" * 200)
    edit_json(copy / "config.json", rope_scaling={"type": "yarn", "factor": 4, "original_max_position_embeddings": 24})
    assert "context holds 96" in refusal(impasto, copy, prompt="x" * 200)


@pytest.mark.parametrize(("word", "phrase"), [("-qb", "-qb"), ("-max-tokens", "max-tokens"), ("--Seed", "--Seed")])
def test_a_mistyped_flag_does_not_join_the_prompt(impasto, tiny_llama, word, phrase):
    assert phrase in impasto.refusal("generate", "--model", tiny_llama, "--prompt", "Hi", word, "10")


def test_an_idle_option_may_be_named_with_its_default(impasto, tiny_llama):
    assert impasto.generate(tiny_llama, "Hi", max_tokens=1, kv_group_size=64, fps=2.0)["generation_tokens"] == 1
    assert "kv_group_size applies only with kv_bits" in refusal(impasto, tiny_llama, kv_group_size=32)
