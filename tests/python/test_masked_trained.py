"""A small trained BD3LM model, which grows confident as random weights never do."""

import json
import re

import pytest
import torch
import transformers as hf
from masked_references import Reference


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "models" / "small-qwen3-bd3lm"


def test_tells_a_story(on_device, folder):
    result = on_device.generate(folder, "Tell a story about a fox named Mira.", max_tokens=192)
    assert "fox" in result["text"]
    assert "Mira" in result["text"]
    assert result["finish_reason"] == "stop"


def test_counts_across_blocks_in_few_steps(on_device, folder):
    result = on_device.generate(folder, "Count from 17 to 45.")
    assert re.findall(r"\d+", result["text"]) == [str(number) for number in range(17, 46)]
    assert result["diffusion_canvas_index"] > 2
    assert result["tokens_per_forward"] > 2


@pytest.mark.parametrize("options", [{}, {"prefill_step_size": 1}, {"diffusion_show_unmasking": True}], ids=str)
def test_copies_text(on_device, folder, options):
    text = "The ship is the Nala. It takes 19 hours. It arrives in Zürich."
    assert on_device.generate(folder, f"Repeat this: {text}", **options)["text"] == text


def test_fills_a_template(on_device, folder):
    result = on_device.generate(folder, "Count from 17 to 21.", template="17, 18,{{3}}, 20,{{3}}")
    assert result["text"] == "17, 18, 19, 20, 21"


def test_gives_the_tokens_of_transformers(on_device, shared_data, folder):
    settings = json.loads((folder / "config.json").read_text()) | {"model_type": "qwen3"}
    model = hf.Qwen3ForCausalLM.from_pretrained(folder, config=hf.Qwen3Config(**settings), dtype=torch.float32)
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(folder)
    reference = Reference(model, tokenizer.mask_token_id, [tokenizer.eos_token_id])
    for line in (shared_data / "models" / "tasks.jsonl").read_text().splitlines()[:8]:
        text = json.loads(line)["prompt"]
        chat = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False)["input_ids"]
        ours = on_device.generate(folder, text, max_tokens=192, dtype="float32")["token_ids"]
        assert ours == reference.bd3lm_in_parallel(prompt, 192, 32, 0.9)
