"""What the server refuses, and how it queues, cancels and drains."""

import base64
import hashlib
import json
import os
import re
import signal
import socket

import pytest
from product import flags
from scripted_models import PROSE, TOOLS, Qwen, cue, save_scripted
from serving import Server, add_up, events_of, wait_until

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
ENDLESS = {"prompt": "a", "max_tokens": 60000}
HELLO = {"role": "user", "content": "Hello"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_scripted(tmp_path_factory.mktemp("scripted"), Qwen, "qwen3")


@pytest.fixture(scope="module")
def server(impasto, folder):
    limits = {"max_body_bytes": 400_000, "max_request_tokens": 1000, "max_tokens": 40}
    with Server(impasto, folder, allow_host="inside", allow_origin="http://App.test/", **limits) as server:
        yield server


def error_of(response, status):
    assert response.status == status, response.text
    error = json.loads(response.text)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert "\n" not in error["message"]
    return error


def converse(server, data):
    """All that comes back for these bytes, until the server closes."""
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def tool(name="f", **parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(arguments):
    return {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": arguments}}]}


REFUSALS = [
    ({"messages": None}, "messages is required"),
    ({"messages": []}, "messages is empty"),
    ({"messages": [{"role": "cat", "content": ""}]}, "messages[0].role must be system or"),
    ({"messages": [{"role": "user", "content": 7}]}, "messages[0].content must be a string"),
    ({"messages": [{"role": "user", "content": [{"type": "image", "image": "a.png"}]}]}, "reads text alone"),
    ({"messages": [HELLO, call("{")]}, "the arguments of 'f' is not valid JSON"),
    ({"messages": [{"role": "user", "content": "~" * 1000}]}, "maximum context length is 1000"),
    ({"temprature": 1}, "there is no option 'temprature'"),
    ({"temperature": -1}, "temperature must be between"),
    ({"threshold": 0.5}, "threshold does not apply to the autoregressive decoder"),
    ({"max_tokens": 0}, "max_tokens must be a whole number from 1"),
    ({"n": 129}, "n must be a whole number from 1 to 128"),
    ({"top_logprobs": 2}, "needs logprobs"),
    ({"stop": [""]}, "stop takes up to"),
    ({"logit_bias": {"99999": 1}}, "logit_bias has token id 99999"),
    ({"response_format": {"type": "xml"}}, "response_format.type must be"),
    ({"tool_choice": "required"}, "there are no tools"),
    ({"tools": [tool()], "tool_choice": {"function": {"name": "g"}}}, "not among the tools"),
    ({"tools": [tool(), tool()]}, "two tools are named 'f'"),
    ({"tools": [tool('a"b')]}, "a tool's name must be"),
    ({"tools": [tool(type="string")]}, "no JSON object is valid"),
    ({"tools": [tool(**{"$ref": "other.json"})]}, "in the tool 'f'"),
    ({"tools": [tool()], "regex": "a"}, "tools do not go with regex"),
    ({"chat_template_kwargs": {"messages": []}}, "cannot be set here"),
]
BAD_BODIES = [
    (b"", "not valid JSON"),
    (b'{"prompt": "\xff"}', "not valid JSON"),
    (b'{"prompt": "\\ud800"}', "not valid JSON"),
    (b"[]", "must be a JSON object"),
    (b'{"prompt": []}', "1 to 128 replies"),
    (b'{"prompt": ""}', "the prompt is empty"),
    (b'{"prompt": [1, -1]}', "token ids alone"),
    (b'{"prompt": [99999], "echo": true}', "token id 99999"),
    (b'{"prompt": "a", "suffix": "b"}', "suffix is not supported"),
    (b'{"prompt": ' + b"[" * 100_000, "nests deeper"),
    (json.dumps({"metadata": dict.fromkeys(range(20_000), 0)}).encode(), "too many keys"),
]


def test_bad_fields(server):
    for fields, cause in REFUSALS:
        for stream in (False, True):
            assert cause in error_of(server.request(CHAT, cue("prose") | fields | {"stream": stream}), 400)["message"]
    for body, cause in BAD_BODIES:
        assert cause in error_of(server.request(TEXT, body), 400)["message"]


def test_any_value_in_any_field_gets_an_answer(server):
    def variants(value):
        yield from (None, True, -1, 1e300, "\n", [], {}, [[]], {"type": 1})
        if isinstance(value, dict):
            yield from (value | {key: new} for key in value for new in variants(value[key]))
        elif isinstance(value, list):
            yield from ([*value[:i], new, *value[i + 1 :]] for i in range(len(value)) for new in variants(value[i]))

    result = {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "a"}]}
    body = {"messages": [HELLO, call("{}"), result], "tools": TOOLS[:1], "tool_choice": "auto", "stop": ["a"], "n": 1}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}, "seed": 1, "logprobs": True}
    body |= {"stream_options": {"include_usage": True}, "chat_template_kwargs": {"enable_thinking": False}}
    responses = (server.request(CHAT, new | {"max_tokens": 1}) for new in variants(body) if isinstance(new, dict))
    assert {response.status for response in responses} == {200, 400}


def test_a_null_for_the_template_is_as_if_absent(server):
    body = cue("prose") | {"tools": TOOLS[1:], "max_tokens": 1}
    expected = server.post(CHAT, body)["usage"]["prompt_tokens"]
    for name in ("messages", "tools", "enable_thinking", "add_generation_prompt"):
        assert server.post(CHAT, body | {"chat_template_kwargs": {name: None}})["usage"]["prompt_tokens"] == expected


def test_a_constraint_is_never_a_file_name(server, tmp_path):
    (tmp_path / "schema.json").write_text('{"const": 1}')
    (tmp_path / "rules.gbnf").write_text('root ::= "1"')
    for name, file in (("json_schema", "schema.json"), ("grammar", "rules.gbnf")):
        assert server.post(TEXT, {"prompt": "a", name: (tmp_path / file).read_text()})["choices"][0]["text"][-1] == "1"
        error_of(server.request(TEXT, {"prompt": "a", name: str(tmp_path / file)}), 400)


def test_the_token_limit_cuts_a_reply(server):
    assert server.post(TEXT, ENDLESS | {"prompt": [5] * 990})["usage"]["total_tokens"] == 1000


def test_wrong_places(server):
    assert error_of(server.request(CHAT, cue("prose") | {"model": "gpt"}), 404)["code"] == "model_not_found"
    error_of(server.request("/chat/completions", {}), 404)
    error_of(server.request(CHAT), 405)
    server.request("/forged%0Aline")
    assert "forged" not in server.log() + server.request("/metrics").text


def test_bodies_in_chunks_with_a_bom_or_too_large(server):
    body = json.dumps(cue("prose")).encode()
    assert PROSE in server.request(CHAT, iter([b"\xef\xbb\xbf", body[:9], body[9:]])).text
    error_of(server.request(CHAT, b" " * 400_001), 413)
    error_of(server.request(CHAT, iter([b" " * 100_000] * 5)), 413)


def test_http(server):
    assert converse(server, b"nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert converse(server, b"GET / HTTP/1.1\r\nA: " + b"a" * 40_000 + b"\r\n\r\n").startswith(b"HTTP/1.1 431")
    two = converse(server, b"HEAD /health HTTP/1.1\r\n\r\nGET /health?x HTTP/1.1\r\nConnection: close\r\n\r\n")
    assert (two.count(b"200 OK"), two.count(b'"status"')) == (2, 1)
    body = json.dumps(cue("prose") | {"stream": True}).encode()
    head = b"POST %s HTTP/1.%%d\r\nContent-Length: %d\r\n" % (CHAT.encode(), len(body))
    old = converse(server, head % 0 + b"\r\n" + body).split(b"\r\n\r\n")[1]
    assert add_up(events_of(old.decode()))["choices"][0]["message"]["content"] == PROSE
    with socket.create_connection(server.address, timeout=60) as connection:
        connection.sendall(head % 1 + b"Expect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")


def test_slow_clients_are_timed_out(impasto, folder):
    with Server(impasto, folder, client_timeout=0.1) as server:
        assert converse(server, b"") == b""
        assert converse(server, b"GET /health HTT").startswith(b"HTTP/1.1 408")
        assert converse(server, b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{").startswith(
            b"HTTP/1.1 408"
        )
        deaf = server.send(TEXT, {"prompt": "a", "max_tokens": 1000, "n": 32, "logprobs": 20, "stream": True})
        wait_until(lambda: server.metric("requests_total", status="499") == 1)
        deaf.close()


def test_other_pages_cannot_use_it(server):
    assert server.address[0] == "127.0.0.1"
    for host in ("localhost:80", "[::1]:80", "Inside"):
        assert server.request("/v1/models", headers={"Host": host}).status == 200
    error_of(server.request("/v1/models", headers={"Host": "localhost.other.test"}), 403)
    assert server.request(CHAT, cue("prose"), {"Origin": server.url}).status == 200
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        error_of(server.request(CHAT, cue("prose"), {"Origin": origin}), 403)
    preflight = server.request(CHAT, headers={"Origin": "http://app.test"}, method="OPTIONS")
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (200, "http://app.test")


def test_the_page_may_run_only_itself(server):
    page = server.request("/")
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'")
    for tag in ("script", "style"):
        digest = hashlib.sha256(re.search(f"<{tag}>(.*?)</{tag}>", page.text, re.S)[1].encode()).digest()
        assert f"{tag}-src 'sha256-{base64.b64encode(digest).decode()}';" in policy


@pytest.mark.parametrize("options", [{"api_key": "sesame"}, {"env": os.environ | {"IMPASTO_API_KEY": "sesame"}}])
def test_api_key(impasto, folder, options):
    with Server(impasto, folder, **options) as server:
        for given in ("", "sesame", "Bearer ", "Bearer sesam", "Bearer sesame1"):
            error_of(server.request(CHAT, cue("prose"), {"Authorization": given}), 401)
        statuses = [server.request(path).status for path in ("/", "/health", "/version", "/metrics", "/v1/models")]
        assert statuses == [200, 200, 401, 401, 401]
        version = json.loads(server.request("/version", headers={"Authorization": "bearer sesame"}).text)["version"]
        assert impasto.run("--version", text=True).stdout == f"impasto {version}\n"


def test_bad_flags(impasto, folder, server):
    for options, cause in [
        ({"port": server.address[1]}, "cannot listen on port"),
        ({"api_key": ""}, "the API key is empty"),
        ({"max_running": 0}, "max_running must be between"),
        ({"threshold": 0.5}, "threshold does not apply"),
    ]:
        assert cause in impasto.refusal("serve", *flags(**{"model": folder, "port": 0, "quiet": True} | options))


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_clients_that_leave_free_it(impasto, folder, stream):
    with Server(impasto, folder, max_running=1, max_queued=1) as server:
        running = server.send(TEXT, ENDLESS | {"stream": stream})
        wait_until(lambda: server.metric("replies_running") == 1)
        waiting = server.send(TEXT, ENDLESS | {"stream": stream})
        wait_until(lambda: server.metric("replies_waiting") == 1)
        refusal = server.request(CHAT, cue("prose"))
        assert (error_of(refusal, 429)["type"], refusal.headers["Retry-After"]) == ("rate_limit_error", "1")
        assert server.request("/health").status == 200

        waiting.close()
        wait_until(lambda: server.metric("requests_total", status="499") == 1)
        assert (server.metric("replies_running"), server.metric("replies_waiting")) == (1, 0)
        running.close()
        wait_until(lambda: server.metric("requests_total", status="499") == 2)
        assert server.metric("replies_running") == 0
        assert server.post("/v1/cache/reset", {}) == {"enabled": True, "status": "cleared"}
        assert server.metric("cache_pages") == 0
        assert server.post(CHAT, cue("prose"))["choices"][0]["message"]["content"] == PROSE
        assert server.metric("completion_seconds_count") == 1


def test_draining_lets_requests_finish(impasto, folder):
    with Server(impasto, folder, max_running=1) as server:
        running = server.send(TEXT, ENDLESS)
        wait_until(lambda: server.metric("replies_running") == 1)
        waiting = server.send(CHAT, cue("prose"))
        wait_until(lambda: server.metric("replies_waiting") == 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.request("/health").status == 503)
        assert error_of(server.request(CHAT, cue("prose")), 503)["code"] == "shutting_down"
        running.close()
        assert PROSE in waiting.getresponse().read().decode()
        waiting.close()
        assert server.process.wait(20) == 0


def test_draining_ends_requests_that_take_too_long(impasto, folder):
    with Server(impasto, folder, drain_timeout=0) as server:
        connection = server.send(TEXT, ENDLESS | {"stream": True})
        response = connection.getresponse()
        server.process.send_signal(signal.SIGTERM)
        last = response.read().decode().split("data: ")[-1]
        connection.close()
        assert json.loads(last)["error"]["code"] == "shutting_down"
        assert server.process.wait(20) == 0
