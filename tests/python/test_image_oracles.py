"""From the same noise, every step's latents and the final pixels are those of diffusers."""

import json
import os

import numpy as np
import pytest
import tiny_pipelines as tiny
import torch
import transformers as hf
from hub_fixtures import files_in
from mock_hub import MockHub
from PIL import Image
from product import flags
from tiny_models import assert_close

pytest_plugins = ["image_fixtures"]

PROMPT = "A red fox in the snow, Zürich"
SIZE = {"width": 272, "height": 256}
CAPTION = '{"compositional_deconstruction":{"background":"Snow","elements":[{"type":"obj","desc":"A fox"}]}}'


@pytest.fixture(scope="module")
def diffusers():
    return pytest.importorskip("diffusers", reason="diffusers is the oracle")


def common_parts(diffusers, folder):
    vae = diffusers.AutoencoderKLFlux2(**tiny.VAE)
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(folder / "tokenizer")
    return {"vae": tiny.filled(vae, folder / "vae" / tiny.WEIGHTS), "tokenizer": tokenizer}


def klein_parts(diffusers, folder):
    encoder = hf.Qwen3ForCausalLM(hf.AutoConfig.from_pretrained(folder / "text_encoder"))
    transformer = diffusers.Flux2Transformer2DModel(**tiny.KLEIN)
    return common_parts(diffusers, folder) | {
        "text_encoder": tiny.filled(encoder, folder / "text_encoder/model.safetensors"),
        "transformer": tiny.filled(transformer, folder / "transformer" / tiny.WEIGHTS),
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True),
    }


def run(pipeline, **arguments):
    steps = []
    pipeline.set_progress_bar_config(disable=True)
    result = pipeline(**SIZE, **arguments, callback_on_step_end=lambda *call: steps.append(call[-1]["latents"]) or {})
    return torch.cat(steps).numpy(), np.array(result.images[0])


def klein_noise():
    return torch.from_numpy(tiny.noise_for(**SIZE)).T.reshape(1, -1, SIZE["height"] // 16, SIZE["width"] // 16)


def assert_same_picture(ours, theirs, tolerance=1e-4, share=0.01):
    """Pixels may round the other way in a small share of places."""
    for our_step, their_step in zip(ours[0], theirs[0], strict=True):
        assert_close(our_step, their_step, tolerance)
    difference = np.abs(ours[1].astype(int) - theirs[1])
    assert theirs[1].std() > 20
    assert difference.max() <= 1
    assert difference.mean() <= share


@pytest.mark.parametrize(
    ("variant", "fields", "pictures"),
    [
        ("klein", {}, []),
        ("base", {"steps": 2}, []),
        ("base", {"steps": 2, "guidance": 2.5}, ["wide.png", "small.png"]),
        ("kv", {"steps": 2}, ["small.png", "wide.png"]),
    ],
)
def test_klein(on_device, diffusers, pipelines, tmp_path, variant, fields, pictures):
    paths = [pipelines / name for name in pictures]
    ours = tiny.draw(on_device, pipelines / variant, tmp_path, paths, prompt=PROMPT, **SIZE, **fields)
    kind = diffusers.Flux2KleinKVPipeline if variant == "kv" else diffusers.Flux2KleinPipeline
    theirs = run(
        kind(**klein_parts(diffusers, pipelines / "klein"), is_distilled=variant != "base"),
        prompt=PROMPT,
        image=[Image.open(path) for path in paths] or None,
        latents=klein_noise(),
        num_inference_steps=fields.get("steps", 4),
        **({"guidance_scale": fields["guidance"]} if "guidance" in fields else {}),
    )
    assert_same_picture(ours, theirs)


def test_a_long_prompt_is_cut_as_diffusers_cuts_it(impasto, diffusers, pipelines, tmp_path):
    ours = tiny.draw(impasto, pipelines / "klein", tmp_path, prompt=PROMPT * 20, steps=1, **SIZE)
    pipeline = diffusers.Flux2KleinPipeline(**klein_parts(diffusers, pipelines / "klein"), is_distilled=True)
    assert ours[2]["prompt_tokens"] == 512
    assert_same_picture(ours, run(pipeline, prompt=PROMPT * 20, latents=klein_noise(), num_inference_steps=1))


def ideogram_pipeline(diffusers, folder):
    encoder = hf.Qwen3VLModel(hf.AutoConfig.from_pretrained(folder / "text_encoder"))
    parts = common_parts(diffusers, folder)
    parts["tokenizer"].chat_template = parts["tokenizer"].chat_template.replace("m.content", "m.content[0].text")
    for name in ("transformer", "unconditional_transformer"):
        parts[name] = tiny.filled(diffusers.Ideogram4Transformer2DModel(**tiny.IDEOGRAM), folder / name / tiny.WEIGHTS)
    return diffusers.Ideogram4Pipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        text_encoder=tiny.filled(encoder, folder / "text_encoder/model.safetensors"),
        **parts,
    )


@pytest.mark.parametrize(
    ("variant", "fields", "arguments"),
    [
        ("ideogram", {"sampler_preset": "V4_TURBO_12"}, {"mu": 0.5, "std": 1.75, "guidance_schedule": [7] * 11 + [3]}),
        ("ideogram-plain", {"steps": 2, "guidance": 4}, {"mu": 0, "std": 1.75, "guidance_schedule": [4, 4]}),
    ],
)
def test_ideogram(on_device, diffusers, pipelines, tmp_path, variant, fields, arguments):
    ours = tiny.draw(on_device, pipelines / variant, tmp_path, prompt=CAPTION, **SIZE, **fields)
    theirs = run(
        ideogram_pipeline(diffusers, pipelines / "ideogram-plain"),
        prompt=CAPTION,
        latents=torch.from_numpy(tiny.noise_for(**SIZE))[None],
        num_inference_steps=len(arguments["guidance_schedule"]),
        max_sequence_length=128,
        **arguments,
    )
    # Its waves of time and place turn by up to 65,536 radians in float32, so the last bit of a frequency shows.
    assert_same_picture(ours, theirs, 1e-3, 0.05)


@pytest.fixture
def decoder_hub(pipelines, tmp_path):
    hub = MockHub()
    hub.push("black-forest-labs/FLUX.2-small-decoder", files_in(pipelines / "decoder"))
    yield {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url, "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    hub.close()


def test_bonsai_is_its_dequantized_self_and_stays_packed(on_device, pipelines, decoder_hub, tmp_path):
    fields = {"prompt": PROMPT, "steps": 2, **SIZE}
    ours = tiny.draw(on_device, pipelines / "bonsai", tmp_path, env=decoder_hub, **fields)
    assert ours[2]["variant"] == "bonsai-ternary"
    assert_same_picture(ours, tiny.draw(on_device, pipelines / "bonsai-plain", tmp_path, **fields))

    words = flags(model=pipelines / "bonsai", output_modality="image", size="256x256", steps=1, repeats=1, json=True)
    timing = json.loads(on_device.run("bench", *words, "--device", on_device.device, env=decoder_hub).stdout)
    stored = [*(pipelines / "bonsai").rglob("*.safetensors"), pipelines / "decoder" / tiny.WEIGHTS]
    assert timing["weight_format"] == "2-bit"
    assert timing["weight_bytes"] < 1.1 * sum(path.stat().st_size for path in stored)


@pytest.mark.parametrize("variant", ["base", "kv", "ideogram"])
def test_cuda_follows_the_cpu(impasto, impasto_cuda, pipelines, tmp_path, variant):
    pictures = [] if variant == "ideogram" else [pipelines / "small.png", pipelines / "wide.png"]
    arguments = (pipelines / variant, tmp_path, pictures)
    fields = {"prompt": PROMPT, "steps": 4, "guidance": 2, **SIZE}
    expected = tiny.draw(impasto, *arguments, **fields)
    assert_same_picture(tiny.draw(impasto_cuda, *arguments, **fields), expected)
    latents, pixels, _ = tiny.draw(impasto_cuda, *arguments, device="cuda-bfloat16", **fields)
    assert_close(latents, expected[0], 4e-2)
    assert np.abs(pixels.astype(int) - expected[1]).mean() < 3
