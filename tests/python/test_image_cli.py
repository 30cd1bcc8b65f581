"""`impasto generate --output-modality image`, and where its models come from."""

import json
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from hub_fixtures import files_in
from mock_hub import MockHub
from PIL import Image
from product import flags

pytest_plugins = ["image_fixtures"]

QUICK = {"output_modality": "image", "prompt": "A fox", "size": "256x256", "steps": 1, "device": "cpu"}


def words(model, **options):
    return ["generate", *flags(**{k: v for k, v in ({"model": model} | QUICK | options).items() if v is not None})]


def make(impasto, folder, model, env=None, **options):
    """What --json prints, the picture, and standard error."""
    done = impasto.run(*words(model, json=True, **options), cwd=folder, env=env)
    assert done.returncode == 0, done.stderr.decode()
    result = json.loads(done.stdout)
    return result, Image.open(folder / result["path"]), done.stderr.decode()


def test_a_picture_records_its_settings_and_replaces_no_other(impasto, pipelines, tmp_path):
    command = words(pipelines / "klein", prompt=["A fox", "in Zürich"], size="272×256", seed=7)
    lines = [impasto.run(*command, cwd=tmp_path).stdout.decode() for _ in range(2)]
    assert lines == [
        f"Saved outputs/{name}.png seed=7 size=272x256 steps=1 variant=flux2-klein\n"
        for name in ("image-7", "image-7-2")
    ]
    first, second = (Image.open(tmp_path / line.split()[1]) for line in lines)
    assert (first.mode, first.size) == ("RGB", (272, 256))
    assert first.text.items() >= {"prompt": "A fox in Zürich", "seed": "7", "steps": "1"}.items()
    assert first.tobytes() == second.tobytes()

    result, other, _ = make(impasto, tmp_path, pipelines / "klein", size="272x256", output="outputs/image-7.png")
    assert other.text["seed"] == str(result["seed"])
    assert sorted(os.listdir(tmp_path / "outputs")) == ["image-7-2.png", "image-7.png"]


def test_an_edit_takes_the_size_of_its_first_picture(impasto, pipelines, tmp_path):
    pictures = [pipelines / "wide.png", pipelines / "small.png"]
    result, picture, _ = make(impasto, tmp_path, pipelines / "klein", task="edit", image=pictures, size=None, seed=3)
    assert (result["path"], picture.size) == ("outputs/edit-3.png", (288, 256))


def test_a_flag_caches_references_where_the_configs_do_not(impasto, pipelines, tmp_path):
    edit = {"task": "edit", "image": pipelines / "small.png", "seed": 3}
    by_config = make(impasto, tmp_path, pipelines / "kv", **edit)[1].tobytes()
    copy = shutil.copytree(pipelines / "klein", tmp_path / "klein-9b-kv")
    assert make(impasto, tmp_path, copy, **edit)[1].tobytes() != by_config
    (copy / "flux-2-klein-9b-kv.safetensors").touch()
    assert make(impasto, tmp_path, copy, **edit)[1].tobytes() == by_config
    assert make(impasto, tmp_path, pipelines / "klein", reference_cache=True, **edit)[1].tobytes() == by_config


def test_a_private_output_stays_private(impasto, pipelines, tmp_path):
    (tmp_path / "mine.png").touch(0o600)
    make(impasto, tmp_path, pipelines / "klein", output="mine.png")
    assert (tmp_path / "mine.png").stat().st_mode & 0o777 == 0o600


def test_quantized_weights_draw_nearly_the_same(impasto, pipelines, tmp_path):
    _, exact, _ = make(impasto, tmp_path, pipelines / "klein", seed=1)
    _, packed, log = make(impasto, tmp_path, pipelines / "klein", seed=1, quantize=8)
    assert "8-bit weights" in log
    assert 0 < np.abs(np.array(exact, int) - np.array(packed)).mean() < 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "128x128"}, "multiples of 16 from 256 to 2048"),
        ({"size": "512x2064"}, "multiples of 16 from 256 to 2048"),
        ({"size": "500x512"}, "multiples of 16 from 256 to 2048"),
        ({"size": "large"}, "WIDTHxHEIGHT"),
        ({"steps": 0}, "steps must be between 1 and 1000"),
        ({"guidance": "nan"}, "guidance"),
        ({"prompt": " "}, "the prompt is empty"),
        ({"prompt": None}, "give --prompt"),
        ({"task": "edit"}, "add --image"),
        ({"task": "paint"}, "generate or edit"),
        ({"image": "wide.png"}, "add --task edit"),
        ({"task": "edit", "image": "absent.png"}, "absent.png"),
        ({"task": "edit", "image": "small.png", "size": None}, "64x96, which the first picture implies"),
        ({"task": "edit", "image": ["wide.png"] * 9}, "at most 8 pictures"),
        ({"temperature": 0.5, "chat": True}, "--chat, --temperature cannot be used for an image"),
        ({"kv_bits": 4}, "--kv-bits cannot be used"),
        ({"audio": "a.wav"}, "--audio cannot be used"),
        ({"draft_model": "org/small"}, "--draft-model does not apply"),
        ({"adapter_path": "org/lora"}, "--adapter-path does not apply"),
        ({"gen_kwargs": {"top_k": 3}}, "an image takes no 'top_k'"),
        ({"sampler_preset": "fast"}, "V4_TURBO_12"),
        ({"output": "wide.png/a.png"}, "cannot write"),
        ({"output": "a" * 300 + ".png"}, "cannot write"),
        ({"output": "a.jpg"}, "must end with .png"),
        ({"output_modality": "text"}, "--size is for making images"),
        ({"output_modality": "video"}, "text or image"),
    ],
)
def test_bad_requests_are_refused_before_the_model_is_sought(impasto, pipelines, options, message):
    before = sorted(os.listdir(pipelines))
    assert message in impasto.refusal(*words("./absent", **options), cwd=pipelines)
    assert sorted(os.listdir(pipelines)) == before


def test_a_model_of_the_other_kind_says_what_to_do(impasto, pipelines, tiny_llama):
    assert "--output-modality image" in impasto.refusal("generate", *flags(model=pipelines / "klein", prompt="Hi"))
    assert "leave out --output-modality image" in impasto.refusal(*words(tiny_llama))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model_index.json", {"_class_name": "FluxPipeline"}, "Impasto runs Flux2KleinPipeline"),
        ("transformer/config.json", {"num_single_layers": 1}, "'single_transformer_blocks.1.attn"),
        ("transformer/config.json", {"axes_dims_rope": [64, 64]}, "four even sizes"),
        ("text_encoder/config.json", {"num_hidden_layers": 27}, "needs at least 28"),
        ("scheduler/scheduler_config.json", {"use_karras_sigmas": True}, "use_karras_sigmas"),
    ],
)
def test_configs_that_do_not_fit_are_refused(impasto, pipelines, tmp_path, file, change, message):
    from tiny_models import edit_json

    model = shutil.copytree(pipelines / "klein", tmp_path / "klein")
    (model / "scheduler").mkdir()
    edit_json(model / file, **change)
    assert message in impasto.refusal(*words(model), cwd=tmp_path)


def test_ctrl_c_leaves_nothing_behind(impasto, pipelines, tmp_path):
    command = [impasto.program, *words(pipelines / "klein", steps=1000)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Drawing") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == -signal.SIGINT
    assert not os.listdir(tmp_path)


class TestCaptions:
    def test_plain_text_is_wrapped(self, impasto, pipelines, tmp_path):
        prompt = 'A "fox"\nin Zürich'
        result, picture, _ = make(impasto, tmp_path, pipelines / "ideogram", prompt=prompt)
        caption = json.loads(result["revised_prompt"])
        assert caption["high_level_description"] == prompt
        assert caption["compositional_deconstruction"]["elements"] == [{"type": "obj", "desc": prompt}]
        assert picture.text["revised_prompt"] == json.dumps(caption, separators=(",", ":"), ensure_ascii=False)

    def test_faults_of_a_given_caption_are_warnings(self, impasto, pipelines, tmp_path):
        result, _, log = make(impasto, tmp_path, pipelines / "ideogram", prompt='{"mood":"calm"}')
        assert result["revised_prompt"] is None
        assert "Warning: caption should have no key 'mood'" in log

    def test_a_caption_that_is_too_long_is_refused(self, impasto, pipelines, tmp_path):
        command = words(pipelines / "ideogram", prompt="fox " * 300, no_verbose=True)
        assert "takes at most 2048" in impasto.refusal(*command, cwd=tmp_path)

    def test_a_model_writes_the_caption_under_the_schema(self, impasto, pipelines, tmp_path):
        from tiny_pipelines import save_terse_writer

        writer = save_terse_writer(tmp_path / "writer", '"]}x')
        result, _, log = make(impasto, tmp_path, pipelines / "ideogram", prompt_expansion_model=writer)
        assert json.loads(result["revised_prompt"]) == {
            "compositional_deconstruction": {"background": "]", "elements": []}
        }
        assert "Wrapping" not in log

    def test_a_writer_that_never_ends_gives_way_to_the_wrapper(self, impasto, pipelines, tmp_path):
        from tiny_pipelines import save_terse_writer

        options = {"prompt_expansion_model": save_terse_writer(tmp_path / "writer", 'x"')}
        result, _, log = make(impasto, tmp_path, pipelines / "ideogram", **options)
        assert json.loads(result["revised_prompt"])["high_level_description"] == "A fox"
        assert "Wrapping the prompt as it is" in log
        command = words(pipelines / "ideogram", no_auto_json_caption=True, no_verbose=True, **options)
        assert "cannot be used" in impasto.refusal(*command, cwd=tmp_path)


class TestHub:
    @pytest.fixture(autouse=True)
    def set_up(self, pipelines, tmp_path):
        self.hub = MockHub()
        self.klein = files_in(pipelines / "klein")
        extras = {"flux-2-klein-4b.safetensors": b"1", "README.md": b"2", "vae/other.safetensors": b"3"}
        self.hub.push("black-forest-labs/FLUX.2-klein-4B", self.klein | extras)
        self.hub.push("org/ideogram", files_in(pipelines / "ideogram"))
        self.env = {"HOME": str(tmp_path), "HF_ENDPOINT": self.hub.url}
        yield
        self.hub.close()

    def test_only_the_files_that_are_used_are_fetched(self, impasto, tmp_path):
        _, online, _ = make(impasto, tmp_path, None, self.env, seed=1)
        (snapshot,) = tmp_path.glob(".cache/huggingface/hub/*/snapshots/*")
        assert files_in(snapshot) == self.klein
        _, offline, _ = make(impasto, tmp_path, None, self.env | {"HF_HUB_OFFLINE": "1"}, seed=1)
        assert offline.tobytes() == online.tobytes()

    @pytest.mark.parametrize(
        ("model", "options", "message"),
        [
            (None, {"memory_budget": "6MB"}, r"the weights need .* --memory-budget allows only .* --quantize \d"),
            (None, {"sampler_preset": "V4_TURBO_12"}, "sampler_preset is for Ideogram 4"),
            (None, {"guidance": 0.5}, "at least 1"),
            ("org/ideogram", {"memory_budget": "3MB"}, "or use a smaller model"),
            ("org/ideogram", {"quantize": 4}, "quantized already"),
            ("org/ideogram", {"size": "256x2048"}, "within 6 to 1"),
            ("org/ideogram", {"prompt": '{"a": '}, "starts like a caption"),
            ("org/ideogram", {"prompt": "fox " * 300}, "at most 2048"),
            ("org/ideogram", {"prompt_expansion_model": "klein/vae"}, "model_type"),
            ("org/ideogram", {"task": "edit", "image": "wide.png"}, "cannot edit"),
            ("org/ideogram", {"prompt_expansion_model": "org/absent"}, "org/absent"),
        ],
    )
    def test_refusals_come_before_any_weights(self, impasto, pipelines, model, options, message):
        line = impasto.refusal(*words(model, no_verbose=True, **options), cwd=pipelines, env=self.env)
        assert re.search(message, line), line
        assert not [request for request in self.hub.requests if request.at_storage]
