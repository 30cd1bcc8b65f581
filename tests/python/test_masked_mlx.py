"""LLaDA2 and Nemotron give mlx-vlm's logits and replies, from tiny random checkpoints in the published tensor names."""

import importlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from product import bidirectional, flags
from safetensors.numpy import load_file, save_file
from tiny_models import EOS, MASK, VOCABULARY, assert_close, edit_json, random_tokens, write_tokenizer

os.environ["MLX_DISABLE_COMPILE"] = "1"

PROMPT = "Once upon a time, a fox"
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SIZES |= {"mask_token_id": MASK, "eos_token_id": EOS}
LLADA2 = SIZES | {"model_type": "llada2_moe", "num_experts": 16, "num_experts_per_tok": 3, "n_group": 4}
LLADA2 |= {"topk_group": 2, "moe_intermediate_size": 24}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 16.0, "original_max_position_embeddings": 16}
YARN |= {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
NEMOTRON = SIZES | {"model_type": "nemotron_labs_diffusion", "rope_parameters": YARN}
ADAPTER = "linear_spec_lora/adapter_model.safetensors"


@dataclass
class Checkpoint:
    folder: Path
    model: object
    prompt: list

    def logits(self, tokens, **arguments):
        import mlx.core as mx

        language = self.model.language_model
        head = language.lm_head if "lm_head" in language else language.diffusion_head
        return np.array(head(language.model(mx.array([tokens]), **arguments))[0])

    def reply(self, max_tokens, **options):
        import mlx.core as mx

        arguments = {"gen_length": max_tokens, "eos_early_stop": True} | options
        return self.model.language_model.generate(mx.array([self.prompt]), **arguments)[0].tolist()


def published(weights):
    """mlx-vlm's parameters under the names of the original checkpoints."""
    for name, value in weights.items():
        name = name.removeprefix("language_model.")
        if "language_model.diffusion_head.weight" in weights:
            name = re.sub(r"^model\.", "encoder.", name)
        if "switch_mlp" in name:
            yield from ((name.replace("switch_mlp", f"experts.{i}"), expert) for i, expert in enumerate(value))
        else:
            yield name, value


def make(folder, config, mlx_names=False):
    import mlx.core as mx
    from mlx.utils import tree_flatten

    family = importlib.import_module("mlx_vlm.models." + config["model_type"])
    model = family.Model(family.ModelConfig.from_dict(config))
    random = np.random.default_rng(0)
    weights = {}
    for name, value in tree_flatten(model.parameters()):
        noise = random.standard_normal(value.shape)
        value = noise / value.shape[-1] ** 0.5 if value.ndim > 1 else 0.2 * noise + (0 if "bias" in name else 1)
        if name.endswith("head.weight"):
            value *= 6  # so that confidences fall on both sides of the thresholds
            value[[MASK, EOS]] = 0  # mlx-vlm does not ban the mask, and the replies should be long
        weights[name] = value.astype(np.float32)

    save_file(weights if mlx_names else dict(published(weights)), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    model.load_weights(list(model.sanitize(mx.load(str(folder / "model.safetensors"))).items()))
    return Checkpoint(folder, model, write_tokenizer(folder).encode(PROMPT).ids)


def write_adapter(folder):
    random = np.random.default_rng(1)
    weights = {
        f"base_model.model.encoder.layers.{layer}.self_attn.o_proj.lora_{name}.weight": random.normal(0, 0.04, shape)
        for layer in range(2)
        for name, shape in [("A", (128, 64)), ("B", (48, 128))]
    }
    (folder / ADAPTER).parent.mkdir()
    save_file({name: value.astype(np.float32) for name, value in weights.items()}, folder / ADAPTER)


@pytest.fixture(scope="module")
def llada2(tmp_path_factory):
    return make(tmp_path_factory.mktemp("moe"), LLADA2)


@pytest.fixture(scope="module")
def nemotron(tmp_path_factory):
    return make(tmp_path_factory.mktemp("nemotron"), NEMOTRON)


def generate(product, checkpoint, **options):
    return product.generate(checkpoint.folder, PROMPT, raw=True, dtype="float32", **options)


LLADA2_VARIANTS = {
    "as published": {},
    "biases, no norms": {"use_qkv_bias": True, "use_bias": True, "use_qk_norm": False, "partial_rotary_factor": 1.0},
    "other routing": {"score_function": "softmax", "norm_topk_prob": False, "num_shared_experts": 0},
    "no dense layer": {"first_k_dense_replace": 0, "num_shared_experts": 2, "num_experts_per_tok": 1},
}


@pytest.mark.parametrize("variant", LLADA2_VARIANTS)
def test_llada2_logits(on_device, tmp_path, variant):
    import mlx.core as mx

    checkpoint = make(tmp_path, LLADA2 | LLADA2_VARIANTS[variant], mlx_names=variant == "no dense layer")
    tokens, block = random_tokens(40), np.arange(40) // 8
    spans = [{"tokens": tokens[:32], "block_size": 8}, {"tokens": tokens[32:], **bidirectional(32)}]
    expected = checkpoint.logits(tokens, mask=mx.array(block[:, None] >= block)[None, None])
    assert_close(on_device.spans(tmp_path, [spans], chunk_rows=20)[0]["logits"], expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threshold": 1},
        {"threshold": 0.8, "min_threshold": 0.2},
        {"threshold": 0.3, "max_transfer_per_step": 2},
        {"threshold": 0.4, "editing_threshold": 0.7, "max_post_steps": 4},
        {"threshold": 0.6, "editing_threshold": 0.95, "stability_steps": 1},
    ],
    ids=str,
)
def test_llada2_replies(on_device, llada2, options):
    """With steps to spare, so that mlx-vlm neither leaves masks nor cuts its editing short."""
    options = {"max_tokens": 30, "block_length": 8} | options
    assert generate(on_device, llada2, **options)["token_ids"] == llada2.reply(**options)


def test_llada2_1_is_known_by_its_name(impasto, llada2, tmp_path):
    (tmp_path / "LLaDA2.1-tiny").symlink_to(llada2.folder)
    sizes = {"max_tokens": 30, "block_length": 8}
    ours = impasto.generate(tmp_path / "LLaDA2.1-tiny", PROMPT, raw=True, dtype="float32", **sizes)["token_ids"]
    assert ours == llada2.reply(editing_threshold=0.9, stability_steps=1, **sizes) != llada2.reply(**sizes)


@pytest.mark.parametrize("mlx_names", [False, True])
def test_nemotron_logits(on_device, tmp_path, mlx_names):
    checkpoint = make(tmp_path, NEMOTRON, mlx_names)
    tokens, cache = random_tokens(70), checkpoint.model.make_cache()
    steps = on_device.spans(tmp_path, [[{"tokens": tokens[:60]}], [{"tokens": tokens[60:], **bidirectional(60)}]])
    assert_close(steps[0]["logits"], checkpoint.logits(tokens[:60], cache=cache, use_causal_mask=True))
    assert_close(steps[1]["logits"], checkpoint.logits(tokens[60:], cache=cache))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"threshold": 0.5},
        {"steps": 3},
        {"sampler": "fixed", "threshold": 0.3, "num_to_transfer": 3},
        {"sampler": "confidence_threshold_ref", "threshold": 0.4},
        {"sampler": "confidence_threshold_bound"},
        {"sampler": "confidence_threshold_bound", "sampling_scaling_factor": 3, "max_transfer_per_step": 3},
        {"sampler": "cumulative_error", "threshold": 0.3},
        {"ar_weight": 0.3},
        {"ar_weight": 1},
    ],
    ids=str,
)
def test_nemotron_diffusion_replies(on_device, nemotron, options):
    options = {"max_tokens": 22, "block_length": 9, "generation_mode": "diffusion"} | options
    assert generate(on_device, nemotron, **options)["token_ids"] == nemotron.reply(**{"threshold": 0.9} | options)


def test_nemotron_at_threshold_1_keeps_the_schedule_that_has_no_threshold(impasto, nemotron):
    options = {"max_tokens": 22, "block_length": 12, "steps": 4, "generation_mode": "dlm"}
    assert generate(impasto, nemotron, threshold=1, **options)["token_ids"] == nemotron.reply(threshold=None, **options)


def test_nemotron_is_causal_unless_told_otherwise(on_device, nemotron):
    expected = nemotron.reply(24, generation_mode="linear_speculative")
    for options in [{}, {"decoder": "autoregressive"}, {"generation_mode": "ar"}, {"generation_mode": "linear_spec"}]:
        assert generate(on_device, nemotron, max_tokens=24, **options)["token_ids"] == expected


def test_speculation_draws_what_the_causal_decoder_draws(impasto, nemotron):
    options = {"max_tokens": 24, "temperature": 2, "seed": 5}
    speculative = generate(impasto, nemotron, generation_mode="linear_spec", **options)
    assert speculative["token_ids"] == generate(impasto, nemotron, **options)["token_ids"]


def test_speculation_that_is_partly_accepted_gives_the_causal_reply(on_device, nemotron):
    """Random drafts all miss, unless a bias narrows the choice."""
    options = {"max_tokens": 80, "logit_bias": {40: 99, 41: 95}}
    speculative = generate(on_device, nemotron, generation_mode="linear_spec", **options)
    assert speculative["token_ids"] == generate(on_device, nemotron, **options)["token_ids"]
    assert set(speculative["token_ids"]) == {40, 41}
    assert speculative["tokens_per_forward"] > 1


def test_the_config_may_make_diffusion_the_default(impasto, tmp_path):
    checkpoint = make(tmp_path, NEMOTRON | {"default_generation_mode": "diffusion"})
    assert generate(impasto, checkpoint, max_tokens=8)["token_ids"] == checkpoint.reply(8, threshold=0.9)


@pytest.mark.parametrize("mode", ["ar", "diffusion", "linear_spec"])
def test_no_mode_writes_the_mask(impasto, nemotron, mode):
    assert (
        MASK not in generate(impasto, nemotron, max_tokens=8, generation_mode=mode, logit_bias={MASK: 99})["token_ids"]
    )


def test_only_drafts_take_the_adapter(on_device, tmp_path):
    checkpoint = make(tmp_path, NEMOTRON)
    write_adapter(tmp_path)
    tokens, cache = random_tokens(28), checkpoint.model.make_cache()
    draft = {"tokens": tokens[20:], "carry": [[-1, -1]] * 8, "features": [0, 0], **bidirectional(20)}
    ours = on_device.spans(tmp_path, [[{"tokens": tokens[:20]}, draft]])[0]["logits"]

    language = checkpoint.model.language_model
    assert language.load_linear_spec_lora(tmp_path / "linear_spec_lora")
    assert_close(ours[:20], checkpoint.logits(tokens[:20], cache=cache, use_causal_mask=True))
    plain = checkpoint.logits(tokens[20:], cache=cache, use_cache=False)
    language.set_linear_spec_lora_enabled(True)
    assert_close(ours[20:], checkpoint.logits(tokens[20:], cache=cache))
    assert np.abs(ours[20:] - plain).max() > 1

    options = {"max_tokens": 16, "generation_mode": "linear_spec"}
    language.set_linear_spec_lora_enabled(False)
    assert generate(on_device, checkpoint, **options)["token_ids"] == checkpoint.reply(**options)


def test_an_adapter_that_does_not_fit_is_refused(impasto, tmp_path):
    make(tmp_path, NEMOTRON)
    write_adapter(tmp_path)
    weights = load_file(tmp_path / ADAPTER)
    save_file({name: value.T.copy() for name, value in weights.items()}, tmp_path / ADAPTER)
    assert "layers.0.self_attn.o_proj.lora_A" in impasto.refusal("generate", *flags(model=tmp_path, prompt="a"))


@pytest.mark.parametrize("change", [{"n_group": 3}, {"topk_group": 5}, {"score_function": "tanh"}], ids=str)
def test_a_router_that_cannot_be_is_refused(impasto, tmp_path, change):
    edit_json(make(tmp_path, LLADA2).folder / "config.json", **change)
    assert next(iter(change)) in impasto.refusal("generate", *flags(model=tmp_path, prompt="a"))


def test_a_mode_and_a_decoder_must_agree(impasto, nemotron):
    words = flags(model=nemotron.folder, prompt="a", generation_mode="diffusion", decoder="autoregressive")
    assert "generation_mode diffusion does not go with decoder" in impasto.refusal("generate", *words)
