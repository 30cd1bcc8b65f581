"""Guided logits and replies equal a transformers computation of both branches."""

import re

import numpy as np
import pytest
import torch
import transformers as hf
from masked_references import Reference
from product import flags
from test_masked_transformers import PROMPT, make
from tiny_models import EOS, MASK, VOCABULARY, assert_close, randomize, save, write_tokenizer

SCALE = 2.5
LONG = "A negative prompt that is longer than the prompt itself"


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    """A cap that bites, and a window shorter than the prompt."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}
    config = hf.Gemma3TextConfig(
        vocab_size=VOCABULARY, eos_token_id=EOS, sliding_window=16, final_logit_softcapping=2.0, **sizes
    )
    model = randomize(hf.Gemma3ForCausalLM(config))
    folder = save(model, tmp_path_factory.mktemp("gemma"))
    return model, folder, write_tokenizer(folder)


def guided_logits(model, prompt, negative, reply):
    """For each token of the reply."""
    with torch.no_grad():
        c, u = (model(torch.tensor([ids + reply[:-1]])).logits[0, -len(reply) :] for ids in (prompt, negative))
    return u + SCALE * (c - u)


def generate(product, folder, negative, prompt=PROMPT, **options):
    options |= {"cfg_scale": SCALE} | ({"negative_prompt": negative} if negative else {})
    return product.generate(folder, prompt, dtype="float32", **options)


@pytest.mark.parametrize("negative", [None, "No", LONG])
def test_autoregressive(on_device, gemma, negative):
    model, folder, tokenizer = gemma
    prompt = tokenizer.encode(PROMPT).ids
    negative_ids = tokenizer.encode(negative).ids if negative else None
    result = generate(on_device, folder, negative, raw=True, max_tokens=12, logprobs=True, prefill_step_size=10)
    logits = guided_logits(model, prompt, negative_ids or prompt[-1:], result["token_ids"])
    assert_close(np.array(result["logprobs"]), logits[-1].log_softmax(-1))
    theirs = model.generate(
        torch.tensor([prompt]),
        max_new_tokens=12,
        do_sample=False,
        guidance_scale=SCALE,
        negative_prompt_ids=torch.tensor([negative_ids]) if negative else None,
    )
    assert result["token_ids"] == theirs[0, len(prompt) :].tolist()


def test_the_negative_prompt_gets_the_frame_of_the_prompt(impasto, gemma):
    def framed(text):
        return f"<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"

    options = {"max_tokens": 2, "logprobs": True}
    raw = generate(impasto, gemma[1], framed("No"), framed(PROMPT), raw=True, **options)
    assert generate(impasto, gemma[1], "No", system="Be brief", **options)["logprobs"] == raw["logprobs"]


def test_a_constraint_chooses_among_guided_logits(on_device, gemma):
    model, folder, tokenizer = gemma
    result = generate(on_device, folder, "No", raw=True, regex="[0-9]{8}", top_logprobs=20)
    assert re.fullmatch("[0-9]{8}", result["text"])
    digits = torch.tensor(tokenizer.encode("0123456789").ids)
    logits = guided_logits(model, tokenizer.encode(PROMPT).ids, tokenizer.encode("No").ids, result["token_ids"][:8])
    expected = logits[:, digits].log_softmax(-1).sort(descending=True)
    tops = [each["top"] for each in result["token_logprobs"][:8]]
    assert result["token_ids"][:8] == digits[expected.indices[:, 0]].tolist()
    assert_close(np.array([[other["logprob"] for other in top] for top in tops]), expected.values)


class GuidedReference(Reference):
    """The reply keeps its blocks in the other branch, and those of the negative prompt count back from them."""

    def __init__(self, plain, prompt, negative, block_length):
        super().__init__(plain.model, plain.mask, plain.stops)
        self.prompt, self.negative, self.block_length = prompt, torch.tensor(negative), block_length
        self.confidences = []  # of each token as it was revealed

    def logits(self, ids, block):
        other = torch.cat([self.negative, ids[len(self.prompt) :]])
        other_block = torch.zeros(len(other))
        if block.any():
            first_boundary = int((block != block[0]).nonzero()[0])
            other_block = (torch.arange(len(other)) + len(ids) - len(other) - first_boundary) // self.block_length
        elif self.block_length:
            other_block = (torch.arange(len(other)) - len(other)) // self.block_length
        rows = len(ids) - len(self.prompt) + 1
        c, u = super().logits(ids, block), super().logits(other, other_block)[-rows:]
        c[-rows:] = u + SCALE * (c[-rows:] - u)
        return c

    def fill(self, ids, best, score, count):
        was_masked = ids == self.mask
        super().fill(ids, best, score, count)
        self.confidences += score[was_masked & (ids != self.mask)].tolist()


@pytest.mark.parametrize(
    ("model_type", "loop", "options", "negative"),
    [
        ("a2d-qwen3", "bd3lm", {"block_length": 8, "steps": 8}, None),
        ("a2d-qwen3", "bd3lm", {"block_length": 8, "steps": 8}, LONG),
        ("llada", "mdlm", {"block_length": 8, "steps": 8}, None),
        ("sdar", "sdar", {"block_length": 4, "steps": 2}, "No"),
        ("sdar", "sdar", {"block_length": 32, "steps": 4}, LONG),
        ("Dream", "dream", {"steps": 8, "alg": "maskgit_plus"}, "No"),
    ],
    ids=str,
)
def test_masked(on_device, tmp_path, model_type, loop, options, negative):
    plain, prompt = make(tmp_path, model_type)
    negative_ids = write_tokenizer(tmp_path).encode(negative).ids if negative else [MASK] * len(prompt)
    is_block_causal = loop in ("bd3lm", "sdar")
    reference = GuidedReference(plain, prompt, negative_ids, options["block_length"] if is_block_causal else 0)
    expected = getattr(reference, loop)(prompt, 16, **options)
    result = generate(
        on_device, tmp_path, negative, raw=True, max_tokens=16, threshold=1, temperature=0, top_logprobs=0, **options
    )
    assert result["token_ids"] == expected
    confidences = np.log(reference.confidences)
    assert len(confidences) >= 16
    for each in result["token_logprobs"]:
        assert np.abs(confidences - each["logprob"]).min() < 2e-4


def test_a_masked_model_obeys_a_constraint_under_guidance(on_device, tmp_path):
    make(tmp_path, "sdar")
    options = {"raw": True, "max_tokens": 16, "temperature": 0, "regex": "[a-z]{12}", "top_logprobs": 1}
    result = generate(on_device, tmp_path, "No", **options)
    assert re.fullmatch("[a-z]{12}", result["text"])
    assert result["repairs"] > 0
    assert all(each["top"][0]["token"] == each["token"] for each in result["token_logprobs"])
    assert result["text"] != on_device.generate(tmp_path, PROMPT, **options)["text"]


def test_ignore_eos(impasto, gemma):
    options = {"max_tokens": 3, "logit_bias": {EOS: 99}}
    assert generate(impasto, gemma[1], None, **options)["token_ids"] == [EOS]
    assert generate(impasto, gemma[1], None, ignore_eos=True, **options)["token_ids"] == [EOS] * 3


def test_refusals(impasto, gemma):
    def refusal(**options):
        return impasto.refusal("generate", *flags(model=gemma[1], prompt="a", **options))

    assert "negative_prompt has no effect with a cfg_scale of 1" in refusal(negative_prompt="b")
    assert "cfg_scale must be between 0 and 100" in refusal(cfg_scale=101)
    assert "top_logprobs must be between 0 and 20" in refusal(top_logprobs=21, json=True)
