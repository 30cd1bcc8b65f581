"""Tiny checkpoints with random weights, made by the oracles' own classes."""

import json

import numpy as np
import tokenizers
import torch
import transformers as hf

VOCABULARY = 320
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|mask|>", "<think>", "</think>"]
EOS, MASK = 258, 259
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% if enable_thinking %}<think>{% endif %}{% endif %}"
)


def write_tokenizer(folder):
    """Ids 0 to 255 are the bytes, in the order of their byte-level spellings; then come SPECIAL_TOKENS."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|im_end|>", "mask_token": "<|mask|>", "chat_template": CHAT_TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def randomize(model, seed=0):
    """Large enough that every weight matters, and with no norm or scale left at its neutral value."""
    generator = torch.Generator().manual_seed(seed)
    scalars = [(name, value) for name, value in model.named_buffers() if name.endswith("layer_scalar")]
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *scalars]:
            noise = torch.randn(weight.shape, generator=generator)
            if weight.dim() > 1:
                weight.copy_(noise / weight.shape[-1] ** 0.5)
            else:
                is_offset = name.endswith("bias") or type(model).__name__.startswith("Gemma3")  # its norms add 1
                weight.copy_(0.2 * noise + (0 if is_offset else 1))
    return model.eval()


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    write_tokenizer(folder)
    return folder


def save_tiny_llama(folder):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=VOCABULARY, max_position_embeddings=65536, eos_token_id=EOS, **sizes)
    return save(randomize(hf.LlamaForCausalLM(config)), folder)


def edit_json(path, **changes):
    """A value of ... removes the key."""
    merged = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in merged.items() if value is not ...}))


def random_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, 256, count).tolist()


def assert_close(ours, theirs, tolerance=1e-4):
    """The worst error, as a share of the largest value."""
    theirs = np.asarray(theirs, dtype=np.float64)
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()
