"""Tiny models with random weights, and drafters for them in the published layouts."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import save_file
from tiny_models import EOS, MASK, VOCABULARY, randomize, save

HIDDEN = 64
LAYER = {"hidden_size": HIDDEN, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
LAYER |= {"head_dim": 64, "vocab_size": VOCABULARY, "rms_norm_eps": 1e-5, "max_position_embeddings": 2048}
GEMMA = LAYER | {"sliding_window": 24, "global_head_dim": 128, "attention_k_eq_v": True}
GEMMA |= {"num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0}
BOTH_TYPES = ["sliding_attention", "full_attention"]


@dataclass
class Checkpoint:
    folder: Path
    oracle: Any  # a transformers model, or the config for mlx-vlm's


def randomize_softly(model, seed):
    """Gemma 4 leaves it to q_norm to scale the scores. Without that, each layer would magnify rounding errors."""
    for name, weight in randomize(model, seed).named_parameters():
        if model.config.model_type.startswith("gemma4") and name.endswith("q_norm.weight"):
            weight.data /= len(weight) ** 0.5
    return model


def save_model(folder, model_type, seed=0, **settings):
    config = hf.AutoConfig.for_model(model_type, eos_token_id=EOS, **settings)
    model = randomize_softly(hf.AutoModelForCausalLM.from_config(config), seed)
    return Checkpoint(save(model, folder), model)


def save_qwen(folder):
    return save_model(folder, "qwen3", **LAYER, num_hidden_layers=8)


def save_gemma(folder):
    layers = {"num_hidden_layers": 6, "layer_types": BOTH_TYPES * 3, "num_kv_shared_layers": 2}
    return save_model(folder, "gemma4_text", **GEMMA, **layers)


def layer_shapes(prefix, config, inputs, has_head_norms):
    hidden, inner, size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    shapes = {"input_layernorm": [hidden], "post_attention_layernorm": [hidden], "self_attn.o_proj": [hidden, queries]}
    shapes |= {
        f"self_attn.{name}_proj": [rows, inputs] for name, rows in zip("qkv", (queries, keys, keys), strict=True)
    }
    shapes |= {"mlp.gate_proj": [inner, hidden], "mlp.up_proj": [inner, hidden], "mlp.down_proj": [hidden, inner]}
    if has_head_norms:
        shapes |= {"self_attn.q_norm": [size], "self_attn.k_norm": [size]}
    return {prefix + name: shape for name, shape in shapes.items()}


def random_weights(shapes):
    generator = torch.Generator().manual_seed(1)
    noise = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return {f"{name}.weight": x / x.shape[1] ** 0.5 if x.dim() > 1 else 1 + 0.2 * x for name, x in noise.items()}


def write(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return folder


def save_dflash(folder, prefix="", **changes):
    config = LAYER | {"model_type": "qwen3", "num_hidden_layers": 2, "num_target_layers": 8, "block_size": 5}
    config |= {"rope_theta": 300.0, "dflash_config": {"target_layer_ids": [1, 3, 6], "mask_token_id": MASK}} | changes
    taps = len(config["dflash_config"]["target_layer_ids"])
    shapes = {"fc": [HIDDEN, taps * HIDDEN], "hidden_norm": [HIDDEN], "norm": [HIDDEN]}
    for index in range(2):
        shapes |= layer_shapes(f"layers.{index}.", config, HIDDEN, True)
    tensors = {prefix + name: value for name, value in random_weights(shapes).items()}
    return Checkpoint(write(folder, config, tensors), config)


def save_eagle3(folder, layer=None, **changes):
    """As the speculators library saves it."""
    text = LAYER | {"model_type": "llama", "num_hidden_layers": 1, "rope_theta": 300.0} | (layer or {})
    config = {"speculators_model_type": "eagle3", "transformer_layer_config": text, "draft_vocab_size": VOCABULARY}
    config |= {"speculators_config": {"proposal_methods": [{"speculative_tokens": 2}]}} | changes
    hidden, head = text["hidden_size"], config["draft_vocab_size"]
    shapes = {"fc": [hidden, 3 * HIDDEN], "norm": [hidden], "lm_head": [head, hidden]}
    shapes |= {"embed_tokens": [VOCABULARY, hidden], "layers.0.hidden_norm": [hidden]}
    if config.get("norm_before_fc"):
        shapes["input_norm"] = [3 * HIDDEN]
    for index in range(text["num_hidden_layers"]):
        shapes |= layer_shapes(f"layers.{index}.", text, hidden if index else 2 * hidden, False)
    tensors = random_weights(shapes)
    if head != VOCABULARY:
        tensors |= {"d2t": torch.arange(head), "t2d": torch.arange(VOCABULARY) % 2 == 0}  # the even tokens
    return Checkpoint(write(folder, config, tensors), config)


def save_assistant(folder, **changes):
    text = GEMMA | {"model_type": "gemma4_text", "hidden_size": 32, "num_hidden_layers": 2, "layer_types": BOTH_TYPES}
    config = hf.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=HIDDEN, **changes)
    model = randomize_softly(hf.Gemma4AssistantForCausalLM(config), 1)
    if model.masked_embedding is not None:
        model.masked_embedding.token_ordering.copy_(
            torch.randperm(VOCABULARY, generator=torch.Generator().manual_seed(1))
        )
    model.save_pretrained(folder)
    return Checkpoint(folder, model)


def save_small_llama(folder):
    return save_model(folder, "llama", 1, **LAYER | {"hidden_size": 32, "num_hidden_layers": 2})


ORDERED = {"use_ordered_embeddings": True, "num_centroids": 20, "centroid_intermediate_top_k": 15}
NARROW = {"layer": {"hidden_size": 32, "num_hidden_layers": 2}, "target_hidden_size": HIDDEN, "norm_before_fc": True}
REDUCED = {"draft_vocab_size": 160, "norm_before_residual": True}

# By name, which starts with the kind: the model that it is for, and how to save it.
DRAFTERS = {
    "model": ("qwen", save_small_llama),
    "dflash": ("qwen", save_dflash),
    "dflash sliding": ("qwen", lambda folder: save_dflash(folder, "model.", layer_types=BOTH_TYPES, sliding_window=30)),
    "dflash causal": ("qwen", lambda folder: save_dflash(folder, dflash_query_causal=True)),
    "dflash gemma": (
        "gemma",
        lambda folder: save_dflash(
            folder,
            num_target_layers=6,
            final_logit_softcapping=2.0,
            model_type="gemma4",
            block_size=16,
            dflash_config={"target_layer_ids": [0, 2, 4], "runtime_block_size": 5},
        ),
    ),
    "eagle3": ("qwen", lambda folder: save_eagle3(folder, **REDUCED, eagle_aux_hidden_state_layer_ids=[2, 4, 5])),
    "eagle3 narrow": ("qwen", lambda folder: save_eagle3(folder, **NARROW, target_layer_ids=[1, 3, 7])),
    "mtp": ("gemma", lambda folder: save_assistant(folder, tie_word_embeddings=False)),
    "mtp ordered": ("gemma", lambda folder: save_assistant(folder, **ORDERED)),
}
