"""Qwen-VL, Gemma 4, DiffusionGemma and Modilify make of media what transformers makes of them."""

import json
import shutil
from importlib.metadata import distribution
from types import SimpleNamespace

import modilify_oracle
import numpy as np
import pytest
import torch
from media_requests import Session, assert_devices_agree, draw_noise, medium, turn, write_video
from philox import noise_canvas
from PIL import Image
from tiny_models import VOCABULARY, assert_close, edit_json
from tower_models import (
    CANVAS,
    CONFIGS,
    FIRST_ADDED,
    GEMMA_VISION,
    RATE,
    Checkpoint,
    Picture,
    Sound,
    Video,
    edit_tensors,
    process,
    randomize_towers,
    read_processor,
    warble,
    write_processor,
)

QWEN = ["qwen2.5", "qwen3", "qwen3 moe"]
GEMMA = ["gemma4 small", "gemma4 large"]
CHUNK = 48
STORY = "It was a bright, cold day, and nobody had come to look at the harbour since the morning ferry left. "


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    class Made(dict):
        def __missing__(self, name):
            self[name] = Checkpoint(name, tmp_path_factory.mktemp("towers"))
            return self[name]

    return Made()


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")
    sizes = {"wide": (150, 61), "small": (19, 27), "halves": (60, 44), "sliver": (3, 330), "thread": (402, 2)}
    pictures = {name: Picture(draw_noise(folder / f"{name}.png", *size)) for name, size in sizes.items()}
    frames = np.stack([np.asarray(Image.open(draw_noise(folder / "frame.png", 52, 36, seed))) for seed in range(17)])
    return SimpleNamespace(
        **pictures,
        video=Video(write_video(folder / "video.mkv", frames, 5), frames, 5, [0, 3, 6, 10, 13, 16]),
        sound=Sound(folder / "sound.wav", warble(RATE + 3000)),
        blip=Sound(folder / "blip.wav", warble(1000, seed=1)),
    )


def video_for(name, media):
    """The tiny Gemma takes at most four frames."""
    return media.video if name in QWEN else media.video.taking([0, 3, 10, 13])


def mixed_conversation(name, media):
    sounds = [media.sound, "and", media.blip] if name == "gemma4 small" else []
    return [
        turn(STORY, media.wide, media.small, "What are these?"),
        turn("Boats.", role="assistant"),
        turn(video_for(name, media), STORY, *sounds, media.halves, STORY),
    ]


def unpadded(inputs):
    """Transformers' arrays as a model's runs have them, one after another."""
    kept = {name: slice(None) for name in ("pixel_values", "pixel_values_videos") if name in inputs}
    for pixels, ids in (("pixel_values", "image_position_ids"), ("pixel_values_videos", "video_position_ids")):
        if ids in inputs:
            kept[pixels] = kept[ids] = inputs[ids][..., 0] >= 0
    if "input_features" in inputs:
        kept["input_features"] = inputs["input_features_mask"]
    return {name: inputs[name][rows].numpy() for name, rows in kept.items()}


def assert_same_inputs(ours, inputs):
    assert ours["input_ids"] == inputs["input_ids"][0].tolist()
    for name, theirs in unpadded(inputs).items():
        parts = [run["arrays"][name].reshape(-1, theirs.shape[-1]) for run in ours["runs"] if name in run["arrays"]]
        assert_close(np.concatenate(parts), theirs, tolerance=1e-4 if name == "input_features" else 1e-6)


def assert_as_transformers(session, checkpoint, messages, settings=None, **options):
    inputs = process(checkpoint.processor, messages, **(settings or {}))
    ours = session.ask(messages, inspect=True, logprobs=True, prefill_step_size=CHUNK, **options)
    assert_same_inputs(ours, inputs)
    assert_close(ours["logprobs"], checkpoint.logprobs(inputs, ours["token_ids"]))
    return ours


@pytest.mark.parametrize("name", QWEN + GEMMA)
def test_several_media_of_every_kind(on_device, checkpoints, media, name):
    with Session(on_device, checkpoints[name].folder) as session:
        ours = assert_as_transformers(session, checkpoints[name], mixed_conversation(name, media))
        assert len(ours["token_ids"]) == 4
        assert_as_transformers(session, checkpoints[name], [turn(media.sliver)])
        assert_as_transformers(session, checkpoints[name], [turn(STORY)])


@pytest.mark.parametrize("name", QWEN + GEMMA)
def test_cuda_follows_the_cpu(impasto_cuda, impasto, checkpoints, media, name):
    messages = mixed_conversation(name, media)
    assert_devices_agree(impasto_cuda, impasto, checkpoints[name].folder, messages, prefill_step_size=CHUNK)


@pytest.mark.parametrize("decoder", ["block", "rolling"])
def test_diffusion_on_cuda_follows_the_cpu(impasto_cuda, impasto, checkpoints, media, decoder):
    messages = [turn(STORY, media.wide, media.small, STORY, media.halves)]
    options = {"decoder": decoder, "max_tokens": CANVAS, "max_denoising_steps": 1, "prefill_step_size": CHUNK}
    assert_devices_agree(impasto_cuda, impasto, checkpoints["diffusion gemma"].folder, messages, **options)


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma4 small"])
def test_sixteen_bits_stay_near_float32(on_device, checkpoints, media, name):
    features = []
    for dtype in ("float32", "bfloat16"):
        with Session(on_device, checkpoints[name].folder, dtype=dtype) as session:
            runs = session.ask(mixed_conversation(name, media), inspect=True, max_tokens=1)["runs"]
            features.append(np.concatenate([run["features"] for run in runs]))
    assert np.linalg.norm(features[1] - features[0]) < 0.03 * np.linalg.norm(features[0])


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma4 large"])
def test_a_later_turn_reuses_the_prefix_and_equals_a_cold_run(on_device, checkpoints, media, name):
    first = [turn(video_for(name, media), media.wide, STORY)]
    second = [*first, turn("Boats.", role="assistant"), turn(media.small, "And this?")]
    with Session(on_device, checkpoints[name].folder) as session:
        before = session.ask(first)
        assert (
            assert_as_transformers(session, checkpoints[name], second)["cached_tokens"] > before["prompt_tokens"] - 64
        )


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma4 small"])
def test_ready_made_arrays(impasto, checkpoints, media, name):
    checkpoint = checkpoints[name]
    parts = [media.wide, video_for(name, media), *([media.sound] if name in GEMMA else [])]
    inputs = process(checkpoint.processor, [turn(*parts, "Well?")])
    names = {
        "image": ["pixel_values", "image_grid_thw", "image_position_ids"],
        "video": ["pixel_values_videos", "video_grid_thw", "video_position_ids", "second_per_grid_ts"],
        "audio": ["input_features", "input_features_mask"],
    }
    arrays = [medium(p["type"], {key: inputs[key] for key in names[p["type"]] if key in inputs}) for p in parts]
    with Session(impasto, checkpoint.folder) as session:
        ours = session.ask(inputs["input_ids"][0].tolist(), arrays, logprobs=True)
        assert_close(ours["logprobs"], checkpoint.logprobs(inputs, ours["token_ids"]))

        # Without the processor's ids, frames are taken to be `fps` apart.
        video = parts[1]
        even = Video(video["path"], video.frames[video.indices], 0.8, list(range(len(video.indices))))
        inputs = process(checkpoint.processor, [turn(parts[0], even, *parts[2:], "Well?")])
        arrays[1]["arrays"].pop("second_per_grid_ts", None)
        ours = session.ask([turn(*arrays, "Well?")], logprobs=True, fps=0.8)
        assert ours["input_ids"] == inputs["input_ids"][0].tolist()
        assert_close(ours["logprobs"], checkpoint.logprobs(inputs, ours["token_ids"]))


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma4 small"])
def test_python_takes_the_processors_output_whole(api, checkpoints, media, name):
    checkpoint, video = checkpoints[name], video_for(name, media)
    sounds = [media.sound, media.blip] if name in GEMMA else []
    inputs = process(checkpoint.processor, [turn(media.wide, video, media.small, video, *sounds, "Well?")])
    loaded = api.load(checkpoint.folder, device="cpu", dtype="float32")
    ours = api.generate(*loaded, **inputs, max_tokens=2, logprobs=True)
    assert_close(ours.logprobs, checkpoint.logprobs(inputs, ours.token_ids)[-1])


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3"])
def test_qwens_options(impasto, checkpoints, media, name):
    checkpoint, video = checkpoints[name], media.video.taking([0, 5, 11, 16])
    size = {"shortest_edge": 500, "longest_edge": 1500}
    per_video = {key: value * (4 if name == "qwen3" else 1) for key, value in size.items()}
    settings = {"images_kwargs": {"size": size}, "videos_kwargs": {"size": per_video}}
    with Session(impasto, checkpoint.folder) as session:
        messages = [turn(media.wide, media.small, video)]
        assert_as_transformers(session, checkpoint, messages, settings, min_pixels=500, max_pixels=1500, fps=0.5)
        assert "max-pixels" in session.refusal(messages, min_pixels=2000, max_pixels=1000)
        assert "402 by 2" in session.refusal([turn(media.thread)])
        assert "max" in session.refusal(messages, max_soft_tokens=70)
        assert "audio" in session.refusal([turn(media.sound)])


@pytest.mark.parametrize(("name", "tokens"), [("qwen2.5", 60), ("qwen3", 6)])
def test_a_checkpoints_cap_on_video_frames(impasto, checkpoints, media, tmp_path, name, tokens):
    folder = shutil.copytree(checkpoints[name].folder, tmp_path / "copy")
    file = folder / ("video_preprocessor_config.json" if name == "qwen3" else "preprocessor_config.json")
    edit_json(file, cap_pixels_per_frame=True, max_video_tokens=tokens)
    messages = [turn(media.video)]
    inputs = process(read_processor(folder, name), messages)
    assert inputs["input_ids"].numel() < process(checkpoints[name].processor, messages)["input_ids"].numel()
    with Session(impasto, folder) as session:
        assert_same_inputs(session.ask(messages, inspect=True, max_tokens=1), inputs)


def test_yarn_stretches_all_three_axes(on_device, checkpoints, media):
    with Session(on_device, checkpoints["qwen3 yarn"].folder) as session:
        assert_as_transformers(session, checkpoints["qwen3 yarn"], [turn(media.wide, STORY)])


@pytest.mark.parametrize(
    ("name", "template"), [("qwen2.5", "qwen2_5_vl"), ("qwen3", "qwen3_vl"), ("gemma4 small", "gemma4")]
)
def test_the_published_chat_templates(impasto, checkpoints, media, tmp_path, name, template):
    folder = shutil.copytree(checkpoints[name].folder, tmp_path / "copy")
    shutil.copy(distribution("trl").locate_file(f"trl/chat_templates/{template}.jinja"), folder / "chat_template.jinja")
    messages = [turn(media.small, video_for(name, media), "What is this?", *([media.blip] if name in GEMMA else []))]
    with Session(impasto, folder) as session:
        ours = session.ask(messages, max_tokens=1)
    assert ours["input_ids"] == process(read_processor(folder, name), messages)["input_ids"][0].tolist()


@pytest.mark.parametrize("name", ["qwen3", "gemma4 large"])
def test_resize_shape_comes_before_the_processor(impasto, checkpoints, media, name):
    fitted = Picture(media.wide["path"])
    fitted.image = fitted.image.resize((100, 40), Image.BICUBIC)
    with Session(impasto, checkpoints[name].folder) as session:
        assert_as_transformers(session, checkpoints[name], [turn(fitted)], resize_shape=[100])


def test_gemmas_token_budget(impasto, checkpoints, media):
    checkpoint = checkpoints["gemma4 large"]
    with Session(impasto, checkpoint.folder) as session:
        settings = {"images_kwargs": {"max_soft_tokens": 140}}
        assert_as_transformers(session, checkpoint, [turn(media.halves)], settings, max_soft_tokens=140)
        assert "70, 140" in session.refusal([turn(media.wide)], max_soft_tokens=100)
        assert "256 a side" in session.refusal([turn(media.thread)], max_soft_tokens=140)
        assert "audio" in session.refusal([turn(media.sound)])


def test_a_long_sound_is_heard_in_pieces_and_a_click_is_refused(impasto, checkpoints, tmp_path):
    checkpoint, samples = checkpoints["gemma4 small"], warble(30 * RATE + 161)
    whole, click = Sound(tmp_path / "whole.wav", samples), Sound(tmp_path / "click.wav", samples[:160])
    pieces = [Sound(tmp_path / "piece.wav", part) for part in np.split(samples, [30 * RATE])]
    inputs = process(checkpoint.processor, [turn(*pieces)])
    with Session(impasto, checkpoint.folder) as session:
        ours = session.ask([turn(whole)], logprobs=True)
        assert ours["input_ids"] == inputs["input_ids"][0].tolist()
        assert_close(ours["logprobs"], checkpoint.logprobs(inputs, ours["token_ids"]))
        assert "too short" in session.refusal([turn(click)])


def test_arrays_that_no_processor_makes_are_refused(impasto, checkpoints):
    grid = np.stack(np.meshgrid(range(3), range(3)), -1).reshape(1, 9, 2)
    cases = {
        "qwen3": [
            ("image", {"pixel_values": np.zeros((8, 96)), "image_grid_thw": [[1, 2, 2]]}, "no grid"),
            ("image", {"pixel_values": np.zeros((6, 96)), "image_grid_thw": [[1, 2, 3]]}, "no grid"),
            ("image", {"pixel_values": np.zeros((8, 96)), "image_grid_thw": [[2, 2, 2]]}, "no grid"),
            ("video", {"pixel_values_videos": np.zeros((4, 96))}, "video_grid_thw"),
        ],
        "gemma4 small": [
            ("image", {"pixel_values": np.zeros((1, 9, 48)), "image_position_ids": grid[..., ::-1]}, "line by line"),
            ("image", {"pixel_values": np.zeros((1, 6, 48)), "image_position_ids": grid[:, :6]}, "multiples of 3"),
            ("audio", {"input_features": np.zeros((1, 3, 128)), "input_features_mask": [[1, 0, 1]]}, "ones and then"),
            ("audio", {"input_features": np.zeros((1, 3, 80))}, "128"),
        ],
    }
    for name, refusals in cases.items():
        with Session(impasto, checkpoints[name].folder) as session:
            for kind, arrays, words in refusals:
                assert words in session.refusal([turn(medium(kind, arrays))])


def assert_same_top(token_logprobs, logprobs):
    ids = torch.tensor([[each["token"] for each in position["top"]] for position in token_logprobs])
    ours = np.array([[each["logprob"] for each in position["top"]] for position in token_logprobs])
    assert_close(ours, logprobs[: len(ids)].gather(1, ids))
    assert_close(ours, logprobs[: len(ids)].topk(ids.shape[1]).values)


@pytest.mark.parametrize("decoder", ["block", "rolling"])
def test_diffusion_gemma_sees_pictures(on_device, checkpoints, media, decoder):
    checkpoint, messages = checkpoints["diffusion gemma"], [turn(STORY, media.wide, media.small, STORY, media.halves)]
    inputs = process(checkpoint.processor, messages)
    canvas = noise_canvas(3, inputs["input_ids"].shape[1], CANVAS, 0, VOCABULARY)
    logits = checkpoint.model(**inputs, decoder_input_ids=torch.tensor([canvas])).logits[0]
    with Session(on_device, checkpoint.folder) as session:
        options = {"decoder": decoder, "seed": 3, "max_tokens": CANVAS, "top_logprobs": 20}
        ours = session.ask(messages, inspect=True, prefill_step_size=CHUNK, max_denoising_steps=1, **options)
        assert_same_inputs(ours, inputs)
        assert_same_top(ours["token_logprobs"], (logits / 0.8).log_softmax(-1))
        assert "video" in session.refusal([turn(media.video)])


def save_modilify(folder):
    oracle = modilify_oracle.Modilify(
        modilify_oracle.TEXT | {"use_bidirectional_attention": "vision"},
        vision_config=GEMMA_VISION | {"standardize": True},
        image_token_id=FIRST_ADDED + 2,
    )
    randomize_towers(oracle.trunk)
    write_processor(oracle.save(folder), "modilify")
    return oracle


def test_modilify_on_cuda_follows_the_cpu(impasto_cuda, impasto, media, tmp_path):
    save_modilify(tmp_path)
    options = {"temperature": 0, "diffusion_max_canvas_length": 20, "max_denoising_steps": 6, "max_tokens": 200}
    assert_devices_agree(impasto_cuda, impasto, tmp_path, [turn(media.wide, STORY, media.small)], **options)


def test_modilify_sees_pictures(on_device, media, tmp_path):
    oracle = save_modilify(tmp_path)
    messages = [turn(media.wide, STORY, media.small)]
    inputs = process(read_processor(tmp_path, "modilify"), messages)
    steps = list(oracle.steps(inputs["input_ids"][0].tolist(), 6, seed=5, rows=20, media=inputs))
    logits = torch.cat([step.logits[: len(step.committed)] for step in steps])
    assert sum(len(step.committed) > 0 for step in steps) > 1

    options = {"seed": 5, "temperature": 0, "diffusion_max_canvas_length": 20, "max_denoising_steps": len(steps)}
    with Session(on_device, tmp_path) as session:
        ours = session.ask(messages, max_tokens=200, top_logprobs=20, prefill_step_size=CHUNK, **options)
    assert ours["token_ids"] == [token for step in steps for token in step.committed]
    assert_same_top(ours["token_logprobs"], (logits / modilify_oracle.CONFIG["denoise_temperature"]).log_softmax(-1))


def outcome(product, folder, messages):
    with Session(product, folder) as session:
        ours = session.ask(messages, inspect=True, seed=0, top_logprobs=5, max_tokens=1)
    features = np.concatenate([run["features"] for run in ours["runs"]])
    return features, np.array([each["logprob"] for each in ours["token_logprobs"][0]["top"]])


@pytest.mark.parametrize("name", [*QWEN, "gemma4 small", "diffusion gemma"])
def test_mlx_layouts(impasto, checkpoints, media, tmp_path, name):
    utils = pytest.importorskip("mlx_vlm.utils")
    from mlx_vlm.quant_utils import dequantize_model, quantize_model

    source = checkpoints[name].folder
    messages = [turn(media.halves, *([media.blip] if name == "gemma4 small" else []))]

    def saved(model, label, **config):
        folder = shutil.copytree(source, tmp_path / label, ignore=shutil.ignore_patterns("*.safetensors"))
        utils.save_weights(folder, model)
        edit_json(folder / "config.json", **config)
        return outcome(impasto, folder, messages)

    model = utils.load_model(source)
    for ours, expected in zip(saved(model, "plain"), outcome(impasto, source, messages), strict=True):
        assert_close(ours, expected, tolerance=1e-5)

    _, config = quantize_model(model, {}, 32, 4, quant_predicate=lambda _, module: hasattr(module, "to_quantized"))
    packed = saved(model, "packed", quantization=config["quantization"])
    index = json.loads((tmp_path / "packed" / "model.safetensors.index.json").read_text())
    assert any("vision_tower" in key and key.endswith(".scales") for key in index["weight_map"])
    for ours, expected in zip(packed, saved(dequantize_model(model), "unpacked"), strict=True):
        assert_close(ours, expected)


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "gemma4 small"])
def test_convert_keeps_the_towers(impasto, checkpoints, media, tmp_path, name):
    source, messages = checkpoints[name].folder, [turn(media.halves, video_for(name, media))]
    done = impasto.run("convert", "--model", source, "--output", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert np.array_equal(outcome(impasto, tmp_path / "out", messages)[0], outcome(impasto, source, messages)[0])
    pytest.importorskip("mlx_vlm.utils").load_model(tmp_path / "out")


def test_convert_refuses_transposed_experts(impasto, checkpoints, tmp_path):
    source = checkpoints["qwen3 moe"].folder
    assert "--quantize" in impasto.refusal("convert", "--model", source, "--output", tmp_path / "out")


@pytest.mark.parametrize("name", ["qwen3", "gemma4 small", "diffusion gemma"])
@pytest.mark.parametrize("lacks", ["tensors", "config"])
def test_a_checkpoint_without_towers_still_takes_text(impasto, checkpoints, media, tmp_path, name, lacks):
    folder = shutil.copytree(checkpoints[name].folder, tmp_path / "copy")
    if lacks == "config":
        edit_json(folder / "config.json", vision_config=..., audio_config=None)
    else:
        towers = ("visual.", "_tower.", "embed_vision.", "embed_audio.")
        edit_tensors(folder, lambda tensors: {k: v for k, v in tensors.items() if not any(t in k for t in towers)})
    with Session(impasto, folder) as bare, Session(impasto, checkpoints[name].folder) as whole:
        assert bare.ask([turn("Hello")], seed=0)["token_ids"] == whole.ask([turn("Hello")], seed=0)["token_ids"]
        assert "image" in bare.refusal([turn(media.small)])


@pytest.mark.parametrize(
    ("name", "section", "key", "value"),
    [
        ("qwen2.5", "vision_config", "window_size", 4),
        ("qwen2.5", "rope_scaling", "mrope_section", [2, 3, 4]),
        ("qwen3", "vision_config", "deepstack_visual_indexes", [0, 9]),
        ("qwen3", "vision_config", "patch_size", 1 << 20),
        ("gemma4 small", "audio_config", "subsampling_conv_channels", [128]),
        ("gemma4 small", "audio_config", "num_attention_heads", 3),
    ],
)
def test_a_bad_config_is_refused_by_name(impasto, checkpoints, tmp_path, name, section, key, value):
    folder = shutil.copytree(checkpoints[name].folder, tmp_path / "copy")
    edit_json(folder / "config.json", **{section: CONFIGS[name][section] | {key: value}})
    assert key in impasto.refusal("generate", "--model", folder, "--prompt", "Hi", "--no-verbose")
