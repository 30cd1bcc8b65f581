"""OpenAI's routes for images, through its own client."""

import base64
import io
import json

import openai
import pytest
from PIL import Image
from product import flags
from serving import Server, wait_until

pytest_plugins = ["image_fixtures"]

GENERATIONS, EDITS = "/v1/images/generations", "/v1/images/edits"
FORM = {"Content-Type": 'Multipart/Form-Data; charset=utf-8; boundary="b"'}


@pytest.fixture(scope="module")
def server(impasto, pipelines):
    with Server(impasto, pipelines / "klein", max_running=1, max_queued=1, steps=1, max_media_bytes="1MB") as running:
        yield running


def picture_of(text):
    return Image.open(io.BytesIO(base64.b64decode(text)))


def from_command_line(impasto, pipelines, path, **options):
    options |= {"model": pipelines / "klein", "output_modality": "image", "prompt": "A fox", "steps": 1, "output": path}
    assert impasto.run("generate", *flags(device="cpu", threads=1, **options)).returncode == 0
    return Image.open(path).tobytes()


def test_generations_are_the_command_lines(server, impasto, pipelines, tmp_path):
    client = server.client()
    assert [model.id for model in client.models.list()] == [server.model]
    reply = client.images.generate(model=server.model, prompt="A fox", size="256x272", n=2, extra_body={"seed": 4})
    first, second = (picture_of(item.b64_json) for item in reply.data)
    assert [item.seed for item in reply.data] == [4, 5]
    assert first.tobytes() != second.tobytes()
    assert second.tobytes() == from_command_line(impasto, pipelines, tmp_path / "a.png", size="256x272", seed=5)
    assert server.metric("images_total") >= 2


def test_a_clients_preset_outranks_the_servers_steps(impasto, pipelines):
    with Server(impasto, pipelines / "ideogram", output_modality="image", steps=1, size="256x256") as server:
        usual, turbo = (
            picture_of(server.post(GENERATIONS, {"prompt": "A fox"} | fields)["data"][0]["b64_json"]).text
            for fields in ({}, {"sampler_preset": "V4_TURBO_12"})
        )
    assert (usual["steps"], usual.get("last_guidance")) == ("1", None)
    assert (turbo["steps"], turbo.get("last_guidance")) == ("12", "3")


def test_edits_come_as_forms_or_as_json(server, impasto, pipelines, tmp_path):
    paths = [pipelines / "wide.png", pipelines / "small.png"]
    expected = from_command_line(impasto, pipelines, tmp_path / "a.png", task="edit", image=paths, seed=4)
    reply = server.client().images.edit(image=paths, prompt="A fox", size="auto", extra_body={"seed": 4})
    assert picture_of(reply.data[0].b64_json).tobytes() == expected

    urls = [{"image_url": "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()} for path in paths]
    reply = server.post(EDITS, {"prompt": "A fox", "images": urls, "seed": 4, "response_format": "url"})
    assert picture_of(reply["data"][0]["url"].removeprefix("data:image/png;base64,")).tobytes() == expected


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"prompt": None}, 400, "prompt"),
        ({"size": "100x100"}, 400, "multiples of 16"),
        ({"n": 0}, 400, "from 1 to 10"),
        ({"n": 3}, 400, "at most 2"),
        ({"stream": True}, 400, "stream can only be false"),
        ({"output_format": "jpeg"}, 400, "only be png"),
        ({"style": "vivid"}, 400, "an image takes no 'style'"),
        ({"prompt_expansion_model": "org/model"}, 400, "the server's choice"),
        ({"model": "dall-e-3"}, 404, "there is no model"),
    ],
)
def test_bad_fields(server, fields, status, message):
    response = server.request(GENERATIONS, {"prompt": "A fox"} | fields)
    assert response.status == status
    assert message in json.loads(response.text)["error"]["message"]


def test_bad_edits(server, pipelines):
    edit, picture = server.client().images.edit, pipelines / "wide.png"
    for arguments, message in [
        ({"image": picture, "mask": picture}, "mask cannot be used"),
        ({"image": b"no picture"}, "image 1"),
        ({"image": bytes(1_100_000)}, "--max-media-bytes"),
        ({"image": picture, "extra_body": {"steps": "many"}}, "steps"),
    ]:
        with pytest.raises(openai.APIStatusError, match=message):
            edit(prompt="A fox", **arguments)
    response = server.request(EDITS, {"prompt": "A fox", "images": [{"image_url": str(picture)}]})
    assert (response.status, json.loads(response.text)["error"]["param"]) == (400, "images[0].image_url")
    assert server.request(EDITS, {"prompt": "a" * 4_100_000, "images": []}).status == 413

    body = b'preamble\r\n--b\r\ncontent-disposition: form-data; filename="a;name=c"; NAME=prompt\r\n\r\nA fox\r\n--b--'
    assert "image is missing" in server.request(EDITS, body, FORM).text
    for size in range(0, len(body), 7):
        assert "cannot be read" in server.request(EDITS, body[:size], FORM).text


def test_each_kind_of_server_names_the_other(server, impasto, tiny_llama):
    response = server.request("/v1/chat/completions", {"messages": []})
    assert (response.status, GENERATIONS in response.text) == (404, True)
    with Server(impasto, tiny_llama) as text:
        response = text.request(GENERATIONS, {"prompt": "A fox"})
        assert (response.status, "serve an image model" in response.text) == (404, True)


def test_the_queue_is_bounded_and_clients_that_leave_free_it(server):
    endless = {"prompt": "A fox", "size": "256x256", "steps": 1000}
    running = server.send(GENERATIONS, endless)
    wait_until(lambda: server.metric("images_running") == 1)
    waiting = server.send(GENERATIONS, endless)
    wait_until(lambda: server.metric("images_waiting") == 1)
    assert server.request(GENERATIONS, endless).status == 429
    for left, connection in enumerate((waiting, running), 1):
        connection.close()
        wait_until(lambda left=left: server.metric("requests_total", status="499") == left)
    assert server.post(GENERATIONS, {"prompt": "fox " * 200, "size": "256x256"})["warnings"]


def test_the_key_guards_images_too(impasto, pipelines):
    with Server(
        impasto, pipelines / "ideogram", output_modality="image", size="256x256", steps=1, api_key="k"
    ) as keyed:
        assert keyed.request(GENERATIONS, {"prompt": "A fox"}).status == 401
        (item,) = keyed.client("k").images.generate(prompt="A fox").data
        assert json.loads(item.revised_prompt)["high_level_description"] == "A fox"
