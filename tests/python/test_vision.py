"""Pictures and video reach SmolVLM as in transformers, and nanoLLaVA as in mlx-vlm, on tiny random checkpoints."""

import json
import os
import shutil

import numpy as np
import pytest
import quantized_models as q
from media_requests import Session, assert_devices_agree, draw_noise, joined, medium, turn, write_video
from PIL import Image
from product import flags
from tiny_models import assert_close, edit_json
from tiny_vision_models import VOCABULARY, SmolVlm, save_as_mlx, save_nanollava, video_options
from transformers import AutoTokenizer

os.environ["MLX_DISABLE_COMPILE"] = "1"

SCORED = {"logprobs": True, "ignore_eos": True}
LONG_TEXT = "Frame from a picture, and what is in it? " * 4


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: SmolVlm(tmp_path_factory.mktemp(name), name) for name in ("idefics3", "smolvlm")}


@pytest.fixture(scope="module")
def smol(models):
    return models["idefics3"]


@pytest.fixture(scope="module")
def nanollava(tmp_path_factory):
    return save_nanollava(tmp_path_factory.mktemp("nanollava"))


@pytest.fixture
def picture(tmp_path):
    return lambda width, height, seed=0: medium(
        "image", draw_noise(tmp_path / f"{width}x{height}-{seed}.png", width, height, seed)
    )


@pytest.fixture
def session(impasto, smol):
    with Session(impasto, smol.folder) as opened:
        yield opened


def assert_like_transformers(ours, oracle, inputs):
    assert ours["input_ids"] == inputs["input_ids"][0].tolist()
    if ours.get("runs"):
        assert_close(joined(ours, "pixel_values"), inputs["pixel_values"][0], 1e-6)
    assert_close(ours["logprobs"], oracle.logprobs(inputs, ours["token_ids"]))


@pytest.mark.parametrize("model_type", ["idefics3", "smolvlm"])
def test_pictures_equal_transformers(on_device, models, picture, model_type):
    oracle = models[model_type]
    conversations = [[turn(picture(*size), "What?")] for size in [(50, 50), (131, 47), (29, 200), (2, 2), (500, 3)]]
    conversations += [
        [turn("No picture.")],
        [turn(LONG_TEXT, picture(64, 40), picture(20, 33), "\nand\n", picture(64, 40), LONG_TEXT)],
        [turn(picture(40, 40, 1)), turn("A cat.", role="assistant"), turn("And this? ", picture(40, 40, 2))],
    ]
    with Session(on_device, oracle.folder) as session:
        for messages in conversations:
            for splits in (True, False):
                ours = session.ask(messages, inspect=True, prefill_step_size=23, do_image_splitting=splits, **SCORED)
                assert_like_transformers(ours, oracle, oracle.inputs(messages, do_image_splitting=splits))


def test_the_sizes_of_many_pictures_equal_transformers(session, smol, picture):
    for width, height in np.random.default_rng(0).integers(2, 160, (12, 2)).tolist():
        messages = [turn(picture(width, height))]
        assert_like_transformers(session.ask(messages, inspect=True, **SCORED), smol, smol.inputs(messages))


def test_resize_shape_comes_first(session, smol, picture, tmp_path):
    large = picture(90, 60)
    Image.open(large["path"]).resize((21, 14), Image.BICUBIC).save(tmp_path / "small.png")
    ours = session.ask([turn(large)], resize_shape=[21], inspect=True, **SCORED)
    assert_like_transformers(ours, smol, smol.inputs([turn(medium("image", tmp_path / "small.png"))]))


@pytest.mark.parametrize(("count", "rate", "fps", "taken"), [(9, 5, 2, 4), (70, 1, 0.33, 22), (130, 10, 50, 128)])
def test_video_equals_transformers(on_device, models, tmp_path, count, rate, fps, taken):
    oracle = models["smolvlm"]
    frames = list(np.random.default_rng(0).integers(0, 256, (count, 18, 30, 3), np.uint8))
    video = medium("video", write_video(tmp_path / "clip.mkv", frames, rate))
    indices = np.linspace(0, count - 1, taken).round().astype(int).tolist()
    folder = shutil.copytree(oracle.folder, tmp_path / "model")
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text | {"max_position_embeddings": 4096})
    messages = [turn(video, "\n? What moves")]
    with Session(on_device, folder) as session:
        ours = session.ask(messages, fps=fps, inspect=True, prefill_step_size=500, **SCORED)
    assert_like_transformers(ours, oracle, oracle.inputs(messages, **video_options(frames, rate, indices)))


def test_the_first_smolvlm_takes_a_video_as_frames_among_pictures(session, smol, picture, tmp_path):
    frames = [np.asarray(Image.open(picture(30, 20, seed)["path"])) for seed in range(4)]
    video = medium("video", write_video(tmp_path / "clip.mkv", frames, 2))
    stills = [picture(30, 20, seed) for seed in (9, 0, 1, 2, 3, 8)]
    theirs = smol.inputs([turn(*stills)], do_image_splitting=False)["pixel_values"][0]
    ours = session.ask("<image><video><image>", [video, stills[0], stills[-1]], do_image_splitting=False, inspect=True)
    assert_close(joined(ours, "pixel_values"), theirs, 1e-6)
    assert "series of four frames from a 0:00:02 [H:MM:SS]" in smol.processor.decode(ours["input_ids"])
    assert "error" not in session.ask([turn("What does <video> mean in HTML?")])


def test_ready_made_arrays(on_device, smol, picture):
    first, second = picture(70, 30), picture(20, 50, 1)
    both = smol.inputs([turn(first, "and", second)])
    arrays = {name: both[name] for name in ("pixel_values", "pixel_attention_mask")}
    padded = {"pixel_values": np.pad(both["pixel_values"], [(0, 0), (0, 2), (0, 0), (0, 0), (0, 0)])}
    one = smol.processor.image_processor([[Image.open(first["path"])]], return_row_col_info=True, return_tensors="pt")
    with Session(on_device, smol.folder) as session:
        for given in (arrays, padded):
            ours = session.ask(both["input_ids"][0].tolist(), [medium("image", given)], **SCORED)
            assert_like_transformers(ours, smol, both)
        ours = session.ask([turn(medium("image", dict(one)), "What?")], **SCORED)
        assert_like_transformers(ours, smol, smol.inputs([turn(first, "What?")]))


def test_a_second_question_skips_the_tower_and_reuses_the_prefix(on_device, smol, picture):
    cat, dog = picture(60, 60), picture(60, 60, 1)
    with Session(on_device, smol.folder) as session:

        def ask(*parts, **options):
            ours = session.ask([turn(*parts)], **options, **SCORED)
            splitting = {"do_image_splitting": options.get("do_image_splitting", True)}
            assert_like_transformers(ours, smol, smol.inputs([turn(*parts)], **splitting))
            return ours["encoded_media"], ours["reused_media"], ours["cached_tokens"] > 200

        assert ask(cat, LONG_TEXT) == (1, 0, False)
        assert ask(cat, "Why?") == (0, 1, True)
        assert ask(dog, LONG_TEXT) == (1, 0, False)
        assert ask("Now look: ", cat, dog, cat) == (0, 3, False)
        assert ask(cat, "Why?", do_image_splitting=False) == (1, 0, False)
        assert ask(cat, "Why?", apc_tenant="other") == (1, 0, False)
        assert ask(cat, "Why?", no_prefix_cache=True, cache_entries=0) == (1, 0, False)
        assert ask(dog, "Why?", no_prefix_cache=True, offload=True) == (0, 1, False)
        assert ask(cat, picture(60, 60, 2), offload=True) == (1, 1, False)
        draw_noise(cat["path"], 60, 60, 3)
        assert ask(cat, "Why?") == (1, 0, False)


def test_drafts_and_guidance_go_with_a_picture(session, smol, picture):
    messages = [turn(picture(50, 50), LONG_TEXT)]
    inputs = smol.inputs(messages)
    plain = session.ask(messages, max_tokens=24, **SCORED)
    drafted = session.ask(messages, max_tokens=24, ignore_eos=True, draft_kind="lookup", draft_always=True)
    assert drafted["drafted_tokens"] > 0
    assert drafted["token_ids"] == plain["token_ids"]

    guided = session.ask(messages, cfg_scale=3, negative_prompt="Hm", prefill_step_size=50, **SCORED)
    seeing, blind = (smol.logprobs(each, guided["token_ids"]) for each in (inputs, smol.inputs([turn("Hm")])))
    assert_close(guided["logprobs"], (blind + 3 * (seeing - blind)).log_softmax(-1))


def test_a_config_alone_makes_a_model(impasto, smol, nanollava):
    """The check for room before a download goes by the same plan."""
    for folder in (smol.folder, nanollava):
        done = impasto.run("bench", *flags(model=folder, random_weights=True, device="cpu", steps=1, prompt_tokens=600))
        assert done.returncode == 0, done.stderr.decode()


def test_bad_requests(session, picture, tmp_path):
    cat = picture(60, 60)
    data = (tmp_path / cat["path"]).read_bytes()
    (tmp_path / "damaged.png").write_bytes(data[:100] + bytes(2000) + data[2100:])  # only decoding shows it
    damaged = medium("image", tmp_path / "damaged.png")
    sound = medium("audio", {"input_features": np.ones((1, 4))})
    tiles = np.ones((1, 3, 3, 32, 32))

    def ready(**arrays):
        return [turn(medium("image", arrays))]

    for phrase, prompt, media, options in [
        ("has 2 of the image placeholder '<image>', but 1", [turn(cat, "An <image>?")], [], {}),
        ("has 1 of the image placeholder '<image>', but 0", [turn("An <image>?")], [], {}),
        ("has 0 of the image placeholder", "Hello", [cat], {}),
        ("takes no audio input", [turn(sound)], [], {}),
        ("takes no audio input", "Hello", [sound], {}),
        ("max_pixels does not apply", [turn(cat)], [], {"max_pixels": 1000}),
        ("resize_shape takes a width", [turn(cat)], [], {"resize_shape": [1, 2, 3]}),
        ("damaged.png", [turn(damaged)], [], {}),
        ("context holds 2048", [turn(*[damaged] * 8)], [], {}),
        ("context holds 2048", [turn(damaged, "x" * 1800)], [], {}),
        ("this model takes [1, any, 3, 32, 32]", ready(pixel_values=tiles[..., :16]), [], {}),
        ("lack pixel_values", ready(rows=[1]), [], {}),
        ("no use for an array 'image_grid_thw'", ready(pixel_values=tiles, image_grid_thw=[1]), [], {}),
        ("rows and cols", ready(pixel_values=tiles, rows=[2], cols=[2]), [], {}),
        ("all zeros", ready(pixel_values=0 * tiles), [], {}),
        ("pixel_attention_mask", ready(pixel_values=tiles, pixel_attention_mask=np.eye(32)), [], {}),
        ("cannot change ready-made", ready(pixel_values=tiles[:, :1]), [], {"resize_shape": [9]}),
        ("has 47 of the image placeholder", "<image>" * 47, [medium("image", {"pixel_values": tiles})], {}),
    ]:
        assert phrase in session.refusal(prompt, media, **options)
    assert session.ask([turn(cat)])["encoded_media"] == 1


def test_models_that_take_no_pictures(impasto, tiny_llama, smol, picture, tmp_path):
    cat = picture(8, 8)
    with Session(impasto, tiny_llama) as session:
        assert "this llama model takes no image input" in session.refusal([turn(cat)])
        assert "fps does not apply" in session.refusal("Hello", fps=1)
    with Session(impasto, q.Originals(tmp_path)["gemma3"]) as session:
        assert "Gemma 3's vision tower" in session.refusal("Hello", [cat])
    folder = shutil.copytree(smol.folder, tmp_path / "broken")
    edit_json(folder / "processor_config.json", image_seq_len=5)
    with Session(impasto, folder) as session:
        assert "image_seq_len is '5'" in session.refusal([turn(cat)])
        assert session.ask("Hello")["token_ids"]
    (folder / "processor_config.json").unlink()
    with Session(impasto, folder) as session:
        assert "no preprocessor_config.json" in session.refusal([turn(cat)])
    for model_type, name in [("gemma3n", "Gemma 3n"), ("qwen3_5_moe", "Qwen3.5")]:
        edit_json(folder / "config.json", model_type=model_type)
        assert f"does not run {name}" in impasto.refusal("generate", "--model", folder, "--prompt", "Hello")


def mlx_logprobs(folder, ids, pixels, reply):
    import mlx.core as mx
    from mlx_vlm.utils import load_model

    model = load_model(folder)
    embeddings = model.get_input_embeddings(mx.array([ids + reply[:-1]]), mx.array(pixels)).inputs_embeds
    logits = model.language_model(None, inputs_embeds=embeddings).logits[0, -len(reply) :]
    return np.array(logits - mx.logsumexp(logits, axis=-1, keepdims=True))


@pytest.mark.parametrize("layout", ["published", "mlx", "mlx-8bit", "converted"])
def test_nanollava_equals_mlx_vlm(on_device, nanollava, picture, tmp_path, layout):
    bunny = pytest.importorskip("mlx_vlm.models.llava_bunny")
    folder = nanollava
    if layout == "converted":
        folder = q.convert(on_device, nanollava, tmp_path / "out")
    elif layout != "published":
        folder = save_as_mlx(nanollava, tmp_path / "out", 8 if layout == "mlx-8bit" else None)
    cat = picture(97, 61)
    with Session(on_device, folder) as session:
        ours = session.ask([turn(cat, "? What")], inspect=True, prefill_step_size=300, **SCORED)
        assert "resize_shape does not apply" in session.refusal([turn(cat)], resize_shape=[9])

    tokenizer = AutoTokenizer.from_pretrained(nanollava)
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": "<image>\n? What"}], add_generation_prompt=True, tokenize=False
    )
    before, after = (tokenizer.encode(side) for side in text.split("<image>"))
    pixels = np.stack(bunny.ImageProcessor().preprocess(Image.open(cat["path"])))
    assert ours["input_ids"] == before + [VOCABULARY - 1] * 729 + after
    assert_close(joined(ours, "pixel_values"), pixels, 1e-6)
    assert_close(ours["logprobs"], mlx_logprobs(folder, [*before, -200, *after], pixels, ours["token_ids"]))


@pytest.mark.parametrize("model_type", ["idefics3", "smolvlm"])
def test_smolvlm_in_mlxs_layout_and_quantized(on_device, models, picture, tmp_path, model_type):
    mlx_vlm = pytest.importorskip("mlx_vlm.utils")
    oracle = models[model_type]
    messages = [turn(picture(50, 30), "What?")]

    def ask(folder, **settings):
        with Session(on_device, folder, **settings) as session:
            return session.ask(messages, inspect=True, max_tokens=1, **SCORED)

    plain = ask(save_as_mlx(oracle.folder, tmp_path / "mlx"))
    assert_like_transformers(plain, oracle, oracle.inputs(messages))
    assert_close(ask(save_as_mlx(oracle.folder, tmp_path / "8", 8))["logprobs"], plain["logprobs"], 0.02)

    converted = q.convert(on_device, oracle.folder, tmp_path / "converted")
    assert hasattr(mlx_vlm.load_model(converted).language_model.layers[0].mlp.up_proj, "scales")
    ours = ask(converted)
    assert np.array_equal(ours["logprobs"], ask(oracle.folder, quantize="4")["logprobs"])
    assert not np.array_equal(ours["logprobs"], plain["logprobs"])
    assert_close(ours["runs"][0]["features"], plain["runs"][0]["features"])


@pytest.mark.parametrize("name", ["idefics3", "smolvlm", "nanollava"])
def test_cuda_follows_the_cpu(impasto_cuda, impasto, models, nanollava, picture, name):
    folder = nanollava if name == "nanollava" else models[name].folder
    messages = [turn(picture(131, 47), LONG_TEXT, picture(29, 200))]
    assert_devices_agree(impasto_cuda, impasto, folder, messages, prefill_step_size=100)
