"""Every autoregressive family gives transformers' logits, and CUDA gives the CPU's."""

import numpy as np
import pytest
import torch
import transformers as hf
from tiny_models import VOCABULARY, assert_close, edit_json, random_tokens, randomize, save

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
MIXED_LAYERS = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"] * 2, "head_dim": 16}
GEMMA4 = MIXED_LAYERS | {"global_head_dim": 32, "vocab_size_per_layer_input": VOCABULARY}
EXPERTS = {"num_experts": 8, "moe_intermediate_size": 24}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
STRETCHED = {"rope_theta": 500.0, "original_max_position_embeddings": 128}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 300.0},
}

FAMILIES = {
    "llama": ("llama", {}),
    "llama tied, with biases": ("llama", {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", {"head_dim": 64, "rope_parameters": LLAMA3_ROPE | STRETCHED}),
    "mistral": ("mistral", {"sliding_window": 24}),
    "mistral, no window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 24, "max_window_layers": 2}),
    "qwen3": ("qwen3", {"head_dim": 128, "tie_word_embeddings": True}),
    "qwen3 yarn": ("qwen3", {"head_dim": 32, "rope_parameters": {"rope_type": "yarn", "factor": 8.0} | STRETCHED}),
    "qwen3 moe": ("qwen3_moe", EXPERTS | {"num_experts_per_tok": 3, "norm_topk_prob": True, "mlp_only_layers": [1]}),
    "qwen3 moe, sparse step": ("qwen3_moe", EXPERTS | {"num_experts_per_tok": 2, "decoder_sparse_step": 2}),
    "gemma3": ("gemma3_text", MIXED_LAYERS | {"query_pre_attn_scalar": 20, "rope_parameters": GEMMA3_ROPE}),
    "gemma4 small": (
        "gemma4_text",
        GEMMA4 | {"hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    ),
    "gemma4 moe": (
        "gemma4_text",
        GEMMA4
        | EXPERTS
        | {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "top_k_experts": 2}
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 3.0},
    ),
}
TOKENS = random_tokens(330)
# A prompt in several chunks, then single tokens; long enough that a window releases pages.
STEPS = [[{"tokens": TOKENS[:320]}], *([{"start": i, "tokens": [TOKENS[i]]}] for i in range(320, 330))]


def make(name):
    model_type, settings = FAMILIES[name]
    return randomize(hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(model_type, **SIZES, **settings)))


def our_logits(product, folder, **options):
    return np.concatenate([step["logits"] for step in product.spans(folder, STEPS, chunk_rows=100, **options)])


def their_logits(model):
    with torch.no_grad():
        return model(torch.tensor([TOKENS])).logits[0].numpy()


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_match_transformers(on_device, tmp_path, name):
    model = make(name)
    assert_close(our_logits(on_device, save(model, tmp_path)), their_logits(model))


@pytest.mark.parametrize("name", ["llama 3", "qwen3", "gemma3"])
def test_cuda_in_bfloat16_gives_the_cpus_logits(impasto, impasto_cuda, tmp_path, name):
    save(make(name).to(torch.bfloat16), tmp_path)
    ours, plain = (our_logits(product, tmp_path, dtype="bfloat16") for product in (impasto_cuda, impasto))
    assert_close(ours, plain, tolerance=4e-2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_half_precision_weights(on_device, tmp_path, dtype):
    save(make("qwen2").to(dtype), tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    expected = their_logits(hf.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32))
    assert_close(our_logits(on_device, tmp_path), expected)


def test_experts_stored_stacked(impasto, tmp_path):
    model = make("qwen3 moe")
    assert_close(our_logits(impasto, save(model, tmp_path, save_original_format=False)), their_logits(model))


OLDER_KEYS = {
    "llama 3": {"rope_theta": 500.0, "rope_scaling": LLAMA3_ROPE | {"original_max_position_embeddings": 128}},
    "qwen2": {"layer_types": ...},
    "gemma3": {"layer_types": ..., "sliding_window_pattern": 2, "rope_local_base_freq": 300.0}
    | {"rope_scaling": {"type": "linear", "factor": 8.0}},
    "gemma4 moe": {"per_layer_config": ..., "global_head_dim": 32, "num_global_key_value_heads": 1},
}


@pytest.mark.parametrize("name", OLDER_KEYS)
def test_configs_as_they_were_published(impasto, tmp_path, name):
    model = make(name)
    edit_json(save(model, tmp_path) / "config.json", rope_parameters=..., **OLDER_KEYS[name])
    assert_close(our_logits(impasto, tmp_path), their_logits(model))


@pytest.mark.parametrize("name", ["gemma3", "gemma4 small"])
def test_the_text_model_inside_a_multimodal_checkpoint(impasto, tmp_path, name):
    model_type, settings = FAMILIES[name]
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if model_type == "gemma4_text":
        vision |= {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}
    family = model_type.removesuffix("_text")
    config = hf.AutoConfig.for_model(family, text_config=SIZES | settings, vision_config=vision)
    model = randomize(hf.AutoModelForImageTextToText.from_config(config))
    assert_close(our_logits(impasto, save(model, tmp_path)), their_logits(model))
