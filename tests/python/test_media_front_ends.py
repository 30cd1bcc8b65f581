"""Media in the command, the chat and the server, against the library, which other tests hold to transformers."""

import base64
import json
import os
import pty
import select
import subprocess
from types import SimpleNamespace

import pytest
from media_files import data_uri, file_server, picture, scene, sound, video
from media_requests import Session, medium, turn
from product import flags
from serving import Server, wait_until
from tower_models import Checkpoint

CHAT = "/v1/chat/completions"
OPTIONS = {"max_tokens": 3, "ignore_eos": True, "top_logprobs": 0}
PNG, WAV = picture("PNG"), sound(seconds=0.3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Checkpoint("gemma4 small", tmp_path_factory.mktemp("gemma")).folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    contents = {"cat": PNG, "dog": picture("JPEG", pixels=scene(seed=1)), "clip": video(), "bark": WAV}
    for name, content in contents.items():
        (folder / f"a {name}").write_bytes(content)
    kinds = {"clip": "video", "bark": "audio"}
    return SimpleNamespace(**{name: medium(kinds.get(name, "image"), folder / f"a {name}") for name in contents})


@pytest.fixture(scope="module")
def library(impasto, model):
    with Session(impasto, model) as session:
        yield lambda *messages, **options: gist(session.ask(messages, **OPTIONS, **options))


@pytest.fixture(scope="module")
def server(impasto, model):
    with Server(impasto, model, dtype="float32", max_body_bytes=5000, max_media_bytes=300_000) as server:
        yield server


def gist(result):
    return result["prompt_tokens"], pytest.approx([each["logprob"] for each in result["token_logprobs"]], abs=1e-4)


def generate(impasto, model, lines=None, **options):
    done = impasto.run(
        "generate", *flags(model=model, device="cpu", dtype="float32", json=True, **OPTIONS, **options), input=lines
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def figures(result):
    return result["prompt_tokens"], [each["logprob"] for each in result["token_logprobs"]]


def test_the_command_attaches_all_to_the_last_message(impasto, model, files, library):
    media = {"audio": files.bark["path"], "video": files.clip["path"], "image": [data_uri(PNG), files.dog["path"]]}
    (result,), log = generate(impasto, model, prompt=["Hi", "What?"], fps=1, resize_shape=[30, 20], **media)
    question = turn(files.cat, files.dog, files.clip, "What?", files.bark)
    assert figures(result) == library(turn("Hi"), question, fps=1, resize_shape=[30, 20])
    assert f"Files: [the data URI, '{files.dog['path']}', " in log


def test_a_chat_keeps_the_media_of_earlier_turns(impasto, model, files, library):
    dropped = files.dog["path"].replace(" ", "\\ ")
    lines = ["One", f"/audio '{files.bark['path']}'", f"/IMAGE {dropped} ", "Two", "/clear", "/etc", "/exit", "Unread"]
    (one, two, three), log = generate(impasto, model, "\r\n".join(lines).encode(), chat=True, image=files.cat["path"])
    first = turn(files.cat, "One")
    assert figures(one) == library(first)
    assert figures(two) == library(first, turn(one["text"], role="assistant"), turn(files.dog, "Two", files.bark))
    assert (two["encoded_media"], two["cached_tokens"] >= one["prompt_tokens"]) == (2, True)
    assert figures(three) == library(turn("/etc"))
    assert log.count("Attached") == 2


def test_a_chat_at_a_terminal_outlives_a_bad_file(impasto, model):
    master, slave = pty.openpty()
    os.write(master, b"/image absent.png\nHello\n\n")
    done = impasto.run("generate", *flags(model=model, chat=True, json=True, max_tokens=1), stdin=slave)
    for end in (master, slave):
        os.close(end)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 1)
    assert b"cannot read 'absent.png'" in done.stderr


def test_the_command_refuses_bad_media_before_it_looks_for_the_model(impasto, files, tiny_llama, tmp_path):
    def refusal(**options):
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
        return impasto.refusal("generate", *flags(prompt="What?", **options), env=offline, stdin=subprocess.DEVNULL)

    assert "is truncated" in refusal(image=data_uri(PNG[:-100]))
    assert "is a WAV sound" in refusal(video=files.bark["path"])
    assert "at most 64" in refusal(image=[files.cat["path"]] * 65)
    assert "--audio has no default model" in refusal(audio=files.bark["path"])
    assert "SmolVLM-256M-Instruct" in refusal(image=files.cat["path"])
    (tmp_path / "config.json").write_bytes((tiny_llama / "config.json").read_bytes())
    assert "takes no image input" in refusal(image=files.cat["path"], model=tmp_path)
    deaf = Checkpoint("qwen3", tmp_path / "deaf").folder
    (deaf / "model.safetensors").unlink()
    assert "takes no audio input" in refusal(image=files.cat["path"], audio=files.bark["path"], model=deaf)


def uri_of(part):
    with open(part["path"], "rb") as file:
        return data_uri(file.read())


def image_url(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def body(*messages, **fields):
    return {"messages": messages, "logprobs": True} | OPTIONS | fields


def served(server, *messages, **fields):
    response = server.post(CHAT, body(*messages, **fields))
    return response["usage"]["prompt_tokens"], [
        each["logprob"] for each in response["choices"][0]["logprobs"]["content"]
    ]


def refusal(server, status, *parts):
    response = server.request(CHAT, body(turn(*parts)))
    assert response.status == status, response.text
    return json.loads(response.text)["error"]["message"]


def test_the_server_keeps_parts_in_their_order(server, files, library):
    def conversation(cat, dog, clip, bark):
        return turn("Is", cat, "like", dog), turn("No", role="assistant"), turn(bark, "And", clip, cat)

    expected = library(*conversation(files.cat, files.dog, files.clip, files.bark))
    cat, dog, clip, bark = map(uri_of, vars(files).values())
    openai = {"type": "input_audio", "input_audio": {"data": base64.b64encode(WAV).decode(), "format": "wav"}}
    spellings = [
        [image_url(cat), image_url(dog), {"type": "video_url", "video_url": {"url": clip}}, openai],
        [
            {"type": "input_image", "image_url": cat},
            {"type": "image_url", "image_url": dog},
            {"type": "input_video", "video_url": clip},
            {"type": "audio_url", "audio_url": {"url": bark}},
        ],
        [
            {"type": "image", "image": cat},
            {"type": "image", "url": dog},
            {"type": "video", "video": clip},
            {"type": "input_audio", "input_audio": {"data": bark}},
        ],
    ]
    for parts, stream in zip(spellings, (False, True, False), strict=True):
        assert served(server, *conversation(*parts), stream=stream, stream_options={"include_usage": True}) == expected
    assert server.client().models.list().data[0].media == ["image", "video", "audio"]


def test_forks_and_guidance_go_with_media(server, files, library):
    question = turn(image_url(uri_of(files.dog)), "What?")
    plain = library(turn(files.dog, "What?"))
    assert served(server, question, n=2) == plain
    assert served(server, question, cfg_scale=3, negative_prompt="What?") != plain


def test_the_server_reads_no_file_and_no_private_address_unless_told(impasto, model, server, files, library):
    with file_server({"/cat": PNG, "/page": b"<html>"}) as host:
        locations = [host.url + "/cat", host.url.replace("127.0.0.1", "localhost") + "/cat"]
        assert all("private address" in refusal(server, 400, image_url(url)) for url in locations)
        paths = [files.cat["path"], "file://" + files.cat["path"]]
        assert all("reading files is not allowed" in refusal(server, 400, image_url(path)) for path in paths)
        with Server(impasto, model, no_media_urls=True, allow_private_media=True) as closed:
            assert "URLs is not allowed" in refusal(closed, 400, image_url(locations[0]))
        assert not host.requests

        with Server(impasto, model, dtype="float32", allow_private_media=True, allow_media_files=True) as trusting:
            for location in locations + paths:
                assert served(trusting, turn(image_url(location))) == library(turn(files.cat))
            assert "messages[0].content[1].image_url.url" in refusal(
                trusting, 400, "A", image_url(host.url + "/absent")
            )
            assert "is a web page" in refusal(trusting, 400, image_url(host.url + "/page"))


def test_media_and_text_have_limits_of_their_own(server):
    photograph = image_url(data_uri(picture("BMP", pixels=scene(300, 200))))
    assert served(server, turn(photograph))
    escaped = json.dumps(body(turn(photograph))).replace("/", "\\/").replace("+", "\\u002B")
    assert server.request(CHAT, escaped.encode()).status == 200
    assert "--max-media-bytes" in refusal(server, 413, photograph, photograph)
    assert "--max-body-bytes" in refusal(server, 413, photograph, "data:" + "a" * 6000)
    assert server.request(CHAT, body(turn("A"), metadata=[0] * 3000)).status == 413
    assert "is truncated" in refusal(server, 400, image_url(data_uri(PNG[:200])))
    assert "has no image_url" in refusal(server, 400, {"type": "image_url"})
    assert "is of type 'file'" in refusal(server, 400, {"type": "file"})


def test_the_limit_on_tokens_counts_those_of_media(impasto, model, files, library):
    with Server(impasto, model, max_request_tokens=library(turn(files.cat))[0] + 2) as server:
        assert server.post(CHAT, body(turn(image_url(data_uri(PNG)))))["usage"]["completion_tokens"] == 2
        assert "maximum context length" in refusal(server, 400, image_url(data_uri(PNG)), "What is that there?")


def test_requests_share_a_budget_for_media(impasto, model):
    def stall(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + PNG)
        handler.rfile.read()

    limits = dict.fromkeys(["max_media_bytes", "max_total_media_bytes"], 3 * len(PNG) // 2)
    with file_server({"/slow": stall}) as host, Server(impasto, model, allow_private_media=True, **limits) as server:
        rivals = {
            each.sock: each for each in (server.send(CHAT, body(turn(image_url(host.url + "/slow")))) for _ in "ab")
        }
        answered = select.select(list(rivals), [], [], 60)[0]
        assert rivals[answered[0]].getresponse().status == 503
        assert served(server, turn("Text needs none of it"))
        for rival in rivals.values():
            rival.close()
        wait_until(lambda: server.request(CHAT, body(turn(image_url(data_uri(PNG))))).status == 200)


def test_tenants_share_no_cache(server):
    def cached(headers=None, **fields):
        response = server.request(CHAT, body(turn(image_url(data_uri(PNG)), "A secret. " * 30), **fields), headers)
        return json.loads(response.text)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

    assert [cached(cache_salt="a"), cached(apc_tenant="a"), cached({"X-APC-Tenant": "a"})] == [False, True, True]
    assert [cached({"X-Tenant-Id": "b"}, cache_salt="a"), cached({"X-Tenant-Id": "b"})] == [False, False]
    assert not cached(cache_salt="a", no_prefix_cache=True)
    assert json.loads(server.request("/v1/cache/stats").text)["lookups_hit"] >= 2
    server.post("/v1/cache/reset", {})
    assert not cached(cache_salt="a")


def test_speculation_is_reported(impasto, tiny_llama):
    options = {"draft_kind": "lookup", "draft_always": True, "max_tokens": 60, "ignore_eos": True}
    prompt = "one two three " * 8
    result = impasto.generate(tiny_llama, prompt, raw=True, **options)
    drafted, accepted, rounds = (result[name] for name in ("drafted_tokens", "accepted_tokens", "speculation_rounds"))
    log = impasto.run("generate", *flags(model=tiny_llama, prompt=prompt, raw=True, device="cpu", **options)).stderr
    assert log.decode().splitlines()[-1] == (
        f"Speculative decoding: {1 + accepted / rounds:.2f} accepted tokens/round ({accepted / rounds:.2f} accepted "
        f"drafts/round, {accepted / drafted:.1%} of drafted, avg draft {drafted / rounds:.2f}) over {rounds} rounds"
    )
    with Server(impasto, tiny_llama) as server:
        details = server.post("/v1/completions", options | {"prompt": prompt})["usage"]["completion_tokens_details"]
        assert details == {"accepted_prediction_tokens": accepted, "rejected_prediction_tokens": drafted - accepted}
        assert (server.metric("drafted_tokens_total"), server.metric("accepted_tokens_total")) == (drafted, accepted)
