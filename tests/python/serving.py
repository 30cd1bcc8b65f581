"""Runs `impasto serve`."""

import http.client
import json
import os
import signal
import subprocess
import tempfile
import time
from urllib.parse import urlsplit

from product import flags

IS_THOROUGH = bool(os.environ.get("IMPASTO_THOROUGH"))  # the full load, and replies cut at every length


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Endpoint:
    def __init__(self, url):
        self.url = url
        self.address = (urlsplit(url).hostname, urlsplit(url).port)

    def client(self, api_key="none"):
        import openai  # it takes a second, and some tests need none

        return openai.OpenAI(base_url=self.url + "/v1", api_key=api_key, max_retries=0)

    def send(self, path, body=None, headers=None, method=None):
        """The connection, whose response has not been read."""
        connection = http.client.HTTPConnection(*self.address, timeout=120)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def request(self, *arguments, **keywords):
        """The response, with its `text`."""
        connection = self.send(*arguments, **keywords)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    def post(self, path, body):
        """The object that a request gets, or the one that its stream adds up to."""
        response = self.request(path, body)
        assert response.status == 200, response.text
        return add_up(events_of(response.text)) if body.get("stream") else json.loads(response.text)


class Server(Endpoint):
    """with Server(impasto, folder, max_queued=0) as server: ... server.url"""

    def __init__(self, product, model, env=None, **options):
        options = {"model": model, "device": product.device, "port": 0, "threads": 1} | options
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [product.program, "serve", *flags(**options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self.log_file, text=True, env=env)
        line = self.process.stdout.readline()
        assert line.startswith("Serving"), self.log()
        self.model = str(options.get("served_model_name", model))
        super().__init__(line.split()[-1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(60) == 0, self.log()[-4000:]
        finally:
            self.process.kill()
            self.process.stdout.close()
            self.log_file.close()

    def log(self):
        with open(self.log_file.name) as file:
            return file.read()

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.request("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == "impasto_" + name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def events_of(text):
    *events, last, nothing = text.split("\n\n")
    assert (last, nothing) == ("data: [DONE]", ""), text[-400:]
    return [json.loads(event.removeprefix("data: ")) for event in events]


def add_up(chunks):
    """A stream's chunks in the shape of a plain response."""
    choices = {}
    for part in (part for chunk in chunks for part in chunk["choices"]):
        choice = choices.setdefault(part["index"], {"index": part["index"], "logprobs": None, "finish_reason": None})
        assert choice["finish_reason"] is None
        choice["finish_reason"] = part["finish_reason"]
        for name, values in (part["logprobs"] or {}).items():
            choice["logprobs"] = choice["logprobs"] or {}
            choice["logprobs"].setdefault(name, []).extend(values)
        if "text" in part:
            choice["text"] = choice.get("text", "") + part["text"]
        else:
            add_delta(choice.setdefault("message", {}), part["delta"])
    return {"choices": [choices[index] for index in sorted(choices)], "usage": chunks[-1]["usage"]}


def add_delta(message, delta):
    for name in ("role", "content", "reasoning_content"):
        if name in delta:
            message[name] = message.get(name, "") + (delta[name] or "")
    for call in delta.get("tool_calls", []):
        calls = message.setdefault("tool_calls", [])
        if call["index"] == len(calls):
            calls.append({"id": call["id"], "type": call["type"], "function": call["function"]})
        else:
            assert call.keys() == {"index", "function"}
            calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]


def gist(response):
    """What two responses to one request must have in common."""
    choices = []
    for choice in response["choices"]:
        message = choice.get("message", {})
        calls = [call["function"] for call in message.get("tool_calls", [])]
        text = choice.get("text", message.get("content")) or ""
        choices.append((message.get("reasoning_content", ""), text, calls, choice["finish_reason"]))
    return choices, response["usage"]["prompt_tokens"], response["usage"]["completion_tokens"]
