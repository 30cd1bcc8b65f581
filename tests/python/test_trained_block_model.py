"""A small trained DiffusionGemma, which grows confident as random weights never do."""

import pytest

COPIED = "The ship is the Nala. It takes 19 hours. It arrives in Zürich."


@pytest.fixture
def model(shared_data):
    return shared_data / "models" / "small-diffusiongemma"


@pytest.mark.parametrize("sampler", ["entropy-bound", "confidence-threshold"])
def test_copies_text_in_few_steps(on_device, model, sampler):
    result = on_device.generate(model, f"Repeat this: {COPIED}", seed=0, diffusion_sampler=sampler)
    assert (result["text"], result["finish_reason"]) == (COPIED, "stop")
    assert result["diffusion_denoising_steps"] < result["generation_tokens"] / 2


def test_counts_across_canvases(on_device, model):
    result = on_device.generate(model, "Count from 17 to 45.", seed=0, diffusion_max_canvas_length=32)
    assert result["text"] == ", ".join(map(str, range(17, 46))) + "."
    assert result["diffusion_canvas_index"] >= 3


def test_tells_a_story(on_device, model):
    result = on_device.generate(model, "Tell a story about a fox named Mira.", seed=0)
    assert "fox" in result["text"]
    assert result["text"].count("Mira") >= 3
    assert result["text"].count(".") >= 5
    assert result["finish_reason"] == "stop"


@pytest.mark.parametrize("space", ["", " "])
def test_fills_the_holes_of_a_template(on_device, model, space):
    template = "The ship is the_{{2}}. It takes 19_{{ 1 }}. It sinks.".replace("_", space)
    result = on_device.generate(model, f"Repeat this: {COPIED}", seed=0, template=template)
    assert (result["text"], result["finish_reason"]) == ("The ship is the Nala. It takes 19 hours. It sinks.", "stop")


def test_drafts_and_chunks_change_nothing(impasto, model):
    def story(**options):
        prompt = "Tell a story about a cat named Olu."
        return impasto.generate(model, prompt, seed=3, temperature=1, dtype="float32", **options)["token_ids"]

    assert story() == story(diffusion_show_unmasking=True, prefill_step_size=5)


def test_a_hole_holds_only_text_and_keeps_its_space(impasto, model):
    text = impasto.generate(model, "Count from 3 to 4.", seed=0, template="3, 4. {{6}}{{{2}}}")["text"]
    assert text.startswith("3, 4. ")
    assert text.endswith("}")
    assert "{" in text
    assert "<" not in text


@pytest.mark.parametrize(
    ("template", "phrase"),
    [
        ("no hole", "has no hole"),
        ("{{0}}", "0 tokens"),
        ("{{99999999999}}", "longer than"),
        ("a{{2048}}", "max_tokens"),
    ],
)
def test_a_template_at_fault(impasto, model, template, phrase):
    assert phrase in impasto.refusal("generate", "--model", model, "--prompt", "Hi", "--template", template)


def test_thought_markers_are_not_skipped(impasto, model):
    text = impasto.generate(model, "Count from 3 to 6.", seed=0, enable_thinking=True, skip_special_tokens=True)["text"]
    assert text.startswith("<|channel>thought")
    assert text.endswith("<channel|>3, 4, 5, 6.")
