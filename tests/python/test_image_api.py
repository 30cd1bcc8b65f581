"""mlx-vlm's calls for images."""

import os
import signal

import numpy as np
import pytest
from PIL import Image

pytest_plugins = ["image_fixtures"]

QUICK = {"width": 256, "height": 256, "steps": 1, "seed": 2}


@pytest.fixture(scope="module")
def klein(api, pipelines):
    return api.load_image_model(pipelines / "klein", device="cpu")


def test_keywords_and_requests_make_the_same_picture(api, klein, tmp_path):
    reports = []
    result = api.generate_image(
        klein,
        "A fox",
        output_path=tmp_path / "new/a.png",
        progress_callback=lambda *call: reports.append(call),
        **QUICK,
    )
    assert (result.seed, result.steps, result.family, result.path) == (2, 1, "flux2", tmp_path / "new/a.png")
    assert reports == [("Drawing", done, 2) for done in range(3)]
    assert np.array_equal(Image.open(result.path), result.array)
    assert result.path.read_bytes() == result.to_png_bytes()
    assert np.array_equal(klein.generate(api.ImageGenerationRequest("A fox", **QUICK)).image, result.array)


def test_an_edit_takes_paths_and_pictures(api, klein, pipelines):
    path = pipelines / "small.png"
    edited = api.edit_image(klein, api.ImageEditRequest("A fox", [path], **QUICK))
    same = api.generate_image(klein, "A fox", task="edit", image_paths=Image.open(path), **QUICK)
    assert np.array_equal(edited.array, same.array)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"task": "edit"}, "at least one"),
        ({"width": 100}, "multiples of 16"),
        ({"steps": "many"}, "steps"),
        ({"temperature": 1}, "takes no 'temperature'"),
        ({"extra": {"sampler_preset": "V4_TURBO_12"}}, "Ideogram"),
        ({"output_path": "a.jpg"}, r"\.png"),
    ],
)
def test_bad_keywords(api, klein, keywords, message):
    with pytest.raises(api.InvalidArgumentError, match=message):
        api.generate_image(klein, "A fox", **keywords)


def test_ctrl_c_leaves_the_model_usable(api, klein):
    def interrupt(*_):
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        api.generate_image(klein, "A fox", progress_callback=interrupt, **QUICK | {"steps": 1000})
    assert api.generate_image(klein, "A fox", **QUICK).array.shape == (256, 256, 3)
