"""Real checkpoints, built by hand, that write a given text under every decoder.

A prompt picks a script by ending its last message with that script's cue token. Attention head h sees a cue only from
exactly h positions away, and then writes the token that the script has there. With no cue, a model repeats the prompt's
last token for ever.
"""

import json
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

PROSE = "Grüße aus Oslo, 世界 🙂 STOP here."
THOUGHT = "Let me STOP and see."
WEATHER = {"city": 'Zü"rich\\\n</tool_call><|', "days": 3, "units": {"wind speed": ["m/s", None]}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Forecasts",
            "parameters": {
                "type": "object",
                "properties": {
                    "days": {"type": "integer", "minimum": 1, "maximum": 7},
                    "city": {"type": "string"},
                    "units": {"type": "object"},
                },
                "required": ["city", "days"],
                "additionalProperties": False,
            },
        },
    },
    {"type": "function", "function": {"name": "now"}},
]
SCRIPTS = ["prose", "thought", "calls", "wrong_call"]
THINKING = {"thought", "calls"}
HIDDEN, HEAD = 64, 16
CANVAS = 8  # so short that a cue in its noise is too near to be obeyed


class Qwen:
    template, end = "qwen3.jinja", "<|im_end|>"
    special = ("<|im_start|>", "<|im_end|>")
    added = ("<think>", "</think>", "<tool_call>", "</tool_call>")
    thought = f"<think>\n{THOUGHT}\n</think>\n\n"
    first_call = '\n<tool_call>\n{"name": "weather", "arguments": ' + json.dumps(WEATHER, ensure_ascii=False)
    calls = first_call + '}\n</tool_call>\n<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
    wrong_call = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo", "days": 9}}\n</tool_call>'

    @staticmethod
    def after_cue(thinks):
        return "<|im_end|>\n<|im_start|>assistant\n" + ("" if thinks else "<think>\n\n</think>\n\n")


class Gemma:
    template, end = "diffusion_gemma.jinja", "<turn|>"
    special = ("<bos>", "<|turn>", "<turn|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>')
    added = ()
    thought = f"<|channel>thought\n{THOUGHT}\n<channel|>"
    first_call = f'<|tool_call>call:weather{{city:<|"|>{WEATHER["city"]}<|"|>,days:3,units:{{wind speed:'
    calls = first_call + '[<|"|>m/s<|"|>,null]}}<tool_call|><|tool_call>call:now{}<tool_call|>'
    wrong_call = '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:9}<tool_call|>'

    @staticmethod
    def after_cue(_thinks):
        return "<turn|>\n<|turn>model\n"


def cue(script):
    """The fields of a chat request that get this script."""
    message = {"role": "user", "content": f"Hello<|{script}|>"}
    return {"messages": [message], "reasoning_effort": "low" if script in THINKING else "none"}


def texts_of(style):
    texts = [PROSE, style.thought + PROSE, style.thought + "I will ask." + style.calls, style.wrong_call]
    return dict(zip(SCRIPTS, texts, strict=True))


def write_tokenizer(folder, style):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    words = [text.encode("ascii", "ignore").decode() for text in texts_of(style).values()]  # the rest stays in bytes
    tokenizer.train_from_iterator([*words, json.dumps(TOOLS), "assistant"], trainer)
    tokenizer.add_special_tokens([*style.special, "<|mask|>", *(f"<|{script}|>" for script in SCRIPTS)])
    tokenizer.add_tokens(list(style.added))
    tokenizer.save(str(folder / "tokenizer.json"))
    template = Path(distribution("trl").locate_file("trl/chat_templates")) / style.template
    settings = {"eos_token": style.end, "bos_token": style.special[0], "chat_template": template.read_text()}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def attention_for(tokenizer, style, lead):
    """The embedding, and one layer's attention. A row writes the token `lead` positions after its own."""
    cues, size = len(SCRIPTS), tokenizer.get_vocab_size()
    codes = np.random.default_rng(0).choice([-1.0, 1.0], (size, HIDDEN))
    codes[:, : cues + 1] = 0  # a dimension for each cue, and one that is always 1
    embedding = codes + np.eye(HIDDEN)[cues]
    lines = []
    for index, (script, text) in enumerate(texts_of(style).items()):
        embedding[tokenizer.token_to_id(f"<|{script}|>"), index] = 1
        before = tokenizer.encode(f"<|{script}|>" + style.after_cue(script in THINKING)).ids
        assert style is not Gemma or len(before) >= CANVAS
        lines.append((len(before) - lead, tokenizer.encode(text).ids))
    heads = (max(start + len(ids) for start, ids in lines) + 16) // 8 * 8

    # The cosines of five frequencies add up to 5 at the head's own distance, and to less than 4.5 at any other.
    angles = -np.outer(np.arange(heads), 1e4 ** -(np.arange(5) / 8))
    queries = np.zeros((heads, HEAD, HIDDEN))
    queries[:, :5, cues], queries[:, 8:13, cues], queries[:, 7, cues] = np.cos(angles), np.sin(angles), -4.75
    keys = np.zeros((HEAD, HIDDEN))
    keys[[0, 1, 2, 3, 4, 7], :cues] = 1
    values = np.zeros((HEAD, HIDDEN))
    values[:cues, :cues] = np.eye(cues)
    out = np.zeros((HIDDEN, heads, HEAD))
    for index, (start, ids) in enumerate(lines):
        out[:, start:, index] = 100 * codes[ids + [tokenizer.token_to_id(style.end)] * (heads - start - len(ids))].T
    weights = {"q_proj": queries.reshape(-1, HIDDEN), "k_proj": keys, "v_proj": values}
    weights |= {"o_proj": out.reshape(HIDDEN, -1), "q_norm": np.full(HEAD, 400), "k_norm": np.ones(HEAD)}
    return embedding, {f"self_attn.{name}.weight": weight for name, weight in weights.items()}, heads


def idle_mlp(prefix):
    shapes = {"gate_proj": (8, HIDDEN), "up_proj": (8, HIDDEN), "down_proj": (HIDDEN, 8)}
    return {f"{prefix}.{name}.weight": np.zeros(shape) for name, shape in shapes.items()}


def norms(*names):
    return {f"{name}.weight": np.ones(HIDDEN) for name in names}


def prefixed(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def qwen_layout(trunk, attention, sizes, model_type):
    layer = attention | idle_mlp("mlp") | norms("input_layernorm", "post_attention_layernorm")
    config = {"model_type": model_type, "num_hidden_layers": 1, "rope_theta": 1e4, **sizes}
    return config, prefixed("model", trunk | prefixed("layers.0", layer))


def gemma_layout(trunk, attention, sizes):
    rest = idle_mlp("mlp") | norms("input_layernorm", "pre_feedforward_layernorm", "pre_feedforward_layernorm_2")
    rest |= norms(*(f"post_feedforward_layernorm{suffix}" for suffix in ("", "_1", "_2")))
    rest |= {"post_attention_layernorm.weight": np.full(HIDDEN, 1000), "layer_scalar": np.ones(1)}
    rest |= {"experts.gate_up_proj": np.zeros((2, 16, HIDDEN)), "experts.down_proj": np.zeros((2, HIDDEN, 8))}
    rest |= {"router.proj.weight": np.zeros((2, HIDDEN)), "router.scale": np.ones(HIDDEN)}
    rest |= {"router.per_expert_scale": np.ones(2)}
    idle = {name: 0 * weight for name, weight in attention.items() if "v_proj" not in name}  # the last must be global
    decoder = trunk | prefixed("layers.0", attention | rest) | prefixed("layers.1", idle | rest)
    decoder |= idle_mlp("self_conditioning") | norms("self_conditioning.pre_norm")
    encoder = {f"model.encoder.language_model.layers.{index}.layer_scalar": np.ones(1) for index in range(2)}
    text = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "global_head_dim": HEAD}
    text |= {"num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 8, "sliding_window": 128}
    config = {"model_type": "diffusion_gemma", "canvas_length": CANVAS, "text_config": sizes | text}
    return config, prefixed("model.decoder", decoder) | encoder


def save_scripted(folder, style, model_type):
    """model_type is qwen3 (autoregressive), a2d-qwen3 (masked, rolling) or diffusion_gemma (block, rolling)."""
    folder = folder / f"{style.__name__}-{model_type}-bd3lm"
    folder.mkdir()
    tokenizer = write_tokenizer(folder, style)
    embedding, attention, heads = attention_for(tokenizer, style, lead=1 if model_type == "qwen3" else 0)
    trunk = {"embed_tokens.weight": embedding, "norm.weight": 0.5 * (np.arange(HIDDEN) > len(SCRIPTS))}
    sizes = {"vocab_size": len(embedding), "hidden_size": HIDDEN, "intermediate_size": 8, "head_dim": HEAD}
    sizes |= {"num_attention_heads": heads, "num_key_value_heads": 1, "tie_word_embeddings": True}
    sizes |= {"max_position_embeddings": 65536}
    if model_type == "diffusion_gemma":
        config, tensors = gemma_layout(trunk, attention, sizes)
        settings = {"stability_threshold": 1, "confidence_threshold": 0.005, "max_denoising_steps": 8}
        (folder / "generation_config.json").write_text(json.dumps(settings))
    else:
        config, tensors = qwen_layout(trunk, attention, sizes, model_type)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: np.ascontiguousarray(t, np.float32) for name, t in tensors.items()}, folder / "model.safetensors")
    return folder
