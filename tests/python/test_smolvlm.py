"""The published SmolVLM-256M models, end to end."""

import functools

import numpy as np
import pytest
import torch
import transformers as hf
from media_requests import Session, medium, turn, write_video
from PIL import Image, ImageDraw, ImageFont
from tiny_vision_models import smolvlm_inputs, video_options

SMOLVLM, SMOLVLM2 = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
QUESTION = "Describe this picture."
COLOURS = ["red", "blue", "green", "orange", "purple"]
WORDS = ["STOP", "HELLO", "OPEN", "CAFE", "EXIT"]
# The file, its size, the mode of its pixels, what else it is saved with, and whether it is split into tiles.
PICTURES = [
    ("photo.jpg", (640, 480), "RGB", {}, False),
    (
        "turned.jpg",
        (500, 333),
        "RGB",
        {"exif": b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"},
        False,
    ),
    ("progressive.jpg", (1601, 397), "RGB", {"progressive": True}, True),
    ("print.jpg", (300, 300), "CMYK", {}, False),
    ("tall.png", (123, 517), "RGB", {}, True),
    ("palette.png", (2500, 1900), "P", {}, False),
    ("grey.png", (97, 64), "L", {}, False),
    ("lossy.webp", (800, 390), "RGB", {}, True),
    ("still.gif", (256, 341), "P", {}, False),
    ("plain.bmp", (1000, 250), "RGB", {}, True),
]


@functools.lru_cache(maxsize=1)
def load(name):
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    # Not AutoProcessor, which gives mlx-vlm's once another test has imported that.
    return model, (hf.Idefics3Processor if name == SMOLVLM else hf.SmolVLMProcessor).from_pretrained(name)


def greedy_tokens(model, inputs, count):
    return model.generate(**inputs, do_sample=False, max_new_tokens=count)[0, inputs["input_ids"].shape[1] :].tolist()


def draw_scene(size, number, shift=0.0):
    image = Image.new("RGB", size, "white")
    pen, unit = ImageDraw.Draw(image), min(size)
    left = (0.1 + shift) * size[0]
    shape = pen.rectangle if number % 2 else pen.ellipse
    shape((left, 0.1 * unit, left + 0.5 * unit, 0.6 * unit), fill=COLOURS[number % 5])
    pen.text((0.1 * size[0], size[1] - 0.3 * unit), WORDS[number // 2], "black", ImageFont.load_default(0.22 * unit))
    return image


@pytest.mark.parametrize("number", range(len(PICTURES)), ids=[name for name, *_ in PICTURES])
def test_greedy_answers_equal_transformers(on_device, tmp_path, number):
    name, size, mode, saving, splits = PICTURES[number]
    draw_scene(size, number).convert(mode).save(tmp_path / name, **saving)
    messages = [turn(medium("image", tmp_path / name), QUESTION)]
    model, processor = load(SMOLVLM)
    inputs = smolvlm_inputs(processor, messages, do_image_splitting=splits)
    with Session(on_device, SMOLVLM) as session:
        ours = session.ask(messages, max_tokens=20, do_image_splitting=splits)
    assert ours["input_ids"] == inputs["input_ids"][0].tolist()
    assert ours["token_ids"] == greedy_tokens(model, inputs, 20)


@pytest.mark.parametrize("name", [SMOLVLM, SMOLVLM2])
def test_a_short_video(on_device, tmp_path, name):
    frames = [np.asarray(draw_scene((320, 240), 0, step / 20)) for step in range(10)]
    video = medium("video", write_video(tmp_path / "ball.mkv", frames, 5))
    messages = [turn(video, "What colour is the circle?")]
    with Session(on_device, name) as session:
        ours = session.ask(messages, max_tokens=20)
    assert "red" in ours["text"].lower()
    assert ours["finish_reason"] == "stop"
    if name == SMOLVLM2:  # transformers has no video for the other
        model, processor = load(name)
        inputs = smolvlm_inputs(processor, messages, **video_options(frames, 5, [0, 3, 6, 9]))
        assert ours["input_ids"] == inputs["input_ids"][0].tolist()
        assert ours["token_ids"] == greedy_tokens(model, inputs, 20)
