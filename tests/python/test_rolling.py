"""The rolling decoder on two small trained models, which grow confident as random weights never do."""

import pytest

COPIED = "The ship is the Nala. It takes 19 hours. It arrives in Zürich."


@pytest.fixture(params=["small-diffusiongemma", "small-qwen3-bd3lm"])
def roll(request, on_device, shared_data):
    model = shared_data / "models" / request.param
    return lambda prompt, **options: on_device.generate(model, prompt, decoder="rolling", **({"seed": 0} | options))


@pytest.mark.parametrize("options", [{}, {"temperature": 0}], ids=["default", "argmax"])
def test_copies_text_in_few_steps(roll, options):
    result = roll(f"Repeat this: {COPIED}", **options)
    assert (result["text"], result["finish_reason"], result["stop_reason"]) == (COPIED, "stop", "eos")
    assert result["tokens_per_forward"] > 2


def test_counts_across_several_canvases(roll):
    result = roll("Count from 17 to 45.", block_length=32)
    assert result["text"] == ", ".join(map(str, range(17, 46))) + "."
    assert result["generation_tokens"] > 2 * 32


def test_tells_a_story(roll):
    result = roll("Tell a story about a fox named Mira.")
    assert "fox" in result["text"]
    assert result["text"].count("Mira") >= 3
    assert result["text"].count(".") >= 5
    assert result["finish_reason"] == "stop"


def test_fills_the_holes_of_a_template(roll):
    result = roll(f"Repeat this: {COPIED}", template="The ship is the Nala. It takes 19{{1}}. It sinks.")
    assert (result["text"], result["finish_reason"]) == ("The ship is the Nala. It takes 19 hours. It sinks.", "stop")


def test_logit_bias_bans_a_token(roll):
    first = roll(f"Repeat this: {COPIED}", max_tokens=1)["token_ids"][0]
    assert first not in roll(f"Repeat this: {COPIED}", max_tokens=8, logit_bias={first: -100})["token_ids"]


def test_drafts_and_chunks_change_nothing(roll):
    def story(**options):
        return roll("Tell a story about a cat named Olu.", temperature=1, dtype="float32", max_tokens=40, **options)

    assert story()["token_ids"] == story(diffusion_show_unmasking=True, prefill_step_size=5)["token_ids"]
