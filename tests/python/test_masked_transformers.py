"""The masked families whose networks transformers has give its logits, and the replies of their reference loops."""

import json
import re

import pytest
import torch
import transformers as hf
from masked_references import Reference
from product import bidirectional, flags
from safetensors.torch import load_file, save_file
from tiny_models import EOS, MASK, VOCABULARY, assert_close, edit_json, random_tokens, randomize, save, write_tokenizer

PROMPT = "Once upon a time, a fox"
PADDING = 256
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "eos_token_id": EOS}
NETWORKS = {"a2d-qwen2": "qwen2", "a2d-qwen3": "qwen3", "sdar": "qwen3", "Dream": "qwen2", "llada": "llama"}
LLADA_CONFIG = {"model_type": "llada", "d_model": 48, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2}
LLADA_CONFIG |= {"mlp_hidden_size": 80, "vocab_size": 300, "embedding_size": VOCABULARY, "rope_theta": 1e4}
LLADA_CONFIG |= {"rms_norm_eps": 1e-6, "block_type": "llama", "weight_tying": False, "clip_qkv": None}
LLADA_CONFIG |= {"mask_token_id": MASK, "eos_token_id": PADDING}
LLADA_NAMES = {
    r"^(model\.)?": "model.transformer.",
    r"embed_tokens": "wte",
    r"\.norm": ".ln_f",
    r"lm_head|down_proj": "ff_out",
    r"layers": "blocks",
    r"self_attn\.|mlp\.": "",
    r"input_layernorm": "attn_norm",
    r"post_attention_layernorm": "ff_norm",
    r"o_proj": "attn_out",
    r"gate_proj": "ff_proj",
}


def llada_name(name):
    for pattern, replacement in LLADA_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def make(folder, model_type):
    """Writes the checkpoint, and returns its reference and the prompt's ids."""
    model = randomize(hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(NETWORKS[model_type], **SIZES)))
    model.lm_head.weight.data *= 4
    model.lm_head.weight.data[[EOS, PADDING]] = 0  # so that the replies are long
    edit_json(save(model, folder) / "config.json", model_type=model_type)
    if model_type == "llada":
        weights = load_file(folder / "model.safetensors")
        save_file({llada_name(name): value.clone() for name, value in weights.items()}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(LLADA_CONFIG))
        (folder / "generation_config.json").unlink()
    return Reference(model, MASK, [EOS]), write_tokenizer(folder).encode(PROMPT).ids


def reply(product, folder, **options):
    return product.generate(folder, PROMPT, raw=True, dtype="float32", **options)["token_ids"]


@pytest.mark.parametrize("model_type", NETWORKS)
def test_logits(on_device, tmp_path, model_type):
    reference, _ = make(tmp_path, model_type)
    tokens = torch.tensor(random_tokens(45))
    prompt = {"tokens": tokens[:37].tolist(), "block_size": 8, "block_origin": 37}
    canvas = {"tokens": tokens[37:].tolist(), **bidirectional(37)}
    whole = {"tokens": tokens.tolist(), **bidirectional(0)}
    cached, uncached = on_device.spans(tmp_path, [[prompt, canvas], [whole]], chunk_rows=20)
    assert_close(cached["logits"], reference.logits(tokens, (torch.arange(45) - 37) // 8))
    assert_close(uncached["logits"], reference.logits(tokens, torch.zeros(45)))


LOOPS = [
    ("a2d-qwen3", "bd3lm", {"max_tokens": 24, "block_length": 8, "steps": 24}),
    ("a2d-qwen2", "bd3lm", {"max_tokens": 25, "block_length": 10, "steps": 10}),
    ("a2d-qwen3", "mdlm", {"max_tokens": 20, "block_length": 8, "steps": 64}),
    ("a2d-qwen2", "mdlm", {"max_tokens": 25, "block_length": 10, "steps": 10}),
    ("llada", "mdlm", {"max_tokens": 24, "block_length": 12, "steps": 10}),
    ("sdar", "sdar", {"max_tokens": 18, "block_length": 4, "steps": 4}),
    ("sdar", "sdar", {"max_tokens": 20, "block_length": 8, "steps": 3}),
    ("Dream", "dream", {"max_tokens": 20, "steps": 32, "alg": "maskgit_plus"}),
    ("Dream", "dream", {"max_tokens": 24, "steps": 7, "alg": "topk_margin"}),
    ("Dream", "dream", {"max_tokens": 24, "steps": 12, "alg": "entropy"}),
]


@pytest.mark.parametrize(("model_type", "loop", "options"), LOOPS, ids=str)
def test_threshold_1_gives_the_reference_loop(on_device, tmp_path, model_type, loop, options):
    reference, prompt = make(tmp_path, model_type)
    choice = {"masked_loop": loop} if model_type.startswith("a2d") else {}
    expected = getattr(reference, loop)(prompt, **options)
    assert len(expected) == options["max_tokens"]
    assert reply(on_device, tmp_path, threshold=1, temperature=0, **choice, **options) == expected


def test_the_name_chooses_the_loop(impasto, tmp_path):
    folder = tmp_path / "Qwen3-diffusion-mdlm-v0.1"
    reference, prompt = make(folder, "a2d-qwen3")
    sizes = {"max_tokens": 16, "block_length": 8, "steps": 16}
    assert reply(impasto, folder, threshold=1, **sizes) == reference.mdlm(prompt, **sizes)
    assert reply(impasto, folder.rename(tmp_path / "mine"), threshold=1, **sizes) == reference.bd3lm(prompt, **sizes)


@pytest.mark.parametrize("model_type", ["sdar", "Dream"])
def test_the_seed_fixes_the_reply(impasto, tmp_path, model_type):
    make(tmp_path, model_type)
    first, again, other = (reply(impasto, tmp_path, max_tokens=16, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_the_end_of_the_turn_stops_a_model_whose_config_names_only_its_padding(impasto, tmp_path):
    make(tmp_path, "llada")
    edit_json(tmp_path / "tokenizer_config.json", eos_token="<|endoftext|>")
    assert reply(impasto, tmp_path, max_tokens=8, logit_bias={EOS: 99}) == [EOS]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    make(folder, "a2d-qwen3")
    return folder


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"max_denoising_steps": 0}, "max_denoising_steps must be a positive integer"),
        ({"block_length": 0}, "block_length must be a positive integer"),
        ({"max_tokens": 0}, "max_tokens must be a positive integer"),
        ({"threshold": 1.5}, "threshold must be between 0 and 1"),
        ({"ar_weight": 2}, "ar_weight must be between 0 and 1"),
        ({"masked_loop": "other"}, "masked_loop must be one of"),
        ({"editing_threshold": 0.5}, "editing_threshold does not apply to the bd3lm loop"),
        ({"generation_mode": "linear_speculative"}, "generation_mode linear_speculative does not apply"),
        ({"generation_mode": "ar"}, "generation_mode ar cannot run"),
        ({"decoder": "autoregressive"}, "cannot run a a2d-qwen3 model"),
        ({"repetition_penalty": 1.2}, "repetition_penalty does not apply to the masked decoder"),
        ({"template": "a<|mask|>{{2}}"}, "the template holds the mask token"),
    ],
    ids=str,
)
def test_refusals(impasto, qwen, options, phrase):
    assert phrase in impasto.refusal("generate", *flags(model=qwen, prompt="a", **options))


def test_a_llada_that_is_not_llama_is_refused(impasto, tmp_path):
    make(tmp_path, "llada")
    edit_json(tmp_path / "config.json", alibi=True)
    assert "alibi" in impasto.refusal("generate", *flags(model=tmp_path, prompt="a"))
