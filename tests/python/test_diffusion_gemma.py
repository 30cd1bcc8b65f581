"""Block diffusion gives transformers' DiffusionGemma steps and generations."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from philox import noise_canvas
from product import bidirectional
from tiny_models import VOCABULARY, assert_close, random_tokens, randomize, save
from transformers.models.diffusion_gemma.generation_diffusion_gemma import EntropyBoundSampler

CANVAS, WINDOW = 16, 24
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 40,
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    "sliding_window": WINDOW,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "num_global_key_value_heads": 1,
    "global_head_dim": 32,
    "num_experts": 8,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
VISION |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 16}
GENERATION = {
    "max_denoising_steps": 6,
    "t_min": 0.1,
    "t_max": 0.3,
    "stability_threshold": 1,
    "confidence_threshold": 0.005,
    "sampler_config": {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 2.0},
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    config = hf.DiffusionGemmaConfig(text_config=TEXT, vision_config=VISION, canvas_length=CANVAS)
    model = randomize(hf.DiffusionGemmaForBlockDiffusion(config))
    # Scores are not scaled, and attention that sharp multiplies rounding errors by ten with every step of feedback:
    # transformers' own eager and SDPA paths then write different tokens.
    for name, weight in model.named_parameters():
        if name.endswith("q_norm.weight"):
            weight.data *= 0.25
    folder = save(model, tmp_path_factory.mktemp("diffusion-gemma"))
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    return folder


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return hf.DiffusionGemmaForBlockDiffusion.from_pretrained(checkpoint, dtype=torch.float32)


def their_step(oracle, prompt, canvas, signal=None):
    with torch.no_grad():
        inputs = {"input_ids": torch.tensor([prompt]), "decoder_input_ids": torch.tensor([canvas])}
        return oracle(**inputs, self_conditioning_logits=None if signal is None else signal[None]).logits[0]


def canvas_span(start, tokens, carry, temperature):
    return {"tokens": tokens, "carry": carry, "temperature": temperature, **bidirectional(start)}


@pytest.mark.parametrize("prompt_length", [5, WINDOW - 1, WINDOW, WINDOW + 1, 13 * WINDOW])
def test_steps_with_self_conditioning(on_device, checkpoint, oracle, prompt_length):
    prompt, canvases = random_tokens(prompt_length), [random_tokens(CANVAS, seed) for seed in (1, 2, 3)]
    carries = [[[-1, -1]] * CANVAS] + [[[i, -1] for i in range(CANVAS)]] * 2
    steps = [[canvas_span(prompt_length, tokens, carry, 0.3)] for tokens, carry in zip(canvases, carries, strict=True)]
    steps[0].insert(0, {"tokens": prompt, "rows": []})  # its last chunk shares a pass with the canvas

    signal = None
    for canvas, ours in zip(canvases, on_device.spans(checkpoint, steps, chunk_rows=50), strict=True):
        logits = their_step(oracle, prompt, canvas, signal)
        signal = logits / 0.3
        assert_close(ours["logits"], logits)
        assert_close(ours["entropy"], torch.distributions.Categorical(logits=signal).entropy(), tolerance=1e-3)
        assert ours["argmax"].tolist() == logits.argmax(-1).tolist()


def test_the_signal_can_be_shifted_or_set_to_a_token(on_device, checkpoint, oracle):
    prompt, first, second = random_tokens(9), random_tokens(CANVAS, 1), random_tokens(CANVAS - 4, 2)
    carry = [[-1, 77]] + [[i + 4, -1] for i in range(1, CANVAS - 4)]
    steps = [[{"tokens": prompt, "rows": []}], [canvas_span(9, first, [[-1, -1]] * CANVAS, 1)]]
    ours = on_device.spans(checkpoint, [*steps, [canvas_span(9, second, carry, 1)]])[-1]

    signal = their_step(oracle, prompt, first)[4:].clone()
    signal[0] = 1e4 * torch.nn.functional.one_hot(torch.tensor(77), VOCABULARY)
    assert_close(ours["logits"], their_step(oracle, prompt, second, signal))


@pytest.mark.parametrize("prompt_length", [7, 4 * WINDOW])
def test_whole_generations_on_the_same_noise(on_device, checkpoint, oracle, monkeypatch, prompt_length):
    seed, text = 11, ("The quick brown fox. " * 9)[:prompt_length]
    prompt = hf.PreTrainedTokenizerFast(tokenizer_file=str(checkpoint / "tokenizer.json")).encode(text)
    place, accepted = {"start": prompt_length - CANVAS, "step": 0}, []
    open_canvas, renoise = oracle._prepare_denoiser_inputs, EntropyBoundSampler.renoise_canvas

    def on_open(*arguments, **keywords):
        place.update(start=place["start"] + CANVAS, step=0)
        return open_canvas(*arguments, **keywords)

    def on_renoise(sampler, *arguments):
        place["step"] += 1
        accepted.append(int(sampler.accepted_token_mask.sum()))
        return renoise(sampler, *arguments)

    def our_noise(*_, **__):
        return torch.tensor([noise_canvas(seed, place["start"], CANVAS, place["step"], VOCABULARY)])

    monkeypatch.setattr(oracle, "_prepare_denoiser_inputs", on_open)
    monkeypatch.setattr(EntropyBoundSampler, "renoise_canvas", on_renoise)
    monkeypatch.setattr(EntropyBoundSampler, "initialize_canvas", our_noise)
    monkeypatch.setattr(torch, "multinomial", lambda probabilities, num_samples: probabilities.argmax(-1, keepdim=True))
    theirs = oracle.generate(torch.tensor([prompt]), max_new_tokens=3 * CANVAS).sequences[0, prompt_length:].tolist()

    ours = on_device.generate(checkpoint, text, raw=True, dtype="float32", seed=seed, max_tokens=3 * CANVAS)
    assert ours["token_ids"] == theirs
    assert ours["diffusion_denoising_steps"] == len(accepted)
    assert 1 < np.median(accepted) < CANVAS, "the test must exercise acceptance"
