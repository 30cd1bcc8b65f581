"""However a medium reaches the Python package, the reply is the one that transformers' tensors give."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from tiny_models import assert_close
from tiny_vision_models import SmolVlm

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 70, 3), np.uint8)
QUESTION = {"max_tokens": 3, "logprobs": True, "ignore_eos": True, "no_prefix_cache": True}


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return SmolVlm(tmp_path_factory.mktemp("smolvlm"), "smolvlm")


@pytest.fixture(scope="module")
def loaded(api, oracle):
    return api.load(oracle.folder, device="cpu", dtype="float32", threads=1)


def test_every_form_of_a_picture(api, oracle, loaded, tmp_path):
    path = tmp_path / "picture.png"
    Image.fromarray(PIXELS).save(path)
    parts = [{"type": "image", "path": str(path)}, {"type": "text", "text": "What?"}]
    inputs = oracle.inputs([{"role": "user", "content": parts}])
    ready_made = api.generate(*loaded, **inputs, **QUESTION)
    assert_close(ready_made.logprobs, oracle.logprobs(inputs, ready_made.token_ids)[-1])

    assert loaded[0].config.media == ["image", "video"]
    prompt = api.apply_chat_template(loaded[1], loaded[0].config, "What?", num_images=1)
    content = path.read_bytes()
    uri = "data:image/png;base64," + base64.b64encode(content).decode()
    forms = [path, [str(path)], uri, content, io.BytesIO(content), Image.open(path), PIXELS, PIXELS.transpose(2, 0, 1)]
    for form in forms:
        assert_close(api.generate(*loaded, prompt, form, **QUESTION).logprobs, ready_made.logprobs)


def test_frames_as_an_array_or_a_list(api, loaded):
    frames = np.stack([np.roll(PIXELS, shift, 1) for shift in range(4)])
    logprobs = []
    for video in (frames, list(frames), [[Image.fromarray(frame) for frame in frames]], frames[::-1]):
        prompt = api.apply_chat_template(loaded[1], None, "What?", video=video)
        logprobs.append(api.generate(*loaded, prompt, video=video, **QUESTION).logprobs)
    assert [np.array_equal(each, logprobs[0]) for each in logprobs[1:]] == [True, True, False]


def test_a_vision_cache_of_ones_own(api, loaded):
    prompt = api.apply_chat_template(loaded[1], None, "What?", num_images=1)
    cache = api.VisionFeatureCache(max_size=1)
    pictures = [PIXELS, PIXELS, 255 - PIXELS, PIXELS]
    replies = [api.generate(*loaded, prompt, each, vision_cache=cache, **QUESTION) for each in pictures]
    assert [each.statistics["encoded_media"] for each in replies] == [1, 0, 1, 1]
    assert len(cache) == 1


def test_an_option_for_another_kind_of_medium_gets_a_notice(api, loaded, caplog):
    prompt = api.apply_chat_template(loaded[1], None, "What?", num_images=1)
    api.generate(*loaded, prompt, PIXELS, fps=1, resize_shape=32, **QUESTION)
    assert [message.split()[0] for message in caplog.messages if "no effect" in message] == ["fps"]
